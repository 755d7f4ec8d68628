"""Finds the processes of a generation that are in use, and so must outlive the generation.

A generation is one spawn of a server with its descendants, which normally all end together.

A server may start a daemon that other copies of the server connect to. A process is *detached* if
it has left the server's session or process group. A detached process is in use while it holds a
connection that it accepted from a live process outside its generation. A peer that a warden looks
after does not count, so that two leftover daemons cannot keep each other alive.

Three kinds of process stay with a process that is in use: the one that listens for it, those that
were detached into the same session or group, and their descendants. Each such set is handed to a
warden, which ends the set when its last peer has gone.
"""

from mcptop.process.containment.family import Family, detachment
from mcptop.process.containment.wardens import Assignment, Wardens
from mcptop.process.system.backend import system
from mcptop.process.system.channels import sockets
from mcptop.process.system.identity import identity_of, living, pid_of
from mcptop.process.system.sockets import Socket
from mcptop.process.system.stat import Stat

MAX_IN_USE = 8
"""One server may leave this many daemons."""


class Connection:
    """Describes a connection that the process `holder` has accepted on the socket `end`."""

    def __init__(self, holder: int, end: Socket, listeners: list[int]) -> None:
        self.holder = holder
        self.end = end
        self.listeners = listeners
        self.peer: int | None = None
        """This is the peer's pid, or None if the peer's fds cannot be read."""

    def still_counts(self, wardens: Wardens) -> bool:
        """True if the same two processes still hold the connection.

        The check is cheap, and says False for a connection that has merely changed hands.
        """
        return (
            self.peer is not None
            and self.end.key in (sockets.keys_of(self.holder) or ())
            and self.end.peer in (sockets.keys_of(self.peer) or ())
            and not wardens.is_leftover(self.peer)
        )


def outside_connections(
    candidates: list[int], inside: set[int], wardens: Wardens
) -> list[Connection]:
    """Returns the connections that put one of the candidates in use.

    `inside` holds the pids of the candidates' whole generation.
    """
    held = {pid: sockets.keys_of(pid) or set() for pid in candidates}
    ends = sockets.describe(held)
    listeners: dict[str, list[int]] = {}
    own = [(pid, ends[key]) for pid, keys in held.items() for key in keys if key in ends]
    for pid, end in own:
        if end.listens:
            listeners.setdefault(end.address, []).append(pid)
    accepted = [
        Connection(pid, end, listeners.get(end.address, []))
        for pid, end in own
        if end.peer and (end.was_dialled or end.address in listeners)
    ]
    if not accepted:
        return []
    within = [sockets.keys_of(pid) for pid in inside]
    # If a member of the generation hides its fds, that member may be the peer that cannot be found.
    trusts_unseen = None not in within
    accepted = [c for c in accepted if not any(c.end.peer in keys for keys in within if keys)]
    holders = _holders({c.end.peer for c in accepted if c.end.peer}, inside) if accepted else {}
    counted = []
    for connection in accepted:
        peers = holders.get(connection.end.peer or "", [])
        connection.peer = next((pid for pid in peers if not wardens.is_leftover(pid)), None)
        if connection.peer is not None or (not peers and trusts_unseen):
            counted.append(connection)
    return counted


def _holders(keys: set[str], inside: set[int]) -> dict[str, list[int]]:
    """Returns the pids outside the generation that hold each of these sockets."""
    holders: dict[str, list[int]] = {}
    for pid in system.pids():
        if pid not in inside:
            for key in keys.intersection(sockets.keys_of(pid) or ()):
                holders.setdefault(key, []).append(pid)
    return holders


class InUse:
    """Collects the daemons that one teardown leaves because they are in use.

    Call `find` once, `without` before each round of signals, and `hand_over` at the end. `session`
    and `group` are the server's own. A keeper of an older release may use this class, so its public
    names do not change.
    """

    def __init__(self, session: int | None, group: int | None) -> None:
        self.daemons: list[list[str]] = []
        """Each list holds the identities of a process in use and of those that stay with it."""
        self.wards: list[Assignment] = []
        """These are the daemons that have been given a warden so far."""
        self._session = session
        self._group = group
        self._by_detachment: dict[int, list[str]] = {}

    def find(self, members: list[str], spared: set[str]) -> None:
        """Fills `daemons` from the generation's members, oldest daemon first."""
        stats = {stat.pid: stat for stat in living(members)}
        detached = {pid: d for pid, stat in stats.items() if (d := self._detachment(stat))}
        inside = {*stats, *map(pid_of, spared)}
        connections = outside_connections(list(detached), inside, Wardens())
        for connection in sorted(connections, key=lambda c: (stats[c.holder].start, c.holder)):
            pids = [*connection.listeners, connection.holder]
            known = (self._by_detachment.get(detached[pid]) for pid in pids)
            daemon = next(filter(None, known), None)
            if daemon is None:
                if len(self.daemons) == MAX_IN_USE:
                    continue
                daemon = [identity_of(stats[pids[0]])]
                self.daemons.append(daemon)
            for pid in pids:
                self._by_detachment.setdefault(detached[pid], daemon)

    def without(self, members: list[str]) -> list[str]:
        """Returns the members that are to be ended. In `members`, parents must precede children.

        A new process that belongs with a daemon is added to that daemon.
        """
        if not self.daemons:
            return members
        by_identity = {identity: daemon for daemon in self.daemons for identity in daemon}
        by_pid: dict[int, list[str]] = {}
        rest = []
        for stat in living(members):
            identity = identity_of(stat)
            daemon = (
                by_identity.get(identity)
                or self._by_detachment.get(self._detachment(stat))
                or by_pid.get(stat.ppid)
            )
            if daemon is None:
                rest.append(identity)
                continue
            by_pid[stat.pid] = daemon
            if identity not in by_identity:
                daemon.append(identity)
        return rest

    def hand_over(self, family: Family, stop_timeout: float) -> bool:
        """Starts a warden for each daemon, and returns True if every daemon has got one.

        A daemon whose warden fails to start is given up, so the caller goes on to end that daemon.
        """
        for daemon in self.daemons[len(self.wards) :]:
            assignment = Assignment(family, list(daemon), stop_timeout)
            if not assignment.start_warden():
                self.give_up(daemon)
                return False
            # The warden is the keeper's child, so the keeper would otherwise end it as a member.
            daemon.append(assignment.warden)
            self.wards.append(assignment)
        return True

    def give_up(self, daemon: list[str]) -> None:
        """Stops treating the daemon as in use."""
        self.daemons.remove(daemon)
        self._by_detachment = {d: own for d, own in self._by_detachment.items() if own != daemon}

    def _detachment(self, stat: Stat) -> int:
        return detachment(stat, self._session, self._group)
