"""Sends every signal that mcptop sends to another process.

Callers decide who is to be signalled. `send_signal` is the second line of defence: whatever it is
asked, it refuses the targets that can never be right.
"""

import os
import sys

from mcptop.process.system.backend import is_portable, system
from mcptop.process.system.identity import identify, pid_of
from mcptop.process.system.primitives import signal


class OwnChild:
    """Names a child that the caller has started, or with `group` the process group that it leads.

    The pid of a child is not reused before its parent has reaped it, so this target needs no
    identity, and works where the process table cannot be read.
    """

    def __init__(self, pid: int, *, group: bool = False) -> None:
        self.pid = pid
        self.group = group


def send_signal(target: str | OwnChild, signum: int) -> bool:
    """Signals the process with that identity, or the caller's own child. Returns whether it did.

    Nothing is sent to a pid of 1 or less, to the caller or its ancestors, to another user's
    process, or to a process that has taken over the pid. A check that cannot be made is a refusal.
    """
    try:
        if isinstance(target, OwnChild):
            if target.pid <= 1 or not _is_child(target.pid):
                return False
            os.kill(-target.pid if target.group else target.pid, signum)
            return True
        pid = pid_of(target)
        if pid <= 1 or pid in _own_lineage() or not _is_own_users(pid):
            return False
        if sys.platform == "linux" and not is_portable():
            try:
                # An open /proc/PID folder is a pidfd, which stays with its process.
                pidfd = os.open(f"/proc/{pid}", os.O_RDONLY | os.O_DIRECTORY)
                try:
                    if identify(pid) != target:
                        return False
                    signal.pidfd_send_signal(pidfd, signum)
                    return True
                finally:
                    os.close(pidfd)
            except (AttributeError, OSError):
                # The kernel is old, or a sandbox filters the call. If the process has gone
                # instead, the check below finds that too.
                pass
        # In a PID namespace that kept the outer /proc, `kill` takes the number for another process.
        if system.own_pid() != os.getpid() or identify(pid) != target:
            return False
        # This succeeds on a zombie, on macOS too.
        os.kill(pid, signum)
    except OSError:
        return False
    return True


def _own_lineage() -> set[int]:
    """Returns the pids of the caller and its ancestors, as far up as the system shows them."""
    lineage: set[int] = set()
    pid: int | None = system.own_pid()
    while pid and pid not in lineage:
        lineage.add(pid)
        pid = system.parent(pid)
    return lineage


def _is_own_users(pid: int) -> bool:
    """True if the process runs as the caller's user, or is a setuid program that this user ran."""
    return os.geteuid() in system.users(pid)


def _is_child(pid: int) -> bool:
    """True if the caller is the parent of the process. May raise OSError instead of False."""
    if sys.platform == "linux":
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return True
    # macOS has no `os.waitid` before Python 3.13. Where a sandbox hides the process table, a
    # keeper still knows its server by the session that the keeper leads.
    if (parent := system.parent(pid)) is not None:
        return parent == os.getpid()
    return pid != os.getpid() and os.getsid(pid) == os.getpid()
