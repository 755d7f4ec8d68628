"""Reads facts about processes on Linux, from /proc.

A process that has gone, or may not be read, raises no error. Its files read as empty, so most
functions return None or an empty list. `arguments` and `environment` return `[b""]`.

A running keeper of an older release may import this file late, so the public names cannot change.
"""

import os
import time

from mcptop.process.system.stat import Stat

CPUCLOCK_SCHED = 2
RUNNING, STOPPED, DEAD = b"R", b"T", b"X"
TERMINALS = {4: "tty", 136: "pts/"}
"""This maps a major device number to the beginning of its terminals' names."""


def read_once(fd: int, size: int) -> bytes:
    """Does what `os.read` does, without breaking up the C heap.

    `os.read` allocates `size` bytes and shrinks them to fit. glibc keeps such remnants in a cache
    after they are freed, each in the way of the next large block, so the heap grows by megabytes.
    """
    buffer = memoryview(bytearray(size))
    return bytes(buffer[: os.readv(fd, (buffer,))])


def _read(path: str) -> bytes:
    try:
        fd = os.open(path, os.O_RDONLY)
        try:
            return b"".join(iter(lambda: read_once(fd, 32768), b""))
        finally:
            os.close(fd)
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return b""


def _numeric_names(folder: str) -> list[int]:
    try:
        return [int(name) for name in os.listdir(folder) if name.isdigit()]
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return []


_LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")


def boot() -> str:
    """Returns an id of this boot, since start times count from the boot and so repeat."""
    return _read("/proc/sys/kernel/random/boot_id").decode()[:8]


def own_pid() -> int:
    """Returns the caller's pid in /proc, which may differ from its pid in a PID namespace."""
    try:
        return int(os.readlink("/proc/self"))
    except OSError:
        return os.getpid()


_SHARES_OUR_PIDS = own_pid() == os.getpid()


def run_time(pid: int) -> int | None:
    """Returns a counter that grows whenever the process runs, even for less than a clock tick."""
    try:
        # This is the clock id that clock_getcpuclockid(3) gives, which Python does not wrap.
        return time.clock_gettime_ns(~pid << 3 | CPUCLOCK_SCHED) if _SHARES_OUR_PIDS else None
    except OSError:
        return None


def pids() -> list[int]:
    return _numeric_names("/proc")


def _split_stat(line: bytes) -> tuple[bytes, list[bytes]]:
    # The name is in brackets, and may itself hold brackets and spaces.
    head, _, tail = line.rpartition(b") ")
    return head.partition(b"(")[2], tail.split(b" ", 22)


def terminal(pid: int) -> str | None:
    """Returns the name of the process's controlling terminal, as `ps` shows it."""
    fields = _split_stat(_read(f"/proc/{pid}/stat"))[1]
    # `fields[4]` is tty_nr.
    device = int(fields[4]) if len(fields) > 4 else 0
    kind = TERMINALS.get(os.major(device))
    return f"{kind}{os.minor(device)}" if kind else None


def parse_stat(line: bytes) -> tuple[bytes, bytes, bool, int, int, int, int, int] | None:
    """Parses /proc/PID/stat.

    The result is a plain tuple, because a scan of the machine makes thousands. It is None for an
    empty or short line. `fields[n]` is the field that proc(5) numbers n + 3.
    """
    name, fields = _split_stat(line)
    if len(fields) < 23:
        return None
    return (
        name,
        fields[0],  # state
        # A process whose first thread has exited shows as a zombie while the others still run.
        fields[0] in b"ZX" and int(fields[17]) <= 1,  # is a zombie, by state and num_threads
        int(fields[1]),  # ppid
        int(fields[3]),  # session
        int(fields[19]),  # starttime, in clock ticks since the boot
        int(fields[11]) + int(fields[12]),  # utime + stime, in clock ticks
        int(fields[21]),  # rss, in pages
    )


def stat(pid: int) -> Stat | None:
    if (fields := parse_stat(_read(f"/proc/{pid}/stat"))) is None:
        return None
    _, state, zombie, ppid, session, start, _, _ = fields
    return Stat(pid, ppid, session, start, zombie, state == STOPPED)


def children(pid: int) -> list[int] | None:
    """Returns the pids of the process's children, or None if this kernel does not list children."""
    if not _LISTS_CHILDREN:
        return None
    threads = _numeric_names(f"/proc/{pid}/task")
    return [int(c) for tid in threads for c in _read(f"/proc/{pid}/task/{tid}/children").split()]


def arguments(pid: int) -> list[bytes]:
    """Returns the argv. A zombie or an unreadable process gives `[b""]`, so test with `any`."""
    return _read(f"/proc/{pid}/cmdline").rstrip(b"\0").split(b"\0")


def environment(pid: int) -> list[bytes]:
    """Returns the `NAME=value` entries as of the exec, and a last empty one. Test with `any`."""
    return _read(f"/proc/{pid}/environ").split(b"\0")


def status_field(pid: int, name: bytes) -> list[bytes]:
    """Returns the words of one line of /proc/PID/status, which other users' processes show too."""
    rest = _read(f"/proc/{pid}/status").partition(b"\n" + name + b":")[2]
    return rest.partition(b"\n")[0].split()


def parent(pid: int) -> int | None:
    return next(map(int, status_field(pid, b"PPid")), None)


def users(pid: int) -> list[int]:
    """Returns the real and the effective uid of the process."""
    return [int(uid) for uid in status_field(pid, b"Uid")[:2]]


def is_filtered(pid: int) -> bool:
    """True if a seccomp filter restricts the process's system calls."""
    return status_field(pid, b"Seccomp") == [b"2"]


def sandbox_of(pid: int) -> str | None:
    """Returns a value that is equal for processes with the same rights, or None if that is unknown.

    The rules of a seccomp filter or of Landlock cannot be read. An unprivileged process must set
    NoNewPrivs before it installs either, so the rights of a process with that flag are unknown.
    """
    status = _read(f"/proc/{pid}/status").decode(errors="replace").splitlines()
    if "NoNewPrivs:\t0" not in status:
        return None
    rights = ("Uid:", "Gid:", "Groups:", "CapBnd:", "CapEff:", "Seccomp", "Umask:")
    try:
        kinds = sorted(os.listdir(f"/proc/{pid}/ns"))
        # `pid_for_children` and `time_for_children` are skipped: the process is not in those.
        namespaces = [os.readlink(f"/proc/{pid}/ns/{kind}") for kind in kinds if "_" not in kind]
        root = os.stat(f"/proc/{pid}/root")
    except OSError:
        return None
    try:
        label = _read(f"/proc/{pid}/attr/current")
    except OSError:
        # The kernel has neither AppArmor nor SELinux.
        label = b""
    lines = [line for line in status if line.startswith(rights)]
    return repr((lines, namespaces, root.st_dev, root.st_ino, label))
