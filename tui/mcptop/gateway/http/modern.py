"""The stateless requests of one host to one server, pooled on one connection.

A process for each request would be slow, and would forget the `requestState` that it had just
issued. Several programs may share a name and their ids collide, so requests are renumbered.
"""

from collections.abc import Hashable
from itertools import count

from mcptop.gateway.http import errors
from mcptop.gateway.http.client import HttpClient
from mcptop.gateway.http.exchange import Exchange
from mcptop.gateway.http.mirrored import MirroredArguments
from mcptop.gateway.http.stream import Stream
from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc import renumbering
from mcptop.gateway.jsonrpc.message import Kind, Message
from mcptop.gateway.session.log_messages import LOG_MESSAGE
from mcptop.lifecycle.effects import Obstacle

_LOG_LEVEL = rpc.META_PREFIX + "logLevel"
_STATUS: dict[Hashable, int] = {
    rpc.METHOD_NOT_FOUND: 404,
    errors.HEADER_MISMATCH: 400,
    errors.MISSING_CAPABILITY: 400,
    errors.UNSUPPORTED_REVISION: 400,
}
_SIGNS_OF_LEGACY = (rpc.METHOD_NOT_FOUND, rpc.INVALID_REQUEST, errors.INVALID_PARAMS)


class ModernRouter:
    def __init__(self, client: HttpClient) -> None:
        self.client = client
        self._open: dict[Hashable, tuple[Message, Stream]] = {}
        self._numbers = count(1)
        self._mirrored = MirroredArguments()
        self._is_modern = False

    @property
    def has_only_probed(self) -> bool:
        """It got nowhere with `server/discover`, and its `initialize` can have the same process."""
        return not (self._is_modern or self._open)

    def post(self, exchange: Exchange, request: Message, meta: rpc.Members) -> Stream:
        self._mirrored.check(request, exchange.headers)
        self._is_modern = self._is_modern or request.method != rpc.DISCOVER
        # A string, so that it cannot clash with the ids of a session that follows a probe.
        number = f"http-{next(self._numbers)}"
        stream = self.client.open_stream(exchange)
        stream.awaited = 1
        stream.on_lost = lambda: self._cancel(number)
        self._open[number] = (request, stream)
        self.client.send(renumbering.numbered(request, number, meta))
        return stream

    def _cancel(self, number: str) -> None:
        if self._open.pop(number, None):
            params = {"requestId": number, "reason": "the client closed its connection"}
            self.client.send(rpc.notification(rpc.CANCELLED, params))

    def deliver(self, message: Message) -> None:
        if message.kind is Kind.NOTIFICATION:
            self._on_notification(message)
        elif message.kind is Kind.REQUEST:
            text = f"a client of {rpc.MODERN_REVISION} takes no requests"
            self.client.connection.send(rpc.error(message.id, rpc.METHOD_NOT_FOUND, text))
        elif entry := self._open.pop(message.key, None):
            self._on_answer(message, *entry)

    def fail_open_requests(self, text: str) -> None:
        failed, self._open = self._open, {}
        for request, stream in failed.values():
            stream.answer(rpc.error(request.id, Obstacle.ENDED, text))

    def _on_answer(self, answer: Message, request: Message, stream: Stream) -> None:
        if answer.is_error:
            code = rpc.error_code(answer)
            # 400 is what a client takes as its cue to fall back to `initialize`.
            is_legacy = request.method == rpc.DISCOVER and code in _SIGNS_OF_LEGACY
            stream.status = 400 if is_legacy else _STATUS.get(code, 200)
        else:
            self._is_modern = True
            if request.method == "tools/list":
                self._mirrored.learn(answer)
        stream.answer(renumbering.restored_answer(answer, request))

    def _on_notification(self, message: Message) -> None:
        if (number := renumbering.number_in(message)) is not None:
            entry = self._open.get(key := rpc.key_of(number))
            if entry and (restored := renumbering.restored_notification(message, entry[0])):
                entry[1].emit(restored)
                if message.method == rpc.CANCELLED:
                    self._open.pop(key, None)
                    entry[1].answer(None)
        elif message.method == LOG_MESSAGE:
            # stdio does not say whose call a log line belongs to. With one call, it is clear.
            calls = [entry for entry in self._open.values() if entry[0].method != rpc.LISTEN]
            if len(calls) == 1 and _LOG_LEVEL in calls[0][0].meta:
                calls[0][1].emit(message)
