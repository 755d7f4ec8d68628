"""Starts a supervisor on demand: `python -m mcptop.supervisor SOCKET CONFIG STARTER`.

STARTER says who needs it: `wrapped` (`mcptop run`), `connect` or `all` (the app). `+takeover` is
appended if it is to replace another supervisor. The process detaches, and then writes one line to
stdout that says that it listens, or why it does not.
"""

import os
import sys

from mcptop.process.spawning import wire
from mcptop.process.system.backend import is_portable
from mcptop.process.system.limits import close_fds_except


def main(socket: str, config: str, started_by: str, detached: str = "") -> int:
    if not detached:
        if os.fork():
            os._exit(0)
        os.setsid()
        if is_portable():
            # Apple's libraries are not safe after a fork until there has been an exec.
            os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:], "detached"])
    close_fds_except()
    starter_kind, _, takeover = started_by.partition("+")
    by_shim = starter_kind in ("wrapped", "connect")
    if by_shim:
        # The supervisor must not keep the project's folder of the host that started it busy.
        folder = os.path.expanduser("~")
        os.chdir(folder if os.path.isdir(folder) else "/")
    starter = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)

    import asyncio
    from contextlib import suppress

    from mcptop.config.model import ConfigError
    from mcptop.supervisor.lock import AlreadyRunning, CannotStart
    from mcptop.supervisor.main import Options, supervise

    def report(verb: str, *fields: str | int) -> None:
        with suppress(OSError), starter:
            starter.write(wire.encode(verb, *fields))

    options = Options(
        config=config or None,
        socket=socket,
        on_demand=True,
        for_wrapped=starter_kind == "wrapped",
        by_shim=by_shim,
        takes_over=bool(takeover),
    )
    try:
        asyncio.run(supervise(options, lambda: report("ok")))
    except AlreadyRunning:
        report("ok")
    except (ConfigError, CannotStart) as error:
        report("refused", 2 if isinstance(error, ConfigError) else 3, str(error))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:5]))
