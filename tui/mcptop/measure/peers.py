"""Asks the Linux kernel about the other end of a process's pipe or socket pair.

Finding no holder in /proc would prove nothing: the holder may be another user's process, or the fd
may be in flight on a socket. So only the kernel's own answer is trusted. No byte is read or
written.
"""

import os
import select
from functools import cached_property

from mcptop.measure.system import PIPE
from mcptop.process.system import sockets_linux
from mcptop.process.system.sockets_linux import target_of

O_PATH = getattr(os, "O_PATH", 0)
NO_PEERS = (
    "The kernel refused to tell who holds the other ends of sockets (sock_diag), so servers on "
    "socket pairs could not be judged. In a sandbox, run mcptop outside it."
)


class LinuxEnds:
    """Answers the questions of `OpenFiles` about far ends, on Linux."""

    problem: str | None = None

    def far_end(self, target: str) -> str | None:
        # Both ends of a pipe have one inode.
        return target if target.startswith(PIPE) else self._peers.get(target)

    def is_hung_up(self, pid: int, fd: int, target: str, *, reading: bool) -> bool:
        if target.startswith(PIPE):
            return _is_pipe_hung_up(pid, fd, target, reading)
        return target in self._peers and self._peers[target] is None

    @cached_property
    def _peers(self) -> dict[str, str | None]:
        """Returns the peer of each connected Unix socket, with None for a peer that was closed.

        The sockets of other network namespaces are missing, and so stay unknown.
        """
        try:
            ends = sockets_linux.unix_ends()
        except OSError:
            self.problem = NO_PEERS
            return {}
        return {
            target_of(end.key): end.peer and target_of(end.peer)
            for end in ends
            if end.peer or end.is_hung_up
        }


def _is_pipe_hung_up(pid: int, fd: int, target: str, reading: bool) -> bool:
    """True if no process holds the pipe's other end. This opens the same end again and polls it."""
    try:
        # Opening a tty or a device has effects, so first pin the file and see what it is.
        pinned = os.open(f"/proc/{pid}/fd/{fd}", O_PATH)
        try:
            path = f"/proc/self/fd/{pinned}"
            if os.readlink(path) != target:
                return False
            end = os.open(path, (os.O_RDONLY if reading else os.O_WRONLY) | os.O_NONBLOCK)
        finally:
            os.close(pinned)
    except OSError:
        return False
    try:
        poll = select.poll()
        poll.register(end, 0)
        return any(events & (select.POLLHUP | select.POLLERR) for _, events in poll.poll(0))
    finally:
        os.close(end)
