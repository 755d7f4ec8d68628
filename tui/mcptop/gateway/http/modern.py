"""The stateless requests of one host to one server, pooled on one connection.

A process for each request would be slow, and would forget the `requestState` that it had just
issued. Several programs may share a name and their ids collide, so each request gets a number,
which is its id and its progress token as far as the server knows.
"""

from collections.abc import Hashable
from itertools import count

from msgspec import Raw

from mcptop.gateway import message as rpc
from mcptop.gateway.http import refusal
from mcptop.gateway.http.client import HttpClient
from mcptop.gateway.http.exchange import Exchange
from mcptop.gateway.http.mirrored import MirroredArguments
from mcptop.gateway.http.stream import Stream
from mcptop.gateway.message import Kind, Message
from mcptop.lifecycle.effects import Obstacle

_LOG_LEVEL = rpc.META_PREFIX + "logLevel"
_STATUS: dict[Hashable, int] = {
    rpc.METHOD_NOT_FOUND: 404,
    refusal.HEADER_MISMATCH: 400,
    refusal.MISSING_CAPABILITY: 400,
    refusal.UNSUPPORTED_REVISION: 400,
}
_SIGNS_OF_LEGACY = (rpc.METHOD_NOT_FOUND, rpc.INVALID_REQUEST, refusal.INVALID_PARAMS)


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
        if "progressToken" in meta:
            request = request.with_meta("progressToken", number)
        self.client.send(request.with_id(number))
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
            code = rpc.key_of(rpc.members(answer.envelope.get("error")).get("code"))
            # 400 is what a client takes as its cue to fall back to `initialize`.
            is_legacy = request.method == rpc.DISCOVER and code in _SIGNS_OF_LEGACY
            stream.status = 400 if is_legacy else _STATUS.get(code, 200)
        else:
            self._is_modern = True
            if request.method == "tools/list":
                self._mirrored.learn(answer)
            elif request.method == rpc.LISTEN and rpc.META_SUBSCRIPTION in answer.meta:
                answer = answer.with_meta(rpc.META_SUBSCRIPTION, request.id)
        stream.answer(answer.with_id(request.id))

    def _entry(self, number: Raw | None) -> tuple[Message, Stream] | None:
        return self._open.get(rpc.key_of(number))

    def _on_notification(self, message: Message) -> None:
        if message.method == "notifications/progress":
            entry = self._entry(message.params.get("progressToken"))
            if entry and (token := entry[0].meta.get("progressToken")):
                entry[1].emit(message.with_param("progressToken", token))
        elif message.method == rpc.CANCELLED:
            number = message.params.get("requestId")
            if (entry := self._entry(number)) and entry[0].method == rpc.LISTEN:
                del self._open[rpc.key_of(number)]
                entry[1].emit(message.with_param("requestId", entry[0].id))
                entry[1].answer(None)
        elif rpc.META_SUBSCRIPTION in (meta := message.meta):
            if entry := self._entry(meta[rpc.META_SUBSCRIPTION]):
                entry[1].emit(message.with_meta(rpc.META_SUBSCRIPTION, entry[0].id))
        elif message.method == "notifications/message":
            # stdio does not say whose call a log line belongs to. With one call, it is clear.
            calls = [entry for entry in self._open.values() if entry[0].method != rpc.LISTEN]
            if len(calls) == 1 and _LOG_LEVEL in calls[0][0].meta:
                calls[0][1].emit(message)
