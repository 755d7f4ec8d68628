"""`failing_table.py SEED SWITCH serve`: a supervisor whose reads of /proc fail.

The file SWITCH says how. `blind`: the supervisor is refused every read. `flaky`: a tenth of the
reads fail, in the keepers too, until each process has met its share of errors. `short`: a
keeper's next reads find no free fd.
"""

import errno
import os
import random
import runpy
import signal
import sys
from collections import Counter

seed, switch, *arguments = sys.argv[1:]
dice, is_supervisor = random.Random(seed), arguments == ["serve"]
ERRORS = (errno.EACCES, errno.ENOENT, errno.EMFILE, errno.ENOMEM)
SHARE = 10
"""Without a limit, no scan of the whole table would ever succeed."""
failures = Counter()


def failing(call):
    def read(path=".", *rest, **options):
        if str(path).startswith("/proc") and not str(path).startswith("/proc/sys/"):
            with open(switch) as file:
                fault, episode = file.read(), os.fstat(file.fileno()).st_mtime_ns
            if fault == "blind" and is_supervisor:
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
            if fault == "short" and not is_supervisor and failures[episode] < SHARE:
                failures[episode] += 1
                raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
            if fault == "flaky" and failures[episode] < SHARE and dice.random() < 0.1:
                failures[episode] += 1
                number = dice.choice(ERRORS)
                raise OSError(number, os.strerror(number))
        return call(path, *rest, **options)

    return read


os.open, os.listdir = failing(os.open), failing(os.listdir)
if is_supervisor:
    from mcptop.__main__ import main
    from mcptop.process.spawning import lifeline

    *python, keeper = lifeline.keeper_argv()
    lifeline.keeper_argv = lambda: [*python, __file__, str(dice.random()), switch, keeper]
    signal.alarm(300)
    sys.argv[1:] = arguments
    sys.exit(main())
sys.argv = arguments
runpy.run_path(arguments[0], run_name="__main__")
