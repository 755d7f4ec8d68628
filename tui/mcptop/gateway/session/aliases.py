"""Gives another id, an *alias*, to the rare request whose own id is in use. No I/O.

The id may be that of one of mcptop's own requests, or of another open request of the same client.
Every other request reaches a private server unchanged.
"""

from collections.abc import Container, Hashable

from msgspec.structs import replace

from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc import renumbering
from mcptop.gateway.jsonrpc.ids import among
from mcptop.gateway.jsonrpc.message import Kind, Message
from mcptop.gateway.session.client_state import ClientState, JsonObject
from mcptop.gateway.session.own_requests import OwnRequests
from mcptop.gateway.session.requests import MAX_OPEN


class Aliases:
    def __init__(self, own: OwnRequests) -> None:
        self._own = own
        self._requests: dict[Hashable, Message] = {}
        """Each renamed request by its alias. A cancelled request stays, as it may yet be answered.
        """

    def rename(self, request: Message) -> Message:
        """Returns the request as the server is to see it."""
        alias = self._own.take_id()
        if len(self._requests) > MAX_OPEN:
            self._forget(next(iter(self._requests)))
        # The payload may be large, and is not needed to restore the id.
        self._requests[alias] = rpc.request(request.id.copy(), request.method)
        return request.with_id(alias)

    def alias_of(self, key: Hashable, open: Container[Hashable]) -> Hashable:
        """Returns the alias in `open` of the request that the client knows as `key`, or None."""
        aliases = (alias for alias, request in self._requests.items() if request.key == key)
        return next((alias for alias in aliases if alias in open), None)

    def restore(self, message: Message) -> Message:
        """Returns a server's message as the client is to see it."""
        if not self._requests:
            return message
        if message.kind is Kind.RESPONSE:
            if request := self._forget(among(message.key, self._requests)):
                message = renumbering.restored_answer(message, request)
        elif message.kind is Kind.NOTIFICATION and message.method != rpc.PROGRESS:
            alias = among(rpc.key_of(renumbering.number_in(message)), self._requests)
            if request := self._requests.get(alias):
                message = renumbering.restored_notification(message, request) or message
        return message

    def restore_state(self, state: ClientState) -> ClientState:
        """Returns the state with the client's own id in each listen."""
        listens = tuple(map(self._as_the_client_sent, state.listens))
        return replace(state, listens=listens) if self._requests else state

    def _as_the_client_sent(self, listen: JsonObject) -> JsonObject:
        request = self._requests.get(rpc.key_of(rpc.encode(listen.get("id"))))
        return listen if request is None else listen | {"id": rpc.decode(request.id)}

    def _forget(self, alias: Hashable) -> Message | None:
        if request := self._requests.pop(alias, None):
            self._own.free(alias)
        return request
