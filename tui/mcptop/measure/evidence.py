"""Measures whether a generation is doing anything, which is the evidence that it may sleep.

One look gives counters, which mean something only beside those of an earlier look, and the first
thing that the processes hold and would lose. What cannot be seen counts as held.
"""

import os
import sys
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

from msgspec import Struct

from mcptop.cmdline.launchers import words
from mcptop.cmdline.parse import program_name, read_launch
from mcptop.measure.backend import current_system
from mcptop.measure.endpoint import Endpoint
from mcptop.measure.fd_names import endpoints_of
from mcptop.measure.fd_use import FdUse
from mcptop.measure.system import SOCKET, OpenFiles, System
from mcptop.process import backend
from mcptop.process.stat import Stat
from mcptop.redaction import plain_text

if sys.platform == "darwin":
    from mcptop.measure import kernel_darwin as kernel
else:
    from mcptop.measure import kernel_linux as kernel

BRIDGES = words("mcp-remote mcp-proxy supergateway")
"""All that these can do with a connection is to push a message, and the supervisor sees that."""
REMOTE_CLIENTS = words(
    "docker podman nerdctl finch container docker-compose podman-compose kubectl oc ssh"
)
"""The server runs in a container or on another machine, and ending the client ends it too."""
STATELESS_DEVICES = words("/dev/null /dev/zero /dev/random /dev/urandom /dev/tty /dev/dtracehelper")
UNLINKED = " (deleted)"
MAX_PHRASE = 120


class Activity(Struct, frozen=True, kw_only=True):
    pids: frozenset[int]
    """The processes that were judged: the tree apart from launchers."""
    cpu: float
    """CPU seconds that they have used so far, their reaped children included."""
    written: int
    """Bytes that they have written to disk so far, reaped children included where the OS tells."""
    holds: str | None
    """The first thing held that sleep would lose, as a phrase: "listens on port 9009"."""


def look(pids: Sequence[int], server_pid: int) -> Activity:
    """Looks at the live members of one generation, whose first process is `server_pid`.

    It blocks, and may be called in a thread. A process that has gone is left out.
    """
    cpu, written, judged = 0.0, 0, list(pids)
    try:
        tree = _Tree(current_system(), pids, server_pid)
        judged = tree.judged
        for pid in judged:
            try:
                seconds, size = kernel.counters(pid)
            except (FileNotFoundError, ProcessLookupError):
                continue
            cpu, written = cpu + seconds, written + size
        holds = next(tree.holdings(), None)
    except (OSError, RuntimeError) as error:
        holds = _unseen(getattr(error, "strerror", None) or str(error))
    # The names of files and processes are the server's text.
    holds = holds and plain_text(holds)[:MAX_PHRASE]
    return Activity(pids=frozenset(judged), cpu=cpu, written=written, holds=holds)


def _unseen(why: str) -> str:
    return f"cannot be inspected ({why})"


class _Tree:
    def __init__(self, system: System, pids: Sequence[int], server_pid: int) -> None:
        self._system = system
        stats = {pid: backend.system.stat(pid) for pid in pids}
        self._stats = {pid: stat for pid, stat in stats.items() if stat and not stat.zombie}
        # macOS has no `stat` for another user's process, but lists it in the process table.
        self._hidden = [pid for pid, stat in stats.items() if not stat and system.entry(pid)]
        self._argv = {pid: system.argv(pid) for pid in self._stats}
        self._first = server_pid
        children = Counter(stat.ppid for stat in self._stats.values())
        self.judged = [
            pid for pid in self._stats if not (children[pid] == 1 and self._is_launcher(pid))
        ]

    def _is_launcher(self, pid: int) -> bool:
        """True if the command only runs another one. A subshell does work of its own."""
        is_fork = self._argv[pid] == self._argv.get(self._stats[pid].ppid)
        return not is_fork and read_launch(self._argv[pid]).is_wrapper

    def _name(self, pid: int) -> str:
        return read_launch(self._argv[pid]).name

    def holdings(self) -> Iterator[str]:
        if self._hidden:
            yield _unseen(f"process {self._hidden[0]} is another user's")
        for pid in self.judged:
            program = program_name(self._argv[pid][0]) if self._argv[pid] else ""
            if program in REMOTE_CLIENTS:
                yield _unseen(f"it runs behind {program}")
        files = self._system.open_files(list(self._stats))
        targets = {pid: files.targets(pid) for pid in self._stats}
        known = {pid: own for pid, own in targets.items() if own is not None}
        inside = {target for own in known.values() for target in own.values()}
        stdio = {own[fd] for own in known.values() for fd in range(3) if fd in own}
        endpoints: dict[str, Endpoint] = {}
        for pid in self.judged:
            if pid in known:
                yield from _held_files(pid, known[pid], stdio)
                if any(target.startswith(SOCKET) for target in known[pid].values()):
                    endpoints |= {end.target: end for end in endpoints_of(pid, files)}
            elif _is_alive(pid):
                yield _unseen(files.problem or f"{self._name(pid)} hides its open files")
        for pid in self.judged:
            sockets = set(known.get(pid, {}).values()) - stdio
            is_bridge = self._name(pid) in BRIDGES
            yield from _held_sockets(sorted(sockets), endpoints, inside, files, is_bridge)
        for pid in self.judged:
            if self._is_detached(self._stats[pid]):
                yield f"has a detached process ({self._name(pid)})"

    def _is_detached(self, stat: Stat) -> bool:
        """True if the process, or a launcher above it, is an orphan or leads a new session."""
        if stat.pid == self._first:
            return False
        parent = self._stats.get(stat.ppid)
        return parent is None or parent.session != stat.session or self._is_detached(parent)


def _is_alive(pid: int) -> bool:
    stat = backend.system.stat(pid)
    return stat is not None and not stat.zombie


def _held_files(pid: int, targets: Mapping[int, str], stdio: Collection[str]) -> Iterator[str]:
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
        if path in stdio or path in STATELESS_DEVICES or path.endswith(UNLINKED):
            continue
        if FdUse.WRITES in use and path.startswith("/"):
            yield f"has {os.path.basename(path)} open for writing"
        elif FdUse.FIFO in use:
            yield f"listens on the named pipe {os.path.basename(path)}"


def _held_sockets(
    targets: Sequence[str],
    endpoints: Mapping[str, Endpoint],
    inside: Collection[str],
    files: OpenFiles,
    is_bridge: bool,
) -> Iterator[str]:
    inner_ends = {(end.own, end.peer) for end in endpoints.values() if end.target in inside}
    for end in filter(None, map(endpoints.get, targets)):
        is_open = end.peer and end.state in ("", "ESTABLISHED", "SYN_SENT")
        if end.protocol == "unix":
            far_end = files.far_end(end.target)
            if files.problem:
                yield _unseen("the kernel does not tell where its sockets lead")
            elif far_end is None and end.own:
                yield f"listens on {os.path.basename(end.own)}"
            elif far_end is not None and far_end not in inside:
                path = end.own or (endpoints[far_end].own if far_end in endpoints else "")
                yield f"is connected to {os.path.basename(path) or 'another process'}"
        elif end.state == "LISTEN" or (end.protocol == "UDP" and end.own and not end.peer):
            yield f"listens on port {end.own.rpartition(':')[2]}"
        elif is_open and not is_bridge and (end.peer, end.own) not in inner_ends:
            yield f"is connected to {end.peer}"
