"""One use of a server: joins its session to its lifecycle and to each generation in turn.

It decides nothing about starts and ends. What its session and its generation report goes to the
server as an event, and the lifecycle's effects come back as calls of `spawn`, `stop` and `refuse`.
"""

import asyncio
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Protocol

from msgspec.structs import replace

from mcptop.catalog.key import LaunchKey
from mcptop.catalog.lookup import Hit, Miss, lookup
from mcptop.catalog.stand_in import stand_in
from mcptop.catalog.store import CatalogEntry, CatalogStore
from mcptop.catalog.writer import CatalogWriter
from mcptop.control import status
from mcptop.gateway.jsonrpc.message import Message
from mcptop.gateway.session.calls import CallLog
from mcptop.gateway.session.client_state import ClientState
from mcptop.gateway.session.interfaces import Client
from mcptop.gateway.session.lists import TOOLS, WholeList
from mcptop.gateway.session.opening import ClientIdentity
from mcptop.gateway.session.session import SUBSCRIBED, Downstream, Phase, Session
from mcptop.history.logbook import Logbook
from mcptop.lifecycle.effects import Refuse, Stop
from mcptop.lifecycle.policy import Policy
from mcptop.lifecycle.problems import EventDetail, Problem, ProblemKind
from mcptop.lifecycle.reasons import Crash
from mcptop.lifecycle.records import READY, STARTING, STUCK, GenerationRecord, InstanceRecord
from mcptop.lifecycle.server import ServerLifecycle
from mcptop.lifecycle.sleep import Evidence, Facts, window_of
from mcptop.lifecycle.states import Cause, EventKind
from mcptop.measure import evidence
from mcptop.measure.backend import current_system
from mcptop.pipes import heap
from mcptop.pipes.streams import HIGH_WATER
from mcptop.process.system.identity import pid_of
from mcptop.process.system.snapshot import Snapshot
from mcptop.redaction import Mask
from mcptop.supervisor.clock import Clock
from mcptop.supervisor.generations.generation import Generation
from mcptop.supervisor.generations.keepers import Keepers
from mcptop.supervisor.generations.stderr import StderrRing
from mcptop.supervisor.isolation import isolated
from mcptop.supervisor.monitor.call_effects import BeforeCalls
from mcptop.supervisor.monitor.generation_monitor import Observer
from mcptop.supervisor.monitor.idle import IdleWatch
from mcptop.supervisor.monitor.liveness import Liveness
from mcptop.supervisor.monitor.vitals import Vitals
from mcptop.supervisor.servers.description import describe, describe_stuck
from mcptop.supervisor.servers.launchers import Launcher
from mcptop.supervisor.state.journal import Journal
from mcptop.supervisor.state.problems import Problems
from mcptop.supervisor.state.rows import LedgerEntry
from mcptop.supervisor.tasks import Tasks


class Parent(Protocol):
    """An instance's server."""

    name: str
    lifecycle: ServerLifecycle
    calls: CallLog
    logbook: Logbook
    problems: Problems
    stderr: StderrRing
    clock: Clock
    journal: Journal
    keepers: Keepers
    catalog: CatalogStore
    tasks: Tasks
    fastest_starts: dict[str, float]

    @property
    def instances(self) -> Mapping[int, "Instance"]: ...

    @property
    def ended(self) -> Sequence[status.Generation]: ...

    def advance(self) -> None: ...

    def next_instance_id(self) -> int: ...

    def add(self, instance: "Instance") -> None: ...

    def archive(self, generation: status.Generation) -> None: ...

    def note_start(self, command: str, seconds: float) -> None: ...

    def describe(self, predicate: str) -> str: ...


class Instance:
    """A shared instance has no `client` of its own."""

    is_shared = is_pooled = False

    def __init__(
        self,
        server: Parent,
        launcher: Launcher,
        downstream: Downstream,
        client_state: ClientState,
        client: Client | None = None,
        *,
        first_reason: str | None = None,
        may_change_era: bool = False,
    ) -> None:
        self.server = server
        self.launcher = launcher
        self.client = client
        self.now = server.clock.now
        self.session = Session(
            self, downstream, server.calls, client_state, may_change_era=may_change_era
        )
        self.observer = Observer(weakref.proxy(self), server.logbook)
        self.record = InstanceRecord(
            id=server.next_instance_id(),
            demand=self.session,
            fingerprint=launcher.fingerprint,
            scope=launcher.scope,
            # Its client was connected before the supervisor restarted.
            asleep=client is not None
            and client_state.is_settled
            and not self.session.awaits_events,
            next_reason=first_reason,
        )
        self.generation: Generation | None = None
        self.vitals: Vitals | None = None
        self.filing: CatalogWriter | None = None
        """Stores its generation's answers in the catalog, if it has `lazy = true`."""
        self._idle: IdleWatch | None = None
        self._before_calls: BeforeCalls | None = None
        self._host_gone_at: float | None = None
        self.latest: GenerationRecord | None = None
        """Its newest generation, alive or not."""
        self.footprint: int | None = None
        """Of that generation, as last measured."""
        self.liveness = Liveness(weakref.proxy(self))
        self.superseded_at: float | None = None
        self.started = 0.0
        """When its newest generation did, in Unix seconds."""
        self._has_been_ready = False
        self._broken: Crash | None = None
        self._unfinished_stop: Stop | None = None
        server.add(self)
        if self.record.asleep:
            self.resume(client_state)

    def resume(self, client_state: ClientState) -> None:
        """Replaces a generation that the last supervisor ran, since it may have been at work."""
        if not (
            client_state.asleep or self.policy.lazy or self.record.generation or self.record.owed
        ):
            self.wake("it was awake when the last supervisor ended")

    @property
    def policy(self) -> Policy:
        return self.server.lifecycle.policy

    @property
    def congested(self) -> bool:
        backlog = self.generation.backlog if self.generation else 0
        return backlog + self.session.requests.held_bytes > HIGH_WATER

    @property
    def last_active(self) -> float:
        return self.session.last_active

    @property
    def was_ready(self) -> bool:
        return self.generation is not None and self.generation.record.was_ready

    @property
    def is_wrapped(self) -> bool:
        return bool(self.launcher.scope)

    @property
    def is_kept(self) -> bool:
        """Its start goes on for its host's next try."""
        return self.is_wrapped and not self.record.closed and not self.clients()

    @property
    def is_stateless(self) -> bool:
        return self.policy.stateless

    @property
    def is_used(self) -> bool:
        """True if calls have reached the running generation. Earlier ones' state has gone."""
        return self.session.was_used or self.session.awaits_events

    @property
    def holds_state(self) -> bool:
        """True if replacing the supervisor now would cost this instance's clients something."""
        if self.generation is None:
            return False
        facts = self.sleep_facts()
        has_state = facts.used and not self.is_stateless
        seen = facts.evidence
        return bool(has_state or facts.anchor or facts.pushes or seen.work or seen.listens)

    @property
    def catalog_entry(self) -> CatalogEntry | None:
        return self.server.catalog.get(self.key) if self.policy.lazy else None

    def members(self, snapshot: Snapshot | None = None) -> list[str]:
        return self.generation.keeper.members(snapshot) if self.generation else []

    @property
    def zombies(self) -> list[int]:
        """As of the latest `members`."""
        return self.generation.keeper.zombies if self.generation else []

    def clients(self) -> list[Client]:
        return [] if self.client is None else [self.client]

    def sender_of(self, request: Message) -> Client | None:
        return self.client

    # Effects of the lifecycle.

    def spawn(self) -> None:
        server, record = self.server, self.record.generation
        assert record is not None
        self.latest, self.started, self.footprint = record, time.time(), None
        with isolated():
            self.observer.on_spawn(record)
            if self.policy.lazy:
                self.filing = CatalogWriter(server.catalog, self.key, self.mask)
            self._idle = IdleWatch(self.key.launch_paths())
        entry = LedgerEntry(
            server=server.name,
            number=record.number,
            instance=self.record.id,
            started=self.started,
            keeper="",
            spare=self.policy.spare,
            stop_timeout=self.policy.stop_timeout,
        )
        try:
            generation = self.generation = Generation(
                server.clock,
                server.keepers,
                self,
                record,
                entry,
                server.stderr,
                tuple(self.launcher.mask),
            )
            self.vitals = Vitals(self.launcher.mask)
            self.launcher.start(generation.keeper)
        except OSError as error:
            self.on_starved(error.strerror or str(error))
        except Exception:
            self.on_starved("an internal error")
            raise
        else:
            if record.state is STARTING:
                self.session.open(record.number)

    def stop(self, stop: Stop) -> None:
        self._unfinished_stop = stop
        if self.filing is not None and self.latest is not None:
            with isolated():
                self.filing.begin_work()
                if self.latest.cause is Cause.CRASHED and not self.latest.was_ready:
                    self.filing.forget()
        self.finish_stop()

    def finish_stop(self) -> None:
        """Each step can be repeated, so a stop that failed half way is simply made again."""
        if (stop := self._unfinished_stop) is None:
            return
        if stop.retries:
            self.session.take_back_greetings()
        self.session.lost(
            stop.message,
            died_of_probe=stop.died_of_probe,
            slept=self.latest is not None and self.latest.cause is Cause.SLEPT,
        )
        if self.generation is not None:
            self.generation.stop(force=stop.force)
        else:
            self.on_empty(0)
        self._unfinished_stop = None

    def refuse(self, refusal: Refuse) -> None:
        text = self.server.describe(refusal.message)
        if self.session.waiting and self.session.client_state.protocol is None:
            # Codex reports a refused handshake without its message, but logs stderr.
            self.pass_on_stderr(text.encode(errors="replace") + b"\n")
        self.session.refuse(refusal.obstacle, text)

    def dispose(self, text: str, *, resumable: bool) -> None:
        """If `resumable`, its listens stay open for the next supervisor to replay."""
        self.session.close(text, listens_too=not resumable)
        if self.client is not None:
            self.client.hang_up()

    # For its session.

    def send(self, line: bytes) -> bool:
        return self.generation is not None and self.generation.send(line)

    def call_later(self, seconds: float, callback: Callable[[], None]) -> None:
        asyncio.get_running_loop().call_later(seconds, callback)

    def describe(self, predicate: str) -> str:
        return self.server.describe(predicate)

    def demand_changed(self) -> None:
        session, miss = self.session, Miss()
        if self.policy.lazy and session.phase is Phase.ABSENT and len(session.requests.held) == 1:
            [entry] = session.requests.held.values()
            if (found := stand_in(session, entry.request, self._look_up)) is None:
                self.on_answered_for()
                return
            miss = found
        if session.phase is not Phase.RELAYING:
            self.server.lifecycle.demand_changed(self.record, miss.reason)

    def on_request(self, request: Message) -> None:
        if self.filing is not None:
            with isolated():
                self.filing.begin_request(request)
        if self.generation is not None:
            self.generation.keeper.call_tracker.call_began(request)

    def on_outcome(self, request: Message, outcome: status.Outcome) -> None:
        if self.filing is not None:
            with isolated():
                self.filing.end_request(request)
        self.observer.call_ended(request, outcome)
        if self.generation is not None:
            self.generation.keeper.call_tracker.call_ended(request, outcome)

    def on_opening_answer(self, asker: ClientState, question: str, answer: Message) -> None:
        if self.filing is not None:
            with isolated():
                self.filing.store_answer(
                    asker, question, answer, is_fresh=not self.session.was_used
                )

    def on_list(self, asker: ClientState, listing: WholeList) -> None:
        with isolated():
            if self.filing is not None:
                self.filing.store_list(asker, listing)
            if listing.method == TOOLS:
                self.observer.on_tools(asker, listing)
                asyncio.get_running_loop().call_soon(self._note_started, self._idle, True)

    def on_log(self, message: Message) -> None:
        if self.generation is not None:
            self.generation.log(message)

    def handshake_succeeded(self) -> None:
        if self.generation is not None and self.vitals is not None:
            # However recently it was measured, its tree may not have been whole.
            self.vitals.measured_at = self.liveness.slow_start = None
            self._has_been_ready = True
            self._update_problems()
            protocol = self.session.client_state.protocol
            self.generation.mark_ready(protocol and self.generation.mask(protocol)[:40])
            message = f"speaks {self.generation.protocol}" if protocol else "it answers"
            self.server.lifecycle.ready(self.record, message)
            asyncio.get_running_loop().call_soon(self._note_started, self._idle, False)

    def handshake_failed(self, error: str) -> None:
        if self.generation is not None:
            self.on_died(self.generation.mask(error))

    def about_to_be_used(self) -> None:
        if not self.record.resident:
            # If they cannot be listed, every process counts as one that a call started.
            self._before_calls = BeforeCalls(())
            with suppress(OSError):
                self._before_calls = BeforeCalls(self.members())

    def warn(self, message: str) -> None:
        message, _, quote = message.partition(": ")
        if self.generation is not None:
            number, own = self.generation.record.number, self.generation.mask(message)
            text, detail = f"{own}: {quote}" if quote else own, EventDetail(own_words=own)
            self.server.journal.record(
                EventKind.WARNING, text, self.server.name, number, detail=detail
            )

    def _update_problems(self) -> None:
        if self.generation is None or self.vitals is None:
            return
        number = self.generation.record.number
        found = [*self.observer.problems(number), *filter(None, [self.liveness.slow_start])]
        for resource, text in self.vitals.warnings.items():
            found.append(Problem(ProblemKind.LEAKING, text, number, subject=resource))
        if self.generation.record.state is STUCK:
            text = f"#{number} is stuck: a process outlasts KILL"
            found.append(Problem(ProblemKind.STUCK, text, number, message=""))
        elif self.liveness.unresponsive:
            text = f"#{number} is unresponsive: it has stopped answering pings"
            message = "unresponsive: it used to answer pings, and answers nothing"
            found.append(Problem(ProblemKind.UNRESPONSIVE, text, number, message=message))
        self.server.problems.update(number, found)

    # For its catalog.

    @property
    def key(self) -> LaunchKey:
        return self.launcher.key

    @property
    def mask(self) -> Mask:
        return self.launcher.mask

    def _look_up(self, caller: ClientIdentity, question: str) -> Hit | Miss:
        """Misses wherever a real start would not simply succeed now."""
        lifecycle, now, policy = self.server.lifecycle, self.now(), self.policy
        if self.record.closed or lifecycle.barrier(self.record, now) is not None:
            return Miss("its start was held back")
        if not lifecycle.breaker(self.record.scope).is_clean(policy, now):
            return Miss("it has crashed lately")
        with isolated():
            store = self.server.catalog
            return lookup(store, self.key, caller, question, policy.catalog_age, time.time())
        return Miss("it could not be read")

    def on_answered_for(self) -> None:
        if not self.record.asleep:
            self.server.lifecycle.answered_from_catalog(self.record)

    @property
    def is_awaited(self) -> bool:
        """It sleeps on a connection that its host has not replaced."""
        return self.record.asleep and self.superseded_at is None and bool(self.clients())

    def wake(self, reason: str) -> None:
        # Its timeouts begin now, or it could sleep again at once.
        self.session.mark_active()
        self.server.lifecycle.restart(self.record, reason)

    @property
    def has_crashed(self) -> bool:
        """Its latest generation has, and a client is still there for the next."""
        crashed = self.latest is not None and self.latest.cause is Cause.CRASHED
        return crashed and self.superseded_at is None and bool(self.clients())

    def restart(self, reason: str, *, drain: bool = True) -> None:
        if self.session.client_state.is_settled:
            self.server.lifecycle.restart(self.record, reason, drain=drain)
        else:
            # With no handshake to replay, a successor could not get ready before its client speaks.
            self.server.lifecycle.end(self.record, Cause.REPLACED, reason)

    # For its generation.

    def client_is_behind(self) -> bool:
        return self.client is not None and self.client.backlog > HIGH_WATER

    def pass_on_stderr(self, data: bytes) -> None:
        self.launcher.pass_on_stderr(data)

    def on_started(self) -> None:
        self.server.journal.note_change()

    def on_died(self, reason: str, *, exit_zero: bool = False) -> None:
        self.on_crash(self._broken or replace(Crash.from_release(reason), exit_zero=exit_zero))

    def on_crash(self, crash: Crash) -> None:
        self.session.hold()
        if self.is_kept:
            self.server.lifecycle.close(self.record, Cause.RELEASED, crash.for_user)
            return
        on_probe = self.session.has_only_been_probed
        has_run = self.generation is not None and self.generation.exit_code is not None
        may_pass = self.is_wrapped and has_run and not self._has_been_ready
        crash = replace(crash, tools=self.observer.running_tools())
        self.server.lifecycle.died(self.record, crash, on_probe=on_probe, may_pass=may_pass)

    def on_starved(self, why: str) -> None:
        self.server.lifecycle.starved(self.record, why)

    def on_stuck(self, pids: list[int]) -> None:
        self.server.lifecycle.stuck(self.record, describe_stuck(pids))
        self._update_problems()

    def on_empty(self, stragglers: int) -> None:
        # What its death calls for is done before its successor can be thought of.
        self.server.advance()
        record, generation = self.record.generation, self.generation
        assert record is not None
        with isolated():
            self.observer.report(self.now())
            self._update_problems()
        self.server.problems.forget(record.number)
        self.generation = self.vitals = self._unfinished_stop = None
        self.liveness.clear()
        heap.trim_later(asyncio.get_running_loop())
        filing, self.filing, self._idle, self._before_calls = self.filing, None, None, None
        if filing is not None:
            with isolated():
                filing.end_work()
        self.server.lifecycle.emptied(self.record, stragglers)
        ended = describe(self, self.server.clock, record, generation, stragglers)
        self.server.archive(ended)
        with isolated():
            self.observer.on_end(ended)
        # At once, so that its `ended` event is saved together with the end of its ledger entry.
        self.server.advance()

    # For the sampler.

    def on_sample(self) -> None:
        if (vitals := self.vitals) is None or self.generation is None:
            return
        with isolated():
            self.observer.on_sample(vitals)
        self._update_problems()
        if crash := vitals.broken_budget(self.policy):
            self.generation.keeper.keep_nothing(crash.cause)
            self._broken = crash
            self.generation.fail(crash.cause)
            self._broken = None
        if vitals.processes and self.generation.record.state is READY:
            self.footprint = sum(process.size or 0 for process in vitals.processes)
            if self.filing is not None:
                self.filing.store_footprint(self.footprint, is_fresh=not self.session.was_used)

    # At every tick.

    def tick(self, now: float) -> None:
        self.finish_stop()
        self.observer.tick(now)
        generation, session = self.generation, self.session
        if generation is not None and session.phase is Phase.RELAYING:
            self.liveness.check(generation, now)
        self._update_problems()

    def report_life(self) -> None:
        """Of a generation that is starting."""
        if (generation := self.record.generation) is None or generation.state is not STARTING:
            return
        if self.is_kept:
            self.on_crash(Crash("its host gave up on its start, which then timed out"))
        else:
            last_sign = self.liveness.last_sign(generation, self.now())
            self.server.lifecycle.showed_life(self.record, last_sign)
            self._update_problems()

    # For sleep.

    def sleep_facts(self) -> Facts:
        """Describes the instance from what was last measured."""
        session, now, vitals = self.session, self.now(), self.vitals
        server, idle = session.generation, now - session.last_active
        superseded_for = None if self.superseded_at is None else now - self.superseded_at
        gone_at, before = self._host_gone_at, self._before_calls
        # With `lazy` off, a client hears of a changed list at once and not at the next start.
        keeps_listening = self.policy.lazy is False and session.subscribed
        seen = Evidence()
        if self._idle is not None:
            start = self.server.fastest_starts.get(self.launcher.command, server.start_seconds)
            seen = self._idle.evidence(
                now, session.last_active, server.last_spoke, start, used=self.is_used
            )
        return Facts(
            idle=idle,
            used=self.is_used,
            resident=self.record.resident,
            in_a_call=session.waiting or session.busy,
            anchor=session.open_work or (SUBSCRIBED if keeps_listening else None),
            superseded_for=idle if self.is_shared and not self.clients() else superseded_for,
            deserted_for=now - gone_at if gone_at and session.last_active <= gone_at else None,
            pushes=server.pushes,
            call_started_process=bool(
                before and vitals and before.lacks_any(each.pid for each in vitals.processes)
            ),
            evidence=seen,
        )

    def note_host(self, *, is_gone: bool) -> None:
        self._host_gone_at = (self._host_gone_at or self.now()) if is_gone else None

    def started_by_calls(self) -> tuple[bool, bool]:
        """Returns whether a process, and whether a thread, that a call started is alive now."""
        try:
            before = self._before_calls
            return before.compare(self.members()) if before else (False, False)
        except OSError:
            return True, True

    def watch_for_work(self, snapshot: Snapshot, on_look: Callable[[], None]) -> None:
        """Takes the next look at the generation, if one is due."""
        idle, now, window = self._idle, self.now(), window_of(self.policy)
        generation = self.generation
        if idle is None or generation is None or not idle.is_due(now, self.last_active, window):
            return

        async def look(pids: list[int], first: int) -> None:
            activity = await asyncio.to_thread(evidence.look, pids, first)
            idle.note_look(
                now, activity, self.last_active, generation.last_output, window, self.mask
            )
            on_look()

        # With no fd to list its processes there is no look, and so no evidence.
        with suppress(OSError):
            pids = list(map(pid_of, self.members(snapshot)))
            idle.begin_look(now)
            self.server.tasks.start(look(pids, generation.keeper.pid or 0))

    def _note_started(self, idle: IdleWatch | None, has_listed: bool) -> None:
        """Runs when the generation is ready, and again when it has listed its tools."""
        if self.generation is None or idle is not self._idle:
            return
        with suppress(OSError):
            if self.filing is not None and not has_listed:
                self.filing.end_work()
                # Its client may leave before the first measurement.
                sizes = (current_system().unshared_memory(pid_of(m)) for m in self.members())
                self.filing.store_footprint(sum(filter(None, sizes)), is_fresh=False)
            if idle is not None and not idle.has_listed:
                pids, first = list(map(pid_of, self.members())), self.generation.keeper.pid
                idle.note_started(evidence.cpu_seconds(pids, first or 0), has_listed=has_listed)
                if has_listed:
                    self.server.note_start(
                        self.launcher.command, self.session.generation.start_seconds
                    )

    def describe_generation(self) -> status.Generation | None:
        if (record := self.record.generation) is None:
            return None
        return describe(self, self.server.clock, record, self.generation, None)
