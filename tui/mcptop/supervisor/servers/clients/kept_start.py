"""Keeps a start that its host gave up on, for the host's next try.

A host is the program that launches a server, such as an editor.

A server that takes longer to start than its host waits would be thrown away at every try. So one
such start goes on without a client. If the same host launches the same command and opens in the
same words, it gets that instance, and the answers to the first handshake under its own ids.
"""

from collections import deque
from collections.abc import Callable, Hashable, Sequence

from msgspec import Raw

from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.message import Kind, Message
from mcptop.gateway.session.client_state import ClientState
from mcptop.gateway.session.interfaces import Client, StateHolder
from mcptop.gateway.session.opening import GREETINGS
from mcptop.lifecycle.policy import DEFAULT_START_TIMEOUT
from mcptop.lifecycle.records import READY, STARTING
from mcptop.lifecycle.states import Cause
from mcptop.process.system.identity import identify, is_alive, pid_of
from mcptop.supervisor.servers.instance import Instance
from mcptop.supervisor.servers.launchers import Launcher

WORTH_KEEPING = 2.0
"""A host that leaves within so many seconds has not given up waiting."""
MAX_UNHEARD = 64


class PrivateClient:
    """Is the `Downstream` of a private session. A kept start redirects it to the next client."""

    def __init__(self, client: Client, remember: Callable[[ClientState], None]) -> None:
        self.deliver: Callable[[Message], None] = client.deliver
        self.after_delivery: Callable[[Callable[[], None]], None] = client.after_delivery
        self.remember = remember

    def from_server(self, session: StateHolder, message: Message) -> None:
        self.deliver(message)

    def intercept(self, session: StateHolder, request: Message) -> bool:
        return False

    def holder_of(self, session: StateHolder, request: Message) -> StateHolder | None:
        return session

    def holders(self, session: StateHolder) -> Sequence[StateHolder]:
        return [session]


class KeptStart:
    """Holds the answers to the first try's handshake, and gives them to the second try."""

    def __init__(
        self, instance: Instance, ends: PrivateClient, host: str, greetings: list[Message]
    ) -> None:
        assert instance.record.generation is not None
        self.instance = instance
        self.ends = ends
        self._host = host
        self._generation = instance.record.generation
        self._until = self._generation.since + (
            instance.policy.start_limit or DEFAULT_START_TIMEOUT
        )
        self._greetings = greetings
        self._answers: dict[Hashable, Message] = {}
        self._unheard: deque[Message] = deque(maxlen=MAX_UNHEARD)
        self._new_ids: dict[Hashable, Raw] = {}
        self._deliver: Callable[[Message], None] = self._unheard.append
        ends.deliver, ends.remember = self._from_server, lambda client_state: None

    @staticmethod
    def of(instance: Instance, ends: PrivateClient) -> "KeptStart | None":
        """Returns the start to keep as the client leaves, or None if it is not worth keeping."""
        generation, client = instance.record.generation, instance.client
        if not instance.is_wrapped or generation is None or generation.state is not STARTING:
            return None
        requests = [entry.request for entry in instance.session.requests]
        if instance.session.waiting or instance.now() - generation.since < WORTH_KEEPING:
            return None
        if not requests or any(request.method not in GREETINGS for request in requests):
            return None
        if instance.record.closed:
            return None
        host = identify(client.pid) if client is not None and client.pid else None
        return KeptStart(instance, ends, host, requests) if host and is_alive(host) else None

    @property
    def has_lapsed(self) -> bool:
        """True if the generation has ended, its time is up, or its host has exited."""
        is_running = self._generation.state in (STARTING, READY) and not self.instance.record.closed
        return not is_running or self.instance.now() >= self._until or not is_alive(self._host)

    def give_up(self) -> None:
        reason = "its host gave up on its start, and did not try again"
        self.instance.server.lifecycle.close(self.instance.record, Cause.RELEASED, reason)

    def is_for(self, host: int | None, digest: str) -> bool:
        """True if the same host has launched the same command again."""
        return host == pid_of(self._host) and digest == self.instance.launcher.key.digest

    def expects(self, request: Message) -> bool:
        """True if the request opens the connection as the first try did."""
        return self._twin_of(request) is not None or self._was_refused(request)

    def hand_to(
        self, client: Client, launcher: Launcher, remember: Callable[[ClientState], None]
    ) -> None:
        """Gives the instance to the next try, with what the server has said meanwhile."""
        self.instance.set_client(client)
        self.instance.set_launcher(launcher)
        self._deliver, self.ends.remember = client.deliver, remember
        self.ends.after_delivery = client.after_delivery
        remember(self.instance.session.client_state)
        while self._unheard:
            client.deliver(self._unheard.popleft())

    def _from_server(self, message: Message) -> None:
        if message.kind is Kind.RESPONSE and message.key in self._new_ids:
            self._deliver(message.with_id(self._new_ids.pop(message.key)))
        elif message.kind is Kind.RESPONSE and any(g.key == message.key for g in self._greetings):
            self._answers[message.key] = message
        else:
            self._deliver(message)

    def from_client(self, message: Message) -> None:
        if message.kind is not Kind.REQUEST or not self._takes(message):
            self.instance.session.from_client(message)

    def _takes(self, request: Message) -> bool:
        """True if the request is dealt with here, since the server had it from the first try."""
        if not self._greetings:
            return False
        if self._was_refused(request):
            self._deliver(rpc.error(request.id, rpc.METHOD_NOT_FOUND, "open with initialize"))
        elif (twin := self._twin_of(request)) is None:
            # The client's opening is over, and its ids need no more translating.
            self._greetings.clear()
            return False
        else:
            self._greetings.remove(twin)
            self._new_ids[twin.key] = request.id.copy()
            if answer := self._answers.pop(twin.key, None):
                self._from_server(answer)
        return True

    def _twin_of(self, request: Message) -> Message | None:
        """Returns the first try's request with the same method and parameters, if any."""

        def words(message: Message) -> object:
            return message.method, rpc.decode(message.envelope.get("params"))

        return next((each for each in self._greetings if words(each) == words(request)), None)

    def _was_refused(self, request: Message) -> bool:
        """True if this is a version probe, and the first try had got past its own."""
        methods = [greeting.method for greeting in self._greetings]
        return request.method == rpc.DISCOVER and methods == [rpc.INITIALIZE]
