"""One `Mcp-Session-Id`: which of its open responses carries each message. Ids pass unchanged.

stdio does not say which call a log line or a server's request belongs to. It goes to the only
open POST, else to the GET stream, else to any open POST, else it waits for one of them.
"""

from collections import deque
from collections.abc import Hashable

from mcptop.gateway.http.client import HttpClient
from mcptop.gateway.http.errors import HttpError
from mcptop.gateway.http.exchange import Exchange
from mcptop.gateway.http.stream import Stream
from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.message import Kind, Message
from mcptop.gateway.jsonrpc.renumbering import PROGRESS
from mcptop.gateway.session.log_messages import LOG_MESSAGE
from mcptop.lifecycle.effects import Obstacle

SESSION_HEADER = b"mcp-session-id"
MAX_KEPT, MAX_KEPT_BYTES = 64, 256 * 1024


class LegacyRouter:
    def __init__(self, client: HttpClient, revision: str | None = None) -> None:
        self.client = client
        self.revision = revision
        """None until the handshake has succeeded."""
        self._open: dict[Hashable, tuple[Message, Stream]] = {}
        self._listeners: list[Stream] = []
        self._kept: deque[Message] = deque()

    # From the client.

    def initialize(self, exchange: Exchange, request: Message) -> Stream:
        stream = self.post(exchange, [request], batch=False)
        stream.on_lost = lambda: self.client.close("the client left during its handshake")
        return stream

    def post(self, exchange: Exchange, messages: list[Message], *, batch: bool) -> Stream:
        requests = {m.key: m for m in messages if m.kind is Kind.REQUEST}
        is_repeated = len(requests) < sum(m.kind is Kind.REQUEST for m in messages)
        if is_repeated or not self._open.keys().isdisjoint(requests):
            raise HttpError(400, "a request with this id is still open")
        stream = self.client.open_stream(exchange, batch=batch)
        stream.awaited = len(requests)
        if self.revision is None and self.client.session:
            stream.headers.append((SESSION_HEADER, self.client.session))
        for key, request in requests.items():
            self._open[key] = (request, stream)
        self._hand_over_kept(stream)
        for message in messages:
            self.tell(message)
        return stream

    def tell(self, message: Message) -> None:
        if message.method == rpc.CANCELLED:
            key = rpc.key_of(message.params.get("requestId"))
            if entry := self._open.pop(key, None):
                entry[1].answer(None)
        self.client.send(message)

    def get(self, exchange: Exchange) -> Stream:
        stream = self.client.open_stream(exchange)
        stream.on_lost = lambda: self._listeners.remove(stream)
        self._listeners.append(stream)
        stream.begin_events()
        self._hand_over_kept(stream)
        return stream

    def _hand_over_kept(self, stream: Stream) -> None:
        while self._kept and stream.takes_events:
            stream.emit(self._kept.popleft())

    # From the server.

    def deliver(self, message: Message) -> None:
        if message.kind is Kind.RESPONSE:
            self._on_answer(message)
        elif message.method == PROGRESS:
            if stream := self._stream_with_token(message) or self._stream_for(message):
                stream.emit(message)
        elif stream := self._stream_for(message):
            stream.emit(message)
        else:
            self._keep(message)

    def fail_open_requests(self, text: str) -> None:
        failed, self._open = self._open, {}
        for request, stream in failed.values():
            stream.headers.clear()
            stream.answer(rpc.error(request.id, Obstacle.ENDED, text))

    def _on_answer(self, answer: Message) -> None:
        if (entry := self._open.pop(answer.key, None)) is None:
            return
        request, stream = entry
        if request.method == rpc.INITIALIZE and answer.is_error:
            stream.headers.clear()
        elif request.method == rpc.INITIALIZE:
            self.revision = rpc.text_of(answer.result.get("protocolVersion")) or ""
        stream.answer(answer)

    def _stream_with_token(self, progress: Message) -> Stream | None:
        token = rpc.key_of(progress.params.get("progressToken"))
        for request, stream in self._open.values():
            if stream.is_open and rpc.key_of(request.meta.get("progressToken")) == token:
                return stream
        return None

    def _stream_for(self, message: Message) -> Stream | None:
        listener = self._listeners[-1] if self._listeners else None
        posts = {s: None for _, s in self._open.values() if s.is_open and s.takes_events}
        is_of_a_call = message.kind is Kind.REQUEST or message.method == LOG_MESSAGE
        if listener and not (is_of_a_call and len(posts) == 1):
            return listener
        return next(reversed(posts), None)

    def _keep(self, message: Message) -> None:
        kept = self._kept
        kept.append(message)
        while len(kept) > MAX_KEPT or sum(len(m.line) for m in kept) > MAX_KEPT_BYTES:
            if (dropped := kept.popleft()).kind is Kind.REQUEST:
                text = "the client has no stream open on which to be asked"
                self.client.connection.send(rpc.error(dropped.id, rpc.OVERLOADED, text))
