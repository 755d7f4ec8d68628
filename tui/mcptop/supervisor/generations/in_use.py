"""The processes that ended generations have left because they are in use.

Each has a warden, which ends it with or without a supervisor. This follows them: it shows them,
keeps them in the ledger for the next supervisor, holds them to their server's limits, and does a
warden's job if that is killed.
"""

import asyncio
import os
import signal
from contextlib import suppress

from msgspec.structs import replace

from mcptop.control import status
from mcptop.lifecycle.policy import Policy
from mcptop.lifecycle.states import EventKind
from mcptop.measure.meter import Meter
from mcptop.process.containment.family import Family
from mcptop.process.containment.teardown import STUCK_AFTER, Teardown
from mcptop.process.containment.wardens import Ward, Wards
from mcptop.process.in_use import MAX_IN_USE
from mcptop.process.system.identity import identify, is_alive, pid_of, start_of
from mcptop.process.system.signals import send_signal
from mcptop.process.system.snapshot import Snapshot
from mcptop.supervisor.clock import Clock
from mcptop.supervisor.generations.children import Children
from mcptop.supervisor.generations.sweep import SHORTAGE_PAUSE, sweep
from mcptop.supervisor.monitor.budgets import Totals, broken_budget
from mcptop.supervisor.state.journal import Journal
from mcptop.supervisor.state.rows import LedgerEntry
from mcptop.supervisor.state.store import Store, Table
from mcptop.supervisor.tasks import Tasks

LOOK_EVERY = 1.0
Secrets = tuple[str, ...] | None
"""Of its generation. None for an earlier supervisor's, which are not stored."""


def reap_warden(warden: str) -> None:
    """A warden that the supervisor itself started is its child, and has to be waited for."""
    with suppress(OSError):
        if identify(pid_of(warden)) == warden:
            os.waitpid(pid_of(warden), os.WNOHANG)


class Kept:
    """Its entry names the warden as its keeper."""

    def __init__(self, key: str, entry: LedgerEntry, secrets: Secrets) -> None:
        assert entry.in_use is not None
        self.key, self.entry, self.secrets = key, entry, secrets
        self.pid = pid_of(entry.in_use)
        self.marker = key.partition(".")[0]
        self.family = Family(None, self.marker.encode(), list(entry.spare), entry.born)
        self.family.seen.update(entry.seen)
        self.family.spared.update(entry.spared)
        self.processes: tuple[status.Process, ...] = ()
        self.reason: str | None = None
        """Why it is ended although it is in use."""
        self.teardown: Teardown | None = None
        self.is_doomed = asyncio.Event()
        self.is_stuck = False


class InUseProcesses:
    def __init__(
        self, clock: Clock, children: Children, store: Store, tasks: Tasks, journal: Journal
    ) -> None:
        self._clock = clock
        self._children = children
        self._store = store
        self._tasks = tasks
        self._journal = journal
        self._kept: dict[str, Kept] = {}

    def __len__(self) -> int:
        return len(self._kept)

    def of(self, server: str, number: int | None = None) -> list[Kept]:
        """Oldest first."""
        own = (kept for kept in self._kept.values() if kept.entry.server == server)
        chosen = (kept for kept in own if number in (None, kept.entry.number))
        return sorted(chosen, key=lambda kept: kept.entry.number)

    def describe(self, server: str) -> tuple[status.InUse, ...]:
        return tuple(
            status.InUse(pid=kept.pid, generation=kept.entry.number, processes=kept.processes)
            for kept in self.of(server)
        )

    def add(self, ward: Ward, generation: LedgerEntry, secrets: Secrets) -> None:
        # A warden in a PID namespace of its own counts pids in a way that means nothing here.
        if not any(map(is_alive, ward.kept)):
            return
        key = f"{ward.marker.decode()}.{pid_of(ward.warden)}"
        entry = replace(
            generation,
            keeper=ward.warden,
            seen=tuple(ward.kept),
            in_use=ward.kept[0],
            born=ward.born,
            spared=tuple(ward.spared),
        )
        if key not in self._kept:
            self._store.put(Table.LEDGER, key, entry)
            self.restore(key, entry, secrets)
            message = f"pid {pid_of(ward.kept[0])} is in use, and stays until its peers have gone"
            self._journal.record(EventKind.KEPT, message, entry.server, entry.number)

    async def add_all(self, marker: str, generation: LedgerEntry, secrets: Secrets) -> None:
        """After a sweep: those of that generation's wardens that no keeper has reported."""
        while True:
            with suppress(OSError):
                for ward in Wards().all():
                    if ward.marker == marker.encode() and ward.left is None:
                        self.add(ward, generation, secrets)
                return
            await asyncio.sleep(SHORTAGE_PAUSE)

    def restore(self, key: str, entry: LedgerEntry, secrets: Secrets = None) -> None:
        if key not in self._kept:
            kept = self._kept[key] = Kept(key, entry, secrets)
            self._tasks.start(self._follow(kept))
            staying = [each for each in self.of(entry.server) if each.reason is None]
            for oldest in staying[:-MAX_IN_USE]:
                self._doom(oldest, f"a server keeps {MAX_IN_USE} at most")

    def end(self, server: str, number: int | None, reason: str, *, force: bool = False) -> None:
        for kept in self.of(server, number):
            self._doom(kept, reason, force=force)

    async def until_ended(self, server: str) -> bool:
        """Waits for those that were told to end. False if one outlasts KILL."""
        await self._journal.until(lambda: all(k.is_stuck or not k.reason for k in self.of(server)))
        return not any(kept.is_stuck for kept in self.of(server))

    def enforce(self, server: str, policy: Policy, *, pinned: bool) -> None:
        for kept in self.of(server) if self._kept else ():
            reason = "pinned off" if pinned else broken_budget(Totals.of(kept.processes), policy)
            if reason and kept.reason is None:
                self._doom(kept, reason)

    def _doom(self, kept: Kept, reason: str, *, force: bool = False) -> None:
        now, grace = self._clock.now(), 0 if force else kept.entry.stop_timeout
        kept.reason = kept.reason or reason
        kept.teardown = kept.teardown or Teardown(now, 0, grace)
        kept.teardown.hasten(now, 0, grace)
        kept.is_doomed.set()
        for number in (signal.SIGQUIT if force else signal.SIGTERM, signal.SIGCONT):
            send_signal(kept.entry.keeper, number)

    async def _follow(self, kept: Kept) -> None:
        entry, meter = kept.entry, Meter(kept.secrets or ())
        while self._has_warden(kept):
            if kept.teardown is None:
                with suppress(OSError):
                    await self._measure(kept, meter)
                with suppress(TimeoutError):
                    await asyncio.wait_for(kept.is_doomed.wait(), LOOK_EVERY)
            elif self._clock.now() < kept.teardown.kill_at + STUCK_AFTER:
                await asyncio.sleep(0.02)
            else:
                send_signal(entry.keeper, signal.SIGKILL)
                break

        def on_stuck(pids: list[int]) -> None:
            kept.is_stuck = True
            self._journal.alert(f"stuck: pid {pids[0]} outlasts KILL", entry.server, entry.number)

        kept.teardown = kept.teardown or Teardown(self._clock.now(), 0, entry.stop_timeout)
        await sweep(
            self._clock,
            self._children,
            kept.family,
            kept.teardown,
            on_stuck,
            recent=False,
            stop_timeout=entry.stop_timeout,
            may_keep=lambda: kept.reason is None,
        )
        del self._kept[kept.key]
        self._store.put(Table.LEDGER, kept.key, None)
        self._journal.note_change()
        if entry.in_use and not is_alive(entry.in_use):
            message = f"pid {kept.pid} has ended: {kept.reason or 'it was no longer in use'}"
            self._journal.record(EventKind.KEPT, message, entry.server, entry.number)
        await self.add_all(kept.marker, entry, kept.secrets)

    def _has_warden(self, kept: Kept) -> bool:
        warden = kept.entry.keeper
        try:
            if is_alive(warden):
                return True
        except OSError:
            return True
        reap_warden(warden)
        return False

    async def _measure(self, kept: Kept, meter: Meter) -> None:
        members = kept.family.members(Snapshot())
        if set(members) != set(kept.entry.seen):
            kept.entry = replace(kept.entry, seen=tuple(sorted(members, key=start_of)))
            self._store.put(Table.LEDGER, kept.key, kept.entry)
        pids = [pid_of(member) for member in members]
        measured = await asyncio.to_thread(meter.measure, pids)
        processes = [measured[pid] for pid in pids if pid in measured]
        if kept.secrets is None:
            processes = [replace(p, command=p.command.partition(" ")[0]) for p in processes]
        kept.processes = tuple(processes)
