"""Defines the lines that keepers and shims exchange with the supervisor.

A keeper is the small process that parents one spawn of a server, and a shim is what a client
launches in place of a server.

A line may be added but never changed, because keepers and shims outlive upgrades.

A line is a verb and its fields, separated by spaces. Each field is in hex, so any bytes fit.

to a keeper      choice CHOICE       before `start`, for a wake: what an earlier keeper reported
                 start MARKER STOP_TIMEOUT SPARE...   with the server's stdin, stdout and stderr
                 launch CWD FD_LIMIT ARGC ARG... NAME=VALUE...   unless a shim gave it one
                 policy STOP_TIMEOUT SPARE...
                 watch IDENTITY...   these processes are members
                 stop TERM_AFTER KILL_AFTER
                 all                 the teardown is to end the daemons that are in use too
                 force               the teardown is to end what a tool has launched too
                 calls RECORD        this replaces the keeper's `Calls` record
                 call START PID TOOL   from this moment on, that tool is at work
from a keeper    container ENGINE    the command runs a container, which the keeper will stop
                 started PID KEEPER_PID   a second one says that the server has replaced npm
                 choice CHOICE       what npm chose to run, which only a keeper reads
                 npm BYTES           npm has made way, and would have held at least so much
                 failed MESSAGE      the definition is at fault
                 starved MESSAGE     the machine has no pid, memory or fd to give
                 exited CODE         the code is negative for a signal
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

# These options may follow a keeper's ticket, each after a `+`. The supervisor gives them only to a
# shim that has named its release.
SENT_LAUNCH = "launch"
"""The keeper runs the command that the supervisor sends, in its shim's sandbox and folder."""
DETACHED = "detach"
"""The keeper leaves its shim's process tree."""

FD_SIZE = 4
MAX_FDS = 8


def encode(verb: str, *fields: bytes | str | float) -> bytes:
    encoded = (field if isinstance(field, bytes) else os.fsencode(str(field)) for field in fields)
    return " ".join([verb, *(field.hex() for field in encoded)]).encode() + b"\n"


def decode(line: bytes) -> tuple[str, list[bytes]]:
    """Returns a line's verb and fields. Raises ValueError for a line that `encode` did not make."""
    verb, *fields = line.decode("ascii").rstrip("\n").split(" ")
    return verb, [bytes.fromhex(field) for field in fields]


def send_with_fds(connection: socket.socket, data: bytes, fds: list[int]) -> int:
    """Sends fds with `data`, which has to be short: a Unix socket on macOS buffers only 8 KiB.

    A socket that is open nowhere but in flight may be shut down there, so a sender may close only
    pipes before they have arrived.
    """
    packed = b"".join(fd.to_bytes(FD_SIZE, sys.byteorder) for fd in fds)
    return connection.sendmsg([data], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, packed)])


def receive_with_fds(connection: socket.socket) -> tuple[bytes, list[int]]:
    """Returns data and the fds that came with it, which the caller owns.

    A caller that is at its fd limit gets fewer fds than were sent.
    """
    # A plain `recvmsg` would break up the C heap, as `procfs.read_once` explains.
    buffer, room = memoryview(bytearray(65536)), socket.CMSG_SPACE(MAX_FDS * FD_SIZE)
    try:
        size, ancillary, _, _ = connection.recvmsg_into([buffer], room)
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
    return bytes(buffer[:size]), fds


class Lines:
    """Reads and writes lines on a blocking socket, and collects in `fds` the fds that arrive."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.fds: list[int] = []
        self._buffer = b""

    @property
    def has_line(self) -> bool:
        """True if a whole line is buffered, so that `read` will not block."""
        return b"\n" in self._buffer

    def read(self) -> tuple[str, list[bytes]] | None:
        """Returns the next line's verb and fields, or None once the other side has gone."""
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

    def report(self, verb: str, *fields: bytes | str | int) -> None:
        try:
            self.connection.sendall(encode(verb, *fields))
        except OSError:
            # The other side has gone. The next `read` finds that out too, and its caller acts on
            # it.
            return
