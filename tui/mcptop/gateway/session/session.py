"""Relays requests between an instance's clients and its generations, one answer for each. No I/O.

A generation is one spawn of a server. An instance is one use of a server, by one client or by
several, and gets a new generation at each restart.

A session outlives generations. It is in one of four phases:

    ABSENT ──open──▶ OPENING ──the replay is done──▶ RELAYING ──hold──▶ HOLDING
       ▲───────────────────────────── lost, from any phase ────────────────┘

- A request is sent only while RELAYING, and is held otherwise.
- Every request gets one answer: the server's, or an error that names the cause.
- A request that was written to a server is never written again. Only the client's state is: its
  handshake, log level and subscriptions (`replay.py`). Until a client has shaken hands there is
  nothing to replay, and `open` goes straight to RELAYING.
- A call is sent only if the generation is what its client expects (`call_check.py`).

The *upstream* is the instance, which starts and ends generations. The *downstream* is one client,
or the switchboard that joins many clients to a shared server.
"""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from functools import partial
from itertools import islice
from typing import Protocol

from msgspec.structs import replace

from mcptop.control.status import Outcome
from mcptop.gateway.jsonrpc import ids
from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.message import Kind, Message
from mcptop.gateway.session import opening
from mcptop.gateway.session.aliases import Aliases
from mcptop.gateway.session.call_check import CallCheck
from mcptop.gateway.session.calls import LAST_CALLS, CallLog, CallRecord, Progress, is_call
from mcptop.gateway.session.client_side import ClientSide
from mcptop.gateway.session.client_state import ClientState
from mcptop.gateway.session.generation_facts import GenerationFacts
from mcptop.gateway.session.interfaces import NoUpstream, StateHolder, Upstream
from mcptop.gateway.session.lists import LISTS, WholeList
from mcptop.gateway.session.own_requests import OwnRequests
from mcptop.gateway.session.replay import Replay
from mcptop.gateway.session.requests import OpenRequest, OpenRequests
from mcptop.gateway.session.server_requests import ServerRequests
from mcptop.lifecycle.effects import Obstacle

SUBSCRIBED = "has a subscription"
SENT_TOGETHER = 0.05
"""A refusal waits for this many seconds, so that calls which were sent together are all refused."""


class Phase(Enum):
    ABSENT = auto()
    OPENING = auto()
    RELAYING = auto()
    HOLDING = auto()


class Downstream(Protocol):
    """Whoever a session serves: one client, or the switchboard of a shared server."""

    def from_server(self, session: "Session", message: Message) -> None: ...

    def intercept(self, session: "Session", request: Message) -> bool:
        """True if the downstream has taken over a request that the session was about to send."""

    def remember(self, state: ClientState, /) -> None:
        """Stores the session's client state for the next supervisor."""

    def after_delivery(self, callback: Callable[[], None], /) -> None:
        """Passes the callback to the client's `after_delivery`."""

    def holder_of(self, session: "Session", request: Message) -> StateHolder | None:
        """Returns the holder of the sender's state, or None if no client awaits the answer here."""

    def holders(self, session: "Session") -> Sequence[StateHolder]: ...


class Session:
    """Sends each request to a generation at most once, and gives each request one answer."""

    def __init__(
        self,
        upstream: Upstream,
        downstream: Downstream,
        calls: CallLog,
        client_state: ClientState,
        *,
        may_change_era: bool = False,
    ) -> None:
        self.may_change_era = may_change_era
        """True if a refused `initialize` is to be followed by `server/discover`, or the reverse."""
        self.phase = Phase.ABSENT
        self.requests = OpenRequests(map(rpc.build, client_state.listens), upstream.now())
        self.server_requests = ServerRequests(is_resumed=client_state.protocol is not None)
        self.own = OwnRequests(upstream, self.requests)
        self.progress = Progress()
        self.greetings: dict[str, Message] = {}
        """The latest answers to `initialize` and `server/discover`, by method."""
        self.generation = GenerationFacts(None, upstream, self.own, self._on_list)
        """What is known of the latest generation, which may have gone."""
        self.generation.close()
        self._upstream = upstream
        self._downstream = downstream
        self._aliases = Aliases(self.own)
        self._client = ClientSide(
            client_state,
            self.requests,
            self._aliases,
            calls,
            upstream,
            deliver=partial(downstream.from_server, self),
            remember=lambda state: downstream.remember(state),
        )
        self._check: CallCheck | None = None
        """The check of calls against the present generation, or None while ABSENT."""
        self._closed_with: str | None = None
        self._on_next_answer: Callable[[], None] | None = None
        self._has_replayed_initialized = False

    @property
    def client_state(self) -> ClientState:
        """The state of the one client, or mcptop's own state if the server is shared."""
        return self._client.client_state

    @property
    def last_active(self) -> float:
        return self._client.last_active

    @property
    def waiting(self) -> bool:
        """True if a request is held for a generation."""
        return bool(self.requests.held)

    @property
    def busy(self) -> bool:
        """True if the generation owes an answer to anything but a listen or a ping."""
        return any(entry.is_work for entry in self.requests.sent.values())

    @property
    def subscribed(self) -> bool:
        return bool(self.client_state.subscriptions or self.client_state.listens)

    @property
    def awaits_events(self) -> bool:
        """True if a client has subscribed to more than list changes, which a new start reports."""
        return opening.awaits_events(self.client_state)

    @property
    def open_work(self) -> str | None:
        """A phrase for what sleep would cut off, or None if nothing is open."""
        now = self._upstream.now()
        if self.waiting or self.busy:
            return "in a call"
        if self.server_requests.any_open(now):
            return "awaits its client's input"
        if self.generation.tasks.any_open(now):
            return "has a task open"
        return SUBSCRIBED if self.awaits_events else None

    @property
    def was_used(self) -> bool:
        return self.generation.was_used

    @property
    def has_only_been_probed(self) -> bool:
        """True if the generation has had only `server/discover`. Some legacy servers die of it."""
        return self.generation.first_method == rpc.DISCOVER and not self.generation.is_ready

    def in_flight(self) -> list[CallRecord]:
        work = (entry for entry in self.requests if entry.is_work)
        return [self._client.record_of(entry, Outcome.PENDING) for entry in work]

    def last_calls(self, generation: int) -> list[CallRecord]:
        """Returns the generation's latest ended calls and its oldest open ones, oldest first."""
        ended = [call for call in self._client.last_calls if call.generation == generation]
        sent = (entry for entry in self.requests.sent.values() if is_call(entry.request.method))
        pending = [self._client.record_of(e, Outcome.PENDING) for e in islice(sent, LAST_CALLS)]
        return sorted([*ended, *pending], key=lambda call: call.began)

    def awaits(self, answer: Message) -> bool:
        """True if the generation owes an answer with this message's id."""
        return self.requests.find_sent(answer.key) is not None or self.own.awaits(answer)

    def holder_of(self, request: Message) -> StateHolder | None:
        return self._downstream.holder_of(self, request)

    def learn(self, state: ClientState) -> None:
        self._client.learn(state)

    def after_delivery(self, callback: Callable[[], None]) -> None:
        self._downstream.after_delivery(callback)

    # Messages from the client.

    def from_client(self, message: Message) -> None:
        if message.kind is Kind.REQUEST:
            self._on_request(message)
        elif message.kind is Kind.RESPONSE:
            answer = self.server_requests.answered(message)
            if answer and self.phase is not Phase.ABSENT:
                self.mark_active()
                self._upstream.send(answer.line)
        elif message.method == rpc.CANCELLED:
            self._on_cancellation(message)
        elif message.method == rpc.INITIALIZED:
            self._on_initialized(message)
        elif self._is_connected:
            self._upstream.send(message.line)
        else:
            self.requests.hold_notification(message)

    @property
    def _is_connected(self) -> bool:
        return self.phase in (Phase.RELAYING, Phase.HOLDING)

    def _on_initialized(self, notification: Message) -> None:
        if handshake := self.requests.open_handshake():
            # The client has not waited for the answer. Whenever its handshake is sent, so is this.
            self.requests.add_follower(handshake, notification)
            is_due = handshake.request.key in self.requests.sent
        else:
            is_due = self._is_connected and not self._has_replayed_initialized
        if is_due:
            self._upstream.send(notification.line)

    def _on_request(self, request: Message) -> None:
        if self._closed_with is not None:
            error = rpc.error(request.id, Obstacle.ENDED, self._closed_with)
            self._downstream.from_server(self, error)
            return
        if request.key in self.requests or request.key in self.own.taken:
            request = self._aliases.rename(request)
        entry = OpenRequest(request, self._upstream.now())
        if self.requests.is_full:
            self._client.fail(entry, rpc.OVERLOADED, "too many requests await an answer")
        elif self._check is None or self.phase is not Phase.RELAYING or self.waiting:
            if not self._answer_liveness_check(request):
                self.requests.hold(entry)
                self._upstream.demand_changed()
        elif self._check.passes(request):
            self._send(entry, self._check)
        else:
            self.requests.hold(entry)
            self._upstream.call_later(SENT_TOGETHER, self._send_held)

    def _answer_liveness_check(self, request: Message) -> bool:
        """True if the request was a host's health check, and has been answered without a start."""
        state, greeting = self.client_state, self.greetings.get(rpc.DISCOVER)
        holder = self.holder_of(request)
        # A client's first `server/discover` is its opening, which the real server must answer.
        is_repeated = holder is not None and holder.client_state.instructions is not None
        if request.method == rpc.PING and state.initialize and state.protocol:
            self._client.deliver(rpc.result(request.id, {}))
        elif request.method == rpc.DISCOVER and greeting and state.meta and is_repeated:
            self._client.deliver(greeting.with_id(request.id))
        else:
            return False
        return True

    def _on_cancellation(self, cancellation: Message) -> None:
        key = ids.among(cancellation.cancelled_key, self.requests)
        if key not in self.requests:
            if alias := self._aliases.alias_of(key, self.requests):
                key, cancellation = alias, cancellation.with_param("requestId", alias)
            elif key in self.own.taken:
                return
        self.own.avoid(key)
        was_held = key in self.requests.held
        if entry := self.requests.cancel(key):
            self._client.settle(entry, Outcome.CANCELLED)
            self._upstream.demand_changed()
        if self._is_connected and not was_held:
            self._upstream.send(cancellation.line)

    def _send(self, entry: OpenRequest, check: CallCheck) -> None:
        request = entry.request
        if self._downstream.intercept(self, request):
            return
        if request.method not in (rpc.PING, rpc.DISCOVER):
            self._client.mark_active(entry.began)
        self.generation.record_request(request.method)
        self.server_requests.record_retry(request)
        self._upstream.on_request(request)
        entry.mark_sent()
        if self._upstream.send(request.line):
            self.requests.add_sent(entry)
            check.record_sent(request)
        else:
            # The generation has died, and the instance has not noticed yet.
            self.phase = Phase.HOLDING
            self.requests.hold(entry)

    def _send_held(self) -> None:
        check = self._check
        if check is None or self.phase is not Phase.RELAYING:
            return
        if any(map(check.awaits_tools, self.requests.held_requests)):
            return
        self._send_followers(check.refuse_held())
        for entry in self.requests.take_held():
            if self.phase is Phase.RELAYING:
                entry.mark_wait_over(self._upstream.now())
                self._send(entry, check)
            else:
                self.requests.hold(entry)
            if self.phase is Phase.RELAYING:
                self._send_followers([entry])

    def _send_followers(self, entries: list[OpenRequest]) -> None:
        for entry in entries:
            for notification in self.requests.take_followers(entry):
                self.from_client(notification)

    # Messages from the server.

    def from_server(self, message: Message) -> None:
        self.own.mark_heard()
        if message.kind is Kind.RESPONSE:
            self._on_response(message)
            return
        if not self.busy:
            self.generation.record_unsolicited(message)
        if message.kind is Kind.REQUEST:
            self._client.deliver(self.server_requests.asked(message))
        elif message.method == rpc.LISTENING:
            self._on_listening(message)
        elif message.method == rpc.CANCELLED:
            entry = self.requests.find_sent(message.cancelled_key)
            if entry and entry.request.method == rpc.LISTEN:
                self.requests.take(entry.request.key)
                self._client.settle(entry, Outcome.CANCELLED)
            self._client.deliver(self.server_requests.withdrawn(message))
        else:
            self._on_notification(message)

    def _on_notification(self, notification: Message) -> None:
        if notification.method == rpc.PROGRESS:
            self.progress.record(notification, self.own.last_heard)
        elif notification.method == rpc.LOG_MESSAGE:
            self._upstream.on_log(notification)
        self.generation.tasks.record_notification(notification)
        is_change = notification.method.endswith("/list_changed")
        if not is_change or self.generation.lists.refresh(self.client_state, notification):
            self._client.deliver(notification)

    def _on_response(self, answer: Message) -> None:
        if entry := self.requests.find_sent(answer.key):
            self.requests.take(entry.request.key)
        if self._on_next_answer is not None:
            on_answer, self._on_next_answer = self._on_next_answer, None
            on_answer()
        if entry:
            key = entry.request.key
            self._on_answer(entry, answer if answer.key == key else answer.with_key(key))
        elif not self.own.take_answer(answer):
            self._client.deliver(answer)

    def _on_answer(self, entry: OpenRequest, answer: Message) -> None:
        method, before = entry.request.method, self.client_state
        self._pass_on(entry, answer)
        if answer.requires_input:
            self.server_requests.expect_retry(self._upstream.now())
        if method in opening.GREETINGS:
            self.requests.take_followers(entry)
        if method == rpc.INITIALIZE and not answer.is_error:
            self._has_replayed_initialized = False
            # Some servers ignore a probe, which would then count as a call in flight for ever.
            for probe in self.requests.take_sent(lambda each: each.request.method == rpc.DISCOVER):
                self.own.avoid(probe.request.key)
                self._client.settle(probe, Outcome.ERROR)
        self.generation.record_answer(entry, answer, before)
        # A server may yet die of a probe that it has refused, and the real handshake is to come.
        if not (answer.is_error and method == rpc.DISCOVER):
            self.become_ready()
        if self.phase is Phase.HOLDING:
            self._upstream.demand_changed()

    def _pass_on(self, entry: OpenRequest, answer: Message) -> None:
        if entry.request.method == rpc.DISCOVER and not answer.is_error:
            self.greetings[rpc.DISCOVER] = answer
        self._client.answer(entry, answer)

    def _on_listening(self, acknowledgement: Message) -> None:
        entry = self.requests.find_sent(rpc.key_of(acknowledgement.meta.get(rpc.META_SUBSCRIPTION)))
        if entry is None:
            self._client.deliver(acknowledgement)
        elif not entry.acknowledged:
            self._client.acknowledge(entry, acknowledgement)
            self.generation.record_opening(entry.request, acknowledgement, self.client_state)
            self.become_ready()

    def _on_list(self, asker: ClientState, listing: WholeList, announces: bool) -> None:
        self._upstream.on_list(asker, listing)
        self._client.learn_list(asker, listing, announces)
        self._send_held()

    # Answers from the catalog, while there is no generation.

    def answer_held(self, request: Message, answer: Message) -> None:
        """Answers a held request in the server's place, and learns as from a real answer."""
        entry = self.requests.take(request.key)
        if entry is None:
            return
        if request.method == rpc.LISTEN:
            self.requests.add_sent(entry)
            self._client.acknowledge(entry, answer.with_meta(rpc.META_SUBSCRIPTION, request.id))
            return
        asker = opening.state_at(request, self.client_state)
        self._pass_on(entry, answer.with_id(request.id))
        if request.method in LISTS and asker is not None:
            self._on_list(asker, WholeList(request.method, [answer], False), False)

    def assume_greeted(self, state: ClientState, greetings: dict[str, Message]) -> None:
        """Takes stored answers to the greetings that a shared session sends for itself."""
        self.greetings = greetings
        self.learn(state.greeted(greetings[state.greeting()[0]]))

    def offer_downstream(self, request: Message) -> bool:
        """True if a switchboard has answered the held request, or moved it to another session."""
        entry = self.requests.take(request.key)
        if entry is None or self._downstream.intercept(self, request):
            return True
        self.requests.hold(entry)
        return False

    # Commands from the instance.

    def open(self, generation: int) -> None:
        """Begins to use a new generation, whose pipes are connected."""
        upstream = self._upstream
        self.generation = facts = GenerationFacts(generation, upstream, self.own, self._on_list)
        self._check = CallCheck(
            facts, self.requests, self._client, upstream, self.holder_of, self._send_held
        )
        self._client.log_under(generation)
        self._has_replayed_initialized = False
        self._mark_asleep(False)
        self.server_requests.begin(generation)
        self.own.reset()
        if self.client_state.is_settled:
            replay = Replay(self, facts, upstream, self.own, self._on_replayed)
            self.phase, self.greetings = Phase.OPENING, replay.greetings
            replay.greet(self.client_state, self.may_change_era)
        else:
            self.start_relaying()

    def _on_replayed(self) -> None:
        self._has_replayed_initialized = self.client_state.initialize is not None
        for listen in self.requests.listens:
            self._upstream.send(listen.line)
        # The lists are asked for before the call that woke the server, which might change them.
        self.generation.lists.compare(self.client_state)
        self.become_ready()
        if self.phase is Phase.OPENING:
            self.start_relaying()

    def become_ready(self) -> None:
        self.generation.become_ready()

    def mark_active(self) -> None:
        """Restarts the time for which the session has been idle."""
        self._client.mark_active(self._upstream.now())

    def hold(self) -> None:
        """Holds further requests, and lets those at the generation finish."""
        if self.phase is not Phase.ABSENT:
            self.phase = Phase.HOLDING

    def start_relaying(self) -> None:
        """Sends the held messages, and relays from now on."""
        self.phase = Phase.RELAYING
        for notification in self.requests.take_notifications():
            self._upstream.send(notification.line)
        self._send_held()

    def cancel(self, request: Message, code: int, text: str) -> None:
        """Cancels a request at the server, and gives its client this error as the only answer."""
        was_sent = request.key in self.requests.sent
        self._on_cancellation(rpc.cancellation(request.id, text))
        self._client.deliver(rpc.error(request.id, code, text))
        if was_sent:
            self.own.discard_answer(request.key)

    def check_alive(self, on_answer: Callable[[], None]) -> None:
        """Calls `on_answer` at the server's next answer. If a safe request exists, sends that."""
        self._on_next_answer = on_answer
        if self.phase is Phase.RELAYING and self.client_state.is_settled:
            self.hold()
            self.own.ask(*self.client_state.safest_request(), None)

    def end_untold(self) -> None:
        """Spares clients the error about lost state, as the user is replacing this generation."""
        if self._check is not None:
            self._check.end_untold()

    def take_back_greetings(self) -> None:
        """Holds the sent greetings for the next generation, since a greeting cannot have acted."""
        self.requests.hold_again(lambda entry: entry.request.method in opening.GREETINGS)

    def lost(self, predicate: str, *, died_of_probe: bool = False, slept: bool = False) -> None:
        """Fails the requests that were at a generation which has gone. Held requests stay held.

        `predicate` says how the generation ended, as words that follow the server's name.
        """
        self.phase = Phase.ABSENT
        self._on_next_answer = None
        self.own.reset()
        check, text = self._check, self._upstream.describe(predicate)
        if check is None:
            return
        cut_off = []
        for entry in self.requests.take_sent(lambda each: not each.acknowledged):
            if not died_of_probe:
                cut_off.append(entry)
            elif entry.request.method == rpc.INITIALIZE:
                # The handshake queued behind the probe that killed the server, and was never read.
                self.requests.hold(entry)
            else:
                # A client takes "no such method" as its cue to fall back to `initialize`.
                error = self._client.fail(entry, rpc.METHOD_NOT_FOUND, text)
                self.generation.record_opening(entry.request, error, self.client_state)
        self._send_followers(check.end(predicate, cut_off, self._downstream.holders(self)))
        for cancellation in self.server_requests.abandon(text):
            self._client.deliver(cancellation)
        if slept:
            self._mark_asleep(True)
        self._check = None
        self._client.log_under(None)
        self.generation.close()

    def _mark_asleep(self, is_asleep: bool) -> None:
        for holder in self._downstream.holders(self):
            if holder.client_state.asleep != is_asleep:
                holder.learn(replace(holder.client_state, asleep=is_asleep))

    def refuse(self, code: int, text: str, *, listens_too: bool = False) -> None:
        """Answers the held requests with an error. `listens_too` adds all that were sent."""
        sent = self.requests.take_sent(lambda entry: listens_too)
        self.requests.drop_followers()
        for entry in self.requests.take_held() + sent:
            self._client.fail(entry, code, text)

    def close(self, text: str, *, listens_too: bool) -> None:
        """Refuses every request from now on, and lets go of the instance so that both are freed."""
        self._closed_with = text
        self.refuse(Obstacle.ENDED, text, listens_too=listens_too)
        self._upstream = NoUpstream(self._upstream.now())
        self.own.detach(self._upstream)
        self._client.detach(self._upstream)
