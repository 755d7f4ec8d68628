"""Reading what macOS tells of a socket, from records laid out by a C compiler's rules."""

import ctypes
from ctypes import c_char, c_int, c_short, c_uint8, c_uint32, c_uint64

from mcptop.process.system.sockets_darwin import INFO_SIZE, parse


def record(base=ctypes.Structure, **fields):
    return type("Record", (base,), {"_fields_": list(fields.items())})


PATH = record(length=c_uint8, family=c_uint8, path=c_char * 253)
UNIX = record(conn_so=c_uint64, conn_pcb=c_uint64, addr=PATH, caddr=PATH)
INTERNET = record(
    fport=c_int,
    lport=c_int,
    gencnt=c_uint64,
    flags=c_uint32,
    flow=c_uint32,
    vflag=c_uint8,
    ttl=c_uint8,
    rfu=c_uint32,
    faddr=c_uint32 * 4,
    laddr=c_uint32 * 4,
    v4=c_uint8,
    v6=c_int * 3,
)
INFO = record(
    file=c_uint64 * 3,
    stat=c_uint64 * 17,
    so=c_uint64,
    pcb=c_uint64,
    type=c_int,
    protocol=c_int,
    family=c_int,
    options=c_short,
    queues=c_short * 7,
    oobmark=c_uint32,
    buffers=c_uint32 * 12,
    kind=c_int,
    rfu=c_uint32,
    proto=record(ctypes.Union, un=UNIX, tcp=record(ini=INTERNET, state=c_int)),
)


def unix(handle, peer, own=b"", far=b"", options=0):
    info = INFO(so=handle, type=1, kind=3, options=options)
    info.proto.un.conn_so, info.proto.un.addr.path, info.proto.un.caddr.path = peer, own, far
    return parse(bytes(info))


def tcp(port, far_port, far=b"\x7f\0\0\1", state=4):
    info = INFO(type=1, kind=2)
    ini, info.proto.tcp.state = info.proto.tcp.ini, state
    ini.vflag, ini.lport, ini.fport = 1, port, far_port
    ini.laddr[3], ini.faddr[3] = (c_uint32.from_buffer_copy(a) for a in (b"\x7f\0\0\1", far))
    return parse(bytes(info))


def test_the_two_ends_of_a_unix_connection_are_told_apart():
    assert ctypes.sizeof(INFO) == INFO_SIZE
    listener = unix(1, 0, own=b"/s", options=2)
    accepted, caller = unix(2, 3, own=b"/s"), unix(3, 2, far=b"/s")
    assert (listener.listens, listener.peer, listener.address) == (True, None, accepted.address)
    assert (accepted.peer, accepted.was_dialled, accepted.listens) == (caller.key, True, False)
    assert not caller.was_dialled


def test_a_tcp_peer_counts_only_while_it_is_open_and_local():
    assert tcp(80, 5000).peer == tcp(5000, 80).key
    assert tcp(80, 5000, state=5).peer is None
    assert tcp(80, 5000, far=bytes([192, 0, 2, 1])).peer is None
