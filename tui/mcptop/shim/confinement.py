"""Keeps one host's sandbox and limits from reaching every other host through the supervisor.

A host is a program that launches MCP servers, and a shim is what it launches in a server's place.

A supervisor inherits the sandbox and limits of the shim that starts it, and cannot shed them. So
that shim writes a note of how confined it is, and a later shim that is freer starts a new
supervisor in its place. The comparison is a strict order, so two hosts never take turns.
"""

import os
import sys

from mcptop import home
from mcptop.process.system.primitives import socket

NOTE = "confinement"
NAMESPACES = ("net", "mnt", "user", "ipc")
ENOUGH_FDS = 10240
MAX_ANCESTORS = 64
WHOLE_UID_RANGE = b"4294967295"


def leave_note() -> None:
    """Writes down how confined this process is, before it starts a supervisor."""
    try:
        text = " ".join([_namespace("self", "pid") or "-", *map(str, _ranks())])
        with open(os.open(_path(), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as note:
            note.write(text.encode())
    except OSError:
        # A full disk must not keep the supervisor from starting.
        return


def remove_note() -> None:
    """Removes the note, so that no shim replaces a supervisor that the user has started."""
    try:
        os.unlink(_path())
    except OSError:
        return


def is_freer_than_supervisor(socket_path: str) -> bool:
    """True if this process is less confined than the note says that the supervisor is."""
    try:
        with open(_path(), "rb", buffering=0) as note:
            pid_namespace, *words = note.read(256).split()
        theirs = [int(word) for word in words]
        if os.fsdecode(pid_namespace) != (_namespace("self", "pid") or "-"):
            return _can_see_listener(socket_path)
        return any(theirs) and _ranks() < theirs
    except (OSError, ValueError):
        return False


def _path() -> str:
    return os.path.join(home.state_folder(), NOTE)


def _ranks() -> list[int]:
    """Returns measures of this process's confinement, most important first.

    Higher is more confined.
    """
    import resource

    from mcptop.process.system.backend import system

    budgets = (resource.RLIMIT_AS, resource.RLIMIT_DATA, resource.RLIMIT_CPU, resource.RLIMIT_FSIZE)
    fds = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    return [
        _namespaces_entered(),
        int(system.is_filtered(system.own_pid())),
        sum(resource.getrlimit(budget)[0] != resource.RLIM_INFINITY for budget in budgets),
        0 if fds == resource.RLIM_INFINITY else max(ENOUGH_FDS - fds, 0),
        max(os.getpriority(os.PRIO_PROCESS, 0), 0),
    ]


def _namespace(pid: int | str, kind: str) -> str | None:
    try:
        return os.readlink(f"/proc/{pid}/ns/{kind}")
    except OSError:
        return None


def _namespaces_entered() -> int:
    """Counts the kinds of namespace in which this process differs from an ancestor.

    No ancestor can be read across a user namespace, so that kind is also told by the uid map.
    """
    if sys.platform != "linux":
        return 0
    from mcptop.process.system.backend import system

    own, entered = {kind: _namespace("self", kind) for kind in NAMESPACES}, set()
    stat = system.stat(system.own_pid())
    for _ in range(MAX_ANCESTORS):
        if stat is None or stat.ppid == 0:
            break
        entered |= {kind for kind in own if _namespace(stat.ppid, kind) not in (None, own[kind])}
        stat = system.stat(stat.ppid)
    if os.path.exists("/proc/self/uid_map"):
        with open("/proc/self/uid_map", "rb", buffering=0) as mapping:
            if WHOLE_UID_RANGE not in mapping.read(256):
                entered.add("user")
    return len(entered)


def _can_see_listener(socket_path: str) -> bool:
    """True if the supervisor's pid is visible, as it is only in this or an inner PID namespace."""
    if sys.platform != "linux":
        return True
    probe = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
    try:
        probe.setblocking(False)
        probe.connect(socket_path)
        return any(probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)[:4])
    finally:
        probe.close()
