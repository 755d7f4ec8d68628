"""Reads stream sockets on macOS, from libproc. `sockets_linux` has the same main functions.

The constants and layouts are those of xnu's <sys/proc_info.h>. In a format, `Nx` skips N bytes.
"""

import ctypes
import struct

from mcptop.process.system.primitives import socket
from mcptop.process.system.sockets import Socket

PROC_PIDLISTFDS = 1
PROC_PIDFDSOCKETINFO = 3
PROX_FDTYPE_SOCKET = 2
SOCKINFO_TCP, SOCKINFO_UN = 2, 3
SOCK_STREAM, SO_ACCEPTCONN = 1, 2
INI_IPV4, TSI_S_ESTABLISHED = 1, 4
INFO_SIZE = 792  # sizeof(struct socket_fdinfo)
# struct socket_fdinfo has soi_so at byte 160, soi_type at 176, soi_options at 188 and soi_kind at
# 256. The union soi_proto follows at 264, and the offsets below count from there.
COMMON = struct.Struct("=160xQ8xi8xh66xi4x")
# For a Unix socket, unsi_conn_so is at 0, and the paths of unsi_addr and unsi_caddr at 18 and 273.
UNIX = struct.Struct("=Q8x2x253s2x253s")
# For TCP, insi_fport is at 0, insi_lport at 4, insi_vflag at 24, insi_faddr at 32, insi_laddr at 48
# and tcpsi_state at 80.
TCP = struct.Struct("=ii16xB7x16s16s16xi")
LOOPBACK_6 = bytes(15) + b"\1"

_system = ctypes.CDLL(None)


def keys_of(pid: int) -> set[str] | None:
    """Returns the keys of the process's stream sockets, or None if its fds may not be read."""
    sockets = _sockets_of(pid)
    return None if sockets is None else {each.key for each in sockets}


def describe(held: dict[int, set[str]]) -> dict[str, Socket]:
    """Returns the stream sockets of some processes, by key.

    `held` maps each pid to its result of `keys_of`. Here that only spares reading a process that
    has no sockets.
    """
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
        local, remote = (path.partition(b"\0")[0].hex() for path in paths)
        # `was_dialled` marks the end that a listener accepted, not the end that connected.
        was_dialled = bool(peer and local and not remote)
        peer_key = str(peer) if peer else None
        return Socket(str(handle), peer_key, local, listens=listens, was_dialled=was_dialled)
    if kind != SOCKINFO_TCP:
        return None
    remote_port, port, version, remote, local, state = TCP.unpack_from(info, COMMON.size)
    if version & INI_IPV4:
        # An IPv4 address fills the last 4 of the 16 bytes.
        remote, local = remote[12:], local[12:]
    is_this_host = remote in (local, LOOPBACK_6) or (len(remote) == 4 and remote[0] == 127)
    here, there = f"{local.hex()}:{port}", f"{remote.hex()}:{remote_port}"
    peer_key = f"{there} {here}" if is_this_host and state == TSI_S_ESTABLISHED else None
    # libproc gives ports in network byte order. Keys and addresses are only compared with each
    # other, so they keep that order. `peer_port` is used as a number, so it is converted.
    peer_port = socket.ntohs(remote_port & 0xFFFF)
    return Socket(f"{here} {there}", peer_key, f"port {port}", listens=listens, peer_port=peer_port)
