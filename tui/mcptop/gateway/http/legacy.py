"""Routes a server's messages to the open responses of one legacy session. Ids pass unchanged.

An answer goes to the POST of its request, and progress to the POST with its token. But stdio does
not say which call a log line or a server's request belongs to. Such a message goes to the only open
POST, else to the GET stream, else to any open POST. If nothing is open, it is queued.
"""

from collections import deque
from collections.abc import Hashable

from mcptop.gateway.http.client import HttpClient
from mcptop.gateway.http.errors import HttpError
from mcptop.gateway.http.exchange import Exchange
from mcptop.gateway.http.stream import Stream
from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.message import Kind, Message
from mcptop.lifecycle.effects import Obstacle

SESSION_HEADER = b"mcp-session-id"
MAX_QUEUED, MAX_QUEUED_BYTES = 64, 256 * 1024


class LegacyRouter:
    def __init__(self, client: HttpClient, revision: str | None = None) -> None:
        self.client = client
        self.revision = revision
        """The session's revision, or None until the handshake has succeeded."""
        self._open: dict[Hashable, tuple[Message, Stream]] = {}
        """Each unanswered request by its key, with the stream for its answer."""
        self._listeners: list[Stream] = []
        """The open GET streams, the newest last."""
        self._queued: deque[Message] = deque()

    # From the client.

    def post(self, exchange: Exchange, messages: list[Message], *, batch: bool) -> Stream:
        """Sends the messages of a POST with requests, and returns the stream for the answers."""
        requests = {m.key: m for m in messages if m.kind is Kind.REQUEST}
        is_repeated = len(requests) < sum(m.kind is Kind.REQUEST for m in messages)
        if is_repeated or not self._open.keys().isdisjoint(requests):
            raise HttpError(400, "a request with this id is still open")
        stream = self.client.open_stream(
            exchange, self._on_post_lost, awaited=len(requests), batch=batch
        )
        if self.revision is None and self.client.session_id:
            stream.set_headers((SESSION_HEADER, self.client.session_id))
        for key, request in requests.items():
            self._open[key] = (request, stream)
        self._send_queued(stream)
        for message in messages:
            self.send(message)
        return stream

    def send(self, message: Message) -> None:
        if message.method == rpc.CANCELLED:
            _, stream = self._open.pop(message.cancelled_key, (None, None))
            if stream is not None:
                stream.answer(None)
        self.client.send(message)

    def get(self, exchange: Exchange) -> Stream:
        """Returns a stream for the messages that belong to no request."""
        stream = self.client.open_stream(exchange, self._listeners.remove, awaited=0)
        self._listeners.append(stream)
        stream.begin_events()
        self._send_queued(stream)
        return stream

    def _on_post_lost(self, stream: Stream) -> None:
        if self.revision is None:
            self.client.close("the client left during its handshake")

    def _send_queued(self, stream: Stream) -> None:
        while self._queued and stream.takes_events:
            stream.emit(self._queued.popleft())

    # From the server.

    def deliver(self, message: Message) -> None:
        if message.kind is Kind.RESPONSE:
            self._on_answer(message)
        elif message.method == rpc.PROGRESS:
            if stream := self._stream_with_token(message) or self._stream_for(message):
                stream.emit(message)
        elif stream := self._stream_for(message):
            stream.emit(message)
        else:
            self._queue(message)

    def stream_of(self, answer: Message) -> Stream | None:
        return self._open[answer.key][1] if answer.key in self._open else None

    def fail_open_requests(self, text: str) -> None:
        failed, self._open = self._open, {}
        for request, stream in failed.values():
            stream.set_headers()
            stream.answer(rpc.error(request.id, Obstacle.ENDED, text))

    def _on_answer(self, answer: Message) -> None:
        if answer.key not in self._open:
            return
        request, stream = self._open.pop(answer.key)
        if request.method == rpc.INITIALIZE and answer.is_error:
            stream.set_headers()
        elif request.method == rpc.INITIALIZE:
            self.revision = rpc.text_of(answer.result.get("protocolVersion")) or ""
        stream.answer(answer)

    def _stream_with_token(self, progress: Message) -> Stream | None:
        token = rpc.key_of(progress.params.get(rpc.PROGRESS_TOKEN))
        for request, stream in self._open.values():
            if stream.is_open and rpc.key_of(request.meta.get(rpc.PROGRESS_TOKEN)) == token:
                return stream
        return None

    def _stream_for(self, message: Message) -> Stream | None:
        listener = self._listeners[-1] if self._listeners else None
        posts = {s: None for _, s in self._open.values() if s.is_open and s.takes_events}
        is_of_a_call = message.kind is Kind.REQUEST or message.method == rpc.LOG_MESSAGE
        if listener and not (is_of_a_call and len(posts) == 1):
            return listener
        return next(reversed(posts), None)

    def _queue(self, message: Message) -> None:
        """Queues a message for the next stream. A request that no longer fits gets an error."""
        queued = self._queued
        queued.append(message)
        while len(queued) > MAX_QUEUED or sum(len(m.line) for m in queued) > MAX_QUEUED_BYTES:
            dropped = queued.popleft()
            if dropped.kind is Kind.REQUEST:
                text = "the client has no stream open on which to be asked"
                self.client.connection.send(rpc.error(dropped.id, rpc.OVERLOADED, text))
