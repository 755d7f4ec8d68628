"""Sorts processes into agent sessions, and finds the leftovers of sessions that have closed.

A *session* is one running agent host, such as Claude Code, with all that the host has started. An
editor is no session. A process that is still below a host belongs to the nearest one. A *loose*
process, whose parent has gone, is traced to its host in one of two ways: an earlier scan saw it in
a session, or its environment has the host's mark (see `marks.py`). If that host has gone, the
process is a *leftover*.

Marks are inherited, so they also reach what the user starts in a *workspace*, such as a tmux server
or an editor, that an agent happened to launch. No such process is a leftover. Wherever the host may
still run, the process is no leftover either. This module only groups pids, and signals nothing.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from msgspec import Struct

from mcptop import home
from mcptop.census.marks import EDITOR, WORKSPACE_PROGRAMS, MarkReader, Marks
from mcptop.census.recognise.configs import EITHER
from mcptop.census.recognise.sightings import Sighting
from mcptop.census.recognise.table import ProcessId, ProcessTable
from mcptop.cmdline.not_servers import is_shell
from mcptop.process.system.identity import is_alive, pid_of

HEADLESS_ARGUMENTS = frozenset({"-p", "--print", "--prompt", "--output-format", "exec", "run"})
"""An agent with one of these arguments works on one task for its caller, and has no user."""
MARKED = "its environment has the mark of a host that has gone"
SEEN = "it was seen under a host that has gone"
LEFT_BY_A_TOOL = "a tool of this wrapped server has left it running"

SeenHost = tuple[str, tuple[ProcessId, ...]]
"""This is a host's name and its own processes. The host has gone once all of those have."""


class SessionPids(Struct):
    """Lists the pids of one session. In each list, parents come before their children."""

    own: list[int]
    """These are the host's own processes, such as a launcher and the program that it runs."""
    servers: list[Sighting] = []
    jobs: list[list[int]] = []
    """Each of these is another tree of processes that the host has started."""


class LeftoverPids(Struct, frozen=True):
    host: str
    evidence: str
    pids: list[int]
    """Parents come before their children."""


class Memory:
    """Holds what the grouping remembers from one scan to the next."""

    def __init__(self) -> None:
        self.marks = MarkReader()
        self.seen: dict[ProcessId, SeenHost] = {}
        """This maps a process to the host that it was seen under."""

    def vouch_for(self, process: ProcessId) -> None:
        """Records that another census saw the process under a host that has gone."""
        self.seen[process] = ("its host", ())

    def update(self, table: ProcessTable, seen: dict[ProcessId, SeenHost]) -> None:
        """Adds the processes that a scan saw under hosts, and forgets those that have ended."""
        self.marks.forget_ended(table)
        self.seen = {each: host for each, host in self.seen.items() if table.runs(each)} | seen


class Grouping:
    """Finds the `sessions` and `leftovers` of one scan. No pid is in two of them."""

    def __init__(
        self,
        table: ProcessTable,
        sightings: Sequence[Sighting],
        memory: Memory,
        is_spared: Callable[[Sequence[str]], bool],
    ) -> None:
        self.sessions: list[SessionPids] = []
        self.leftovers: list[LeftoverPids] = []
        self._table = table
        self._memory = memory
        self._is_spared = is_spared
        self._in_copies = {pid for sighting in sightings for pid in sighting.pids}
        self._agents = {pid: kind.name for pid, kind in table.hosts.items() if not kind.is_editor}
        # On Windows neither a terminal nor a workspace can be told, so a leftover could be wrong.
        if sys.platform != "win32":
            self._group(sightings)

    def _group(self, sightings: Sequence[Sighting]) -> None:
        table = self._table
        self.leftovers = list(self._left_by_tools())
        self._taken = {pid for leftover in self.leftovers for pid in leftover.pids}
        detached = self._trace_loose_processes()
        self.sessions = [self._session(pid) for pid in self._first_processes()]
        self._by_pid = {pid: session for session in self.sessions for pid in session.own}
        for root, host in detached.items():
            if host in self._by_pid:
                self._by_pid[host].jobs.append(table.tree([root], self._is_job))
        self._add_servers(sightings)
        self._memory.update(table, dict(self._seen_now()))

    def _left_by_tools(self) -> Iterator[LeftoverPids]:
        """Yields what the tools of this state folder's servers have left running."""
        table = self._table
        lists = [each.left for each in table.assignments if each.left]
        # While a warden hands over to a newer one, both list the same job.
        roots = {
            pid_of(root): jobs.server
            for jobs in lists
            for root in filter(is_alive, jobs.roots)
            if jobs.home == home.state_folder() and pid_of(root) in table.scope
        }
        for root, server in roots.items():
            if roots.keys().isdisjoint(table.ancestors(root)):
                self._memory.marks.of(table, root, is_listed=True)
                yield LeftoverPids(server, LEFT_BY_A_TOOL, table.tree([root], self._is_own))

    def _trace_loose_processes(self) -> dict[int, int]:
        """Adds the leftovers, and returns the live host of each other loose process with one."""
        table, detached = self._table, {}
        for root in table.loose:
            # An adopter such as `tini` can itself run below a host, and so can its children.
            is_placed = any(
                each in self._agents or each in detached for each in table.ancestors(root)
            )
            if is_placed or root in self._in_copies or root in self._taken:
                continue
            if seen := self._memory.seen.get(table.id_of(root)):
                name, own = seen
                if host := next(filter(table.runs, own), None):
                    detached[root] = host[0]
                else:
                    self._add_leftover(root, name, SEEN)
            elif (marks := self._marks(root)).hosts and not self._has_inherited(root, marks):
                if not (hosts := self._possible_hosts(root, marks)):
                    self._add_leftover(root, EITHER.join(sorted(marks.hosts)), MARKED)
                elif likeliest := self._likeliest(root, hosts, marks):
                    detached[root] = likeliest
        return {
            root: host
            for root, host in detached.items()
            if self._is_job(root) and self._may_be_left(root)
        }

    def _add_leftover(self, root: int, host: str, evidence: str) -> None:
        table = self._table
        if not self._may_be_left(root):
            return
        self._memory.marks.of(table, root, is_listed=True)
        pids = table.tree([root], self._may_be_left)
        below = {child for pid in pids for child in table.children.get(pid, ())} & table.scope
        # A shell that only waits for an editor or a host is a part of that program.
        if not below.issubset(pids) and all(map(self._is_launcher, pids)):
            return
        self._taken.update(pids)
        self.leftovers.append(LeftoverPids(host, evidence, pids))

    def _has_inherited(self, pid: int, marks: Marks) -> bool:
        """True if the marks may have come through a live program other than their host.

        That program is the process's parent, a workspace that the process was started in, or a host
        that another host has started. A workspace that hides its environment may have any mark.
        """
        table = self._table
        workspaces = [each for each, kind in self._workspaces.items() if kind in marks.workspaces]
        if any(self._is_older(each, pid) and self._marks(each).is_hidden for each in workspaces):
            return True
        carriers = [table.entries[pid].ppid]
        carriers += [each for each in workspaces if not self._is_beside(each, pid, marks)]
        carriers += [each for each in self._agents if not self._is_subagent(each)]
        # A process with a mark that the carrier lacks was started by another host.
        return any(
            carrier in table.scope
            and self._is_older(carrier, pid)
            and self._marks(carrier).digests >= marks.digests
            for carrier in carriers
        )

    def _is_beside(self, workspace: int, pid: int, marks: Marks) -> bool:
        """True if the process was started in another server of the workspace's kind.

        A server that has gone may have run inside the workspace, unless the workspace names it too.
        """
        kind = self._workspaces[workspace]
        server = marks.servers.get(kind, workspace)
        if server == workspace:
            return False
        is_running = self._workspaces.get(server) == kind and self._is_older(server, pid)
        return is_running or self._marks(workspace).servers.get(kind) == server

    def _possible_hosts(self, pid: int, marks: Marks) -> list[int]:
        """Returns the live processes that may have set the marks. A host is older than its job."""
        hosts: list[int] = []
        for name, told in marks.hosts.items():
            hosts += [told] if told else [p for p, kind in self._agents.items() if kind == name]
        return [host for host in hosts if self._is_older(host, pid)]

    def _likeliest(self, pid: int, hosts: list[int], marks: Marks) -> int | None:
        """Returns the one host that a mark names or that works in the process's folder, or None."""
        table = self._table
        folder = f"{table.cwd(pid)}/"
        named = [host for host in hosts if host in marks.hosts.values()]
        firsts = [host for host in hosts if table.entries[host].ppid not in hosts]
        fitting = named or [host for host in firsts if folder.startswith(f"{table.cwd(host)}/")]
        return fitting[0] if len(fitting) == 1 else None

    def _first_processes(self) -> list[int]:
        """Returns each session's topmost process, oldest first."""
        firsts = [
            pid
            for pid, name in self._agents.items()
            if pid not in self._taken and not self._is_child_of(name, pid)
        ]
        return sorted(firsts, key=self._table.age_order)

    def _is_child_of(self, name: str, pid: int) -> bool:
        """True if the process's parent is an agent of that name."""
        parent = self._table.parent(pid)
        return parent is not None and self._agents.get(parent.pid) == name

    def _session(self, first: int) -> SessionPids:
        table, name = self._table, self._agents[first]
        own = table.tree([first], lambda p: self._agents.get(p) == name and p not in self._taken)
        roots = [child for pid in own for child in table.children.get(pid, ())]
        roots = sorted(filter(self._is_job, roots), key=table.age_order)
        return SessionPids(own, [], [table.tree([root], self._is_job) for root in roots])

    def _add_servers(self, sightings: Sequence[Sighting]) -> None:
        """Gives each copy of a server to the session of its host, or else of its parent."""
        in_jobs = {pid: each for each in self.sessions for job in each.jobs for pid in job}
        owners = in_jobs | self._by_pid
        for sighting in sightings:
            first = self._table.entries[sighting.pids[0]]
            session = owners.get(sighting.host or first.ppid)
            if session and first.pid not in self._taken:
                session.servers.append(sighting)

    def _seen_now(self) -> Iterator[tuple[ProcessId, SeenHost]]:
        """Yields each process of a session's jobs with its host, except in a workspace."""
        table = self._table
        for session in self.sessions:
            name, hosts = self._agents[session.own[0]], tuple(map(table.id_of, session.own))
            for root in filter(self._may_be_left, (job[0] for job in session.jobs)):
                for pid in table.tree([root], self._may_be_left):
                    yield table.id_of(pid), (name, hosts)

    @cached_property
    def _workspaces(self) -> dict[int, str]:
        """Returns the kind of each workspace, by its pid."""
        table = self._table
        kinds = {pid: EDITOR for pid, kind in table.hosts.items() if kind.is_editor}
        for pid, role in table.roles.items():
            if kind := WORKSPACE_PROGRAMS.get(role.launch.program):
                kinds[pid] = kind
        return kinds

    def _marks(self, pid: int) -> Marks:
        return self._memory.marks.of(self._table, pid)

    def _is_own(self, pid: int) -> bool:
        return pid in self._table.scope

    def _is_job(self, pid: int) -> bool:
        """True if the process is no agent, and is part of neither a server nor a leftover."""
        is_placed = pid in self._agents or pid in self._in_copies or pid in self._taken
        return self._is_own(pid) and not is_placed

    def _may_be_left(self, pid: int) -> bool:
        """True if the process can be part of a leftover. Of hosts, only a subagent can."""
        table = self._table
        if pid in table.hosts:
            is_free = self._is_subagent(pid) and pid not in table.protected
        else:
            is_free = table.may_belong(pid) and pid not in self._workspaces
        return is_free and not self._is_spared(table.argv(pid))

    def _is_subagent(self, pid: int) -> bool:
        """True if the process is an agent that runs one task, with no terminal."""
        table = self._table
        is_headless = not HEADLESS_ARGUMENTS.isdisjoint(table.role(pid).launch.args)
        return pid in self._agents and is_headless and table.terminal(pid) is None

    def _is_launcher(self, pid: int) -> bool:
        return self._table.role(pid).launch.is_wrapper or is_shell(self._table.argv(pid))

    def _is_older(self, other: int, pid: int) -> bool:
        """True if `other` runs and was started before the process, unlike a reused pid."""
        entries = self._table.entries
        if other == pid or other not in entries or entries[other].zombie:
            return False
        return self._table.age_order(other) < self._table.age_order(pid)
