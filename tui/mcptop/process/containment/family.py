"""Decides which processes belong to a generation. A process belongs only on positive evidence.

A generation is one spawn of a server with its descendants, and its keeper is the small process that
parents the server.

Under a subreaper the members are the keeper's descendants, and no member can leave that tree.
Without a subreaper an orphan goes to init, so three more kinds of evidence count:

- The process was seen as a member before.
- Its environment has the generation's *marker*, the value of `MCPTOP_GENERATION`. On macOS it must
  also be in the server's coalition, which an app that the server has opened is not.
- It is in a session that the generation began. A session's id is a pid, which is given out again
  once the session is empty, so the id counts only while a known member is still in that session.

`Family.members` gathers the processes that this evidence points at, adds their descendants, and
takes out the subtrees that a `spare` glob matches. Processes are named by identities, which a
reused pid does not share.
"""

import os

from mcptop.process.spawning.launch import MARKER
from mcptop.process.system import coalition
from mcptop.process.system.backend import system
from mcptop.process.system.identity import identity_of, pid_of, start_of, stat_of
from mcptop.process.system.snapshot import Snapshot
from mcptop.process.system.stat import Stat

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable


def marker_of(pid: int) -> bytes | None:
    """Returns the generation marker in the process's environment, if there is one."""
    return _marker_in(system.environment(pid), pid)


def _marker_in(environment: list[bytes], pid: int) -> bytes | None:
    if coalition.is_elsewhere(pid, environment):
        return None
    prefix = MARKER + b"="
    return next((entry[len(prefix) :] for entry in environment if entry.startswith(prefix)), None)


def detachment(stat: Stat, session: int | None, group: int | None) -> int:
    """Returns the id of the session, or else the process group, into which the process has moved.

    The result is 0 for a process that is still in the server's `session` and `group`.
    """
    if stat.session != session:
        return stat.session
    try:
        own = os.getpgid(stat.pid)
    except OSError:
        return 0
    return 0 if group in (own, None) or stat.pid == group else own


class Family:
    """Finds the members of one generation, and remembers them from one scan to the next."""

    def __init__(self, keeper: str | None, marker: bytes, spare: list[str], born: int = 0) -> None:
        self.keeper = keeper
        """This is the keeper's identity, or None if no keeper is known."""
        self.marker = marker
        self.spare = spare
        self.sessions: set[int] = set()
        """These are the sessions that members have begun, apart from the keeper's."""
        self._born = born
        self.seen: set[str] = set()
        """These identities were members at the latest scan."""
        self.spared: set[str] = set()
        self.zombies: list[int] = []
        """These are the pids that a member had not waited for at the latest scan."""
        self.first_pid: int | None = None
        """This is the server's own process, which no glob spares."""
        self._strangers: set[str] = set()
        """These identities are known to lack the marker, and are not read again."""

    @property
    def born(self) -> int:
        """Returns a start time that no member precedes."""
        return start_of(self.keeper) if self.keeper else self._born

    @property
    def keeper_session(self) -> int | None:
        return pid_of(self.keeper) if self.keeper else None

    def set_keeper(self, keeper: str | None) -> None:
        self.keeper = keeper

    def set_first_pid(self, pid: int | None) -> None:
        self.first_pid = pid

    def set_spare(self, globs: list[str]) -> None:
        self.spare = globs

    def set_sessions(self, sessions: set[int]) -> None:
        self.sessions = sessions

    def remember(self, members: "Iterable[str]", spared: "Iterable[str]" = ()) -> None:
        """Adds identities that are known from elsewhere to be members, or to be spared."""
        self.seen.update(members)
        self.spared.update(spared)

    def keep_only(self, members: "Iterable[str]") -> None:
        """Forgets every member that was seen but these."""
        self.seen = self.seen.intersection(members)

    def members(
        self, snapshot: Snapshot, *, by_session: bool = False, by_marker: bool = False
    ) -> list[str]:
        """Returns the identities of the living members, parents first.

        The keeper and spared processes are left out. `by_session` and `by_marker` turn on those
        kinds of evidence, and each makes the scan read every process on the machine.
        """
        others = self.candidates(snapshot) if by_session or by_marker else []
        keeper = stat_of(self.keeper) if self.keeper else None
        found = snapshot.children(keeper.pid) if keeper else []
        found += filter(None, map(stat_of, self.seen - {identity_of(stat) for stat in found}))
        if by_marker:
            found += filter(self._is_marked, others)
        if by_session:
            held = self._held_sessions(found) | ({keeper.pid} if keeper else set())
            found += [stat for stat in others if stat.session in held]
        members = self._with_descendants(found, snapshot)
        self.seen = set(members)
        return members

    def candidates(self, snapshot: Snapshot) -> list[Stat]:
        """Returns every process that is young enough to be a member."""
        born, own_pid = self.born, system.own_pid()
        young = (stat for stat in snapshot.everyone() if stat.start >= born)
        return [stat for stat in young if stat.pid != own_pid and identity_of(stat) != self.keeper]

    def _held_sessions(self, members: list[Stat]) -> set[int]:
        """Returns the generation's sessions in which one of these members still is.

        Any other session may be a host's or a terminal's, even if a member is in it.
        """
        # Session 1 is init's, and on macOS every exiting process seems to be in session 0.
        begun = {self.keeper_session, *self.sessions} - {0, 1}
        held = set()
        for member in members:
            if member.session in begun and member.session not in held:
                # The member is read again after the snapshot, to show that the id was held all
                # through the scan.
                now = stat_of(identity_of(member))
                if now and now.session == member.session:
                    held.add(member.session)
        return held

    def doubtful(self, snapshot: Snapshot) -> list[str]:
        """Returns the processes that nothing but the id of the keeper's session points at.

        If a process has that id as its pid, the session is known to be a new one.
        """
        others = self.candidates(snapshot)
        if any(stat.pid == self.keeper_session for stat in others):
            return []
        return [identity_of(s) for s in others if s.session == self.keeper_session and not s.zombie]

    def _is_marked(self, stat: Stat) -> bool:
        """True if the process's environment has this generation's marker."""
        if identity_of(stat) in self._strangers:
            return False
        environment = system.environment(stat.pid)
        is_marked = _marker_in(environment, stat.pid) == self.marker
        # In the middle of an exec the environment reads as empty, which proves nothing.
        if not is_marked and any(environment):
            self._strangers.add(identity_of(stat))
        return is_marked

    def _with_descendants(self, found: list[Stat], snapshot: Snapshot) -> list[str]:
        """Returns the found processes and their descendants, and updates `spared` and `zombies`."""
        pids = {stat.pid for stat in found}
        # The oldest is popped first, so that a spared parent is met before its children.
        found.sort(key=lambda stat: (stat.ppid in pids, stat.start, stat.pid), reverse=True)
        stack = [(stat, False) for stat in found]
        members, visited, spared = [], set(), set()
        self.zombies = []
        while stack:
            stat, under_spared = stack.pop()
            if stat.pid in visited:
                continue
            visited.add(stat.pid)
            # A zombie's children are asked for too, so that the snapshot learns their new parent.
            children = snapshot.children(stat.pid)
            if stat.zombie:
                continue
            identity = identity_of(stat)
            is_spared = under_spared or identity in self.spared or self.matches_spare(stat.pid)
            if is_spared:
                spared.add(identity)
            else:
                members.append(identity)
                self.zombies += [child.pid for child in children if child.zombie]
            stack += [(child, is_spared) for child in reversed(children)]
        self.spared = spared
        return members

    def matches_spare(self, pid: int) -> bool:
        """True if the process's command line matches one of the `spare` globs."""
        if not self.spare or pid == self.first_pid:
            return False
        from fnmatch import fnmatchcase

        arguments = system.arguments(pid)
        # Between fork and exec, and in a subshell, a child still shows the server's own line.
        if self.first_pid is not None and arguments == system.arguments(self.first_pid):
            return False
        line = os.fsdecode(b" ".join(arguments))
        return any(fnmatchcase(line, glob) for glob in self.spare)
