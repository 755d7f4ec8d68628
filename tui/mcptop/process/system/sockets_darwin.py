"""Reads stream sockets on macOS, from libproc. `sockets_linux` has the same main functions."""

import ctypes
import struct

from mcptop.process.system.primitives import socket
from mcptop.process.system.sockets import Socket

PROC_PIDLISTFDS, PROC_PIDFDSOCKETINFO, PROX_FDTYPE_SOCKET = 1, 3, 2
SOCKINFO_TCP, SOCKINFO_UN = 2, 3
SOCK_STREAM, SO_ACCEPTCONN, INI_IPV4, TSI_S_ESTABLISHED = 1, 2, 1, 4
INFO_SIZE = 792
# These are soi_so, soi_type, soi_options and soi_kind of struct socket_fdinfo. soi_proto follows.
COMMON = struct.Struct("=160xQ8xi8xh66xi4x")
# For a Unix socket, soi_proto has unsi_conn_so and the paths in unsi_addr and unsi_caddr.
UNIX = struct.Struct("=Q8x2x253s2x253s")
# For TCP it has insi_fport, insi_lport, insi_vflag, insi_faddr, insi_laddr and tcpsi_state.
TCP = struct.Struct("=ii16xB7x16s16s16xi")
LOOPBACK_6 = bytes(15) + b"\1"

_system = ctypes.CDLL(None)


def keys_of(pid: int) -> set[str] | None:
    """Returns the keys of the process's sockets, or None if its fds may not be read."""
    sockets = _sockets_of(pid)
    return None if sockets is None else {each.key for each in sockets}


def describe(held: dict[int, set[str]]) -> dict[str, Socket]:
    """Returns the stream sockets of the given processes, by key."""
    return {each.key: each for pid in held if held[pid] for each in _sockets_of(pid) or ()}


def _sockets_of(pid: int) -> list[Socket] | None:
    infos = socket_infos(pid)
    return None if infos is None else list(filter(None, map(parse, infos.values())))


def socket_infos(pid: int) -> dict[int, bytes] | None:
    return fd_infos(pid, PROX_FDTYPE_SOCKET, PROC_PIDFDSOCKETINFO, INFO_SIZE)


def fd_infos(pid: int, wanted: int, flavor: int, info_size: int) -> dict[int, bytes] | None:
    """Returns libproc's record of each fd of one type, or None if the fds may not be read."""
    none = ctypes.c_uint64(0)
    if (size := _system.proc_pidinfo(pid, PROC_PIDLISTFDS, none, None, 0)) <= 0:
        return None
    fds, info = ctypes.create_string_buffer(size), ctypes.create_string_buffer(info_size)
    used = max(_system.proc_pidinfo(pid, PROC_PIDLISTFDS, none, fds, size), 0)
    return {
        fd: info.raw
        for fd, kind in struct.iter_unpack("=iI", fds.raw[:used])
        if kind == wanted and _system.proc_pidfdinfo(pid, fd, flavor, info, info_size) == info_size
    }


def dialled_path(info: bytes) -> str:
    """Returns the path to which a Unix socket is connected, or "". `info` is its socket_fdinfo."""
    if COMMON.unpack_from(info)[3] != SOCKINFO_UN:
        return ""
    path: bytes = UNIX.unpack_from(info, COMMON.size)[2]
    return path.partition(b"\0")[0].decode(errors="replace")


def parse(info: bytes) -> Socket | None:
    """Decodes a struct socket_fdinfo. Returns None unless it is a TCP or Unix stream socket."""
    handle, socket_type, options, kind = COMMON.unpack_from(info)
    listens = bool(options & SO_ACCEPTCONN)
    if socket_type == SOCK_STREAM and kind == SOCKINFO_UN:
        # A connected socket has its peer's handle, and an accepted socket has its listener's path.
        peer, *paths = UNIX.unpack_from(info, COMMON.size)
        own, far = (path.partition(b"\0")[0].hex() for path in paths)
        was_dialled = bool(peer and own and not far)
        peer_key = str(peer) if peer else None
        return Socket(str(handle), peer_key, own, listens=listens, was_dialled=was_dialled)
    if kind != SOCKINFO_TCP:
        return None
    far_port, port, version, far, own, state = TCP.unpack_from(info, COMMON.size)
    if version & INI_IPV4:
        far, own = far[12:], own[12:]
    is_local = far in (own, LOOPBACK_6) or (len(far) == 4 and far[0] == 127)
    here, there = f"{own.hex()}:{port}", f"{far.hex()}:{far_port}"
    peer_key = f"{there} {here}" if is_local and state == TSI_S_ESTABLISHED else None
    # libproc gives a port in network byte order.
    peer_port = socket.ntohs(far_port & 0xFFFF)
    return Socket(f"{here} {there}", peer_key, f"port {port}", listens=listens, peer_port=peer_port)
