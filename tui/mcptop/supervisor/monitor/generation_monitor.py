"""Owns everything that observes one generation, and is dropped with that generation.

A generation is one spawn of a server with its descendants. Its instance is the use of the server
that it was spawned for, which outlives restarts.

The instance tells its monitor of each request, sample and tick. The monitor passes those on to its
parts, and returns what they have found: `problems` for the warnings, a `Crash` for a hang or a
broken budget, `evidence` for sleep, and `describe` for a status. It never calls the instance.

    Vitals        the latest measurement, with its budgets and forecasts
    Liveness      whether the server still answers, and whether a call has gone silent
    LeakProbe     which tools leave something behind
    IdleObserver  whether the server works between calls, and what its calls have started
    CrashEvidence what a crash record needs, taken while the generation lives
    HistoryFeed   the generation's rows in the history
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace

from mcptop.catalog.writer import CatalogWriter
from mcptop.control import status
from mcptop.gateway.jsonrpc.message import Message
from mcptop.gateway.session.calls import FAILURES, MAX_NAME, is_call
from mcptop.gateway.session.interfaces import Client
from mcptop.gateway.session.session import Session
from mcptop.lifecycle.policy import Policy
from mcptop.lifecycle.problems import Problem, ProblemKind
from mcptop.lifecycle.reasons import Crash
from mcptop.lifecycle.records import (
    DRAINING,
    READY,
    STOPPING,
    STUCK,
    GenerationRecord,
    InstanceRecord,
)
from mcptop.lifecycle.states import Cause
from mcptop.measure.backend import current_system
from mcptop.process.system.identity import pid_of
from mcptop.redaction import Mask
from mcptop.supervisor.generations.budgets import broken_budget
from mcptop.supervisor.generations.generation import Generation
from mcptop.supervisor.isolation import isolated
from mcptop.supervisor.monitor.activity_log import ActivityLog
from mcptop.supervisor.monitor.crash_evidence import CrashEvidence
from mcptop.supervisor.monitor.history_feed import HistoryFeed
from mcptop.supervisor.monitor.idle import IdleObserver
from mcptop.supervisor.monitor.leak_probe import LeakProbe
from mcptop.supervisor.monitor.liveness import Liveness
from mcptop.supervisor.monitor.server_monitor import ServerMonitor
from mcptop.supervisor.monitor.vitals import Vitals


class GenerationMonitor:
    def __init__(
        self,
        generation: Generation,
        session: Session,
        instance: InstanceRecord,
        server: ServerMonitor,
        mask: Mask,
        activity: ActivityLog,
        catalog: CatalogWriter | None,
    ) -> None:
        """`activity` collects the evidence for sleep. `catalog` stores a lazy server's opening."""
        self.generation = generation
        self.catalog = catalog
        self.vitals = Vitals(mask)
        self.liveness = Liveness(generation.record, session, mask, is_wrapped=bool(instance.scope))
        self.idle = IdleObserver(generation, session, server.tasks, mask, activity)
        self._leaks = LeakProbe(generation.keeper, session, server, mask)
        self._history = HistoryFeed(server.logbook, instance.scope, mask)
        self._crash_evidence = CrashEvidence(server, mask, generation.keeper.call_tracker.calls)
        self._record = generation.record
        self._session = session
        self._instance = instance.id
        self._server = server
        self._final_private_size: int | None = None

    # What happens to the generation.

    def begin_request(self, request: Message) -> None:
        if self.catalog is not None:
            with isolated():
                self.catalog.begin_request(request)
        self.generation.keeper.call_tracker.call_began(request)

    def end_request(self, request: Message, outcome: status.Outcome) -> None:
        if self.catalog is not None:
            with isolated():
                self.catalog.end_request(request)
        tool = request.tool
        if tool is not None or is_call(request.method):
            self._history.count_call(failed=outcome in FAILURES)
            self._leaks.count_call(tool[:MAX_NAME] if tool else "")
        self.generation.keeper.call_tracker.call_ended(request, outcome)

    def measure_start(self, command: str, *, has_listed: bool) -> None:
        """Measures what the start cost: once after the handshake, and again after the tools."""
        if not self._record.can_become(STOPPING) or (has_listed and self.idle.has_listed):
            return
        with suppress(OSError):
            pids = list(map(pid_of, self.generation.keeper.members()))
            if self.catalog is not None and not has_listed:
                self.catalog.end_work()
                # The client may leave before the first sample.
                footprints = {pid: current_system().unshared_memory(pid) for pid in pids}
                self.catalog.store_footprint(_private_size(footprints), is_fresh=False)
            self.idle.measure_start(pids, has_listed=has_listed)
            if has_listed:
                self._server.add_start(command, self._session.generation.start_seconds)

    def begin_stop(self) -> None:
        """Records a crash, and has the catalog take what the server writes now for its own data.

        This must precede the failing of the calls in flight, which the record lists.
        """
        self._crash_evidence.close()
        if self._record.was_ready and self._record.cause is not Cause.CRASHED:
            self._final_private_size = self._final_private_size or self.private_size() or None
        if self._record.cause is Cause.CRASHED:
            with isolated():
                self._record_crash()
        if self.catalog is not None:
            self.catalog.begin_work()
            if self._record.cause is Cause.CRASHED and not self._record.was_ready:
                self.catalog.forget()

    def _record_crash(self) -> None:
        crashed = replace(self._describe(0), ended=None)
        calls, stderr = self._session.last_calls(crashed.number), self.generation.stderr_tail()
        self._history.write(crashed)
        self._server.logbook.add_crash(self._crash_evidence.record(crashed, calls, stderr))

    def take_sample(self, policy: Policy) -> Crash | None:
        """Takes in the new vitals. Returns the crash if they break a budget."""
        vitals, record = self.vitals, self._record
        if record.can_become(STOPPING) and vitals.processes:
            with isolated():
                self._history.add_sample(record.number, vitals)
                self._leaks.take_sample(vitals, was_ready=record.was_ready)
                # After an exit, a measurement shows only what the server has left behind.
                if self.generation.exit_code is None:
                    self._crash_evidence.take_sample(vitals)
                if self.catalog is not None and record.state is READY:
                    is_fresh = not self._session.was_used
                    self.catalog.store_footprint(self.private_size(), is_fresh=is_fresh)
        return broken_budget(vitals.totals, policy)

    def report(self, policy: Policy, clients: Sequence[Client], *, at_once: bool = False) -> None:
        """Gives the logbook what is new. With `at_once`, blame does not wait for its turn."""
        self._leaks.judge(at_once=at_once)
        self._history.set_hosts(clients)
        if self._history.has_news:
            self._history.write(self.describe(policy))

    def close(self, stragglers: int) -> status.Generation:
        """Returns the ended generation's last description, which the history gets too."""
        self._leaks.close()
        self._crash_evidence.close()
        ended = self._describe(stragglers)
        with isolated():
            self._history.write(ended)
        if self.catalog is not None:
            with isolated():
                self.catalog.end_work()
        return ended

    # What has been found.

    def private_size(self) -> int:
        """Returns the bytes that one more copy of the running server would add to the machine."""
        return _private_size({process.pid: process.size for process in self.vitals.processes})

    def problems(self) -> Iterator[Problem]:
        number = self._record.number
        if self._record.state is STUCK:
            # The lifecycle has reported this, with the pids.
            text = f"#{number} is stuck: a process outlasts KILL"
            yield Problem(ProblemKind.STUCK, text, number, message="")
        yield from self.liveness.problems(self._server.clock.now())
        yield from self._leaks.problems(number)
        for resource, text in self.vitals.warnings.items():
            yield Problem(ProblemKind.LEAKING, text, number, subject=resource)

    def describe(self, policy: Policy) -> status.Generation:
        """Returns the live generation as a status shows it."""
        record, silent_since, limit = self._record, self.liveness.silent_since, policy.drain_timeout
        drains_until = (
            record.since + limit if record.state is DRAINING and limit is not None else None
        )
        return replace(
            self._describe(0),
            ended=None,
            last=None,
            unresponsive=silent_since is not None,
            only_call_is_hung=self.liveness.only_call_is_hung,
            silent_since=self._unix_time(silent_since),
            drains_until=self._unix_time(drains_until),
            processes=self.vitals.processes + self.vitals.zombies,
        )

    def _describe(self, stragglers: int) -> status.Generation:
        generation, code = self.generation, self.generation.exit_code
        return replace(
            describe_record(self._record, self._instance, generation.started),
            pid=generation.keeper.pid,
            ready=generation.ready_at,
            ended=time.time(),
            exit_code=code if code is not None and code >= 0 else None,
            signal=-code if code is not None and code < 0 else None,
            stragglers=stragglers,
            protocol=generation.protocol,
            peak=self._history.peak,
            last=self._history.last,
            private=self._final_private_size,
            npm=generation.keeper.npm_size,
        )

    def _unix_time(self, moment: float | None) -> float | None:
        return None if moment is None else round(moment + self._server.clock.wall_offset(), 1)


def _private_size(footprints: dict[int, int | None]) -> int:
    """Returns what these processes hold alone, given their footprints by pid.

    A footprint includes a share of the runtime's code, which further copies would not add to. It
    is still the limit, because a forked process counts its parent's pages as private too.
    """
    private = current_system().private_memory
    return sum(min(private(pid) or 0, size or 0) for pid, size in footprints.items())


def describe_record(record: GenerationRecord, instance: int, started: float) -> status.Generation:
    """Returns what the lifecycle knows, which is all there is if no pipes could be opened."""
    return status.Generation(
        number=record.number,
        instance=instance,
        state=record.state,
        started=started,
        cause=record.cause,
        reason=record.reason,
    )
