"""Reads sockets on Linux: their addresses from /proc/PID/net, and Unix peers from `sock_diag`.

/proc describes any process's network namespace, and `sock_diag` only the caller's. A socket's *key*
is its inode number, and its *target* is the name `socket:[KEY]` in /proc/PID/fd.
"""

import os
import struct
import sys
from contextlib import suppress

from mcptop.process.system.primitives import socket
from mcptop.process.system.sockets import ESTABLISHED, LISTEN, TCP, UDP, UNIX, Endpoint, Socket

PREFIX = "socket:["
# These numbers are from net/tcp_states.h.
TCP_STATES = {"01": ESTABLISHED, "02": "SYN_SENT", "04": "FIN_WAIT1", "05": "FIN_WAIT2"}
TCP_STATES |= {"07": "CLOSED", "08": "CLOSE_WAIT", "09": "LAST_ACK", "0A": LISTEN, "0B": "CLOSING"}
# The keys are the flags and the state of a row in /proc/PID/net/unix.
UNIX_STATES = {("00010000", "01"): LISTEN, ("00000000", "03"): ESTABLISHED}
IPV4_ON_IPV6 = bytes(10) + b"\xff\xff"
# These numbers are from linux/netlink.h, linux/sock_diag.h and linux/unix_diag.h.
AF_NETLINK, NETLINK_SOCK_DIAG, BY_FAMILY, DUMP, ERROR = 16, 4, 20, 0x301, 2
DIAG_ESTABLISHED, DIAG_LISTEN = 1, 10
SHOW_NAME, SHOW_PEER = 1, 4
NAME, PEER, SHUTDOWN = 0, 2, 6
BOTH_WAYS = b"\3"
HEADER = struct.Struct("=IHHII")
REQUEST = struct.Struct("=BBHIIIQ")
ANSWER = struct.Struct("=xBBxI8x")
ATTRIBUTE = struct.Struct("=HH")


class UnixEnd:
    """Holds what `sock_diag` tells of a Unix socket that listens or is connected."""

    __slots__ = ("is_datagram", "is_hung_up", "key", "listens", "name", "peer")

    def __init__(self, message: bytes) -> None:
        kind, state, inode = ANSWER.unpack_from(message)
        attributes = _attributes(message)
        peer = int.from_bytes(attributes.get(PEER, b""), sys.byteorder)
        self.key = str(inode)
        self.peer = str(peer) if peer else None
        self.name = attributes.get(NAME, b"").hex()
        self.listens: bool = state == DIAG_LISTEN
        self.is_datagram: bool = kind == socket.SOCK_DGRAM
        # A connection that waits to be accepted has no peer either, but is not shut down.
        is_shut = kind == socket.SOCK_STREAM and attributes.get(SHUTDOWN) == BOTH_WAYS
        self.is_hung_up: bool = is_shut and not peer and not self.listens


def target_of(key: str) -> str:
    return f"{PREFIX}{key}]"


def key_of(target: str) -> str:
    return target[len(PREFIX) : -1]


def fd_targets(pid: int) -> dict[int, str] | None:
    """Returns what each of the process's fds leads to, or None if its fds may not be read."""
    targets = {}
    try:
        for fd in os.listdir(f"/proc/{pid}/fd"):
            with suppress(FileNotFoundError):
                targets[int(fd)] = os.readlink(f"/proc/{pid}/fd/{fd}")
    except PermissionError:
        return None
    except (FileNotFoundError, ProcessLookupError):
        return {}
    return targets


def keys_of(pid: int) -> set[str] | None:
    """Returns the keys of the process's sockets, or None if its fds may not be read."""
    targets = fd_targets(pid)
    return (
        None if targets is None else {key_of(t) for t in targets.values() if t.startswith(PREFIX)}
    )


def describe(held: dict[int, set[str]]) -> dict[str, Socket]:
    """Returns by key the sockets in `held` that listen or are connected.

    `held` maps pids to keys.
    """
    wanted = {key for keys in held.values() for key in keys}
    found = {each.key: each for each in _unix() if each.key in wanted} if wanted else {}
    # The kernel is slow to list TCP sockets.
    if wanted - found.keys():
        found |= {each.key: each for each in _tcp() if each.key in wanted}
    return found


def _tcp() -> list[Socket]:
    ends = endpoints("self", TCP)
    keys = {(end.own, end.peer): key_of(end.target) for end in ends}
    return [
        Socket(
            key_of(end.target),
            keys.get((end.peer, end.own)),
            f"port {end.own.rpartition(':')[2]}",
            listens=end.state == LISTEN,
            peer_port=int(end.peer.rpartition(":")[2] or 0),
        )
        for end in ends
    ]


def _unix() -> list[Socket]:
    try:
        ends = {end.key: end for end in unix_ends() if not end.is_datagram}
    except PermissionError:
        return []
    unnamed = {key for key, end in ends.items() if not end.name}
    return [
        Socket(
            key,
            end.peer,
            end.name,
            listens=end.listens,
            was_dialled=bool(end.name) and end.peer in unnamed,
        )
        for key, end in ends.items()
    ]


def endpoints(pid: int | str, protocol: str) -> list[Endpoint]:
    """Returns one protocol's sockets in the process's network namespace, or [] if it has gone."""
    if protocol == UNIX:
        rows = [(row, UNIX_STATES.get((row[3], row[5]), "")) for row in _rows(pid, "unix", 7)]
        return [Endpoint(target_of(r[6]), UNIX, "".join(r[7:]), "", state) for r, state in rows]
    table = protocol.lower()
    return [
        Endpoint(
            target_of(row[9]),
            protocol,
            _address(row[1]),
            _address(row[2]),
            "" if protocol == UDP else TCP_STATES.get(row[3], ""),
        )
        for row in (*_rows(pid, table, 10), *_rows(pid, f"{table}6", 10))
        # An end that no process holds any longer has inode 0.
        if row[9] != "0"
    ]


def _rows(pid: int | str, table: str, columns: int) -> list[list[str]]:
    try:
        with open(f"/proc/{pid}/net/{table}", "rb") as file:
            lines = file.read().decode(errors="replace").split("\n")[1:]
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return []
    rows = (line.split(None, columns) for line in lines)
    # A socket's path may hold a line break, and what follows that is no row.
    return [row for row in rows if len(row) >= columns and row[0].endswith(":")]


def _address(field: str) -> str:
    """Returns an address from /proc as `HOST:PORT`, or "" if it has no port.

    /proc gives the IP address as 32-bit words in the machine's byte order.
    """
    words, _, port = field.partition(":")
    if not int(port, 16):
        return ""
    parts = (int(words[at : at + 8], 16) for at in range(0, len(words), 8))
    packed = b"".join(part.to_bytes(4, sys.byteorder) for part in parts).removeprefix(IPV4_ON_IPV6)
    if not any(packed):
        ip = "*"
    elif len(packed) == 4:
        ip = socket.inet_ntop(socket.AF_INET, packed)
    else:
        ip = f"[{socket.inet_ntop(socket.AF_INET6, packed)}]"
    return f"{ip}:{int(port, 16)}"


def unix_ends() -> list[UnixEnd]:
    """Lists the Unix sockets that listen or are connected.

    Raises PermissionError if a sandbox forbids the question, or the kernel cannot answer it.
    """
    states = 1 << DIAG_ESTABLISHED | 1 << DIAG_LISTEN
    request = REQUEST.pack(socket.AF_UNIX, 0, 0, states, 0, SHOW_NAME | SHOW_PEER, 0)
    ends: list[UnixEnd] = []
    try:
        kernel = socket.socket(AF_NETLINK, socket.SOCK_RAW, NETLINK_SOCK_DIAG)
    except OSError as error:
        raise PermissionError(*error.args) from None
    try:
        kernel.settimeout(5)
        kernel.send(HEADER.pack(HEADER.size + len(request), BY_FAMILY, DUMP, 1, 0) + request)
        while batch := kernel.recv(65536):
            offset = 0
            while offset < len(batch):
                length, kind, *_ = HEADER.unpack_from(batch, offset)
                if kind == ERROR:
                    raise PermissionError("this kernel has no unix_diag")
                if kind != BY_FAMILY:
                    return ends
                ends.append(UnixEnd(batch[offset + HEADER.size : offset + length]))
                offset += _aligned(length)
    finally:
        kernel.close()
    return ends


def _attributes(message: bytes) -> dict[int, bytes]:
    attributes, offset = {}, ANSWER.size
    while offset + ATTRIBUTE.size <= len(message):
        length, kind = ATTRIBUTE.unpack_from(message, offset)
        attributes[kind] = message[offset + ATTRIBUTE.size : offset + length]
        offset += _aligned(length)
    return attributes


def _aligned(length: int) -> int:
    return max(4, (length + 3) & ~3)
