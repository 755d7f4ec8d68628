"""Finds the reasons not to end a leaked copy of a server unless the user names it.

The copy may be spared, in use or working, or there may be little evidence that it is a stdio server
at all. A spared or used daemon that the server has merely started is no such reason: the reaper
leaves that daemon, and ends the rest of the copy.
"""

import os
import sys
from collections.abc import Sequence

from mcptop.census.recognise.sightings import Sighting
from mcptop.census.recognise.table import ProcessTable
from mcptop.census.spare import Spare
from mcptop.census.work import Work
from mcptop.measure.system import SOCKET
from mcptop.process import in_use
from mcptop.process.containment.family import detachment, marker_of
from mcptop.process.containment.wardens import Wardens
from mcptop.process.system import sockets_linux
from mcptop.process.system.backend import system
from mcptop.process.system.channels import sockets
from mcptop.process.system.sockets import UNIX, Socket

if sys.platform == "win32":
    from mcptop.measure.windows_files import WindowsFiles

SPARED = "it matches a `spare` glob"
LEFT_RUNNING = "it comes from what a tool has left running"
UNSEEN_PEERS = "it takes connections, and who has made one cannot be seen from here"
UNKNOWN_SPARE = "mcptop's config cannot be read, so it may be spared (`mcptop check` says why)"


class Doubts:
    """Finds the doubts about the leaked copies of one scan."""

    def __init__(
        self, snapshot: ProcessTable, leaked: Sequence[Sighting], spare: Spare, work: Work
    ) -> None:
        self._snapshot = snapshot
        self._spare = spare
        self._work = work
        self._wardens = Wardens()
        self._unseen: set[int] = set()
        """These pids take connections whose peers cannot be seen from here."""
        self._doomed = {sighting.pids[0]: self._find_doomed(sighting) for sighting in leaked}
        self._server_sockets = self._find_server_sockets()
        work.keep_only([snapshot.id_of(sighting.pids[0]) for sighting in leaked])

    def about(self, sighting: Sighting) -> str | None:
        """Returns the first reason not to end the copy, or None if there is no reason."""
        snapshot = self._snapshot
        if self._spare.globs and any(map(self._is_spared, sighting.chain)):
            return SPARED
        if self._wardens.has_left(marker_of(sighting.pids[0])):
            return LEFT_RUNNING
        pids = self._doomed[sighting.pids[0]]
        use = None
        if sys.platform == "win32" or not self._server_sockets.keys().isdisjoint(pids):
            use, daemons = self._use(sighting, pids)
            pids = [pid for pid in pids if pid not in daemons]
            use = use or self._listening(sighting, pids)
        if not use and not self._unseen.isdisjoint(pids):
            use = UNSEEN_PEERS
        may_spin = sighting.chain[-1] if sighting.is_configured and sighting.is_orphan else None
        work = self._work.evidence(snapshot, snapshot.id_of(sighting.pids[0]), pids, may_spin)
        return use or work or sighting.doubt or (UNKNOWN_SPARE if self._spare.is_unknown else None)

    if sys.platform == "win32":

        def _hidden_use(self, pids: list[int]) -> str | None:
            """Returns a doubt if one of the processes listens, or cannot be inspected."""
            snapshot, files = self._snapshot, self._snapshot.files
            assert isinstance(files, WindowsFiles)
            children = (child for pid in pids for child in snapshot.children.get(pid, ()))
            if hidden := [pid for pid in (*pids, *children) if not files.is_visible(pid)]:
                return f"process {hidden[0]} cannot be inspected, so it may be in use"
            return UNSEEN_PEERS if any(map(files.takes_connections, pids)) else None

    def _is_spared(self, pid: int) -> bool:
        return self._spare.matches(self._snapshot.argv(pid))

    def _find_doomed(self, sighting: Sighting) -> list[int]:
        """Returns the pids that ending the copy would end, without the spared subtrees."""
        snapshot = self._snapshot
        if len(sighting.pids) == 1 and not snapshot.children.get(sighting.pids[0]):
            return [*sighting.pids]
        pids = snapshot.tree(sighting.pids, snapshot.may_belong)
        spared = set(snapshot.tree(filter(self._is_spared, pids))) if self._spare.globs else ()
        return [pid for pid in pids if pid not in spared]

    def _find_server_sockets(self) -> dict[int, list[Socket]]:
        """Returns the sockets that each process listens on or has accepted.

        Few processes have any.
        """
        held = {
            pid: sockets.keys_of(pid) or set()
            for pids in self._doomed.values()
            for pid in pids
            if any(
                fd > 2 and target.startswith(SOCKET)
                for fd, target in (self._snapshot.files.targets(pid) or {}).items()
            )
        }
        ends = sockets.describe(held)
        for pid, keys in held.items():
            # A socket is unknown in another network namespace, or where a sandbox forbids the
            # question.
            if unknown := keys - ends.keys() - self._stdio_keys(pid):
                has_own_port = any(ends[key].listens for key in keys & ends.keys())
                listens = not has_own_port and self._snapshot.files.listens(pid)
                named = {end.target for end in sockets_linux.endpoints(pid, UNIX) if end.own}
                if listens or not named.isdisjoint(map(sockets_linux.target_of, unknown)):
                    self._unseen.add(pid)
        offered = {key for key, end in ends.items() if end.listens or end.was_dialled}
        return {
            pid: [ends[key] for key in own] for pid, keys in held.items() if (own := keys & offered)
        }

    def _stdio_keys(self, pid: int) -> set[str]:
        targets = (self._snapshot.files.target(pid, fd) or "" for fd in range(3))
        return {sockets_linux.key_of(target) for target in targets if target.startswith(SOCKET)}

    def _use(self, sighting: Sighting, pids: list[int]) -> tuple[str | None, set[int]]:
        """Returns a doubt if the copy itself is in use, or else the pids of its daemons in use."""
        if sys.platform == "win32":
            return self._hidden_use(pids), set()
        connections = in_use.outside_connections(pids, set(pids), self._wardens)
        first = system.stat(sighting.pids[0])
        if not connections or first is None:
            return None, set()
        try:
            group = os.getpgid(first.pid)
        except OSError:
            return None, set()
        stats = filter(None, map(system.stat, pids))
        places = {stat.pid: detachment(stat, first.session, group) for stat in stats}
        own = {0, *(places.get(pid, 0) for pid in sighting.chain)}
        used = {places.get(pid, 0) for c in connections for pid in (c.holder, *c.listeners)}
        if own.isdisjoint(used) and len(used) <= in_use.MAX_IN_USE:
            return None, set(self._snapshot.tree(pid for pid in places if places[pid] in used))
        peer = min(connections, key=lambda c: places.get(c.holder, 0) not in own).peer
        return f"it is in use: {f'process {peer}' if peer else 'a process'} is connected", set()

    def _listening(self, sighting: Sighting, pids: list[int]) -> str | None:
        """Returns a doubt if the copy listens, since a listener's clients may come and go.

        There is no doubt about a copy that was seen serving a known host over stdio.
        """
        if sighting.was_hosted:
            return None
        if any(map(self._snapshot.files.listens, pids)):
            return "it listens on a TCP port, so it may be serving over HTTP"
        # Launchers and browsers keep Unix sockets for their own purposes.
        if any(end.listens for end in self._server_sockets.get(sighting.chain[-1], ())):
            return "it listens on a socket, so it may be a daemon"
        return None
