"""Tracks what a server has asked of its client and still waits for. No I/O.

Legacy MCP opens with `initialize`, and modern MCP is stateless.

A legacy server sends a request. A modern server answers a call with `input_required`, and waits for
the client to retry the call with the input.

Every generation counts its ids from the start again, and a client must never see an id twice. So
the first generation's ids pass unchanged, and the ids of later generations get a prefix.
"""

from collections import deque
from collections.abc import Hashable

from msgspec import Raw

from mcptop.gateway.jsonrpc import ids
from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.message import Message

MAX_OPEN = 4096
RETRY_TIMEOUT = 600.0
"""A retry is awaited for as many seconds as the Python SDK honours a `requestState`."""


class ServerRequests:
    def __init__(self, *, is_resumed: bool) -> None:
        """`is_resumed` says that the client has known a generation of an earlier supervisor."""
        self._has_had_generation = is_resumed
        self._prefix: str | None = None
        self._open: dict[Hashable, tuple[Raw, Raw]] = {}
        """The id that the client sees and the server's own id, by the key of the former."""
        self._retries_due: deque[float] = deque(maxlen=MAX_OPEN)

    def begin(self, generation: int) -> None:
        self._prefix = f"mcptop-{generation}-" if self._has_had_generation else None
        self._has_had_generation = True

    def any_open(self, now: float) -> bool:
        while self._retries_due and self._retries_due[0] <= now:
            self._retries_due.popleft()
        return bool(self._open or self._retries_due)

    def asked(self, request: Message) -> Message:
        """Records a server's request, and returns it as the client is to see it."""
        seen = request if self._prefix is None else request.with_id(self._renamed(request.key))
        if len(self._open) >= MAX_OPEN:
            del self._open[next(iter(self._open))]
        self._open[seen.key] = (seen.id.copy(), request.id.copy())
        return seen

    def withdrawn(self, cancellation: Message) -> Message:
        """Forgets a request, and returns the server's cancellation as the client is to see it."""
        key = cancellation.cancelled_key
        if self._prefix is None:
            self._open.pop(ids.among(key, self._open), None)
        elif self._open.pop(self._renamed(key), None):
            return cancellation.with_param("requestId", self._renamed(key))
        return cancellation

    def answered(self, response: Message) -> Message | None:
        """Returns the client's answer as the server is to see it, or None if the asker has gone."""
        asked = self._open.pop(ids.among(response.key, self._open), None)
        if self._prefix is None or response.key is None:
            return response
        return None if asked is None else response.with_id(asked[1])

    def expect_retry(self, now: float) -> None:
        self._retries_due.append(now + RETRY_TIMEOUT)

    def record_retry(self, request: Message) -> None:
        """Stops waiting for one retry, if this request of the client is a retry."""
        if self._retries_due and {"requestState", "inputResponses"} & request.params.keys():
            self._retries_due.popleft()

    def abandon(self, reason: str) -> list[Message]:
        """Forgets the requests of a generation that has gone, and returns their cancellations."""
        abandoned, self._open = self._open, {}
        self._retries_due.clear()
        return [rpc.cancellation(seen, reason) for seen, _ in abandoned.values()]

    def _renamed(self, key: Hashable) -> str:
        return f"{self._prefix}{key!r}"
