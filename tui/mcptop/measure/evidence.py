"""Measures whether a generation is doing anything, which decides whether it may be put to sleep.

A generation is one spawn of a server with its descendants. Sleep ends those processes until the
next request.

One look gives counters, which mean something only beside the counters of an earlier look. It also
names the first thing that the processes hold and that sleep would lose. Whatever cannot be
inspected counts as held.
"""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec import Struct

from mcptop.cmdline.launchers import words
from mcptop.cmdline.parse import program_name, read_launch
from mcptop.measure.backend import current_system, kernel
from mcptop.measure.open_resources import Listening, OpenResources, unseen
from mcptop.measure.system import WAKE_UP_BYTES, System, Written, is_more_than_wake_ups
from mcptop.process.system import backend
from mcptop.process.system.identity import identity_of, is_alive
from mcptop.process.system.stat import Stat
from mcptop.redaction import plain_text

BRIDGES = words("mcp-remote mcp-proxy supergateway")
"""These proxies can only push a message over their connections, and the supervisor sees that."""
REMOTE_CLIENTS = words(
    "docker podman nerdctl finch container docker-compose podman-compose kubectl oc ssh"
)
"""Behind these programs the real server runs in a container or on another machine, unseen."""
MAX_PHRASE = 120


class Activity(Struct, frozen=True, kw_only=True):
    """Holds the result of one look at a generation."""

    pids: frozenset[int]
    """These processes were judged: the generation apart from its launchers."""
    cpu: float
    """The processes have used this many CPU seconds so far, their reaped children included."""
    written: int
    """The processes have written this many bytes to disk, on Linux with their reaped children."""
    output: Written = (0, 0)
    """This counts the writes to any fd, where the OS tells them. `has_written_data` compares it."""
    holds: str | None
    """This names the first thing held that sleep would lose, such as "listens on port 9009"."""
    listens: str | None = None
    """This names in the same way the first port or socket that accepts connections."""


def look(pids: Sequence[int], server_pid: int) -> Activity:
    """Returns the activity of one generation's live members, whose first process is `server_pid`.

    It blocks, and may be called in a thread. A process that has gone is left out.
    """
    cpu, written, judged = 0.0, 0, list(pids)
    outputs: list[Written] = []
    try:
        system = current_system()
        tree = _Tree(system, pids, server_pid)
        judged = tree.judged
        for pid in judged:
            try:
                seconds, size = kernel.counters(pid)
            except (FileNotFoundError, ProcessLookupError):
                continue
            cpu, written = cpu + seconds, written + size
            outputs.append(system.written(pid) or (0, 0))
        held = list(tree.resources())
    except (OSError, RuntimeError) as error:
        held = [unseen(getattr(error, "strerror", None) or str(error))]
    return Activity(
        pids=frozenset(judged),
        cpu=cpu,
        written=written,
        output=(sum(size for size, _ in outputs), sum(calls for _, calls in outputs)),
        holds=_first(held),
        listens=_first([each for each in held if isinstance(each, Listening)]),
    )


def has_written_data(before: Activity, after: Activity) -> bool:
    """True if the processes wrote more than wake-ups between two looks, to their stdio included.

    `written` misses a file on tmpfs, as /tmp often is, and a page that was dirty already.
    """
    is_odd_size = (after.output[0] - before.output[0]) % WAKE_UP_BYTES != 0
    is_data = is_odd_size or is_more_than_wake_ups(before.output, after.output)
    return before.pids == after.pids and is_data


def _first(phrases: Sequence[str]) -> str | None:
    # The names of files and processes are the server's text.
    return plain_text(phrases[0])[:MAX_PHRASE] if phrases else None


def cpu_seconds(pids: Sequence[int], server_pid: int) -> float:
    """Returns the `cpu` of a look, without the cost of reading any fd. Raises OSError."""
    return sum(kernel.counters(pid)[0] for pid in _Tree(current_system(), pids, server_pid).judged)


def thread_count(pid: int) -> int:
    """Returns the number of the process's threads, or 0 if the process has gone."""
    if not backend.is_portable():
        with suppress(OSError):
            return len(os.listdir(f"/proc/{pid}/task"))
        return 0
    import psutil

    with suppress(psutil.Error, OSError, RuntimeError):
        return psutil.Process(pid).num_threads()
    return 0


class _Tree:
    """Reads one generation's processes, and tells its launchers from the processes to judge."""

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

    def resources(self) -> Iterator[str]:
        """Yields a phrase for each thing that the processes hold and that sleep would lose."""
        if self._hidden:
            yield unseen(f"process {self._hidden[0]} is another user's")
        for pid in self.judged:
            program = program_name(self._argv[pid][0]) if self._argv[pid] else ""
            if program in REMOTE_CLIENTS:
                yield unseen(f"it runs behind {program}")
        files = self._system.open_files(list(self._stats))
        held = OpenResources(files, self._stats)
        for pid in self.judged:
            if files.targets(pid) is not None:
                yield from held.files(pid)
                yield from held.sockets(pid, may_connect=self._name(pid) in BRIDGES)
            elif is_alive(identity_of(self._stats[pid])):
                yield unseen(files.problem or f"{self._name(pid)} hides its open files")
        for pid in self.judged:
            if self._is_detached(self._stats[pid]):
                yield f"has a detached process ({self._name(pid)})"

    def _is_detached(self, stat: Stat) -> bool:
        """True if the process, or a launcher above it, is an orphan or leads a new session."""
        if stat.pid == self._first:
            return False
        parent = self._stats.get(stat.ppid)
        return parent is None or parent.session != stat.session or self._is_detached(parent)
