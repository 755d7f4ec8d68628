"""The lines that keepers and shims exchange with the supervisor. Lines may be added but
never change, since a shim outlives upgrades.

A line is a verb and its fields, separated by spaces. Each field is in hex, so any bytes fit.

to a keeper      start MARKER STOP_TIMEOUT SPARE...   with the server's stdin, stdout and stderr
                 launch CWD FD_LIMIT ARGC ARG... NAME=VALUE...   unless a shim gave it one
                 policy STOP_TIMEOUT SPARE...
                 watch IDENTITY...
                 stop TERM_AFTER KILL_AFTER
                 all                 a teardown is to end what is in use too
                 force               and what a tool has launched
                 calls RECORD        all that `calls.Calls` holds
                 call START PID TOOL   from this moment on, that tool is at work
from a keeper    container ENGINE    the command runs a container, which the keeper will stop
                 started PID KEEPER_PID
                 failed MESSAGE      the definition is at fault
                 starved MESSAGE     the machine is: no pid, memory or fd to be had
                 exited CODE         negative for a signal
                 stuck PID...
                 kept WARDEN         a process is in use, and that warden now sees to it
                 launched WARDEN     what tools launched is left running, and that warden lists it
                 left MESSAGE        a container may still run
                 empty STRAGGLERS
"""

import errno
import os
import sys

from mcptop.process.system.primitives import socket

# What may follow a ticket, each after a `+`. Only a shim that names its release is given them.
SENT_LAUNCH = "launch"
"""The keeper runs what the supervisor sends, in its shim's sandbox and folder."""
DETACHED = "detach"
"""The keeper leaves its shim's tree."""

FD_SIZE = 4
MAX_FDS = 8


def encode(verb: str, *fields: bytes | str | float) -> bytes:
    encoded = (field if isinstance(field, bytes) else os.fsencode(str(field)) for field in fields)
    return " ".join([verb, *(field.hex() for field in encoded)]).encode() + b"\n"


def decode(line: bytes) -> tuple[str, list[bytes]]:
    """Raises ValueError for anything that `encode` did not make."""
    verb, *fields = line.decode("ascii").rstrip("\n").split(" ")
    return verb, [bytes.fromhex(field) for field in fields]


def send_with_fds(connection: socket.socket, data: bytes, fds: list[int]) -> int:
    """On macOS a Unix socket buffers only 8 KiB, so `data` has to be short.

    A socket that is open nowhere but in flight may be shut down there, so a sender may close only
    pipes before they have arrived.
    """
    packed = b"".join(fd.to_bytes(FD_SIZE, sys.byteorder) for fd in fds)
    return connection.sendmsg([data], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, packed)])


def receive_with_fds(connection: socket.socket) -> tuple[bytes, list[int]]:
    """The caller owns the fds. At its fd limit it gets fewer than were sent."""
    try:
        data, ancillary, _, _ = connection.recvmsg(65536, socket.CMSG_SPACE(MAX_FDS * FD_SIZE))
    except OSError as error:
        if error.errno != errno.EMSGSIZE:
            raise
        # macOS drops the fds when they do not all fit, and keeps the data.
        return connection.recv(65536), []
    fds = [
        int.from_bytes(packed[offset : offset + FD_SIZE], sys.byteorder)
        for level, kind, packed in ancillary
        if (level, kind) == (socket.SOL_SOCKET, socket.SCM_RIGHTS)
        for offset in range(0, len(packed) - FD_SIZE + 1, FD_SIZE)
    ]
    for fd in fds:
        os.set_inheritable(fd, False)
    return data, fds


class Lines:
    """Lines on a blocking socket. It gathers the fds that come with them."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.fds: list[int] = []
        self._buffer = b""

    @property
    def has_line(self) -> bool:
        return b"\n" in self._buffer

    def read(self) -> tuple[str, list[bytes]] | None:
        """None once the other side has gone."""
        while not self.has_line:
            try:
                data, fds = receive_with_fds(self.connection)
            except OSError:
                return None
            if not data:
                return None
            self.fds += fds
            self._buffer += data
        line, _, self._buffer = self._buffer.partition(b"\n")
        return decode(line)

    def report(self, verb: str, *fields: str | int) -> None:
        try:
            self.connection.sendall(encode(verb, *fields))
        except OSError:
            # The other side has gone. Reading finds that too, and the reader acts on it.
            return
