"""The requests of one session that have no answer yet. Each leaves here exactly once. No I/O."""

from collections import deque
from collections.abc import Hashable, Iterator

from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.message import Message

MAX_OPEN = 16384
MAX_HELD_NOTIFICATIONS = 64


class OpenRequest:
    __slots__ = ("acknowledged", "began", "request", "was_sent")

    def __init__(self, request: Message, began: float) -> None:
        self.request = request
        self.began = began
        self.was_sent = False
        self.acknowledged = False
        """A listen that the client knows to be open. It outlives generations."""


class OpenRequests:
    def __init__(self) -> None:
        self.held: dict[Hashable, OpenRequest] = {}
        """Never written to any server, oldest first."""
        self.sent: dict[Hashable, OpenRequest] = {}
        self.notifications: deque[Message] = deque(maxlen=MAX_HELD_NOTIFICATIONS)
        """Those that came before every held request."""
        self.followers: deque[tuple[OpenRequest, Message]] = deque(maxlen=MAX_HELD_NOTIFICATIONS)
        """The other notifications, each with the request that it must not overtake."""
        self._held_bytes = 0

    def __contains__(self, key: Hashable) -> bool:
        return key in self.sent or key in self.held

    def __iter__(self) -> Iterator[OpenRequest]:
        return iter([*self.sent.values(), *self.held.values()])

    @property
    def is_full(self) -> bool:
        return len(self.sent) + len(self.held) >= MAX_OPEN

    @property
    def held_bytes(self) -> int:
        if not (self.notifications or self.followers):
            return self._held_bytes
        waiting = [*self.notifications, *(message for _, message in self.followers)]
        return self._held_bytes + sum(len(message.line) for message in waiting)

    @property
    def listens(self) -> list[Message]:
        return [entry.request for entry in self.sent.values() if entry.acknowledged]

    @property
    def any_call_sent(self) -> bool:
        """Neither a listen nor a ping is work, and some servers never answer pings."""
        return any(e.request.method not in (rpc.LISTEN, rpc.PING) for e in self.sent.values())

    def hold(self, entry: OpenRequest) -> None:
        self.held[entry.request.key] = entry
        self._held_bytes += len(entry.request.line)

    def hold_notification(self, message: Message) -> None:
        if self.held:
            self.followers.append((next(reversed(self.held.values())), message))
        else:
            self.notifications.append(message)

    def take_followers(self, entry: OpenRequest) -> list[Message]:
        taken = [pair for pair in self.followers if pair[0] is entry]
        for pair in taken:
            self.followers.remove(pair)
        return [message for _, message in taken]

    def take(self, key: Hashable) -> OpenRequest | None:
        if (entry := self.held.pop(key, None)) is None:
            return self.sent.pop(key, None)
        self._held_bytes -= len(entry.request.line)
        return entry

    def take_held(self) -> list[OpenRequest]:
        held, self.held, self._held_bytes = self.held, {}, 0
        return list(held.values())

    def take_sent(self, *, listens_too: bool) -> list[OpenRequest]:
        keys = [key for key, entry in self.sent.items() if listens_too or not entry.acknowledged]
        return [self.sent.pop(key) for key in keys]
