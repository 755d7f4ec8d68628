"""One instance's MCP session, which outlives its generations. No I/O.

    ABSENT ──open──▶ OPENING ──the greeting is answered──▶ RELAYING ──hold──▶ HOLDING
       ▲───────────────────────────── lost, from any phase ──────────────────────┘

- A request is sent only while RELAYING, and is held otherwise.
- Every request gets one answer: the server's, or an error that names the cause.
- A request that was written to a server is never written again. Only the script is: the
  handshake, the log level and the subscriptions.
- While no era is settled there is nothing to replay, and `open` goes straight to RELAYING.
- A call is sent only if the generation is what its client expects. `expectations.py` decides.
"""

from collections.abc import Callable, Hashable, Sequence
from enum import Enum, auto
from functools import partial
from typing import Protocol

from msgspec.structs import replace

from mcptop.control.status import Outcome
from mcptop.gateway.jsonrpc import ids
from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.message import TOOL_CALL, Kind, Message
from mcptop.gateway.own_requests import OwnRequests
from mcptop.gateway.session import expectations, opening
from mcptop.gateway.session.aliases import Aliases
from mcptop.gateway.session.calls import PROGRESS, CallLog, CallRecord, Progress, record_of
from mcptop.gateway.session.client_state import ClientState, essential_meta, own_client_state
from mcptop.gateway.session.expectations import Refusal, without_state
from mcptop.gateway.session.generation_facts import GenerationFacts
from mcptop.gateway.session.interfaces import NoUpstream, StateHolder, Upstream
from mcptop.gateway.session.list_tracker import ListTracker, meta_text
from mcptop.gateway.session.lists import LISTS, TOOLS, WholeList, notice_of_change
from mcptop.gateway.session.log_messages import LOG_MESSAGE
from mcptop.gateway.session.requests import OpenRequest, OpenRequests
from mcptop.gateway.session.server_requests import Questions
from mcptop.gateway.session.tasks import OpenTasks
from mcptop.lifecycle.effects import Obstacle

# opencode gets every prompt as it opens.
HOUSEKEEPING = (rpc.INITIALIZE, rpc.DISCOVER, rpc.PING, rpc.SET_LEVEL, rpc.LISTEN, "prompts/get")
SUBSCRIBED = "has a subscription"
MAX_LISTS = 32
SENT_TOGETHER = 0.05
"""Seconds for which a refusal waits, so that calls which were sent together are all refused."""
LIST_TIMEOUT = 30.0
"""Seconds for which a call waits for the list of tools that it is to be checked against."""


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

    def remember(self, script: ClientState, /) -> None: ...

    def holder_of(self, session: "Session", request: Message) -> StateHolder | None:
        """Returns who sent the request, or None if no client awaits its answer here."""

    def holders(self, session: "Session") -> Sequence[StateHolder]: ...


class Session:
    def __init__(
        self,
        upstream: Upstream,
        downstream: Downstream,
        calls: CallLog,
        script: ClientState,
        *,
        may_change_era: bool = False,
    ) -> None:
        self.client_state = script
        self.phase = Phase.ABSENT
        self.requests = OpenRequests()
        self.server_requests = Questions()
        self.own = OwnRequests(upstream, self.requests)
        self.last_active = upstream.now()
        self.greetings: dict[str, Message] = {}
        """The latest answers to `initialize` and `server/discover`."""
        self.may_change_era = may_change_era
        """If the server refuses `initialize`, try `server/discover`."""
        self._closed_with: str | None = None
        """The error for every request, once it will have no further generation."""
        self.progress = Progress()
        self.tasks = OpenTasks()
        self.generation = self._new_facts(None, self.last_active)
        self.generation.lists.close()
        self._upstream = upstream
        self._downstream = downstream
        self._aliases = Aliases(self.own.free)
        self._calls = calls
        self._has_spoken = script.protocol is not None
        self._on_next_answer: Callable[[], None] | None = None
        for listen in map(rpc.build, script.listens):
            entry = self.requests.sent[listen.key] = OpenRequest(listen, self.last_active)
            entry.acknowledged = True

    @property
    def waiting(self) -> bool:
        return bool(self.requests.held)

    @property
    def busy(self) -> bool:
        return self.requests.any_call_sent

    @property
    def subscribed(self) -> bool:
        return bool(self.client_state.subscriptions or self.client_state.listens)

    @property
    def awaits_events(self) -> bool:
        """True if a client has subscribed to more than list changes, which a new start reports."""
        listens = map(opening.listens_for_more_than_lists, self.client_state.listens)
        return bool(self.client_state.subscriptions) or any(listens)

    @property
    def open_work(self) -> str | None:
        """What sleep would lose."""
        now = self._upstream.now()
        if self.waiting or self.busy:
            return "in a call"
        if self.server_requests.any_open(now):
            return "awaits its client's input"
        if self.tasks.any_open(now):
            return "has a task open"
        return SUBSCRIBED if self.awaits_events else None

    @property
    def was_used(self) -> bool:
        """True if its latest generation has had a request that does more than list."""
        return self.generation.was_used

    @property
    def has_only_been_probed(self) -> bool:
        """Some legacy servers die of a client's `server/discover`."""
        return self.generation.first_method == rpc.DISCOVER and not self.generation.is_ready

    def in_flight(self) -> list[CallRecord]:
        now = self._upstream.now()
        calls = (e for e in self.requests if e.request.method not in (rpc.LISTEN, rpc.PING))
        return [
            record_of(e.request, e.began, now, self.generation.number, Outcome.PENDING)
            for e in calls
        ]

    def awaits(self, answer: Message) -> bool:
        sent = self.requests.sent
        return ids.among(answer.key, sent) in sent or self.own.awaits(answer)

    def holder_of(self, request: Message) -> StateHolder | None:
        return self._downstream.holder_of(self, request)

    # From the client.

    def from_client(self, message: Message) -> None:
        if message.kind is Kind.REQUEST:
            self._on_client_request(message)
        elif message.kind is Kind.RESPONSE:
            if (
                answer := self.server_requests.answered(message)
            ) and self.phase is not Phase.ABSENT:
                self.last_active = self._upstream.now()
                self._upstream.send(answer.line)
        elif message.method == rpc.CANCELLED:
            self._on_client_cancellation(message)
        elif message.method == rpc.INITIALIZED:
            self._on_initialized(message)
        elif self.phase in (Phase.RELAYING, Phase.HOLDING):
            self._upstream.send(message.line)
        else:
            self.requests.hold_notification(message)

    def _on_initialized(self, notification: Message) -> None:
        handshakes = (entry for entry in self.requests if entry.request.method == rpc.INITIALIZE)
        if handshake := next(handshakes, None):
            # The client has not waited for the answer. If its handshake is sent later, so is this.
            self.requests.followers.append((handshake, notification))
            if handshake.request.key not in self.requests.sent:
                return
        elif self.generation.has_said_initialized or self.phase in (Phase.ABSENT, Phase.OPENING):
            return
        self._upstream.send(notification.line)

    def _on_client_request(self, request: Message) -> None:
        key, requests = request.key, self.requests
        if key in requests.sent or key in requests.held or key in self.own.taken:
            request = self._aliases.rename(request, self.own.take_id())
        entry = OpenRequest(request, self._upstream.now())
        if self._closed_with is not None:
            self._fail(entry, Obstacle.ENDED, self._closed_with)
        elif self.requests.is_full:
            self._fail(entry, rpc.OVERLOADED, "too many requests await an answer")
        elif self.phase is not Phase.RELAYING or requests.held:
            if not self._answer_liveness_check(request):
                requests.hold(entry)
                self._upstream.demand_changed()
        elif self._awaits_tools(request) or self._refusal_of(request):
            requests.hold(entry)
            self._upstream.call_later(SENT_TOGETHER, self._send_held)
        else:
            self._send(entry)

    def _answer_liveness_check(self, request: Message) -> bool:
        """Answers a host's health checks, so that they wake nothing. An opening is not one."""
        greeting, holder = self.greetings.get(rpc.DISCOVER), self.holder_of(request)
        is_repeated = holder is not None and holder.client_state.is_settled
        if (
            request.method == rpc.PING
            and self.client_state.initialize
            and self.client_state.protocol
        ):
            self._deliver(rpc.result(request.id, {}))
        elif request.method == rpc.DISCOVER and greeting and self.client_state.meta and is_repeated:
            self._deliver(greeting.with_id(request.id))
        else:
            return False
        return True

    def _send(self, entry: OpenRequest) -> None:
        request = entry.request
        if self._downstream.intercept(self, request):
            return
        if request.method != rpc.PING and request.method != rpc.DISCOVER:
            self.last_active = max(self.last_active, entry.began)
        if not self.generation.was_used:
            self._note_use(request.method)
        self.server_requests.note_retry(request)
        if not entry.was_sent:
            self._upstream.on_request(request)
        entry.was_sent = True
        if self._upstream.send(request.line):
            self.requests.sent[request.key] = entry
            self._note_call(request)
        else:
            # The generation has died, and nobody knows yet.
            self.phase = Phase.HOLDING
            self.requests.hold(entry)

    def _note_use(self, method: str) -> None:
        self.generation.first_method = self.generation.first_method or method
        if method not in HOUSEKEEPING and not method.endswith("/list"):
            self.generation.lists.is_fresh = False
            self._upstream.about_to_be_used()

    def _send_held(self) -> None:
        if self.phase is not Phase.RELAYING:
            return
        if any(self._awaits_tools(entry.request) for entry in list(self.requests.held.values())):
            return
        self._refuse_held(self._refusal_of)
        for entry in self.requests.take_held():
            if self.phase is Phase.RELAYING:
                self._send(entry)
            else:
                self.requests.hold(entry)
            if self.requests.followers and self.phase is Phase.RELAYING:
                for notification in self.requests.take_followers(entry):
                    self.from_client(notification)

    # What a client expects of its calls.

    def _caller_of(self, request: Message) -> StateHolder | None:
        """Returns who sent a call that may act on the server's state, or else None."""
        return self.holder_of(request) if expectations.acts_on_state(request) else None

    def _note_call(self, request: Message) -> None:
        holder, number = self._caller_of(request), self.generation.number
        if holder and holder.client_state.called != number and not self._upstream.is_stateless:
            holder.learn(replace(holder.client_state, called=number, loss=None))

    def _has_lost_state(self, holder: StateHolder) -> bool:
        has_lost = expectations.has_lost_state(holder.client_state, self.generation)
        return has_lost and not self._upstream.is_stateless

    def _refusal_of(self, request: Message) -> Refusal | None:
        if (holder := self._caller_of(request)) is None:
            return None
        change = expectations.changed_definition(holder.client_state, request, self.generation)
        if self._has_lost_state(holder):
            return expectations.lost_state(holder.client_state.loss, change)
        return change

    def _awaits_tools(self, request: Message) -> bool:
        """True if a call has to wait for the list of tools, which is then being fetched."""
        holder, lists = self._caller_of(request), self.generation.lists
        if holder is None or not expectations.needs_tools(
            holder.client_state, request, self.generation
        ):
            return False
        if not lists.is_fetching_tools:
            asker = ClientState(
                initialize=self.client_state.initialize, meta=essential_meta(request) or None
            )
            lists.fetch(TOOLS, asker, announces=False)
        if not self.generation.has_list_deadline:
            self.generation.has_list_deadline = True
            self._upstream.call_later(
                LIST_TIMEOUT, partial(self._give_up_list, self.generation.number)
            )
        return True

    def _give_up_list(self, generation: int | None) -> None:
        if generation == self.generation.number:
            self.generation.lists.has_all_tools = True
            self._send_held()

    def _refuse_held(self, refusal_of: Callable[[Message], Refusal | None]) -> None:
        """Judges all held calls before any client is told, since none was sent knowing of it."""
        held = [entry.request for entry in self.requests.held.values()]
        judged = [(each, self.holder_of(each), refusal_of(each)) for each in held]
        for request, holder, refusal in judged:
            if holder and refusal and (entry := self.requests.take(request.key)):
                text = self._upstream.describe(refusal.predicate)
                self._fail(entry, refusal.code, text, refusal.data)
                # After the error, so that a kill in between tells the client twice and not never.
                holder.learn(refusal.told(holder.client_state))
                for notification in self.requests.take_followers(entry):
                    self.from_client(notification)

    def _on_client_cancellation(self, cancellation: Message) -> None:
        key = ids.among(rpc.key_of(cancellation.params.get("requestId")), self.requests)
        if key not in self.requests:
            if alias := self._aliases.alias_of(key, self.requests):
                key, cancellation = alias, cancellation.with_param("requestId", alias)
            elif key in self.own.taken:
                return
        self.own.avoid(key)
        was_held = key in self.requests.held
        if entry := self.requests.take(key):
            for notification in self.requests.take_followers(entry) if was_held else ():
                self.requests.hold_notification(notification)
            self._settle(entry, Outcome.CANCELLED)
            self._upstream.demand_changed()
        if not was_held and self.phase in (Phase.RELAYING, Phase.HOLDING):
            self._upstream.send(cancellation.line)

    # From the server.

    def from_server(self, message: Message) -> None:
        entry = self.requests.sent.pop(message.key, None) if message.kind is Kind.RESPONSE else None
        self.own.mark_heard()
        if message.kind is Kind.RESPONSE:
            if self._on_next_answer is not None:
                on_answer, self._on_next_answer = self._on_next_answer, None
                on_answer()
            if entry:
                self._on_answer(entry, message)
            else:
                self._on_other_answer(message)
            return
        if not self.busy:
            self.generation.note_unasked(message, self.own.last_heard)
        if message.kind is Kind.REQUEST:
            self._deliver(self.server_requests.asked(message))
        elif message.method == rpc.LISTENING:
            self._on_listening(message)
        elif message.method == rpc.CANCELLED:
            entry = self._sent_as(rpc.key_of(message.params.get("requestId")))
            if entry and entry.request.method == rpc.LISTEN:
                del self.requests.sent[entry.request.key]
                self._settle(entry, Outcome.CANCELLED)
            self._deliver(self.server_requests.withdrawn(message))
        else:
            if message.method == PROGRESS:
                self.progress.note(message, self.own.last_heard)
            elif message.method == LOG_MESSAGE:
                self._upstream.on_log(message)
            self.tasks.note_notification(message)
            is_change = message.method.endswith("/list_changed")
            if not is_change or self.generation.lists.note_change(self.client_state, message):
                self._deliver(message)

    def _sent_as(self, key: Hashable) -> OpenRequest | None:
        return self.requests.sent.get(ids.among(key, self.requests.sent))

    def _on_other_answer(self, answer: Message) -> None:
        if entry := self._sent_as(answer.key):
            answer.key = entry.request.key
            self._on_answer(self.requests.sent.pop(answer.key), answer)
        elif not self.own.take_answer(answer):
            self._deliver(answer)

    def _pass_on(self, entry: OpenRequest, answer: Message) -> None:
        if not answer.is_error:
            # Stored before the client hears of it, or a killed supervisor would lose a handshake.
            self.learn(self.client_state.after_success(entry.request, answer))
            if entry.request.method == rpc.DISCOVER:
                self.greetings[rpc.DISCOVER] = answer
        self._deliver(answer)
        self._settle(entry, Outcome.ERROR if answer.has_failed else Outcome.OK)

    def _on_answer(self, entry: OpenRequest, answer: Message) -> None:
        request, before = entry.request, self.client_state
        self._pass_on(entry, answer)
        if answer.requires_input:
            self.server_requests.input_required(self._upstream.now())
        self.tasks.note_answer(request, answer, self.last_active)
        if request.method != TOOL_CALL:
            self._note_answer(entry, answer, before)
        # After a refused probe the server may yet die of it, and the real handshake is to come.
        if not self.generation.is_ready and not (
            answer.is_error and request.method == rpc.DISCOVER
        ):
            self.become_ready()
        if self.phase is Phase.HOLDING:
            self._upstream.demand_changed()

    def _note_answer(self, entry: OpenRequest, answer: Message, before: ClientState) -> None:
        """Takes the answer to anything but a tool call. `before` is the script as it was asked."""
        request = entry.request
        self.generation.note_wait(entry.began, self._upstream.now())
        if request.method in opening.GREETINGS:
            self.generation.note_greeting(answer)
            self.requests.take_followers(entry)
        if request.method == rpc.INITIALIZE and not answer.is_error:
            self.generation.has_said_initialized = False
            self._give_up_probes()
        self._note_opening(request, answer, before)

    def _note_opening(self, request: Message, answer: Message, before: ClientState) -> None:
        question = opening.question_of(request)
        asker = opening.state_at(request, before) if question else None
        if request.method in LISTS:
            self.generation.lists.note_page(asker, request, answer)
        elif asker is not None and question is not None:
            self._upstream.on_opening_answer(asker, question, answer)

    def _on_list(self, asker: ClientState, listing: WholeList, announces: bool) -> None:
        if announces and listing.method == TOOLS and not self.generation.has_listed_tools:
            self.generation.note_wait(self.generation.opened, self._upstream.now())
        self.generation.has_listed_tools |= listing.method == TOOLS
        self._upstream.on_list(asker, listing)
        name = (listing.method, meta_text(asker))
        if (given := (*name, listing.content)) not in self.client_state.lists:
            others = [other for other in self.client_state.lists if other[:2] != name]
            self.learn(replace(self.client_state, lists=(*others, given)[-MAX_LISTS:]))
            if announces:
                self._announce_change(listing.method)
        self._send_held()

    def _give_up_probes(self) -> None:
        """Some servers ignore one. It would count as a call in flight for ever."""
        for entry in list(self.requests.sent.values()):
            if entry.request.method == rpc.DISCOVER:
                self.own.avoid(entry.request.key)
                self._settle(self.requests.sent.pop(entry.request.key), Outcome.ERROR)

    def _on_listening(self, acknowledgement: Message) -> None:
        entry = self._sent_as(rpc.key_of(acknowledgement.meta.get(rpc.META_SUBSCRIPTION)))
        if entry is None:
            self._deliver(acknowledgement)
        elif not entry.acknowledged:
            self._acknowledge(entry, acknowledgement)
            self._note_opening(entry.request, acknowledgement, self.client_state)
            self.become_ready()

    def _acknowledge(self, listen: OpenRequest, acknowledgement: Message) -> None:
        listen.acknowledged = True
        script = self.client_state.after_success(listen.request, acknowledgement)
        self.learn(script.with_listens(self.requests.listens))
        self._deliver(acknowledgement)

    def _announce_change(self, method: str) -> None:
        notice, word = rpc.notification(notice_of_change(method)), LISTS[method][1]
        if self.client_state.initialize is not None:
            self._deliver(notice)
        for listen in self.requests.listens:
            wanted = rpc.members(listen.params.get("notifications"))
            if rpc.decode(wanted.get(f"{word}ListChanged")):
                self._deliver(notice.with_meta(rpc.META_SUBSCRIPTION, listen.id))

    # From the instance.

    def answer_held(self, request: Message, answer: Message) -> None:
        """Answers a held request in the server's place. The script learns as from a real answer."""
        if (entry := self.requests.take(request.key)) is None:
            return
        if request.method == rpc.LISTEN:
            self.requests.sent[request.key] = entry
            self._acknowledge(entry, answer.with_meta(rpc.META_SUBSCRIPTION, request.id))
            return
        asker = opening.state_at(request, self.client_state)
        self._pass_on(entry, answer.with_id(request.id))
        if request.method in LISTS and asker is not None:
            self._on_list(asker, WholeList(request.method, [answer], False), False)

    def assume_greeted(self, script: ClientState, greetings: dict[str, Message]) -> None:
        """Takes the answers to the session's own handshake from somewhere other than the server."""
        self.greetings = greetings
        self.learn(script.greeted(greetings[script.greeting()[0]]))

    def offer_downstream(self, request: Message) -> bool:
        """True if a switchboard has answered the held request, or moved it to another session."""
        entry = self.requests.take(request.key)
        if entry is None or self._downstream.intercept(self, request):
            return True
        self.requests.hold(entry)
        return False

    def _new_facts(self, generation: int | None, now: float) -> GenerationFacts:
        return GenerationFacts(
            number=generation, opened=now, lists=ListTracker(self.own, self._on_list)
        )

    def open(self, generation: int) -> None:
        """A generation's pipes are connected."""
        self.generation = self._new_facts(generation, self._upstream.now())
        for holder in self._downstream.holders(self):
            if holder.client_state.asleep:
                holder.learn(replace(holder.client_state, asleep=False))
        self.server_requests.prefix = f"mcptop-{generation}-" if self._has_spoken else None
        self._has_spoken = True
        self.own.begin(generation)
        if self.client_state.is_settled:
            self.phase = Phase.OPENING
            self.greetings.clear()
            self._greet(self.client_state)
        else:
            self.release()

    def _greet(self, script: ClientState) -> None:
        method, params = script.greeting()
        self.own.ask(method, params, lambda answer: self._on_greeting(script, method, answer))

    def _on_greeting(self, script: ClientState, method: str, answer: Message) -> None:
        self.greetings[method] = answer
        self.generation.note_greeting(answer)
        self.generation.note_wait(self.generation.opened, self._upstream.now())
        self._upstream.on_opening_answer(script, method, answer)
        known_to_work = method == rpc.DISCOVER and script.protocol is not None
        if answer.is_error and not known_to_work:
            if self.may_change_era and len(self.greetings) == 1:
                self._greet(own_client_state(script.other_era()))
            else:
                first = next(iter(self.greetings.values()))
                self._upstream.handshake_failed(f"refused the handshake: {first.error_text}")
            return
        protocol = script.greeted(answer).protocol
        if script.protocol not in (None, protocol):
            self._upstream.warn(f"now speaks {protocol}, where its clients had {script.protocol}")
        self.learn(replace(script, protocol=protocol))
        self._replay()

    def _replay(self) -> None:
        if self.client_state.initialize is not None:
            self._upstream.send(rpc.notification(rpc.INITIALIZED).line)
            self.generation.has_said_initialized = True
            for method, params in self.client_state.settings():
                self.own.ask(method, params, None)
        for listen in self.requests.listens:
            self._upstream.send(listen.line)
        # Before the call that woke the server, which might change its lists.
        self.generation.lists.compare(self.client_state)
        self.become_ready()
        if self.phase is Phase.OPENING:
            self.release()

    def become_ready(self) -> None:
        if not self.generation.is_ready and self.phase is not Phase.ABSENT:
            self.generation.is_ready = True
            self._upstream.handshake_succeeded()

    def release(self) -> None:
        """Send what was held."""
        self.phase = Phase.RELAYING
        while self.requests.notifications:
            self._upstream.send(self.requests.notifications.popleft().line)
        self._send_held()

    def cancel(self, request: Message, code: int, text: str) -> None:
        """As if its client had, except that the client awaits an answer, and gets only this one."""
        was_sent = request.key in self.requests.sent
        params = {"requestId": request.id, "reason": text}
        self._on_client_cancellation(rpc.notification(rpc.CANCELLED, params))
        self._deliver(rpc.error(request.id, code, text))
        if was_sent:
            self.own.discard_answer(request.key)

    def end_untold(self) -> None:
        """The user is replacing this generation, and needs no error about the state it held."""
        self.generation.ends_untold = True

    def hold(self) -> None:
        if self.phase is not Phase.ABSENT:
            self.phase = Phase.HOLDING

    def check_alive(self, on_answer: Callable[[], None]) -> None:
        """Hold requests, if the server can be asked something else, and wait for any answer."""
        self._on_next_answer = on_answer
        if self.phase is Phase.RELAYING and self.client_state.is_settled:
            self.hold()
            # Some servers die of a ping. What the client itself has asked is known to be safe.
            has_listed = any(method == TOOLS for method, _, _ in self.client_state.lists)
            if has_listed and self.client_state.initialize is not None:
                self.own.ask(TOOLS, {}, None)
            else:
                self.own.ask(*self.client_state.liveness_check(), None)

    def take_back_greetings(self) -> None:
        """Its generation died without a word, and the client's handshake waits for the next one.

        Unlike a call, a handshake cannot have acted, so it may be sent again.
        """
        held = self.requests.take_held()
        for entry in list(self.requests.sent.values()):
            if entry.request.method in opening.GREETINGS:
                self.requests.hold(self.requests.sent.pop(entry.request.key))
        for entry in held:
            self.requests.hold(entry)

    def lost(self, predicate: str, *, died_of_probe: bool = False, slept: bool = False) -> None:
        """The generation has gone. What was sent to it gets an error; what is held stays held.

        `predicate` says how it ended, as words that follow the server's name.
        """
        self.phase = Phase.ABSENT
        self._on_next_answer = None
        self.own.begin(None)
        self.tasks.clear()
        text = self._upstream.describe(predicate)
        tells = not (self.generation.ends_untold or self._upstream.is_stateless)
        told: list[StateHolder] = []
        for entry in self.requests.take_sent(listens_too=False):
            if died_of_probe and entry.request.method == rpc.INITIALIZE:
                # It queued behind the probe that killed the server, so it was never read.
                self.requests.hold(entry)
            elif died_of_probe:
                # A client takes "no such method" as its cue to fall back to `initialize`.
                error = self._fail(entry, rpc.METHOD_NOT_FOUND, text)
                self._note_opening(entry.request, error, self.client_state)
            elif tells and (holder := self._caller_of(entry.request)):
                told.append(holder)
                cut_off = self._upstream.describe(expectations.cut_off(predicate))
                self._fail(entry, Obstacle.ENDED, cut_off)
            else:
                self._fail(entry, Obstacle.ENDED, text)
        for cancellation in self.server_requests.abandon(text):
            self._deliver(cancellation)
        if told:
            refusal = expectations.lost_state(predicate)
            self._refuse_held(lambda call: refusal if self._caller_of(call) in told else None)
        for holder in self._downstream.holders(self):
            script = replace(holder.client_state, asleep=True) if slept else holder.client_state
            if script.called is not None and script.called == self.generation.number:
                is_owed = tells and holder not in told
                script = replace(script, loss=predicate) if is_owed else without_state(script)
            holder.learn(script)
        self.generation.number = None
        self.generation.lists.close()

    def close(self, text: str, *, listens_too: bool) -> None:
        """Answers every request from now on with this error, and lets go of the instance."""
        self._closed_with = text
        self.refuse(Obstacle.ENDED, text, listens_too=listens_too)
        self._upstream = NoUpstream(self._upstream.now())
        self.own.detach(self._upstream)

    def refuse(self, code: int, text: str, *, listens_too: bool = False) -> None:
        """Answer the held requests with an error."""
        listens = self.requests.take_sent(listens_too=True) if listens_too else []
        self.requests.followers.clear()
        for entry in self.requests.take_held() + listens:
            self._fail(entry, code, text)

    def _fail(
        self, entry: OpenRequest, code: int, text: str, data: dict[str, object] | None = None
    ) -> Message:
        self._deliver(error := rpc.error(entry.request.id, code, text, data))
        self._settle(entry, Outcome.FAILED)
        return error

    def _settle(self, entry: OpenRequest, outcome: Outcome) -> None:
        method = entry.request.method
        if entry.was_sent:
            self._upstream.on_outcome(entry.request, outcome)
        if entry.acknowledged:
            self.learn(self.client_state.with_listens(self.requests.listens))
        if method == rpc.PING or (method == rpc.DISCOVER and outcome is Outcome.ERROR):
            return
        now = self._upstream.now()
        if method != rpc.DISCOVER:
            self.last_active = now
        if not entry.acknowledged:
            record = record_of(entry.request, entry.began, now, self.generation.number, outcome)
            self._calls.add(record, was_sent=entry.was_sent)

    def learn(self, script: ClientState) -> None:
        if script is not self.client_state:
            self.client_state = script
            self._downstream.remember(self._aliases.restore_state(script))

    def mark_active(self) -> None:
        self.last_active = self._upstream.now()

    def _deliver(self, message: Message) -> None:
        self._downstream.from_server(self, self._aliases.restore(message))
