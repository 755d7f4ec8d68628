"""Random crashes, sleeps and cancellations: one answer each, and no request runs twice."""

import gc
import weakref
from collections import Counter
from itertools import count, pairwise

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.message import Kind
from mcptop.gateway.session.calls import CallLog
from mcptop.gateway.session.client_state import ClientState, own_client_state
from mcptop.gateway.session.interfaces import NoUpstream
from mcptop.gateway.session.session import Session
from mcptop.gateway.sharing.switchboard import Member, Switchboard

picks = st.integers(0, 7)


class Server(NoUpstream):
    """Stands in for an instance and its generations."""

    def __init__(self):
        self.alive = self.reading = False
        self.inbox, self.runs = [], Counter()
        self.greeted = False
        self.timers, self.ran_on, self.number = [], {}, 0

    def now(self):
        return 0.0

    def on_request(self, request):
        self.announced = request.key, self.number

    def send(self, line):
        if not self.reading:
            return False
        message = rpc.parse(line)
        if message.kind is Kind.REQUEST:
            self.inbox.append(message)
        if message.method == "tools/call":
            assert self.greeted, "a call reached a generation before its handshake"
            assert self.announced == (message.key, self.number), "no monitor heard of this call"
            self.runs[name := rpc.decode(message.params["name"])] += 1
            self.ran_on[name] = self.number
        return True

    def call_later(self, seconds, callback):
        self.timers.append(callback)

    def handshake_failed(self, reason):
        raise AssertionError(reason)

    def warn(self, message):
        raise AssertionError(message)


class Client:
    backlog = 0

    def __init__(self):
        self.ids = count()
        self.open, self.cancelled, self.answers = {}, set(), Counter()
        self.made, self.refused, self.told_after = [], set(), []

    def deliver(self, message):
        if message.kind is Kind.RESPONSE:
            self.answers[message.key] += 1
            name = self.open.pop(message.key, None)
            if name and not message.is_error:
                assert rpc.decode(message.result["ran"]) == name, "it got another's answer"
            if name and message.is_error and "earlier calls had set up" in message.error_text:
                self.told_after.append(len(self.made))
            if rpc.error_code(message) == rpc.STATE_LOST:
                self.refused.add(name)

    def from_server(self, session, message):
        self.deliver(message)

    def intercept(self, session, request):
        return False

    def remember(self, script): ...

    def after_delivery(self, callback):
        callback()

    def holder_of(self, session, request):
        return session

    def holders(self, session):
        return [session]


class Relay(RuleBasedStateMachine):
    @initialize(shared=st.booleans(), revision=st.sampled_from(["2025-11-25", "2026-07-28"]))
    def connect(self, shared, revision):
        self.server, self.revision = Server(), revision
        self.numbers, self.names, self.never_sent = count(1), count(), set()
        self.clients = [Client() for _ in range(3 if shared else 1)]
        if shared:
            board = Switchboard(lambda revision: None)
            self.session = Session(self.server, board, CallLog(), own_client_state(revision))
            board.attach_primary(self.session)
        else:
            self.session = Session(self.server, self.clients[0], CallLog(), ClientState())
        for client in self.clients:
            client.send = self.session.from_client
            if shared:
                board.join(member := Member(client, ClientState(), client.remember))
                client.send = lambda message, member=member: board.from_client(member, message)
            client.open["hello"] = None
            client.send(rpc.request("hello", *own_client_state(revision).greeting()))
        self.settle()

    def settle(self):
        if not (self.server.reading and self.session.phase.name != "HOLDING"):
            self.crash()
        self.start()
        while self.server.inbox or self.server.timers:
            self.answer(0)
            self.wait()

    @rule()
    def wait(self):
        while self.server.timers:
            self.server.timers.pop()()

    @rule(who=picks)
    def call(self, who):
        client = self.clients[who % len(self.clients)]
        id, name = next(client.ids), f"call-{next(self.names)}"
        client.open[id] = name
        client.made.append(name)
        client.send(rpc.request(id, "tools/call", {"name": name}))

    @rule(who=picks, which=picks)
    def cancel(self, who, which):
        client = self.clients[who % len(self.clients)]
        if client.open:
            id = list(client.open)[which % len(client.open)]
            if not self.server.runs[name := client.open.pop(id)]:
                self.never_sent.add(name)
            client.cancelled.add(id)
            client.send(rpc.notification(rpc.CANCELLED, {"requestId": id}))

    @rule()
    def start(self):
        if not self.server.alive:
            self.server.alive = self.server.reading = True
            self.server.number = next(self.numbers)
            self.session.open(self.server.number)

    @rule(which=picks)
    def answer(self, which):
        if self.server.inbox:
            request = self.server.inbox.pop(which % len(self.server.inbox))
            self.server.greeted |= request.method in (rpc.INITIALIZE, rpc.DISCOVER)
            result = {"protocolVersion": self.revision, "ran": request.params.get("name")}
            self.session.from_server(rpc.result(request.id, result))

    @rule()
    def die_unnoticed(self):
        self.server.reading = False

    @rule()
    def crash(self):
        self.server.alive = self.server.reading = self.server.greeted = False
        self.server.inbox.clear()
        self.session.lost("crashed")

    @rule()
    def sleep(self):
        if self.session.open_work is None:
            answers = [client.answers.total() for client in self.clients]
            self.crash()
            assert [client.answers.total() for client in self.clients] == answers

    @rule()
    def drain(self):
        self.session.hold()

    @rule()
    def trip(self):
        if not self.server.alive:
            self.session.refuse(-31001, "open")

    @invariant()
    def nothing_happens_twice(self):
        assert max(self.server.runs.values(), default=0) <= 1
        assert not any(self.server.runs[name] for name in self.never_sent)
        assert all(max(client.answers.values(), default=0) <= 1 for client in self.clients)

    @invariant()
    def no_call_meets_a_new_generation_unless_its_client_was_told_before_sending_it(self):
        for client in self.clients:
            assert not client.refused & self.server.ran_on.keys()
            ran_on = map(self.server.ran_on.get, client.made)
            runs = [(index, number) for index, number in enumerate(ran_on) if number]
            for (earlier, old), (later, new) in pairwise(runs):
                assert old == new or any(earlier < told <= later for told in client.told_after)

    def teardown(self):
        if hasattr(self, "session"):
            self.settle()
            self.nothing_happens_twice()
            for client in self.clients:
                assert client.open == {}
                asked = set(range(next(client.ids))) - client.cancelled
                assert all(client.answers[id] == 1 for id in asked)
            assert list(self.session.requests) == []


TestRelay = Relay.TestCase
TestRelay.settings = settings(max_examples=max(settings().max_examples, 150))


def test_a_listen_that_is_cancelled_during_the_replay_stays_cancelled():
    listen = rpc.request("ear", rpc.LISTEN, {"notifications": {"toolsListChanged": True}})
    server, state = Server(), own_client_state(rpc.MODERN_REVISION).with_listens([listen])
    session, server.reading = Session(server, Client(), CallLog(), state), True
    session.open(1)
    session.from_client(rpc.cancellation("ear"))
    session.from_server(rpc.result(server.inbox.pop().id, {}))
    assert (session.phase.name, session.client_state.listens, server.inbox) == ("RELAYING", (), [])


def test_a_closed_session_and_its_instance_are_freed_without_the_cycle_collector():
    server = Server()
    server.session = Session(server, Client(), CallLog(), own_client_state("2025-11-25"))
    server.session.open(1)
    server.session.lost("crashed")
    server.session.close("closed", listens_too=True)
    alive = [weakref.ref(server), weakref.ref(server.session)]
    gc.disable()
    try:
        del server
        assert [each() for each in alive] == [None, None]
    finally:
        gc.enable()
