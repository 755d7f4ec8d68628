"""Routes a server's messages to the stateless requests of one host, which share one connection.

A host is a client program, known here only by the name in its `clientInfo`.

A process for each request would be slow, and would forget the `requestState` that it had just
issued. Several programs may share a host's name, and their ids would collide, so requests are
renumbered.
"""

from collections.abc import Hashable
from itertools import count

from mcptop.gateway.http.client import HttpClient
from mcptop.gateway.http.exchange import Exchange
from mcptop.gateway.http.mirrored import MirroredArguments
from mcptop.gateway.http.stream import Stream
from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc import renumbering
from mcptop.gateway.jsonrpc.message import Kind, Message
from mcptop.lifecycle.effects import Obstacle

_LOG_LEVEL = rpc.META_PREFIX + "logLevel"
_STATUS: dict[Hashable, int] = {
    rpc.METHOD_NOT_FOUND: 404,
    rpc.HEADER_MISMATCH: 400,
    rpc.MISSING_CAPABILITY: 400,
    rpc.UNSUPPORTED_REVISION: 400,
}
"""The HTTP status that the specification demands for each of these error codes."""
_SIGNS_OF_LEGACY = (rpc.METHOD_NOT_FOUND, rpc.INVALID_REQUEST, rpc.INVALID_PARAMS)


class ModernRouter:
    def __init__(self, client: HttpClient, *, is_modern: bool) -> None:
        """`is_modern` says that the server has answered this host's stateless requests before."""
        self.client = client
        self._open: dict[Hashable, tuple[Message, Stream]] = {}
        """Each unanswered request by its number, with the stream for its answer."""
        self._numbers = count(1)
        self._mirrored = MirroredArguments()
        self._is_modern = is_modern

    @property
    def has_only_probed(self) -> bool:
        """True if the client has only had `server/discover` refused, and may yet initialize."""
        return not (self._is_modern or self._open)

    def post(self, exchange: Exchange, request: Message) -> Stream:
        """Sends a request to the server, and returns the stream for the answer."""
        self._mirrored.check(request, exchange.headers)
        self._is_modern = self._is_modern or request.method != rpc.DISCOVER
        # The id is a string, so that it cannot clash with those of a session that follows a probe.
        number = f"http-{next(self._numbers)}"
        stream = self.client.open_stream(exchange, lambda _: self._cancel(number), awaited=1)
        self._open[number] = (request, stream)
        self.client.send(renumbering.numbered(request, number))
        return stream

    def _cancel(self, number: str) -> None:
        if self._open.pop(number, None):
            self.client.send(rpc.cancellation(number, "the client closed its connection"))

    def deliver(self, message: Message) -> None:
        if message.kind is Kind.NOTIFICATION:
            self._on_notification(message)
        elif message.kind is Kind.REQUEST:
            text = f"a client of {rpc.MODERN_REVISION} takes no requests"
            self.client.connection.send(rpc.error(message.id, rpc.METHOD_NOT_FOUND, text))
        elif entry := self._open.pop(message.key, None):
            self._on_answer(message, *entry)

    def stream_of(self, answer: Message) -> Stream | None:
        return self._open[answer.key][1] if answer.key in self._open else None

    def fail_open_requests(self, text: str) -> None:
        failed, self._open = self._open, {}
        for request, stream in failed.values():
            stream.answer(rpc.error(request.id, Obstacle.ENDED, text))

    def _on_answer(self, answer: Message, request: Message, stream: Stream) -> None:
        status = 200
        if answer.is_error:
            code = rpc.error_code(answer)
            # 400 is what a client takes as its cue to fall back to `initialize`.
            is_legacy = request.method == rpc.DISCOVER and code in _SIGNS_OF_LEGACY
            status = 400 if is_legacy else _STATUS.get(code, 200)
        else:
            self._is_modern = True
            if request.method == "tools/list":
                self._mirrored.learn(answer)
        stream.answer(renumbering.restored_answer(answer, request), status)

    def _on_notification(self, message: Message) -> None:
        number = renumbering.number_in(message)
        key = rpc.key_of(number)
        if key in self._open:
            request, stream = self._open[key]
            if restored := renumbering.restored_notification(message, request):
                stream.emit(restored)
                if message.method == rpc.CANCELLED:
                    del self._open[key]
                    stream.answer(None)
        elif number is None and message.method == rpc.LOG_MESSAGE:
            # stdio does not say whose call a log line belongs to. With one call, that is clear.
            calls = [entry for entry in self._open.values() if entry[0].method != rpc.LISTEN]
            if len(calls) == 1:
                [(request, stream)] = calls
                if _LOG_LEVEL in request.meta:
                    stream.emit(message)
