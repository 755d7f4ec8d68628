"""Keeps the supervisor from using up its fds, since it could then answer nobody.

Each shim, which a client launches in place of a server, hands the supervisor several fds.

A new shim is turned away while some fds are still free, and then runs its server without the
supervisor. In case something else uses up the fds, a few spares are held for the control socket.
"""

import errno
import os
import resource
from contextlib import suppress

PER_GENERATION = 5
"""A generation holds three pipes, and its keeper's socket twice."""
HEADROOM = 32
"""Commands, the app, the databases, measuring and a start in progress need these."""
SPARES = 4


def fd_limit() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def has_room(generations: int) -> bool:
    """True if that many further generations would leave the headroom free."""
    if (limit := fd_limit()) == resource.RLIM_INFINITY:
        return True
    try:
        # This folder is taken to list the process's own fds on macOS too.
        in_use = len(os.listdir("/dev/fd"))
    except OSError as error:
        return error.errno not in (errno.EMFILE, errno.ENFILE)
    return in_use + generations * PER_GENERATION + HEADROOM <= limit


class SpareFds:
    """Holds a few fds open, to be closed when a connection could not otherwise be accepted."""

    def __init__(self) -> None:
        self._fds: list[int] = []

    def refill(self) -> None:
        """Opens the spares again, if that leaves enough fds for everything else."""
        if len(self._fds) < SPARES and has_room(0):
            with suppress(OSError):
                while len(self._fds) < SPARES:
                    self._fds.append(os.open(os.devnull, os.O_RDONLY))

    def close(self) -> bool:
        """Closes the spares, and returns whether there were any."""
        fds, self._fds = self._fds, []
        for fd in fds:
            os.close(fd)
        return bool(fds)
