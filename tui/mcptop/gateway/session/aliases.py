"""Renames the rare request whose id is already in use. No I/O."""

from collections.abc import Callable, Container, Hashable

from msgspec.structs import replace

from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc import renumbering
from mcptop.gateway.jsonrpc.ids import among
from mcptop.gateway.jsonrpc.message import Kind, Message
from mcptop.gateway.session.client_state import ClientState, JsonObject
from mcptop.gateway.session.requests import MAX_OPEN


class Aliases:
    """Stands between a session and its client once a request has had to be renamed."""

    def __init__(self, free: Callable[[Hashable], None]) -> None:
        self._free = free
        self._requests: dict[Hashable, Message] = {}
        """By alias, until it is answered. A cancelled one stays, since it may yet be."""

    def rename(self, request: Message, alias: int) -> Message:
        if len(self._requests) > MAX_OPEN:
            self._forget(next(iter(self._requests)))
        # Without its payload, which may be large.
        self._requests[alias] = rpc.request(request.id.copy(), request.method)
        return request.with_id(alias)

    def alias_of(self, key: Hashable, open: Container[Hashable]) -> Hashable:
        """None unless a renamed request with this id is open."""
        aliases = (alias for alias, request in self._requests.items() if request.key == key)
        return next((alias for alias in aliases if alias in open), None)

    def restore(self, message: Message) -> Message:
        if not self._requests:
            return message
        if message.kind is Kind.RESPONSE:
            if request := self._forget(among(message.key, self._requests)):
                message = renumbering.restored_answer(message, request)
        elif message.kind is Kind.NOTIFICATION and message.method != renumbering.PROGRESS:
            alias = among(rpc.key_of(renumbering.number_in(message)), self._requests)
            if request := self._requests.get(alias):
                message = renumbering.restored_notification(message, request) or message
        return message

    def restore_state(self, script: ClientState) -> ClientState:
        listens = tuple(map(self._as_the_client_sent, script.listens))
        return replace(script, listens=listens) if self._requests else script

    def _as_the_client_sent(self, listen: JsonObject) -> JsonObject:
        request = self._requests.get(rpc.key_of(rpc.encode(listen.get("id"))))
        return listen if request is None else listen | {"id": rpc.decode(request.id)}

    def _forget(self, alias: Hashable) -> Message | None:
        if request := self._requests.pop(alias, None):
            self._free(alias)
        return request
