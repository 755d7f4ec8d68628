"""Follows the daemons that ended generations have left because other processes are using them.

A generation is one spawn of a server with its descendants, and a warden is a small mcptop process
that outlives the generation.

Each daemon has a warden, which ends it when it is unused, with or without a supervisor. This module
measures the daemons for `status`, stores them in the ledger for the next supervisor, holds them to
their server's limits, and does a warden's job if the warden is killed.
"""

import asyncio
import signal
from contextlib import suppress

from msgspec.structs import replace

from mcptop.control import status
from mcptop.lifecycle.policy import Policy
from mcptop.lifecycle.states import EventKind
from mcptop.measure.meter import Meter
from mcptop.process.containment.family import Family
from mcptop.process.containment.teardown import STUCK_AFTER, Teardown
from mcptop.process.containment.wardens import Assignment
from mcptop.process.in_use import MAX_IN_USE
from mcptop.process.system.identity import is_alive, pid_of, start_of
from mcptop.process.system.signals import send_signal
from mcptop.process.system.snapshot import Snapshot
from mcptop.supervisor.clock import Clock
from mcptop.supervisor.generations.budgets import Totals, broken_budget
from mcptop.supervisor.generations.children import Children, reap_warden
from mcptop.supervisor.generations.sweep import find_wardens, sweep
from mcptop.supervisor.state.journal import Journal
from mcptop.supervisor.state.rows import LedgerEntry
from mcptop.supervisor.state.store import Store, Table
from mcptop.supervisor.tasks import Tasks

POLL_INTERVAL = 1.0
Secrets = tuple[str, ...] | None
"""These are a generation's secrets. They are not stored, so an earlier supervisor's are None."""


class SharedDaemon:
    """Holds the state of one daemon. In its ledger entry, the field `keeper` names the warden."""

    def __init__(self, key: str, entry: LedgerEntry, secrets: Secrets) -> None:
        assert entry.in_use is not None
        self.key, self.entry, self.secrets = key, entry, secrets
        self.pid = pid_of(entry.in_use)
        self.marker = key.partition(".")[0]
        self.family = Family(None, self.marker.encode(), list(entry.spare), entry.born)
        self.family.remember(entry.seen, entry.spared)
        self.processes: tuple[status.Process, ...] = ()
        self.reason: str | None = None
        """This says why the daemon is being ended although it is in use."""
        self.teardown: Teardown | None = None
        self.must_end = asyncio.Event()
        self.is_stuck = False


class InUseProcesses:
    """Owns the daemons in use of all servers, with one task for each daemon."""

    def __init__(
        self, clock: Clock, children: Children, store: Store, tasks: Tasks, journal: Journal
    ) -> None:
        self._clock = clock
        self._children = children
        self._store = store
        self._tasks = tasks
        self._journal = journal
        self._daemons: dict[str, SharedDaemon] = {}

    def __len__(self) -> int:
        return len(self._daemons)

    def wardens(self) -> list[str]:
        return [daemon.entry.keeper for daemon in self._daemons.values()]

    def of(self, server: str, number: int | None = None) -> list[SharedDaemon]:
        """Returns the daemons of a server, or of one generation, oldest generation first."""
        own = (daemon for daemon in self._daemons.values() if daemon.entry.server == server)
        chosen = (daemon for daemon in own if number in (None, daemon.entry.number))
        return sorted(chosen, key=lambda daemon: daemon.entry.number)

    def describe(self, server: str) -> tuple[status.InUse, ...]:
        return tuple(
            status.InUse(pid=daemon.pid, generation=daemon.entry.number, processes=daemon.processes)
            for daemon in self.of(server)
        )

    def add(self, assignment: Assignment, generation: LedgerEntry, secrets: Secrets) -> None:
        """Stores, announces and follows a warden's daemon, unless that daemon is known already."""
        # A warden in a PID namespace of its own counts pids in a way that means nothing here.
        if assignment.left is not None or not any(map(is_alive, assignment.kept)):
            return
        key = f"{assignment.marker.decode()}.{pid_of(assignment.warden)}"
        entry = replace(
            generation,
            keeper=assignment.warden,
            seen=tuple(assignment.kept),
            in_use=assignment.kept[0],
            born=assignment.born,
            spared=tuple(assignment.spared),
        )
        if key not in self._daemons:
            self._store.put(Table.LEDGER, key, entry)
            self.restore(key, entry, secrets)
            pid = pid_of(assignment.kept[0])
            message = f"pid {pid} is in use, and stays until its peers have gone"
            self._journal.record(EventKind.KEPT, message, entry.server, entry.number)

    def restore(self, key: str, entry: LedgerEntry, secrets: Secrets = None) -> None:
        """Follows the daemon of a ledger entry, and ends the oldest if there are too many."""
        if key not in self._daemons:
            daemon = self._daemons[key] = SharedDaemon(key, entry, secrets)
            self._tasks.start(self._follow(daemon))
            staying = [each for each in self.of(entry.server) if each.reason is None]
            for oldest in staying[:-MAX_IN_USE]:
                self._order_end(oldest, f"a server keeps {MAX_IN_USE} at most")

    def end(self, server: str, number: int | None, reason: str, *, force: bool = False) -> None:
        """Has the daemons of a server, or of one generation, ended although they are in use."""
        for daemon in self.of(server, number):
            self._order_end(daemon, reason, force=force)

    async def until_ended(self, server: str) -> bool:
        """Waits for the server's daemons that were told to end.

        Returns False if one outlasts KILL.
        """
        await self._journal.until(lambda: all(k.is_stuck or not k.reason for k in self.of(server)))
        return not any(daemon.is_stuck for daemon in self.of(server))

    def enforce(self, server: str, policy: Policy, *, pinned: bool) -> None:
        """Ends the server's daemons if it is pinned off, and any daemon that is over its budget."""
        for daemon in self.of(server):
            broken = broken_budget(Totals.of(daemon.processes), policy)
            reason = "pinned off" if pinned else broken and broken.cause
            if reason and daemon.reason is None:
                self._order_end(daemon, reason)

    def _order_end(self, daemon: SharedDaemon, reason: str, *, force: bool = False) -> None:
        """Signals the daemon's warden to end the daemon."""
        now, grace = self._clock.now(), 0 if force else daemon.entry.stop_timeout
        daemon.reason = daemon.reason or reason
        daemon.teardown = daemon.teardown or Teardown(now, 0, grace)
        daemon.teardown.hasten(now, 0, grace)
        daemon.must_end.set()
        send_signal(daemon.entry.keeper, signal.SIGQUIT if force else signal.SIGTERM)
        send_signal(daemon.entry.keeper, signal.SIGCONT)

    async def _follow(self, daemon: SharedDaemon) -> None:
        """Measures the daemon while its warden lives, and then sweeps up whatever is left."""
        entry, meter = daemon.entry, Meter(daemon.secrets or ())
        while self._has_warden(daemon):
            if daemon.teardown is None:
                with suppress(OSError):
                    await self._measure(daemon, meter)
                with suppress(TimeoutError):
                    await asyncio.wait_for(daemon.must_end.wait(), POLL_INTERVAL)
            elif self._clock.now() < daemon.teardown.kill_at + STUCK_AFTER:
                await asyncio.sleep(0.02)
            else:
                send_signal(entry.keeper, signal.SIGKILL)
                break

        def on_stuck(pids: list[int]) -> None:
            daemon.is_stuck = True
            self._journal.alert(f"stuck: pid {pids[0]} outlasts KILL", entry.server, entry.number)

        daemon.teardown = daemon.teardown or Teardown(self._clock.now(), 0, entry.stop_timeout)
        await sweep(
            self._clock,
            self._children,
            daemon.family,
            daemon.teardown,
            on_stuck,
            recent=False,
            stop_timeout=entry.stop_timeout,
            may_keep=lambda: daemon.reason is None,
        )
        del self._daemons[daemon.key]
        self._store.put(Table.LEDGER, daemon.key, None)
        self._journal.note_change()
        if entry.in_use and not is_alive(entry.in_use):
            message = f"pid {daemon.pid} has ended: {daemon.reason or 'it was no longer in use'}"
            self._journal.record(EventKind.KEPT, message, entry.server, entry.number)
        await find_wardens(daemon.marker, lambda found: self.add(found, entry, daemon.secrets))

    def _has_warden(self, daemon: SharedDaemon) -> bool:
        """True if the daemon's warden is alive or cannot be read now. A dead warden is reaped."""
        warden = daemon.entry.keeper
        try:
            if is_alive(warden):
                return True
        except OSError:
            return True
        reap_warden(warden)
        return False

    async def _measure(self, daemon: SharedDaemon, meter: Meter) -> None:
        members = daemon.family.members(Snapshot())
        if set(members) != set(daemon.entry.seen):
            daemon.entry = replace(daemon.entry, seen=tuple(sorted(members, key=start_of)))
            self._store.put(Table.LEDGER, daemon.key, daemon.entry)
        pids = [pid_of(member) for member in members]
        measured = await asyncio.to_thread(meter.measure, pids)
        processes = [measured[pid] for pid in pids if pid in measured]
        if daemon.secrets is None:
            processes = [replace(p, command=p.command.partition(" ")[0]) for p in processes]
        daemon.processes = tuple(processes)
