"""Keeps the supervisor from using up its fds, since it could then answer nobody.

A connection is turned away while there is still room, and a wrapped server then runs under a keeper
alone. In case something else fills the table, a few spare fds are held for the control socket.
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
    def __init__(self) -> None:
        self._fds: list[int] = []

    def refill(self) -> None:
        """Takes the spares again, once nobody else is short of them."""
        if len(self._fds) < SPARES and has_room(0):
            with suppress(OSError):
                while len(self._fds) < SPARES:
                    self._fds.append(os.open(os.devnull, os.O_RDONLY))

    def release(self) -> bool:
        """Closes the spares, and returns whether there were any."""
        fds, self._fds = self._fds, []
        for fd in fds:
            os.close(fd)
        return bool(fds)
