"""Joins one session to each of its generations in turn.

A generation is one spawn of a server, and the session is the MCP state of the clients, which lasts
over restarts. An instance is one such use of a server.

An instance decides nothing. What its session and its generation report goes to the lifecycle as an
event, and the lifecycle's effects come back as calls of `spawn`, `stop` and `refuse`. All that
lives only as long as a generation belongs to `monitor`, which is dropped when the generation ends.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import replace

from mcptop.catalog.lookup import Miss
from mcptop.catalog.stand_in import stand_in
from mcptop.catalog.store import CatalogEntry
from mcptop.catalog.writer import CatalogWriter
from mcptop.control import status
from mcptop.gateway.jsonrpc.message import Message
from mcptop.gateway.session.client_state import ClientState
from mcptop.gateway.session.interfaces import Client
from mcptop.gateway.session.lists import TOOLS, WholeList
from mcptop.gateway.session.session import Downstream, Phase, Session
from mcptop.history.rows import GenerationRow
from mcptop.lifecycle.effects import Refuse, Stop
from mcptop.lifecycle.policy import Policy
from mcptop.lifecycle.problems import EventDetail
from mcptop.lifecycle.reasons import Crash
from mcptop.lifecycle.records import READY, STARTING, GenerationRecord, InstanceRecord
from mcptop.lifecycle.states import Cause, EventKind
from mcptop.pipes import heap
from mcptop.pipes.streams import HIGH_WATER
from mcptop.supervisor.generations.generation import Generation
from mcptop.supervisor.isolation import isolated
from mcptop.supervisor.monitor.activity_log import ActivityLog
from mcptop.supervisor.monitor.generation_monitor import GenerationMonitor, describe_record
from mcptop.supervisor.monitor.tool_lists import ToolLists
from mcptop.supervisor.servers.context import ServerContext
from mcptop.supervisor.servers.launchers import Launcher
from mcptop.supervisor.servers.npx_memory import NpxMemory
from mcptop.supervisor.state.rows import LedgerEntry


class Instance:
    is_shared = is_pooled = False

    def __init__(
        self,
        server: ServerContext,
        launcher: Launcher,
        downstream: Downstream,
        client_state: ClientState,
        client: Client | None = None,
        *,
        reason: str | None = None,
        may_change_era: bool = False,
    ) -> None:
        """Only a private instance has a `client`. `reason` explains the first start."""
        self.server = server
        self.launcher = launcher
        self.client = client
        self.now = server.services.clock.now
        self.session = Session(
            self, downstream, server.monitor.calls, client_state, may_change_era=may_change_era
        )
        was_connected = client is not None and client_state.is_settled
        self.record = InstanceRecord(
            id=server.saved.next_instance_id(),
            demand=self.session,
            fingerprint=launcher.fingerprint,
            scope=launcher.scope,
            asleep=was_connected and not self.session.awaits_events,
            next_reason=reason,
        )
        self.monitor: GenerationMonitor | None = None
        self.latest: GenerationRecord | None = None
        """This is the newest generation, alive or not."""
        self.started = 0.0
        """The newest generation started at this Unix time."""
        self.footprint: int | None = None
        """The newest generation held so many bytes when it was last measured."""
        self.ended: status.Generation | None = None
        """This describes the latest generation that has ended."""
        self._tool_lists = ToolLists(
            server.monitor.logbook, launcher.scope, server.monitor.set_definitions
        )
        self._has_been_ready = False
        self._unfinished_stop: Stop | None = None
        self._npx_memory: NpxMemory | None = None

    @property
    def policy(self) -> Policy:
        return self.server.lifecycle.policy

    @property
    def generation(self) -> Generation | None:
        return self.monitor.generation if self.monitor else None

    @property
    def congested(self) -> bool:
        """True if so much waits for the server that its clients should not be read."""
        backlog = self.monitor.generation.backlog if self.monitor else 0
        return backlog + self.session.requests.held_bytes > HIGH_WATER

    @property
    def is_wrapped(self) -> bool:
        return bool(self.launcher.scope)

    @property
    def is_kept_start(self) -> bool:
        """True if the host has left during the start, which goes on for the host's next try."""
        return self.is_wrapped and not self.record.closed and not self.clients()

    @property
    def catalog_entry(self) -> CatalogEntry | None:
        return self.server.services.catalog.get(self.launcher.key) if self.policy.lazy else None

    def clients(self) -> list[Client]:
        return [] if self.client is None else [self.client]

    def sender_of(self, request: Message) -> Client | None:
        return self.client

    def describe_generation(self) -> status.Generation | None:
        if self.monitor is not None:
            return self.monitor.describe(self.policy)
        record = self.record.generation
        return describe_record(record, self.record.id, self.started) if record else None

    # What the rest of the supervisor asks for.

    def set_client(self, client: Client | None) -> None:
        self.client = client

    def set_launcher(self, launcher: Launcher) -> None:
        """Has later generations started by another launcher of the same scope."""
        self.launcher = launcher

    def resume(self, client_state: ClientState) -> None:
        """Replaces a generation that the last supervisor ran, since it may have been at work."""
        record = self.record
        if not (client_state.asleep or self.policy.lazy or record.generation or record.owed):
            self.wake("it was not asleep when the last supervisor ended")

    def wake(self, reason: str) -> None:
        # The timeouts begin now, or the instance could sleep again at once.
        self.session.mark_active()
        self.server.lifecycle.restart(self.record, reason)

    def restart(self, reason: str, *, drain: bool = True) -> None:
        if self.session.client_state.is_settled:
            self.server.lifecycle.restart(self.record, reason, drain=drain)
        else:
            # With no handshake to replay, a successor could not get ready before its client speaks.
            self.server.lifecycle.end(self.record, Cause.REPLACED, reason)

    def tick(self, now: float) -> None:
        self.finish_stop()
        if (monitor := self.monitor) is not None:
            is_unheard = monitor.generation.is_unheard
            if crash := monitor.liveness.check(self.policy, now, is_unheard=is_unheard):
                self.on_died(crash)
            self._report()

    def take_sample(self) -> None:
        """Acts on new vitals, which ends the generation if it has broken a budget."""
        if (monitor := self.monitor) is None:
            return
        if monitor.vitals.processes and monitor.generation.record.state is READY:
            self.footprint = monitor.vitals.usage.footprint
        crash = monitor.take_sample(self.policy)
        self._report()
        if crash is not None:
            monitor.generation.keeper.keep_nothing(crash.cause)
            monitor.generation.fail(crash.cause, crash.resource)

    def check_start(self) -> None:
        """Tells the lifecycle when a generation whose start is overdue last showed life."""
        if self.is_kept_start:
            self.on_died(Crash("its host gave up on its start, which then timed out"))
        elif self.monitor is not None:
            last_sign = self.monitor.liveness.last_sign_of_start(self.policy, self.now())
            self.server.lifecycle.showed_life(self.record, last_sign)
            self._report()

    def flush(self) -> None:
        """Gives the server's logbook all that is known, without waiting for its turn."""
        with isolated():
            self._tool_lists.flush()
        self._report(at_once=True)

    def _report(self, *, at_once: bool = False) -> None:
        """Passes on what the monitor has found, to the logbook and the server's problems."""
        if (monitor := self.monitor) is not None:
            with isolated():
                monitor.report(self.policy, self.clients(), at_once=at_once)
                number = monitor.generation.record.number
                self.server.monitor.problems.update(number, monitor.problems())

    # The lifecycle's effects.

    def spawn(self) -> None:
        record = self.record.generation
        assert record is not None
        self.latest, self.started, self.footprint = record, time.time(), None
        try:
            self.monitor = self._prepare(record)
            self._report()
            keeper = self.monitor.generation.keeper
            if self._npx_memory is not None and record.is_wake:
                keeper.offer(self._npx_memory.choice_for(self.clients()))
            self.forget_npx_choice()
            self.launcher.start(keeper)
        except OSError as error:
            self.on_starved(error.strerror or str(error))
        except Exception:
            self.on_starved("an internal error")
            raise
        else:
            if record.state is STARTING:
                self.session.open(record.number)

    def _prepare(self, record: GenerationRecord) -> GenerationMonitor:
        """Opens a generation's pipes and returns its monitor. Nothing runs yet."""
        server, services, mask = self.server, self.server.services, self.launcher.mask
        catalog, activity = None, ActivityLog(())
        with isolated():
            if self.policy.lazy:
                catalog = CatalogWriter(services.catalog, self.launcher.key, mask)
            activity = ActivityLog(self.launcher.key.launch_paths())
        entry = LedgerEntry(
            server=server.name,
            number=record.number,
            instance=self.record.id,
            started=self.started,
            keeper="",
            spare=self.policy.spare,
            stop_timeout=self.policy.stop_timeout,
        )
        clock, stderr = services.clock, server.saved.stderr
        generation = Generation(clock, services.keepers, self, record, entry, stderr, tuple(mask))
        return GenerationMonitor(
            generation, self.session, self.record, server.monitor, mask, activity, catalog
        )

    def stop(self, stop: Stop) -> None:
        self._unfinished_stop = stop
        if self.generation is not None and self.generation.record.cause is Cause.SLEPT:
            choice = self.generation.keeper.npx_choice
            self._npx_memory = NpxMemory(choice, self.clients()) if choice else None
        if self.monitor is not None:
            with isolated():
                self.monitor.begin_stop()
        self.finish_stop()

    def forget_npx_choice(self) -> None:
        """Makes the next start ask npm what to run, even if that start is a wake."""
        self._npx_memory = None

    def finish_stop(self) -> None:
        """Performs the pending stop. Each step can be repeated, so a failed stop is tried again."""
        if (stop := self._unfinished_stop) is None:
            return
        if stop.retries:
            self.session.take_back_greetings()
        slept = self.latest is not None and self.latest.cause is Cause.SLEPT
        self.session.lost(stop.message, died_of_probe=stop.died_of_probe, slept=slept)
        if self.generation is not None:
            self.generation.stop(force=stop.force)
        else:
            self.on_empty(0)
        self._unfinished_stop = None

    def refuse(self, refusal: Refuse) -> None:
        text = self.describe(refusal.message)
        if self.session.waiting and self.session.client_state.protocol is None:
            # Codex reports a refused handshake without its message, but logs stderr.
            self.pass_on_stderr(text.encode(errors="replace") + b"\n")
        self.session.refuse(refusal.obstacle, text)

    def dispose(self, text: str, *, resumable: bool) -> None:
        """Ends the connection. If `resumable`, listens stay open for the next supervisor."""
        self.session.close(text, listens_too=not resumable)
        if self.client is not None:
            self.client.hang_up()

    # What the session calls. `Upstream` describes these.

    @property
    def is_stateless(self) -> bool:
        return self.policy.stateless

    def send(self, line: bytes) -> bool:
        return self.monitor is not None and self.monitor.generation.send(line)

    def call_later(self, seconds: float, callback: Callable[[], None]) -> None:
        asyncio.get_running_loop().call_later(seconds, callback)

    def describe(self, predicate: str) -> str:
        return self.server.describe(predicate)

    def demand_changed(self) -> None:
        """Answers a lazy server's request from the catalog, or else tells the lifecycle."""
        session, miss = self.session, Miss()
        if self.policy.lazy and session.phase is Phase.ABSENT and len(session.requests.held) == 1:
            [entry] = session.requests.held.values()
            look_up = partial(self.server.look_up, self.record, self.launcher.key)
            if (found := stand_in(session, entry.request, look_up)) is None:
                if not self.record.asleep:
                    self.server.lifecycle.answered_from_catalog(self.record)
                return
            miss = found
        if session.phase is not Phase.RELAYING:
            self.server.lifecycle.demand_changed(self.record, miss.reason)

    def about_to_be_used(self) -> None:
        if self.monitor is not None and not self.record.resident:
            self.monitor.idle.measure_before_calls()

    def on_request(self, request: Message) -> None:
        if self.monitor is not None:
            self.monitor.begin_request(request)

    def on_outcome(self, request: Message, outcome: status.Outcome) -> None:
        if self.monitor is not None:
            self.monitor.end_request(request, outcome)

    def on_opening_answer(self, asker: ClientState, question: str, answer: Message) -> None:
        if self.monitor is not None and self.monitor.catalog is not None:
            with isolated():
                is_fresh = not self.session.was_used
                self.monitor.catalog.store_answer(asker, question, answer, is_fresh=is_fresh)

    def on_list(self, asker: ClientState, listing: WholeList) -> None:
        with isolated():
            if self.monitor is not None and self.monitor.catalog is not None:
                self.monitor.catalog.store_list(asker, listing)
            if listing.method == TOOLS:
                self._tool_lists.add(asker, listing, self.launcher.mask)
                self._measure_start_soon(has_listed=True)

    def on_log(self, message: Message) -> None:
        if self.generation is not None:
            self.generation.log(message)

    def handshake_succeeded(self) -> None:
        if self.monitor is None:
            return
        generation, protocol = self.monitor.generation, self.session.client_state.protocol
        self._has_been_ready = True
        # However recently the generation was measured, its tree may not have been whole.
        self.monitor.vitals.expire()
        generation.mark_ready(protocol and generation.mask(protocol)[:40])
        message = f"speaks {generation.protocol}" if protocol else "it answers"
        self.server.lifecycle.ready(self.record, message)
        self._report()
        self._measure_start_soon(has_listed=False)

    def handshake_failed(self, reason: str) -> None:
        if self.generation is not None:
            self.on_died(Crash("refused the handshake", self.generation.mask(reason)))

    def warn(self, message: str, quote: str | None = None) -> None:
        """Records a warning in the journal. `quote` is masked text that the server wrote."""
        if self.generation is not None:
            number, own = self.generation.record.number, self.generation.mask(message)
            text, detail = f"{own}: {quote}" if quote else own, EventDetail(own_words=own)
            journal = self.server.services.journal
            journal.record(EventKind.WARNING, text, self.server.name, number, detail=detail)

    def _measure_start_soon(self, *, has_listed: bool) -> None:
        """Measures in the next turn of the loop, so that the client's answer goes out first."""
        if self.monitor is not None:
            measure = partial(
                self.monitor.measure_start, self.launcher.command, has_listed=has_listed
            )
            asyncio.get_running_loop().call_soon(measure)

    # What the generation calls. `Owner` describes these.

    def client_is_behind(self) -> bool:
        return self.client is not None and self.client.backlog > HIGH_WATER

    def pass_on_stderr(self, data: bytes) -> None:
        self.launcher.pass_on_stderr(data)

    def on_started(self) -> None:
        self.server.services.journal.note_change()

    def on_died(self, crash: Crash) -> None:
        self.session.hold()
        if self.is_kept_start:
            self.server.lifecycle.close(self.record, Cause.RELEASED, crash.for_user)
        elif self.monitor is not None:
            has_exited = self.monitor.generation.exit_code is not None
            self.server.lifecycle.died(
                self.record,
                replace(crash, tools=self.monitor.liveness.running_tools()),
                on_probe=self.session.has_only_been_probed,
                may_pass=self.is_wrapped and has_exited and not self._has_been_ready,
            )

    def on_starved(self, why: str) -> None:
        self.server.lifecycle.starved(self.record, why)

    def on_stuck(self, pids: list[int]) -> None:
        self.server.lifecycle.stuck(self.record, describe_stuck(pids))
        self._report()

    def on_empty(self, stragglers: int, programs: Sequence[str] = ()) -> None:
        # What the death calls for is done first, before a successor can be considered.
        self.server.advance()
        self.flush()
        server, record, monitor = self.server, self.record.generation, self.monitor
        assert record is not None
        self.monitor = self._unfinished_stop = None
        server.monitor.problems.forget(record.number)
        server.lifecycle.emptied(self.record, stragglers, programs)
        if monitor is not None:
            ended = monitor.close(stragglers)
        else:
            ended = replace(
                describe_record(record, self.record.id, self.started), ended=time.time()
            )
            server.monitor.logbook.set_generation(
                time.time(), GenerationRow(ended, None, None, 0, 0)
            )
        self.ended = ended
        server.saved.add_ended(ended)
        heap.trim_later(asyncio.get_running_loop())
        # The `ended` event is then saved together with the end of the ledger entry.
        server.advance()


def describe_stuck(pids: list[int]) -> str:
    subject = f"pid {', '.join(map(str, pids[:8]))}" if pids else "a process"
    return f"{subject} outlasts KILL, and nothing replaces it"
