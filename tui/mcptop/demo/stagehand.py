"""Runs as the parent of every process in the demo, and clears up after the demo.

This process starts each command that arrives on its stdin as a line of JSON. When stdin closes,
which happens however the demo ends, it ends all its descendants and removes the demo's folder.
"""

import json
import os
import shutil
import signal
import sys
import time
from subprocess import DEVNULL, PIPE, Popen

from mcptop.process.containment.family import Family
from mcptop.process.containment.teardown import Teardown
from mcptop.process.system.backend import system
from mcptop.process.system.identity import identify, identity_of
from mcptop.process.system.limits import become_subreaper
from mcptop.process.system.snapshot import Snapshot

LOG = "demo.log"
KILL_AFTER = 0.5
MAX_LATE_KILLS = 4
"""Clearing gives up after this many overdue rounds of KILL. Rounds are counted and not timed, since
a starved machine can pass any deadline before the first KILL.
"""
ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def main(folder: str) -> None:
    become_subreaper()
    signal.signal(signal.SIGCHLD, lambda *_: _reap())
    for signum in ENDING_SIGNALS:
        signal.signal(signum, lambda *_: sys.exit(1))
    try:
        for line in sys.stdin:
            _start(**json.loads(line))
    finally:
        for signum in ENDING_SIGNALS:
            signal.signal(signum, signal.SIG_IGN)
        clear(identify(system.own_pid()), folder)


def clear(stagehand: str | None, folder: str) -> None:
    """Ends every process of the demo, then removes the folder.

    `stagehand` is a process identity.
    """
    if stagehand is not None:
        family = Family(stagehand, b"", [])
        teardown = Teardown(time.monotonic(), 0, KILL_AFTER)
        late_kills = 0
        # A scan can miss a process that is being reparented, so look twice.
        while left := _members(family, folder) or _members(family, folder):
            now = time.monotonic()
            # The supervisor is ended last, since a shim that outlived it would start another.
            teardown.step(now, left[::-1])
            late_kills += teardown.is_stuck(now)
            if late_kills == MAX_LATE_KILLS:
                break
            time.sleep(teardown.pause(now))
    shutil.rmtree(folder, ignore_errors=True)


def _members(family: Family, folder: str) -> list[str]:
    """Returns the processes that descend from the stagehand, share its session or have its HOME.

    A supervisor that a shim has started can be known only by HOME, where orphans go to init.
    """
    snapshot, home = Snapshot(), b"HOME=" + os.fsencode(folder)
    family.remember(
        identity_of(stat)
        for stat in family.candidates(snapshot)
        if home in system.environment(stat.pid)
    )
    return family.members(snapshot, by_session=True)


def _start(argv: list[str], orphan: bool) -> None:
    with open(LOG, "ab") as log:
        stdio = PIPE if orphan else DEVNULL
        process = Popen(argv, stdin=stdio, stdout=stdio, stderr=log)
    # Closed pipes are what a server is left with when its host dies. A real dying host would hand
    # the orphan to init wherever there is no subreaper, and so out of the demo's process tree.
    for pipe in filter(None, (process.stdin, process.stdout)):
        pipe.close()


def _reap() -> None:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return


if __name__ == "__main__":
    main(sys.argv[1])
