"""Holds the supervisor's connections to all its keepers, and what ended generations have left.

A generation is one spawn of a server with its descendants, and its keeper is the small process that
parents it.
"""

import os
import socket

from mcptop.process.system.identity import pid_of
from mcptop.supervisor.clock import Clock
from mcptop.supervisor.generations.children import Children
from mcptop.supervisor.generations.in_use import InUseProcesses
from mcptop.supervisor.generations.keeper import (
    OWN_PREFIX,
    KeeperConnection,
    KeeperContext,
    KeeperListener,
)
from mcptop.supervisor.generations.left_running import LeftRunningJobs
from mcptop.supervisor.generations.sweep import OnStuck, find_wardens, sweep_leftover
from mcptop.supervisor.state.journal import Journal
from mcptop.supervisor.state.rows import LedgerEntry
from mcptop.supervisor.state.store import Store
from mcptop.supervisor.tasks import Tasks


class Keepers:
    """Makes and finds the connections to keepers."""

    def __init__(
        self, clock: Clock, children: Children, store: Store, tasks: Tasks, journal: Journal
    ) -> None:
        self.in_use = InUseProcesses(clock, children, store, tasks, journal)
        self.left_running = LeftRunningJobs(os.path.dirname(store.path), clock, tasks, journal)
        self._context = KeeperContext(
            clock, children, store, tasks, journal, self.in_use, self.left_running
        )
        self._connections: dict[str, KeeperConnection] = {}
        """This maps the marker of each generation that is not yet empty to its connection."""

    def connect(
        self,
        listener: KeeperListener,
        entry: LedgerEntry,
        stdio: list[int],
        secrets: tuple[str, ...],
    ) -> KeeperConnection:
        """Returns the connection for a new generation, whose keeper has yet to be started."""
        connection = KeeperConnection(
            self._context, listener, entry, stdio, secrets, self._connections.pop
        )
        self._connections[connection.marker] = connection
        return connection

    def end_in_use(
        self, server: str, number: int | None, reason: str, *, force: bool = False
    ) -> None:
        """Ends the daemons in use that a server's generations have left, or would leave."""
        for connection in self._connections.values():
            if connection.is_of(server, number):
                connection.keep_nothing(reason)
        self.in_use.end(server, number, reason, force=force)

    def leave_nothing(self, server: str, number: int | None) -> None:
        """Makes the server's live generations end what their tools have launched too."""
        for connection in self._connections.values():
            if connection.is_of(server, number):
                connection.leave_nothing()

    def pids(self) -> set[int]:
        """Returns the pids of the keepers, and of the wardens that have taken over from some."""
        keepers = filter(None, (connection.identity for connection in self._connections.values()))
        return set(map(pid_of, (*keepers, *self.in_use.wardens(), *self.left_running.wardens())))

    def owns(self, marker: str) -> bool:
        """True if this supervisor gave out the marker."""
        return marker.startswith(OWN_PREFIX)

    def admit(self, ticket: str, lifeline: socket.socket, pid: int | None) -> None:
        """Passes a keeper that calls in to its connection. An unexpected keeper is turned away."""
        connection = self._connections.get(ticket)
        if connection is not None and connection.is_expected:
            connection.admit(lifeline, pid)

    async def end_leftover(self, marker: str, entry: LedgerEntry, on_stuck: OnStuck) -> int:
        """Ends an earlier supervisor's generation. Returns how many processes had to be ended."""
        context = self._context
        ended = await sweep_leftover(context.clock, context.children, marker, entry, on_stuck)
        await find_wardens(marker, lambda found: context.add_warden(found, entry, None))
        return ended
