"""The offsets that are read on macOS agree with records laid out by a C compiler's rules."""

import ctypes
from ctypes import c_char, c_int, c_uint32, c_uint64, c_void_p

from mcptop.process.system.channels_darwin import IGNORED, PIPE
from tests.process.test_sockets_darwin import record

EXTERN_PROC = record(
    un=c_void_p * 2,
    vmspace=c_void_p,
    sigacts=c_void_p,
    flag=c_int,
    stat=c_char,
    pid=c_int,
    oppid=c_int,
    dupfd=c_int,
    user_stack=c_void_p,
    exit_thread=c_void_p,
    debugger=c_int,
    sigwait=c_int,
    estcpu=c_uint32,
    cpticks=c_int,
    pctcpu=c_uint32,
    wchan=c_void_p,
    wmesg=c_void_p,
    swtime=c_uint32,
    slptime=c_uint32,
    realtimer=c_uint64 * 4,
    rtime=c_uint64 * 2,
    ticks=c_uint64 * 3,
    traceflag=c_int,
    tracep=c_void_p,
    siglist=c_int,
    textvp=c_void_p,
    holdcnt=c_int,
    sigmask=c_uint32,
    sigignore=c_uint32,
    sigcatch=c_uint32,
    priorities=c_char * 3,
    comm=c_char * 17,
    pgrp=c_void_p,
    addr=c_void_p,
    xstat_and_acflag=c_uint32,
    ru=c_void_p,
)
KINFO_PROC = record(proc=EXTERN_PROC, eproc=c_char * 352)
PIPE_INFO = record(
    file=c_uint64 * 3, stat=c_uint64 * 17, handle=c_uint64, peer=c_uint64, status=c_int, rfu=c_int
)


def test_the_ignored_signals_and_a_pipes_handles_are_read_where_they_lie():
    assert ctypes.sizeof(KINFO_PROC) == 648
    assert IGNORED.unpack(bytes(KINFO_PROC(proc=EXTERN_PROC(sigignore=5)))) == (5,)
    assert PIPE.unpack(bytes(PIPE_INFO(handle=7, peer=9))) == (7, 9)
