"""Measures one generation for the decision on sleep: its work, and what its calls have started.

A generation is one spawn of a server with its descendants. Sleep ends those processes until the
next request.
"""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress

from mcptop.gateway.session.session import Session
from mcptop.lifecycle.sleep import Evidence
from mcptop.measure import evidence
from mcptop.process.system.identity import pid_of
from mcptop.process.system.snapshot import Snapshot
from mcptop.redaction import Mask
from mcptop.supervisor.generations.generation import Generation
from mcptop.supervisor.monitor.activity_log import ActivityLog
from mcptop.supervisor.tasks import Tasks


class IdleObserver:
    def __init__(
        self, generation: Generation, session: Session, tasks: Tasks, mask: Mask, log: ActivityLog
    ) -> None:
        self.has_listed = False
        """True once the start has been measured up to the list of tools."""
        self._generation = generation
        self._session = session
        self._tasks = tasks
        self._mask = mask
        self._log = log
        self._members_before: frozenset[str] | None = None
        """These processes were there just before the first call."""
        self._threads_before = 0

    def measure_start(self, pids: list[int], *, has_listed: bool) -> None:
        if not self.has_listed:
            self._log.set_start_cpu(evidence.cpu_seconds(pids, self._generation.keeper.pid or 0))
            self.has_listed = has_listed

    def measure_before_calls(self) -> None:
        # If the processes cannot be listed, every process counts as one that a call started.
        self._members_before = frozenset()
        with suppress(OSError):
            members = self._generation.keeper.members()
            self._threads_before = _threads(members)
            self._members_before = frozenset(members)

    def has_new_pid(self, pids: Sequence[int]) -> bool:
        """True if one of these pids was not there before the first call."""
        before = self._members_before
        return before is not None and not set(map(pid_of, before)).issuperset(pids)

    def started_by_calls(self) -> tuple[bool, bool]:
        """Returns whether a process, and whether a thread, that a call started is alive now."""
        if self._members_before is None:
            return False, False
        try:
            members = self._generation.keeper.members()
            has_new_thread = _threads(members) > self._threads_before
        except OSError:
            return True, True
        return not self._members_before.issuperset(members), has_new_thread

    def evidence(self, now: float, start: float, *, used: bool) -> Evidence:
        """Returns what the looks so far show. The server's start takes `start` seconds."""
        session = self._session
        last_spoke = session.generation.last_spoke
        return self._log.evidence(now, session.last_active, last_spoke, start, used=used)

    def look(self, now: float, window: float, snapshot: Snapshot, then: Callable[[], None]) -> None:
        """Measures the generation in a thread, if that is due, and calls `then` afterwards."""
        generation, session, log = self._generation, self._session, self._log

        async def measure(pids: list[int]) -> None:
            activity = await asyncio.to_thread(evidence.look, pids, generation.keeper.pid or 0)
            log.add_look(
                now, activity, session.last_active, generation.last_output, window, self._mask
            )
            then()

        if log.is_due(now, session.last_active, window):
            # With no fd to list the processes there is no look, and so no evidence.
            with suppress(OSError):
                pids = list(map(pid_of, generation.keeper.members(snapshot)))
                log.begin_look(now)
                self._tasks.start(measure(pids))


def _threads(members: Sequence[str]) -> int:
    return sum(evidence.thread_count(pid_of(member)) for member in members)
