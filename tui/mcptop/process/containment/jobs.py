"""Tells the jobs that a tool has launched for the user from the helpers of the tool's server.

A process is a job, and is left running with its descendants, if one of these holds:

- A call started the process, and it ignores SIGHUP, as under `nohup`.
- A call started the process, it has its own session, and it shares no pipe or socket with the
  server.
- The process is connected to the user's display, and shares no pipe or socket with the server.

`_Classifier` puts each process in a *group* by those traits, joins the groups that share a pipe or
socket into *clusters*, and judges each cluster as a whole.

Sharing is best seen while the server lives, so `SharingScan` stores it in the `Calls` record. For a
process that no scan has seen, a pipe whose other end has gone counts as shared.
"""

from mcptop.process.calls import Calls
from mcptop.process.containment.family import Family
from mcptop.process.containment.wardens import Job
from mcptop.process.system.backend import is_portable, system
from mcptop.process.system.channels import Channels, kernel
from mcptop.process.system.identity import identity_of, is_alive, living, pid_of
from mcptop.process.system.snapshot import Snapshot
from mcptop.process.system.stat import Stat

IGNORES, NAMED = "ignores", "named"
REST, NOHUP, DISPLAY, ORPHAN, SESSION = "rest", "nohup", "display", "orphan", "session"
Group = tuple[str, int]
"""A group is named by its kind, and by the pid or the session that unites its processes."""
THE_REST: Group = (REST, 0)
"""This group holds the server and every process that shows no trait of a job."""


def nohup_signs(pid: int) -> set[str]:
    """Returns the signs that the process was started under `nohup`.

    Node stops ignoring SIGHUP as it starts, but bash and zsh name `nohup` in the variable `_`.
    """
    signs = {IGNORES} if kernel.ignores_hangup(pid) else set()
    if any(e.startswith(b"_=") and e.endswith(b"/nohup") for e in system.environment(pid)):
        signs.add(NAMED)
    return signs


def server_chain(family: Family, members: list[Stat]) -> list[Stat]:
    """Returns the first process, and the descendants to which that has handed down its stdio.

    One of these is the server. In `members` and in the result, parents come before their children.
    """
    first, chain = family.first_pid, dict[int, Stat]()
    stdio = kernel.pipes_of(first).keys() if first else set()
    for stat in members:
        if stat.pid == first or (stat.ppid in chain and stdio & kernel.pipes_of(stat.pid).keys()):
            chain[stat.pid] = stat
    return list(chain.values())


def record_before_calls(calls: Calls, family: Family) -> None:
    """Stores in `calls` the server's signs of `nohup`, and the members that have just started."""
    if family.first_pid is None:
        return
    search = is_portable() and kernel.HAS_TIED_STARTS
    members = living(family.members(Snapshot(), by_session=search, by_marker=search))
    chain = {family.first_pid, *(stat.pid for stat in server_chain(family, members))}
    calls.server_signs = sorted({sign for pid in chain for sign in nohup_signs(pid)})
    now, _ = kernel.moment()
    calls.just_before = [stat.pid for stat in members if stat.start >= now]


class SharingScan:
    """Scans the members of a live server once, to see which of them share a pipe or socket.

    `read` is the slow part, and may run in another thread. `store` then updates the `Calls`.
    """

    def __init__(self, calls: Calls, family: Family, members: list[str]) -> None:
        self._calls = calls
        self._family = family
        self._earlier_calls = max(len(calls.recent) - 1, 0)
        self._members = members
        self._stats: list[Stat] = []
        self.has_others = any(pid_of(member) != family.first_pid for member in members)
        """True if the server is more than one process. Otherwise no fds need to be read."""
        self._shared: dict[str, bool] = {}

    def read(self) -> None:
        self._stats = living(self._members)
        if self.has_others:
            self._shared = _Classifier(self._calls, self._family, self._stats).sharing()

    def store(self) -> None:
        calls, stats, first = self._calls, self._stats, self._family.first_pid
        # If the server has just died, its helpers only seem to share nothing.
        servers = (identity_of(s) for s in stats if s.pid == first or not calls.has_started(s))
        if any(map(is_alive, servers)):
            calls.shared = self._shared
        calls.tools = {identity_of(s): calls.tool_of(s) for s in stats if calls.has_started(s)}
        del calls.recent[: min(self._earlier_calls, len(calls.recent) - 1)]


def look(calls: Calls, family: Family) -> None:
    """Scans the live server now, and stores the result in `calls`."""
    search = is_portable() and calls.first is not None
    members = family.members(Snapshot(), by_session=search, by_marker=search)
    scan = SharingScan(calls, family, members)
    scan.read()
    scan.store()


def find(calls: Calls, family: Family, members: list[str]) -> list[Job]:
    """Returns the jobs to leave running as the generation ends, oldest first."""
    if all(pid_of(member) == family.first_pid for member in members):
        return []
    return _Classifier(calls, family, living(members)).launched()


class _Classifier:
    """Sorts a generation's processes into groups and clusters, and finds the jobs among them."""

    def __init__(self, calls: Calls, family: Family, stats: list[Stat]) -> None:
        """In `stats`, parents must come before their children."""
        self._calls = calls
        self._family = family
        self._stats = {stat.pid: stat for stat in stats}
        self._channels = Channels(list(self._stats))
        self._groups: dict[int, Group] = {}
        for stat in stats:
            self._groups[stat.pid] = self._group_of(stat)
        self._clusters = self._join_sharers()

    def _group_of(self, stat: Stat) -> Group:
        if stat.pid == self._family.first_pid:
            return THE_REST
        parent, parents = self._stats.get(stat.ppid), self._groups.get(stat.ppid, THE_REST)
        if parents[0] == NOHUP:
            return parents
        signs = nohup_signs(stat.pid) if self._calls.has_started(stat) else set()
        if signs and signs - (nohup_signs(parent.pid) if parent else {*self._calls.server_signs}):
            return NOHUP, stat.pid
        if stat.pid in self._channels.on_display:
            return DISPLAY, stat.pid
        if parent and parents[0] in (DISPLAY, ORPHAN) and parent.session == stat.session:
            return parents
        if stat.session != self._family.keeper_session:
            return SESSION, stat.session
        # Under a server that ignores SIGHUP itself, this is all that shows of a `nohup` job.
        return (ORPHAN, stat.pid) if IGNORES in signs and parent is None else THE_REST

    def _join_sharers(self) -> list[list[Stat]]:
        """Returns the processes in clusters. No cluster shares a pipe or socket with another."""
        joined = {group: {group} for group in self._groups.values()}
        for pids in self._channels.sharers:
            groups = {self._groups[pid] for pid in pids if self._groups[pid][0] != NOHUP}
            if len({id(joined[group]) for group in groups}) > 1:
                union = {other for group in groups for other in joined[group]}
                joined |= dict.fromkeys(union, union)
        clusters: dict[int, list[Stat]] = {}
        for pid, group in self._groups.items():
            clusters.setdefault(id(joined[group]), []).append(self._stats[pid])
        return list(clusters.values())

    def _kinds(self, cluster: list[Stat]) -> set[str]:
        return {self._groups[stat.pid][0] for stat in cluster}

    def _shared_earlier(self, cluster: list[Stat]) -> set[bool | None]:
        """Returns what the latest scan said of each process, with None for an unseen process."""
        return {self._calls.shared.get(identity_of(stat)) for stat in cluster}

    def _has_dead_end(self, cluster: list[Stat]) -> bool:
        return any(stat.pid in self._channels.with_dead_end for stat in cluster)

    def _is_independent(self, cluster: list[Stat]) -> bool:
        """True if the cluster holds none of the server's processes, and could be a job."""
        kinds = self._kinds(cluster)
        # A browser's crash reporter has a session of its own, and is as old as the browser.
        return REST not in kinds and (
            DISPLAY in kinds or all(map(self._calls.has_started, cluster))
        )

    def sharing(self) -> dict[str, bool]:
        """Returns whether each detached process shares with the server, where that can be seen."""
        shared: dict[str, bool] = {}
        for cluster in self._clusters:
            is_shared = not self._is_independent(cluster) or (
                True in self._shared_earlier(cluster) and self._has_dead_end(cluster)
            )
            if is_shared or all(stat.pid not in self._channels.unclear for stat in cluster):
                detached = (s for s in cluster if self._groups[s.pid][0] not in (REST, NOHUP))
                shared |= dict.fromkeys(map(identity_of, detached), is_shared)
        return shared

    def _is_users(self, cluster: list[Stat]) -> bool:
        """True if the cluster is a job that belongs to the user."""
        if NOHUP in self._kinds(cluster):
            return True
        shared = self._shared_earlier(cluster)
        if not self._is_independent(cluster) or True in shared:
            return False
        return False in shared or not self._has_dead_end(cluster)

    def launched(self) -> list[Job]:
        """Returns the jobs. A cluster that descends from a job is part of that job."""
        leaders = {s.pid: c[0].pid for c in filter(self._is_users, self._clusters) for s in c}
        by_leader: dict[int, Job] = {}
        by_pid: dict[int, Job] = {}
        for stat in self._stats.values():
            leader, launched = leaders.get(stat.pid), by_pid.get(stat.ppid)
            if launched is None and leader is not None:
                launched = by_leader.get(leader) or Job(self._calls.tool_of(stat), [], [])
                launched.roots.append(identity_of(stat))
            if launched is None:
                continue
            by_pid[stat.pid] = launched
            if leader is not None:
                by_leader.setdefault(leader, launched)
            is_own = stat.session == stat.pid or self._groups[stat.pid][0] == SESSION
            if is_own and stat.session not in launched.sessions:
                launched.sessions.append(stat.session)
        return list(dict.fromkeys(by_pid.values()))
