"""Reads the process table once for a scan, and reads each process's details on demand."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, lru_cache

from msgspec import Struct

from mcptop.census.hosts import host_kind, is_mcptop
from mcptop.cmdline.parse import CommandLine, program_name, read_launch
from mcptop.config.client_row import HostKind
from mcptop.measure.system import TERMINALS, OpenFiles, ProcessEntry, System
from mcptop.process.containment.wardens import Assignment
from mcptop.process.system.identity import is_alive, pid_of
from mcptop.redaction import plain_text

ProcessId = tuple[int, int]
"""A pid and a birth together name one process."""

NO_PROCESS_LIST = (
    "The system refused to list the processes, so no server could be seen. "
    "In a sandbox, such as an agent's shell, run mcptop outside it."
)
ADOPTERS = frozenset({"systemd", "init", "tini", "docker-init", "dumb-init", "catatonit"})
"""These programs become the parent of a process whose own parent has ended."""
_ELECTRON_HELPER = re.compile(r"/[^/]+ Helper(?: \(\w+\))?$")


class NoSuchProcess(Exception):
    """Raised when the process that the census is limited to does not exist."""

    def __init__(self, pid: int) -> None:
        super().__init__(
            f"cannot look under process {pid}: there is no such process. "
            "Give --under or MCPTOP_UNDER the pid of a running one."
        )


class Role(Struct, frozen=True):
    """Holds what a command line alone says of a process."""

    launch: CommandLine
    host: HostKind | None
    is_mcptop: bool
    is_python: bool = False


def as_run(argv: tuple[str, ...]) -> tuple[str, ...]:
    """Returns the argv, with `node` in place of an Electron helper that runs a script.

    A helper with a script and no `--type` is plain Node, and is no part of its app.
    """
    if len(argv) < 2 or not _ELECTRON_HELPER.search(argv[0]):
        return argv
    has_script = any(not word.startswith("-") for word in argv[1:])
    is_node = has_script and not any(word.startswith("--type=") for word in argv)
    return ("node", *argv[1:]) if is_node else argv


@lru_cache(maxsize=4096)
def role_of(argv: tuple[str, ...]) -> Role:
    argv = as_run(argv)
    launch = read_launch(argv)
    is_python = bool(argv) and program_name(argv[0]) == "python"
    return Role(launch, host_kind(argv, launch), is_mcptop(argv, launch), is_python)


class ProcessTable:
    """Holds one reading of the process table. With `under`, only that pid's tree is in scope."""

    def __init__(self, system: System, under: int | None) -> None:
        self.system = system
        self.under = under
        self.time = time.time()
        self.monotonic = time.monotonic()
        self.entries = {pid: entry for pid in system.pids() if (entry := system.entry(pid))}
        self.problem = None if self.entries else NO_PROCESS_LIST
        self.children: defaultdict[int, list[int]] = defaultdict(list)
        for entry in self.entries.values():
            if self.parent(entry.pid):
                self.children[entry.ppid].append(entry.pid)
        if self.problem:
            under = None
        if under is not None and (under not in self.entries or self.entries[under].zombie):
            raise NoSuchProcess(under)
        reach = self.entries if under is None else self.tree([under])
        self.scope = {pid for pid in reach if not self.entries[pid].zombie and system.is_own(pid)}
        """These are the user's live processes under `under`.

        No other is ever reported or signalled.
        """
        self._argvs: dict[int, tuple[str, ...]] = {}
        self._cwds: dict[int, str | None] = {}

    @cached_property
    def files(self) -> OpenFiles:
        return self.system.open_files(self.scope)

    def parent(self, pid: int) -> ProcessEntry | None:
        """Returns the process's parent, or None if a younger process has the parent's pid."""
        entry = self.entries[pid]
        parent = self.entries.get(entry.ppid)
        if parent is None or parent.pid == pid or (entry.birth and entry.birth < parent.birth):
            return None
        return parent

    def ancestors(self, pid: int) -> Iterator[int]:
        seen = {pid}
        while pid in self.entries and (parent := self.parent(pid)) and parent.pid not in seen:
            pid = parent.pid
            seen.add(pid)
            yield pid

    def tree(self, roots: Iterable[int], admit: Callable[[int], bool] | None = None) -> list[int]:
        """Returns the roots and their descendants, depth first and oldest first.

        A descendant that `admit` refuses is left out with its own descendants.
        """
        stack = list(roots)[::-1]
        if len(stack) == 1 and stack[0] not in self.children:
            return stack
        found: dict[int, None] = {}
        while stack:
            pid = stack.pop()
            if pid not in found:
                found[pid] = None
                if children := self.children.get(pid):
                    stack += sorted(filter(admit, children), key=self.age_order, reverse=True)
        return list(found)

    def id_of(self, pid: int) -> ProcessId:
        return pid, self.entries[pid].birth

    def runs(self, process: ProcessId) -> bool:
        """True if that very process is in the table, and is not a zombie."""
        entry = self.entries.get(process[0])
        return entry is not None and entry.birth == process[1] and not entry.zombie

    def may_belong(self, pid: int) -> bool:
        """True if the process may be part of a copy of a server."""
        return pid in self.scope and pid not in self.untouchable

    def age_order(self, pid: int) -> tuple[int, int]:
        return self.entries[pid].birth, pid

    def argv(self, pid: int) -> tuple[str, ...]:
        if (argv := self._argvs.get(pid)) is None:
            argv = self._argvs[pid] = self.system.argv(pid)
        return argv

    def role(self, pid: int) -> Role:
        return role_of(self.argv(pid))

    @cached_property
    def roles(self) -> dict[int, Role]:
        """Returns the role of every process in scope."""
        return {pid: role_of(self.argv(pid)) for pid in self.scope}

    def cwd(self, pid: int) -> str | None:
        if pid not in self._cwds:
            self._cwds[pid] = self.system.cwd(pid)
        return self._cwds[pid]

    def terminal(self, pid: int) -> str | None:
        """Returns the name of the terminal on the process's stdio, such as `pts/3`."""
        stdio = (self.files.target(pid, fd) or "" for fd in range(3))
        path = next((path for path in stdio if path.startswith(TERMINALS)), None)
        return path and plain_text(path).split()[0].removeprefix("/dev/")

    @cached_property
    def loose(self) -> list[int]:
        """Returns the processes in scope whose parent may have only adopted them, oldest first."""
        adopters = {pid for pid in self.children if self.entries[pid].name in ADOPTERS}
        parents = self.scope - adopters - {1, self.under}
        return sorted(
            (pid for pid in self.scope if self.entries[pid].ppid not in parents), key=self.age_order
        )

    @cached_property
    def assignments(self) -> list[Assignment]:
        """Returns what each warden in scope looks after."""
        roles = self.roles.items()
        wardens = (pid for pid, role in roles if role.is_mcptop and role.launch.program == "warden")
        return list(filter(None, map(Assignment.of_warden, wardens)))

    @cached_property
    def hosts(self) -> dict[int, HostKind]:
        """Returns the known hosts in scope."""
        return {pid: role.host for pid, role in self.roles.items() if role.host}

    @cached_property
    def supervised(self) -> set[int]:
        """Returns mcptop's own processes, and the processes of its keepers and wardens."""
        own = [pid for pid, role in self.roles.items() if role.is_mcptop]
        lineage = [] if self.under is None else [self.under, *self.ancestors(self.under)]
        keepers = [pid for pid in (*own, *lineage) if self._is_keeper(pid)]
        staying = {pid_of(each) for a in self.assignments for each in a.kept if is_alive(each)}
        return {*own, *self.tree([*keepers, *staying & self.scope])}

    def _is_keeper(self, pid: int) -> bool:
        role = self.role(pid)
        return role.is_mcptop and role.launch.program == "keeper"

    @cached_property
    def untouchable(self) -> set[int]:
        """Returns what is never part of a copy: hosts, mcptop, and whatever runs this census."""
        return {*self.hosts, *self.protected}

    @cached_property
    def protected(self) -> set[int]:
        """Returns mcptop's processes, and whatever runs this census."""
        return {*self.supervised, os.getpid(), *self.ancestors(os.getpid()), self.under or 1, 1}
