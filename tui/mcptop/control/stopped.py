"""Detects a supervisor that is suspended, as by SIGSTOP, and would otherwise only seem slow.

The kernel still accepts connections for a suspended process, and says who owns the socket.
"""

import socket
from contextlib import suppress

from mcptop.process.system.backend import system
from mcptop.process.system.identity import identify, identity_of, pid_of
from mcptop.process.system.peer import peer_of


def listener_of(connection: socket.socket) -> str | None:
    """Returns the identity of the process at the other end of a connection, if that is known."""
    with suppress(OSError):
        if pid := peer_of(connection)[1]:
            return identify(pid)
    return None


def notice_if_stopped(supervisor: str | None) -> str | None:
    """Returns a message for the user if the process with this identity is suspended."""
    with suppress(OSError):
        stat = system.stat(pid_of(supervisor)) if supervisor else None
        if stat and stat.stopped and identity_of(stat) == supervisor:
            return (
                f"the supervisor (pid {stat.pid}) is stopped. `kill -CONT {stat.pid}` resumes it."
            )
    return None


def notice_at(path: str) -> str | None:
    """Returns that message for the process that listens at `path`, if any. This never blocks."""
    with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        connection.setblocking(False)
        connection.connect(path)
        return notice_if_stopped(listener_of(connection))
    return None
