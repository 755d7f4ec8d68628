"""All keepers of one supervisor: their ledger, and those that have yet to call in."""

import os
import socket

from mcptop.supervisor.clock import Clock
from mcptop.supervisor.generations.children import Children
from mcptop.supervisor.generations.in_use import InUseProcesses
from mcptop.supervisor.generations.keeper import (
    OWN_PREFIX,
    KeeperConnection,
    KeeperListener,
    Tickets,
)
from mcptop.supervisor.generations.left_running import LeftRunningJobs
from mcptop.supervisor.generations.sweep import OnStuck, sweep_leftover
from mcptop.supervisor.state.journal import Journal
from mcptop.supervisor.state.rows import LedgerEntry
from mcptop.supervisor.state.store import Store
from mcptop.supervisor.tasks import Tasks


class Keepers:
    def __init__(
        self, clock: Clock, children: Children, store: Store, tasks: Tasks, journal: Journal
    ) -> None:
        self.in_use = InUseProcesses(clock, children, store, tasks, journal)
        self.left_running = LeftRunningJobs(os.path.dirname(store.path), clock, tasks, journal)
        self._journal = journal
        self._links: set[KeeperConnection] = set()
        self._clock = clock
        self._children = children
        self._store = store
        self._tasks = tasks
        self._tickets: Tickets = {}

    def link(
        self,
        listener: KeeperListener,
        entry: LedgerEntry,
        stdio: list[int],
        secrets: tuple[str, ...],
    ) -> KeeperConnection:
        return KeeperConnection(
            listener,
            entry,
            stdio,
            self._clock,
            self._children,
            self._store,
            self._tasks,
            self._tickets,
            self._links,
            self._journal,
            self.in_use,
            self.left_running,
            secrets,
        )

    def end_in_use(
        self, server: str, number: int | None, reason: str, *, force: bool = False
    ) -> None:
        """What its generations have left, and what the live ones would leave."""
        for link in self._links:
            if link.is_of(server, number):
                link.keep_nothing(reason)
        self.in_use.end(server, number, reason, force=force)

    def leave_nothing(self, server: str, number: int | None) -> None:
        """The live generations are to end what their tools have launched too."""
        for link in self._links:
            if link.is_of(server, number):
                link.leave_nothing()

    def owns(self, marker: str) -> bool:
        return marker.startswith(OWN_PREFIX)

    def admit(self, ticket: str, lifeline: socket.socket, pid: int | None) -> None:
        """A keeper calls in. One that nobody awaits is turned away."""
        if attach := self._tickets.pop(ticket, None):
            attach(lifeline, pid)

    async def end_leftover(self, marker: str, entry: LedgerEntry, on_stuck: OnStuck) -> int:
        """Of an earlier supervisor. Returns how many processes had to be ended."""
        ended = await sweep_leftover(self._clock, self._children, marker, entry, on_stuck)
        await self.in_use.add_all(marker, entry, None)
        for assignment in self.left_running.wards_of(marker):
            self.left_running.add(assignment, ())
        return ended
