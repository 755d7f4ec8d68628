"""Which processes belong to a generation.

Under a subreaper they are the keeper's descendants, and none can leave. Without one an orphan
goes to init, so three more signs count: the keeper's session, having been seen before, and the
marker in its environment.
"""

import os

from mcptop.process.backend import system
from mcptop.process.identity import identify, identity_of, pid_of, start_of
from mcptop.process.stat import Stat

MARKER = b"MCPTOP_GENERATION"


class Snapshot:
    """One look at the process table, read no further than is asked. Families can share one."""

    def __init__(self) -> None:
        self._everyone: list[Stat] | None = None

    def everyone(self) -> list[Stat]:
        if self._everyone is None:
            self._everyone = [stat for pid in system.pids() if (stat := system.stat(pid))]
        return self._everyone

    def children(self, parent: int) -> list[Stat]:
        pids = system.children(parent) if self._everyone is None else None
        stats = self.everyone() if pids is None else map(system.stat, pids)
        return [stat for stat in stats if stat and stat.ppid == parent]


def marker_of(pid: int) -> bytes | None:
    prefix = MARKER + b"="
    entries = system.environment(pid)
    return next((entry[len(prefix) :] for entry in entries if entry.startswith(prefix)), None)


class Family:
    def __init__(self, keeper: str, marker: bytes, spare: list[str]) -> None:
        self.keeper = keeper
        self.marker = marker
        self.spare = spare
        self.seen: set[str] = set()
        self.spared: set[str] = set()
        self.first_pid: int | None = None
        """The server's own process, which no glob spares."""

    def members(
        self, snapshot: Snapshot, *, by_session: bool = False, by_marker: bool = False
    ) -> list[str]:
        """The identities of the living ones, parents first, without the keeper or the spared."""
        keeper = pid_of(self.keeper)
        found = snapshot.children(keeper) if identify(keeper) == self.keeper else []
        for identity in self.seen:
            if (stat := system.stat(pid_of(identity))) and identity_of(stat) == identity:
                found.append(stat)
        if by_session or by_marker:
            born = start_of(self.keeper)
            found += [
                stat
                for stat in snapshot.everyone()
                if stat.start >= born
                and stat.pid not in (keeper, system.own_pid())
                and (
                    (by_session and stat.session == keeper)
                    or (by_marker and marker_of(stat.pid) == self.marker)
                )
            ]
        members = self._with_descendants(found, snapshot)
        self.seen = set(members)
        return members

    def _with_descendants(self, found: list[Stat], snapshot: Snapshot) -> list[str]:
        pids = {stat.pid for stat in found}
        # Oldest first, so that a parent is met before its children, and spares them.
        found.sort(key=lambda stat: (stat.ppid in pids, stat.start, stat.pid), reverse=True)
        stack = [(stat, False) for stat in found]
        members, visited, spared = [], set(), set()
        while stack:
            stat, under_spared = stack.pop()
            if stat.pid in visited or stat.zombie:
                continue
            visited.add(stat.pid)
            identity = identity_of(stat)
            is_spared = under_spared or identity in self.spared or self._matches_spare(stat.pid)
            if is_spared:
                spared.add(identity)
            else:
                members.append(identity)
            stack += [(child, is_spared) for child in reversed(snapshot.children(stat.pid))]
        self.spared = spared
        return members

    def _matches_spare(self, pid: int) -> bool:
        if not self.spare or pid == self.first_pid:
            return False
        from fnmatch import fnmatchcase

        arguments = system.arguments(pid)
        # Between fork and exec, and in a subshell, a child still shows the server's own line.
        if self.first_pid is not None and arguments == system.arguments(self.first_pid):
            return False
        line = os.fsdecode(b" ".join(arguments))
        return any(fnmatchcase(line, glob) for glob in self.spare)
