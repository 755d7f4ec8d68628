"""Owns the HTTP port on loopback, and a lock file that tells a successor who holds the port."""

import errno
import os
import socket
from contextlib import closing, suppress

from mcptop.shim.starter import open_lock, try_lock

LOOPBACK = "127.0.0.1"
LOCK = "http.lock"
BACKLOG = 1024


class PortError(Exception):
    """HTTP cannot be served. The message tells the user why."""


class Port:
    def __init__(self, number: int) -> None:
        """Listens at once, so that clients wait in the queue until the supervisor is ready."""
        self.number = number
        self._lock: int | None = None
        try:
            _refuse_if_answered(number)
            self.socket = socket.create_server((LOOPBACK, number), backlog=BACKLOG)
        except OSError as error:
            why = os.strerror(error.errno).lower() if error.errno else str(error)
            if error.errno == errno.EADDRINUSE:
                why = f"the port is in use (`lsof -i :{number}` shows by what)"
            raise PortError(
                f"cannot serve HTTP on {LOOPBACK}:{number}: {why}. "
                "Choose another port with --http, or with `http` under [supervisor]."
            ) from None

    def announce(self) -> None:
        """Writes the port's number into the lock file, and locks that.

        A supervisor that takes over would otherwise report the port as in use. Serving works
        without it.
        """
        self._unlock()
        with suppress(OSError):
            self._lock = open_lock(LOCK)
            os.ftruncate(self._lock, 0)
            os.write(self._lock, b"%d" % self.number)
            try_lock(self._lock)

    def close(self) -> None:
        self.socket.close()
        self._unlock()

    def _unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None


def is_held_by_a_supervisor(number: int) -> bool:
    """True if a supervisor of this state folder has announced that it holds the port."""
    try:
        lock = open_lock(LOCK)
    except OSError:
        return False
    try:
        return os.pread(lock, 16, 0) == b"%d" % number and not try_lock(lock)
    finally:
        os.close(lock)


def _refuse_if_answered(number: int) -> None:
    """Raises OSError if something listens on the port.

    BSD would allow a second bind beside a listener on all addresses, which would take that
    listener's local clients.
    """
    with closing(socket.socket()) as probe:
        probe.settimeout(0.2)
        if probe.connect_ex((LOOPBACK, number)) == 0:
            raise OSError(errno.EADDRINUSE, os.strerror(errno.EADDRINUSE))
