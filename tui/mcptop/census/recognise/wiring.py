"""Finds the processes whose stdio is pipes or socket pairs, and who holds the other ends."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from msgspec import Struct

from mcptop.census.recognise.table import ProcessTable, Role
from mcptop.measure.system import NULL_DEVICE, PIPE, SOCKET, TERMINALS

CHANNELS = (PIPE, SOCKET)


class Wire(Struct, frozen=True, gc=False):
    """Holds the targets of a process's input and output, each a pipe or a socket."""

    stdin: str
    stdout: str
    stdin_fd: int = 0
    stdout_fd: int = 1

    @property
    def medium(self) -> str:
        return "pipes" if self.stdin.startswith(PIPE) else "socket pairs"


class Ends(Struct, frozen=True, gc=False):
    """Says which pids write a process's stdin and read its stdout.

    None means that none can be seen.
    """

    writer: int | None = None
    reader: int | None = None
    stdin_hung_up: bool = False
    stdout_hung_up: bool = False


class Wiring:
    """Reads the stdio of every process in one scan, and other fds only as far as needed."""

    def __init__(self, snapshot: ProcessTable) -> None:
        self._snapshot = snapshot
        self._files = snapshot.files
        self._holders: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
        self._indexed: set[int] = set()
        self._searched_hosts = self._searched_all = False
        roles = snapshot.roles.items()
        self.wires = {pid: wire for pid, role in roles if (wire := self._read(pid, role))}

    def _read(self, pid: int, role: Role) -> Wire | None:
        if role.launch.says_mcp:
            # All of this process's fds will most likely be wanted, and are cheaper to read
            # together.
            self._files.targets(pid)
        stdin = self._files.target(pid, 0)
        if stdin == NULL_DEVICE:
            return self._read_moved(pid) if role.is_python and not role.is_mcptop else None
        if stdin is None or not stdin.startswith(CHANNELS):
            return None
        stdout = self._files.target(pid, 1)
        return Wire(stdin, stdout) if stdout and stdout.startswith(CHANNELS) else None

    def _read_moved(self, pid: int) -> Wire | None:
        """Finds the real stdio of a server that has moved it, as the Python SDK does.

        While it serves, that SDK points stdin at /dev/null and stdout at stderr. It holds the real
        pair on the lowest two fds that were free, stdin first.
        """
        if self._files.target(pid, 1) != self._files.target(pid, 2):
            return None
        targets = self._files.targets(pid) or {}
        own = [target for fd, target in targets.items() if fd > 2]
        outward = [
            fd
            for fd, target in sorted(targets.items())
            if fd > 2 and target.startswith(CHANNELS) and self._leads_out(target, own)
        ]
        if len(outward) < 2:
            return None
        stdin_fd, stdout_fd = outward[:2]
        if self._files.writes(pid, stdin_fd) or self._files.writes(pid, stdout_fd) is False:
            return None
        if targets[stdin_fd].startswith(PIPE) != targets[stdout_fd].startswith(PIPE):
            return None
        return Wire(targets[stdin_fd], targets[stdout_fd], stdin_fd, stdout_fd)

    def _leads_out(self, target: str, own: list[str]) -> bool:
        """True if the far end is in another process, unlike an event loop's wake-up pair."""
        far_end = self._files.far_end(target)
        return far_end is None or own.count(far_end) <= (far_end == target)

    def ends(self, pid: int, parent: int | None, inside: Collection[int]) -> Ends:
        """Returns who holds the other ends of the process's stdio. The pids `inside` do not count.

        The search widens from the parent to the known hosts, and then to every process.
        """
        wire = self.wires[pid]
        if parent not in self._indexed and parent in self._snapshot.scope:
            self._index([parent])
        found = self._find(wire, parent, inside)
        # Asking the kernel about a pipe is costly, and needless once a host is seen to hold the
        # pipe.
        if found.writer == found.reader and (
            found.writer in self._snapshot.hosts or (parent is not None and found.writer == parent)
        ):
            return found
        stdin_hung_up = self._files.is_hung_up(pid, wire.stdin_fd, wire.stdin, reading=True)
        if stdin_hung_up and self._files.is_hung_up(
            pid, wire.stdout_fd, wire.stdout, reading=False
        ):
            return Ends(stdin_hung_up=True, stdout_hung_up=True)
        if not self._searched_hosts:
            self._searched_hosts = True
            self._index(self._snapshot.hosts)
            found = self._find(wire, parent, inside)
        if not self._searched_all and (found.writer is None or found.writer != found.reader):
            self._searched_all = True
            self._index(self._snapshot.scope)
            found = self._find(wire, parent, inside)
        return Ends(found.writer, found.reader, stdin_hung_up)

    def is_fed_by_a_stranger(self, pid: int, writer: int) -> bool:
        """True if nobody reads the process's stdout, and `writer` holds its stdin on a spare fd.

        In a pipeline, the writer would hold that pipe as its stdout or stderr.
        """
        wire = self.wires[pid]
        far_end = self._files.far_end(wire.stdin)
        is_piped = any(self._files.target(writer, fd) == far_end for fd in (1, 2))
        return not is_piped and self._files.is_hung_up(
            pid, wire.stdout_fd, wire.stdout, reading=False
        )

    def has_a_servers_stderr(self, pid: int) -> bool:
        """True if stderr is a dead pipe or a terminal.

        A service would have a log or nothing there.
        """
        stderr = self._files.target(pid, 2) or ""
        return stderr.startswith(TERMINALS) or (
            stderr.startswith(CHANNELS) and self._files.is_hung_up(pid, 2, stderr, reading=False)
        )

    def _index(self, pids: Iterable[int]) -> None:
        """Adds the pipes and sockets of these processes to `_holders`."""
        for pid in pids:
            if pid not in self._indexed:
                self._indexed.add(pid)
                for fd, target in (self._files.targets(pid) or {}).items():
                    if target.startswith(CHANNELS):
                        self._holders[target].append((pid, fd))

    def _find(self, wire: Wire, parent: int | None, inside: Collection[int]) -> Ends:
        return Ends(
            self._holder(wire.stdin, True, parent, inside),
            self._holder(wire.stdout, False, parent, inside),
        )

    def _holder(
        self, target: str, writes: bool, parent: int | None, inside: Collection[int]
    ) -> int | None:
        """Returns the likeliest holder of the other end: the parent, a host, or the oldest."""
        holders = []
        for pid, fd in self._holders.get(self._files.far_end(target) or "", ()):
            if pid not in inside and self._files.writes(pid, fd) in (writes, None):
                holders.append(pid)
        if len(holders) < 2:
            return holders[0] if holders else None
        # A host's other children may have inherited the end from it.
        hosts, age_order = self._snapshot.hosts, self._snapshot.age_order
        return min(holders, key=lambda pid: (pid != parent, pid not in hosts, age_order(pid)))
