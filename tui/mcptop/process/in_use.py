"""Which of a generation's processes are in use, and so must outlive it.

A server may start a daemon that its other copies connect to. A detached process is in use while it
holds a connection that it accepted from a live process outside its generation, unless a warden
keeps that one too: two leftovers cannot keep each other alive. With it stay the process that
listens for it, whatever was detached together with either, and their descendants.
"""

import sys

from mcptop.process.containment.family import Family, detachment
from mcptop.process.containment.wardens import Assignment, Wardens
from mcptop.process.system.backend import system
from mcptop.process.system.identity import identity_of, living, pid_of
from mcptop.process.system.sockets import Socket
from mcptop.process.system.stat import Stat

if sys.platform == "darwin":
    from mcptop.process.system import sockets_darwin as sockets
else:
    from mcptop.process.system import sockets_linux as sockets

__all__ = ["MAX_IN_USE", "Connection", "InUse", "outside_connections", "sockets"]

MAX_IN_USE = 8
"""For one server."""


class Connection:
    def __init__(self, holder: int, end: Socket, listeners: list[int]) -> None:
        self.holder = holder
        self.end = end
        self.listeners = listeners
        self.peer: int | None = None
        """None for one whose fds cannot be read, such as another user's."""

    def still_counts(self, wardens: Wardens) -> bool:
        """A cheap look, which may say no to one that does."""
        return (
            self.peer is not None
            and self.end.key in (sockets.keys_of(self.holder) or ())
            and self.end.peer in (sockets.keys_of(self.peer) or ())
            and not wardens.is_leftover(self.peer)
        )


def outside_connections(
    candidates: list[int], inside: set[int], wardens: Wardens
) -> list[Connection]:
    """Those that keep one of the candidates in use. `inside` is their whole generation."""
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
    # A process of its own that hides its fds may be the peer that cannot be found.
    trusts_unseen = None not in within
    accepted = [c for c in accepted if not any(c.end.peer in keys for keys in within if keys)]
    holders = _holders({c.end.peer for c in accepted if c.end.peer}, inside)
    counted = []
    for connection in accepted:
        peers = holders.get(connection.end.peer or "", [])
        connection.peer = next((pid for pid in peers if not wardens.is_leftover(pid)), None)
        if connection.peer is not None or (not peers and trusts_unseen):
            counted.append(connection)
    return counted


def _holders(keys: set[str], inside: set[int]) -> dict[str, list[int]]:
    holders: dict[str, list[int]] = {}
    if not keys:
        return holders
    for pid in system.pids():
        if pid not in inside:
            for key in keys.intersection(sockets.keys_of(pid) or ()):
                holders.setdefault(key, []).append(pid)
    return holders


class InUse:
    """What one teardown leaves. The server's `session` and `group` are those not detached."""

    def __init__(self, session: int | None, group: int | None) -> None:
        self.daemons: list[list[str]] = []
        """Each is the process that is in use, and then those that stay with it."""
        self.wards: list[Assignment] = []
        """Those that have got a warden."""
        self._session = session
        self._group = group
        self._by_detachment: dict[int, list[str]] = {}

    def find(self, members: list[str], spared: set[str]) -> None:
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
        """Those that are to be ended. Parents must come before their children."""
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
        """False if one has got no warden, and so has to be ended after all."""
        for daemon in self.daemons[len(self.wards) :]:
            assignment = Assignment(
                family.marker, list(daemon), stop_timeout, family.spare, family.spared
            )
            if not assignment.start_warden():
                self.give_up(daemon)
                return False
            # A keeper would take its own child for a member.
            daemon.append(assignment.warden)
            self.wards.append(assignment)
        return True

    def give_up(self, daemon: list[str]) -> None:
        self.daemons.remove(daemon)
        self._by_detachment = {d: own for d, own in self._by_detachment.items() if own != daemon}

    def _detachment(self, stat: Stat) -> int:
        return detachment(stat, self._session, self._group)
