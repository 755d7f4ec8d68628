"""What a server has asked of its client and still waits for. No I/O."""

from collections import deque
from collections.abc import Hashable

from msgspec import Raw

from mcptop.gateway.jsonrpc import ids
from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.message import Message

MAX_OPEN = 4096
RETRY_PATIENCE = 600.0
"""How long the Python SDK honours a `requestState`."""


class Questions:
    """Legacy servers send requests; modern ones answer `input_required` and await a retry.

    Every generation counts its ids from the start again, and a client must never see one twice.
    So the first generation's ids pass unchanged, and later ones get a prefix.
    """

    def __init__(self) -> None:
        self.prefix: str | None = None
        self._open: dict[Hashable, tuple[Raw, Raw]] = {}
        """By the id that the client sees: that id, and the server's own."""
        self._retries_due: deque[float] = deque(maxlen=MAX_OPEN)

    def any_open(self, now: float) -> bool:
        while self._retries_due and self._retries_due[0] <= now:
            self._retries_due.popleft()
        return bool(self._open or self._retries_due)

    def asked(self, request: Message) -> Message:
        """The server's request, as the client is to see it."""
        seen = request if self.prefix is None else request.with_id(self._renamed(request.key))
        if len(self._open) >= MAX_OPEN:
            del self._open[next(iter(self._open))]
        self._open[seen.key] = (seen.id.copy(), request.id.copy())
        return seen

    def withdrawn(self, cancellation: Message) -> Message:
        key = rpc.key_of(cancellation.params.get("requestId"))
        if self.prefix is None:
            self._open.pop(ids.among(key, self._open), None)
        elif self._open.pop(self._renamed(key), None):
            return cancellation.with_param("requestId", self._renamed(key))
        return cancellation

    def answered(self, response: Message) -> Message | None:
        """The client's answer, as the server is to see it. None if its asker has gone."""
        asked = self._open.pop(ids.among(response.key, self._open), None)
        if self.prefix is None or response.key is None:
            return response
        return None if asked is None else response.with_id(asked[1])

    def input_required(self, now: float) -> None:
        self._retries_due.append(now + RETRY_PATIENCE)

    def note_retry(self, request: Message) -> None:
        if self._retries_due and {"requestState", "inputResponses"} & request.params.keys():
            self._retries_due.popleft()

    def abandon(self, reason: str) -> list[Message]:
        """The generation has gone. Returns the cancellations for the client."""
        abandoned, self._open = self._open, {}
        self._retries_due.clear()
        return [
            rpc.notification(rpc.CANCELLED, {"requestId": seen, "reason": reason})
            for seen, _ in abandoned.values()
        ]

    def _renamed(self, key: Hashable) -> str:
        return f"{self.prefix}{key!r}"
