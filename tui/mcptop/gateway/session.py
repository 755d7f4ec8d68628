"""One instance's MCP session, which outlives its generations. No I/O.

    ABSENT ──open──▶ OPENING ──the greeting is answered──▶ RELAYING ──hold──▶ HOLDING
       ▲───────────────────────────── lost, from any phase ──────────────────────┘

- A request is sent only while RELAYING, and is held otherwise.
- Every request gets one answer: the server's, or an error that names the cause.
- A request that was written to a server is never written again. Only the script is: the
  handshake, the log level and the subscriptions.
- While no era is settled there is nothing to replay, and `open` goes straight to RELAYING.
- While ABSENT, its `opener` may answer for the server. The script learns from that as from a real
  answer, so the first start is like any later one.
"""

from collections.abc import Callable, Hashable, Sequence
from enum import Enum, auto

from msgspec.structs import replace

from mcptop.control.status import Outcome
from mcptop.gateway import catalog, ids, pushes
from mcptop.gateway import message as rpc
from mcptop.gateway.calls import PROGRESS, CallLog, CallRecord, Progress, entry_for
from mcptop.gateway.interfaces import Downstream, NoUpstream, Upstream
from mcptop.gateway.log_messages import LOG_MESSAGE
from mcptop.gateway.message import REQUEST, RESPONSE, TOOL_CALL, Message
from mcptop.gateway.opener import Opener
from mcptop.gateway.own_requests import OwnRequests
from mcptop.gateway.replay import WORDS, Script, changeable_lists, own_script
from mcptop.gateway.requests import MAX_OPEN, Open, OpenRequests
from mcptop.gateway.server_requests import Questions
from mcptop.gateway.tasks import OpenTasks
from mcptop.lifecycle.effects import Obstacle

# opencode gets every prompt as it opens.
HOUSEKEEPING = (rpc.INITIALIZE, rpc.DISCOVER, rpc.PING, rpc.SET_LEVEL, rpc.LISTEN, "prompts/get")


class Phase(Enum):
    ABSENT = auto()
    OPENING = auto()
    RELAYING = auto()
    HOLDING = auto()


# Looking a member up on its enum is slow enough to show in a call's time.
_RELAYING, _HOLDING, _OK = Phase.RELAYING, Phase.HOLDING, Outcome.OK


class Session:
    def __init__(
        self, upstream: Upstream, downstream: Downstream, calls: CallLog, script: Script
    ) -> None:
        self.script = script
        self.phase = Phase.ABSENT
        self.requests = OpenRequests()
        self.questions = Questions()
        self.own = OwnRequests(upstream, self.requests)
        self.last_active = upstream.now()
        self.greetings: dict[str, Message] = {}
        """The latest answers to `initialize` and `server/discover`."""
        self.may_change_era = False
        """If the server refuses `initialize`, try `server/discover`."""
        self.closed_with: str | None = None
        """The error for every request, once it will have no further generation."""
        self.opener: Opener | None = None
        self.before_calls: Sequence[Callable[[Message], None]] = ()
        self.after_calls: Sequence[Callable[[Message, Outcome], None]] = ()
        """These two are told of each request that is sent to the server, and must not raise."""
        self.progress = Progress()
        self.on_tools: Callable[[Script | None, Sequence[Message], bool], None] = lambda *_: None
        """Gets pages of the list of tools, with who asked and whether they begin the list."""
        self.on_log: Callable[[Message], None] = lambda _: None
        self.tasks = OpenTasks()
        self.pushes: str | None = None
        """How its present generation has shown that it speaks unasked."""
        self._greets_itself = script.is_settled and script.protocol is None
        self._upstream = upstream
        self._downstream = downstream
        self._aliases: ids.Aliases | None = None
        self._calls = calls
        self._generation: int | None = None
        self._has_spoken = script.protocol is not None
        self._announces_changes = False
        self._is_ready = self._was_used = False
        self._has_said_initialized = self._has_listed_tools = False
        self._first_method: str | None = None
        self._on_next_answer: Callable[[], None] | None = None
        for listen in map(rpc.build, script.listens):
            entry = self.requests.sent[listen.key] = Open(listen, self.last_active)
            entry.acknowledged = True

    @property
    def waiting(self) -> bool:
        return bool(self.requests.held)

    @property
    def busy(self) -> bool:
        return self.requests.any_call_sent

    @property
    def subscribed(self) -> bool:
        return bool(self.script.subscriptions or self.script.listens)

    @property
    def is_lazy(self) -> bool:
        return self.opener is not None and self.opener.catalog.is_on

    @property
    def awaits_events(self) -> bool:
        """If it is lazy, a listen for list changes does not count: the next start reports those."""
        if not self.is_lazy:
            return self.subscribed
        listens = self.script.listens
        return bool(self.script.subscriptions) or any(
            map(catalog.listens_for_more_than_lists, listens)
        )

    @property
    def anchor(self) -> str | None:
        """What sleep would lose."""
        now = self._upstream.now()
        if self.waiting or self.busy:
            return "in a call"
        if self.questions.any_open(now):
            return "awaits its client's input"
        if self.tasks.any_open(now):
            return "has a task open"
        return "has a subscription" if self.awaits_events else None

    @property
    def anchored(self) -> bool:
        return self.anchor is not None

    @property
    def was_used(self) -> bool:
        """Its present generation has had a request that does more than list."""
        return self._was_used

    @property
    def has_only_been_probed(self) -> bool:
        """Some legacy servers die of a client's `server/discover`."""
        return self._first_method == rpc.DISCOVER and not self._is_ready

    def in_flight(self) -> list[CallRecord]:
        now = self._upstream.now()
        calls = (e for e in self.requests if e.request.method not in (rpc.LISTEN, rpc.PING))
        return [
            entry_for(e.request, e.began, now, self._generation, Outcome.PENDING) for e in calls
        ]

    def awaits(self, answer: Message) -> bool:
        sent = self.requests.sent
        return ids.among(answer.key, sent) in sent or self.own.awaits(answer)

    # From the client.

    def from_client(self, message: Message) -> None:
        if message.kind is REQUEST:
            key, sent = message.key, self.requests.sent
            if (
                message.method == TOOL_CALL
                and self.phase is _RELAYING
                and self._was_used
                and not (self.requests.held or key in sent or key in self.own.taken)
                and len(sent) < MAX_OPEN
                and self.closed_with is None
            ):
                self._relay_call(message)
            else:
                self._on_client_request(message)
        elif message.kind is RESPONSE:
            if (answer := self.questions.answered(message)) and self.phase is not Phase.ABSENT:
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
        elif self._has_said_initialized or self.phase in (Phase.ABSENT, Phase.OPENING):
            return
        self._upstream.send(notification.line)

    def _on_client_request(self, request: Message) -> None:
        key, requests = request.key, self.requests
        if key in requests.sent or key in requests.held or key in self.own.taken:
            request = self._renamed(request)
        entry = Open(request, self._upstream.now())
        if self.closed_with is not None:
            self._fail(entry, Obstacle.ENDED, self.closed_with)
        elif self.requests.is_full:
            self._fail(entry, rpc.OVERLOADED, "too many requests await an answer")
        elif self.phase is Phase.RELAYING and not self.requests.held:
            self._send(entry)
        elif not (self._answer_liveness_check(request) or self._answer_from_catalog(entry)):
            self.requests.hold(entry)
            self._upstream.demand_changed()

    def _renamed(self, request: Message) -> Message:
        if self._aliases is None:
            self._downstream = self._aliases = ids.Aliases(self._downstream, self.own.free)
        return self._aliases.rename(request, self.own.take_id())

    def _answer_liveness_check(self, request: Message) -> bool:
        """So that a host's health checks wake nothing."""
        greeting = self.greetings.get(rpc.DISCOVER)
        if request.method == rpc.PING and self.script.initialize and self.script.protocol:
            self._downstream.deliver(rpc.result(request.id, {}))
        elif request.method == rpc.DISCOVER and greeting and self.script.meta:
            self._downstream.deliver(greeting.with_id(request.id))
        else:
            return False
        return True

    def _answer_from_catalog(self, entry: Open) -> bool:
        opener, request = self.opener, entry.request
        if opener is None or self.phase is not Phase.ABSENT or self.waiting or not self.is_lazy:
            return False
        if self._greets_itself:
            if catalog.question_of(request) is None or not self._greet_from_catalog(opener):
                return False
            if self._downstream.intercept(request):
                return True
        if (answer := opener.answer(request)) is None:
            return False
        opener.catalog.note_answered()
        if request.method == rpc.LISTEN:
            self.requests.sent[request.key] = entry
            self._acknowledge(entry, answer.with_meta(rpc.META_SUBSCRIPTION, request.id))
        else:
            self._pass_on(entry, answer.with_id(request.id))
        return True

    def _greet_from_catalog(self, opener: Opener) -> bool:
        if (stored := opener.stored_greetings(may_change_era=self.may_change_era)) is None:
            return False
        script, self.greetings = stored
        self.learn(script.greeted(self.greetings[script.greeting()[0]]))
        opener.catalog.note_answered()
        return True

    def _send(self, entry: Open) -> None:
        request = entry.request
        if self._downstream.intercept(request):
            return
        if self.opener is not None and (page := self.opener.later_page(request)):
            self._pass_on(entry, page.with_id(request.id))
            return
        if request.method != rpc.PING and request.method != rpc.DISCOVER:
            self.last_active = max(self.last_active, entry.began)
        if not self._was_used:
            self._note_use(request.method)
        self.questions.note_retry(request)
        for tell in () if entry.was_sent else self.before_calls:
            tell(request)
        entry.was_sent = True
        if self._upstream.send(request.line):
            self.requests.sent[request.key] = entry
        else:
            self._hold_for_next(entry)

    def _relay_call(self, request: Message) -> None:
        """`_send` for nearly every call. What can wait is done while the server is at work."""
        if self._downstream.intercept(request):
            return
        for tell in self.before_calls:
            tell(request)
        is_taken = self._upstream.send(request.line)
        entry = Open(request, self._upstream.now())
        entry.was_sent, self.last_active = True, entry.began
        entry.is_plain_call = self._is_ready and self.script.is_settled
        self.questions.note_retry(request)
        if is_taken:
            self.requests.sent[request.key] = entry
        else:
            self._hold_for_next(entry)

    def _hold_for_next(self, entry: Open) -> None:
        """Its generation has died and nobody knows yet."""
        self.phase = Phase.HOLDING
        self.requests.hold(entry)

    def _note_use(self, method: str) -> None:
        self._first_method = self._first_method or method
        if method not in HOUSEKEEPING and not method.endswith("/list"):
            self._was_used = True
            self._upstream.about_to_be_used()
            if not self.script.used:
                self.learn(replace(self.script, used=True))

    def _on_client_cancellation(self, cancellation: Message) -> None:
        key = ids.among(rpc.key_of(cancellation.params.get("requestId")), self.requests)
        if key not in self.requests:
            if alias := self._aliases and self._aliases.alias_of(key, self.requests):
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
        entry = self.requests.sent.pop(message.key, None) if message.kind is RESPONSE else None
        if entry and entry.is_plain_call and message.is_plain_success and not self._on_next_answer:
            self._relay_answer(entry, message)
            return
        self.own.last_heard = self._upstream.now()
        if message.kind is RESPONSE:
            if self._on_next_answer is not None:
                on_answer, self._on_next_answer = self._on_next_answer, None
                on_answer()
            if entry:
                self._on_answer(entry, message)
            else:
                self._on_other_answer(message)
            return
        if pushes.is_push(message) and not self.busy:
            self.pushes = pushes.PUSHES
        if message.kind is REQUEST:
            self._downstream.deliver(self.questions.asked(message))
        elif message.method == rpc.LISTENING:
            self._on_listening(message)
        elif message.method == rpc.CANCELLED:
            entry = self._sent_as(rpc.key_of(message.params.get("requestId")))
            if entry and entry.request.method == rpc.LISTEN:
                del self.requests.sent[entry.request.key]
                self._settle(entry, Outcome.CANCELLED)
            self._downstream.deliver(self.questions.withdrawn(message))
        else:
            if message.method == PROGRESS:
                self.progress.note(message, self.own.last_heard)
            elif message.method == LOG_MESSAGE:
                self.on_log(message)
            self.tasks.note_notification(message)
            opener = self.opener if message.method.endswith("/list_changed") else None
            if opener is None or not self.is_lazy or opener.note_list_changed(message):
                self._downstream.deliver(message)

    def _sent_as(self, key: Hashable) -> Open | None:
        return self.requests.sent.get(ids.among(key, self.requests.sent))

    def _on_other_answer(self, answer: Message) -> None:
        if entry := self._sent_as(answer.key):
            answer.key = entry.request.key
            self._on_answer(self.requests.sent.pop(answer.key), answer)
        elif not self.own.take_answer(answer):
            self._downstream.deliver(answer)

    def _pass_on(self, entry: Open, answer: Message) -> None:
        if not answer.is_error:
            # Stored before the client hears of it, or a killed supervisor would lose a handshake.
            self.learn(self.script.after_success(entry.request, answer))
            if entry.request.method == rpc.DISCOVER:
                self.greetings[rpc.DISCOVER] = answer
            elif entry.request.method == catalog.TOOLS:
                asker = catalog.script_for(entry.request, self.script)
                self.on_tools(asker, [answer], "cursor" not in entry.request.params)
        self._downstream.deliver(answer)
        self._settle(entry, Outcome.ERROR if answer.has_failed else Outcome.OK)

    def _relay_answer(self, entry: Open, answer: Message) -> None:
        """`_on_answer` for nearly every call. What can wait is done while the client reads."""
        self._downstream.deliver(answer)
        now = self.last_active = self.own.last_heard = self._upstream.now()
        for tell in self.after_calls:
            tell(entry.request, _OK)
        self._calls.add(entry_for(entry.request, entry.began, now, self._generation, _OK))
        if self.phase is _HOLDING:
            self._upstream.demand_changed()

    def _on_answer(self, entry: Open, answer: Message) -> None:
        request, before = entry.request, self.script
        self._pass_on(entry, answer)
        if answer.requires_input:
            self.questions.input_required(self._upstream.now())
        self.tasks.note_answer(request, answer, self.last_active)
        if request.method != TOOL_CALL:
            self._note_answer(entry, answer, before)
        # After a refused probe the server may yet die of it, and the real handshake is to come.
        if not self._is_ready and not (answer.is_error and request.method == rpc.DISCOVER):
            self.become_ready()
        if self.phase is _HOLDING:
            self._upstream.demand_changed()

    def _note_answer(self, entry: Open, answer: Message, before: Script) -> None:
        """To anything but a tool call."""
        request = entry.request
        if request.method in catalog.GREETINGS:
            self.pushes = self.pushes or pushes.declared_in(answer)
            self.requests.take_followers(entry)
        if request.method == rpc.INITIALIZE and not answer.is_error:
            self._has_said_initialized = False
            self._give_up_probes()
        elif request.method == catalog.TOOLS:
            self._has_listed_tools = True
        if self.opener is not None:
            self.opener.note_answer(request, answer, before)

    def _give_up_probes(self) -> None:
        """Some servers ignore one. It would count as a call in flight for ever."""
        for entry in list(self.requests.sent.values()):
            if entry.request.method == rpc.DISCOVER:
                self.own.avoid(entry.request.key)
                self._settle(self.requests.sent.pop(entry.request.key), Outcome.ERROR)

    def _on_listening(self, acknowledgement: Message) -> None:
        entry = self._sent_as(rpc.key_of(acknowledgement.meta.get(rpc.META_SUBSCRIPTION)))
        if entry is None:
            self._downstream.deliver(acknowledgement)
        elif not entry.acknowledged:
            self._acknowledge(entry, acknowledgement)
            if self.opener is not None:
                self.opener.note_answer(entry.request, acknowledgement, self.script)
            self.become_ready()

    def _acknowledge(self, listen: Open, acknowledgement: Message) -> None:
        listen.acknowledged = True
        script = self.script.after_success(listen.request, acknowledgement)
        self.learn(script.with_listens(self.requests.listens))
        self._downstream.deliver(acknowledgement)

    def announce_change(self, word: str) -> None:
        """Of the list of tools, prompts or resources."""
        notice = rpc.notification(f"notifications/{word}/list_changed")
        if self.script.initialize is not None:
            self._downstream.deliver(notice)
        for listen in self.requests.listens:
            wanted = rpc.members(listen.params.get("notifications"))
            if rpc.decode(wanted.get(f"{word}ListChanged")):
                self._downstream.deliver(notice.with_meta(rpc.META_SUBSCRIPTION, listen.id))

    # From the instance.

    def open(self, generation: int, *, woken: bool) -> None:
        """A generation's pipes are connected."""
        self._generation = generation
        self._is_ready = self._was_used = self._has_said_initialized = False
        self._first_method = self.pushes = None
        # Told of changes, an unused connection would list again, wake again, and so on.
        self._announces_changes = self._has_spoken and (self.script.used or not woken)
        self.questions.prefix = f"mcptop-{generation}-" if self._has_spoken else None
        self._has_spoken = True
        self.own.begin(generation)
        if self.script.is_settled:
            self.phase = Phase.OPENING
            self.greetings.clear()
            self._greet(self.script)
        else:
            self.release()

    def _greet(self, script: Script) -> None:
        method, params = script.greeting()
        self.own.ask(method, params, lambda answer: self._on_greeting(script, method, answer))

    def _on_greeting(self, script: Script, method: str, answer: Message) -> None:
        self.greetings[method] = answer
        self.pushes = self.pushes or pushes.declared_in(answer)
        if self.opener is not None:
            self.opener.note_greeting(script, method, answer)
        known_to_work = method == rpc.DISCOVER and script.protocol is not None
        if answer.is_error and not known_to_work:
            if self.may_change_era and len(self.greetings) == 1:
                self._greet(own_script(script.other_era()))
            else:
                first = next(iter(self.greetings.values()))
                self._upstream.handshake_failed(f"refused the handshake: {first.error_text}")
            return
        protocol = script.greeted(answer).protocol
        if script.protocol not in (None, protocol):
            self._upstream.warn(f"now speaks {protocol}, where its clients had {script.protocol}")
        self.learn(replace(script, protocol=protocol))
        self._replay(answer)

    def _replay(self, greeting: Message) -> None:
        opener = self.opener if self.is_lazy and self.script.lists else None
        if self.script.initialize is not None:
            self._upstream.send(rpc.notification(rpc.INITIALIZED).line)
            self._has_said_initialized = True
            for method, params in self.script.settings():
                self.own.ask(method, params, None)
        for listen in self.requests.listens:
            self._upstream.send(listen.line)
        if opener is not None:
            # Before the call that woke it, which might change them.
            opener.compare()
        elif self._announces_changes:
            # A modern server may refuse `server/discover`, and then says nothing of its lists.
            for word in WORDS if greeting.is_error else changeable_lists(greeting):
                self.announce_change(word)
        self.become_ready()
        if self.phase is Phase.OPENING:
            self.release()

    def become_ready(self) -> None:
        if not self._is_ready and self.phase is not Phase.ABSENT:
            self._is_ready = True
            self._upstream.handshake_succeeded()

    def release(self) -> None:
        """Send what was held."""
        self.phase = Phase.RELAYING
        while self.requests.notifications:
            self._upstream.send(self.requests.notifications.popleft().line)
        for entry in self.requests.take_held():
            if self.phase is Phase.RELAYING:
                self._send(entry)
            else:
                self.requests.hold(entry)
            if self.requests.followers and self.phase is Phase.RELAYING:
                for notification in self.requests.take_followers(entry):
                    self.from_client(notification)

    def cancel(self, request: Message, code: int, text: str) -> None:
        """As if its client had, except that the client awaits an answer, and gets only this one."""
        was_sent = request.key in self.requests.sent
        params = {"requestId": request.id, "reason": text}
        self._on_client_cancellation(rpc.notification(rpc.CANCELLED, params))
        self._downstream.deliver(rpc.error(request.id, code, text))
        if was_sent:
            self.own.discard_answer(request.key)

    def hold(self) -> None:
        if self.phase is not Phase.ABSENT:
            self.phase = Phase.HOLDING

    def check_alive(self, on_answer: Callable[[], None]) -> None:
        """Hold requests, if the server can be asked something else, and wait for any answer."""
        self._on_next_answer = on_answer
        if self.phase is Phase.RELAYING and self.script.is_settled:
            self.hold()
            # Some servers die of a ping. What the client itself has asked is known to be safe.
            has_listed = self._has_listed_tools or catalog.TOOLS in (
                e[0] for e in self.script.lists
            )
            if has_listed and self.script.initialize is not None:
                self.own.ask(catalog.TOOLS, {}, None)
            else:
                self.own.ask(*self.script.liveness_check(), None)

    def take_back_greetings(self) -> None:
        """Its generation died without a word, and the client's handshake waits for the next one.

        Unlike a call, a handshake cannot have acted, so it may be sent again.
        """
        held = self.requests.take_held()
        for entry in list(self.requests.sent.values()):
            if entry.request.method in catalog.GREETINGS:
                self.requests.hold(self.requests.sent.pop(entry.request.key))
        for entry in held:
            self.requests.hold(entry)

    def lost(self, code: int, text: str, *, died_of_probe: bool = False) -> None:
        """The generation has gone. What was sent to it gets an error; what is held stays held."""
        self.phase = Phase.ABSENT
        self._on_next_answer = None
        self.own.begin(None)
        self.tasks.clear()
        if self.opener is not None:
            self.opener.note_lost()
        for entry in self.requests.take_sent(listens_too=False):
            if died_of_probe and entry.request.method == rpc.INITIALIZE:
                # It queued behind the probe that killed the server, so it was never read.
                self.requests.hold(entry)
            else:
                # A client takes "no such method" as its cue to fall back to `initialize`.
                error = self._fail(entry, rpc.METHOD_NOT_FOUND if died_of_probe else code, text)
                if died_of_probe and self.opener is not None:
                    self.opener.note_answer(entry.request, error, self.script)
        for cancellation in self.questions.abandon(text):
            self._downstream.deliver(cancellation)
        self._generation = None

    def detach(self) -> None:
        """It has been closed. Letting go of its instance frees both without the cycle collector."""
        self._upstream = NoUpstream(self._upstream.now())
        self.own, self.opener = OwnRequests(self._upstream), None
        self.before_calls = self.after_calls = ()

    def refuse(self, code: int, text: str, *, listens_too: bool = False) -> None:
        """Answer the held requests with an error."""
        listens = self.requests.take_sent(listens_too=True) if listens_too else []
        self.requests.followers.clear()
        for entry in self.requests.take_held() + listens:
            self._fail(entry, code, text)

    def _fail(self, entry: Open, code: int, text: str) -> Message:
        self._downstream.deliver(error := rpc.error(entry.request.id, code, text))
        self._settle(entry, Outcome.FAILED)
        return error

    def _settle(self, entry: Open, outcome: Outcome) -> None:
        method = entry.request.method
        for tell in self.after_calls if entry.was_sent else ():
            tell(entry.request, outcome)
        if entry.acknowledged:
            self.learn(self.script.with_listens(self.requests.listens))
        if method == rpc.PING or (method == rpc.DISCOVER and outcome is Outcome.ERROR):
            return
        now = self._upstream.now()
        if method != rpc.DISCOVER:
            self.last_active = now
        if not entry.acknowledged:
            record = entry_for(entry.request, entry.began, now, self._generation, outcome)
            self._calls.add(record, was_sent=entry.was_sent)

    def learn(self, script: Script) -> None:
        if script is not self.script:
            self.script = script
            self._downstream.remember(script)
