"""Spawns a server on the stdio that came over a keeper's lifeline, and reports the outcome.

This code runs in the keeper, the small process that parents the server. The lifeline is the socket
between the keeper and whoever started it.
"""

import errno
import os

from mcptop.process.spawning import wire
from mcptop.process.spawning.launch import Launch, LaunchError


def start_server(lifeline: wire.Lines, launch: Launch) -> int | None:
    """Returns the server's pid, or None on failure. The keeper's copy of the stdio is closed."""
    pid = spawn_and_report(lifeline, launch)
    close_stdio(lifeline)
    return pid


def spawn_and_report(lifeline: wire.Lines, launch: Launch, *more_fds: int) -> int | None:
    """Returns the new pid, or None on failure. The process gets `more_fds` from number 3 on."""
    try:
        if len(lifeline.fds) != 3:
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        pid = launch.spawn([*lifeline.fds, *more_fds])
    except LaunchError as error:
        lifeline.report("failed", str(error))
    except OSError as error:
        lifeline.report("starved", error.strerror or str(error))
    else:
        lifeline.report("started", pid, os.getpid())
        return pid
    return None


def close_stdio(lifeline: wire.Lines) -> None:
    while lifeline.fds:
        os.close(lifeline.fds.pop())
