"""Reading what macOS tells of a process's work, from records laid out by a C compiler's rules."""

import ctypes
import errno
import stat
from ctypes import c_int, c_int16, c_uint8, c_uint16, c_uint32, c_uint64

import pytest

from mcptop.measure import kernel_darwin
from mcptop.measure.system import FdUse
from tests.process.test_sockets_darwin import INFO, record

USAGE = record(
    uuid=c_uint8 * 16,
    user_time=c_uint64,
    system_time=c_uint64,
    rest_of_v0=c_uint64 * 8,
    child_user_time=c_uint64,
    child_system_time=c_uint64,
    rest_of_v1=c_uint64 * 4,
    bytesread=c_uint64,
    byteswritten=c_uint64,
    v3=c_uint64 * 9,
    logical_writes=c_uint64,
    rest_of_v4=c_uint64 * 7,
)
VNODE = record(
    openflags=c_uint32,
    status=c_uint32,
    rest_of_file=c_uint64 * 2,
    dev=c_uint32,
    mode=c_uint16,
    nlink=c_uint16,
    rest_of_stat=c_uint64 * 16,
    type_pad_and_fsid=c_int * 4,
)
KNOTE = record(
    ident=c_uint64,
    filter=c_int16,
    flags=c_uint16,
    qos=c_int,
    rest_of_event=c_uint64 * 7,
    sdata=c_uint64,
    status_and_sfflags=c_int * 2,
    reserved=c_uint64 * 2,
)


class Libproc:
    """Answers as libproc does. An answer that is a number is an errno."""

    def __init__(self, answers):
        self._answers = answers

    def proc_pid_rusage(self, pid, flavor, buffer):
        return 0 if self._fill(buffer, self._answers["usage"]) else -1

    def proc_pidfdinfo(self, pid, fd, flavor, buffer, size):
        return self._fill(buffer, self._answers[fd])

    def sysctlbyname(self, name, buffer, *_):
        return 0 if self._fill(buffer, self._answers[name]) else -1

    def _fill(self, buffer, answer):
        if isinstance(answer, int):
            ctypes.set_errno(answer)
            return 0
        buffer[: len(bytes(answer))] = bytes(answer)
        return len(bytes(answer))


def test_counters_add_childrens_time_and_both_kinds_of_write(monkeypatch):
    times = {"user_time": 1, "system_time": 2, "child_user_time": 4, "child_system_time": 8}
    usage = USAGE(**times, bytesread=7, byteswritten=100, logical_writes=4000)
    assert ctypes.sizeof(usage) == kernel_darwin.USAGE.size
    answers = {"usage": usage, b"hw.tbfrequency": c_uint64(2)}
    monkeypatch.setattr(kernel_darwin, "_system", Libproc(answers))
    uncached = kernel_darwin._ticks_per_second.__wrapped__
    monkeypatch.setattr(kernel_darwin, "_ticks_per_second", uncached)
    assert kernel_darwin.counters(7) == (7.5, 4100)


def test_writers_locks_and_vnode_watches_are_told_from_other_fds(monkeypatch):
    reads, vnode = KNOTE(ident=0, filter=-1), KNOTE(ident=9, filter=-4)
    fds = {
        3: ("/a", VNODE(openflags=1, mode=stat.S_IFREG), FdUse(0)),
        4: ("/b", VNODE(openflags=3, mode=stat.S_IFREG), FdUse.WRITES),
        5: ("/c", VNODE(openflags=0x4001, mode=stat.S_IFREG), FdUse.LOCKS),
        6: ("/d", VNODE(openflags=1, mode=stat.S_IFIFO), FdUse.FIFO),
        7: ("anon_inode:count=0", bytes(reads) + bytes(vnode), FdUse.WATCHES),
        8: ("anon_inode:count=0", reads, FdUse(0)),
        9: ("/closed", errno.EBADF, None),
        10: ("anon_inode:count=0", b"", FdUse(0)),
    }
    targets, answers, uses = ({fd: row[n] for fd, row in fds.items()} for n in range(3))
    monkeypatch.setattr(kernel_darwin, "_system", Libproc(answers))
    del uses[9]
    assert kernel_darwin.fd_uses(7, targets) == uses


def test_a_dialled_path_is_read(monkeypatch):
    info = INFO(type=1, kind=3)
    info.proto.un.caddr.path = b"/var/run/mDNSResponder"
    monkeypatch.setattr(kernel_darwin, "_system", Libproc({3: info}))
    assert kernel_darwin.dialled_path(7, 3, "") == "/var/run/mDNSResponder"


@pytest.mark.parametrize(
    ("number", "error"), [(errno.ESRCH, ProcessLookupError), (errno.EPERM, PermissionError)]
)
def test_a_process_that_has_gone_is_told_from_a_refusal(monkeypatch, number, error):
    monkeypatch.setattr(kernel_darwin, "_system", Libproc({"usage": number, 3: number}))
    with pytest.raises(error):
        kernel_darwin.counters(7)
    with pytest.raises(error):
        kernel_darwin.fd_uses(7, {3: "/a"})
