"""Names what a generation's processes hold open that reaches outside the generation.

A generation is one spawn of a server with its descendants.
"""

import os
from collections.abc import Collection, Iterator, Mapping

from mcptop.cmdline.launchers import words
from mcptop.measure.backend import kernel
from mcptop.measure.system import FdUse, OpenFiles
from mcptop.process.system.sockets import ESTABLISHED, LISTEN, UDP, UNIX, Endpoint

STATELESS_DEVICES = words("/dev/null /dev/zero /dev/random /dev/urandom /dev/tty /dev/dtracehelper")
SYSTEM_SERVICES = words(
    "/dev/log /run/systemd/journal/dev-log /run/systemd/journal/socket /var/lib/sss/pipes/nss "
    "/var/run/syslog /var/run/mDNSResponder"
)
"""The C library stays connected to these sockets after it has logged a line or looked up a name."""
UNLINKED = " (deleted)"


class Listening(str):
    """Marks a phrase as naming a port or socket on which a process accepts connections."""


def unseen(why: str) -> str:
    """Returns the phrase for a process whose resources cannot be read."""
    return f"cannot be inspected ({why})"


class OpenResources:
    """Describes in phrases for the user what the members of one generation hold open."""

    def __init__(self, files: OpenFiles, members: Collection[int]) -> None:
        self._files = files
        self._targets = {pid: files.targets(pid) or {} for pid in members}
        fds = [each for targets in self._targets.values() for each in targets.items()]
        self._inside = {target for _, target in fds}
        self._stdio = {target for fd, target in fds if fd <= 2}

    def files(self, pid: int) -> Iterator[str]:
        """Yields a phrase for each file watch, lock, written file and named pipe of the process."""
        targets = self._targets[pid]
        try:
            uses = kernel.fd_uses(pid, targets)
        except ProcessLookupError:
            return
        if any(FdUse.WATCHES in use for use in uses.values()):
            yield "holds a file watch"
        for fd, use in uses.items():
            if FdUse.LOCKS in use:
                yield f"holds a lock on {os.path.basename(targets[fd])}"
        for fd, use in uses.items():
            path = targets[fd]
            # A file without a name, such as a memfd, is only more of the process's memory.
            if path in self._stdio or path in STATELESS_DEVICES or path.endswith(UNLINKED):
                continue
            if FdUse.WRITES in use and path.startswith("/"):
                yield f"has {os.path.basename(path)} open for writing"
            elif FdUse.FIFO in use:
                yield f"listens on the named pipe {os.path.basename(path)}"

    def sockets(self, pid: int, *, may_connect: bool) -> Iterator[str]:
        """Yields a phrase for each of the process's sockets that listens or leads outside.

        With `may_connect`, the process's network connections do not count.
        """
        endpoints = self._files.endpoints(pid)
        for fd, target in self._targets[pid].items():
            if target in self._stdio or (end := endpoints.get(target)) is None:
                continue
            if end.protocol == UNIX:
                yield from self._unix(pid, fd, end, endpoints)
            elif end.state == LISTEN or (end.protocol == UDP and end.own and not end.peer):
                yield Listening(f"listens on port {end.own.rpartition(':')[2]}")
            elif not may_connect and self._leads_outside(end, endpoints):
                yield f"is connected to {end.peer}"

    def _leads_outside(self, end: Endpoint, endpoints: Mapping[str, Endpoint]) -> bool:
        """True if the network socket is connected, and no member holds its other end."""
        inner = (endpoints[target] for target in self._inside & endpoints.keys())
        is_connected = bool(end.peer) and end.state in ("", ESTABLISHED, "SYN_SENT")
        return is_connected and not any((o.own, o.peer) == (end.peer, end.own) for o in inner)

    def _unix(
        self, pid: int, fd: int, end: Endpoint, endpoints: Mapping[str, Endpoint]
    ) -> Iterator[str]:
        far_end = self._files.far_end(end.target)
        if far_end in self._inside or self._files.is_hung_up(pid, fd, end.target, reading=True):
            return
        if far_end is not None:
            path = end.own or kernel.dialled_path(pid, fd, far_end)
            if path not in SYSTEM_SERVICES:
                yield f"is connected to {os.path.basename(path) or 'another process'}"
        elif end.own:
            yield Listening(f"listens on {os.path.basename(end.own)}")
        elif end.state == ESTABLISHED and any(map(self._is_accepted_outside, endpoints.values())):
            # Linux names no peers in a sandbox or in another network namespace. But it lists the
            # accepted end of a connection in the namespace of the process that dialled.
            yield unseen("the kernel does not tell where its sockets lead")

    def _is_accepted_outside(self, end: Endpoint) -> bool:
        """True if the socket is the accepted end of a Unix connection, and no member holds it."""
        is_accepted = end.protocol == UNIX and end.state == ESTABLISHED and bool(end.own)
        return is_accepted and end.target not in self._inside
