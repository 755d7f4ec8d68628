"""Asks the kernel which process is at the other end of a Unix socket."""

import struct
import sys

from mcptop.process.system.primitives import socket

SOL_LOCAL, LOCAL_PEERCRED, LOCAL_PEERPID = 0, 1, 2
XUCRED_SIZE = 76


def peer_of(connection: socket.socket) -> tuple[int, int | None]:
    """Returns the peer's uid and pid. The pid is None if the peer's PID namespace is hidden."""
    if sys.platform == "darwin":
        credentials = connection.getsockopt(SOL_LOCAL, LOCAL_PEERCRED, XUCRED_SIZE)
        _, uid = struct.unpack_from("II", credentials)
        # Unlike the uid, the pid cannot be had once the peer has closed.
        return uid, connection.getsockopt(SOL_LOCAL, LOCAL_PEERPID) or None
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    pid, uid, _ = struct.unpack("iII", credentials)
    return uid, pid or None
