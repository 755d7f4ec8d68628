"""The requests of one session that have no answer yet. Each is taken out exactly once. No I/O.

A session lasts over restarts, each of which brings a new generation: one spawn of the server.

A request is either *held*, waiting for a generation, or *sent*. A client's notifications must reach
the server in their place among its requests. So a notification that comes while a request is held
waits as that request's *follower*.
"""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator

from msgspec import Struct

from mcptop.gateway.jsonrpc import ids
from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.message import Message

MAX_OPEN = 16384
MAX_HELD_NOTIFICATIONS = 64


class OpenRequest(Struct, eq=False):
    request: Message
    began: float
    was_sent: bool = False
    waited: float = 0.0
    """The seconds for which the request was held, until a generation was ready for it."""
    acknowledged: bool = False
    """True for a listen that the client knows to be open. It outlives generations."""

    @property
    def is_work(self) -> bool:
        """True unless this is a listen, which never ends, or a ping, which some servers ignore."""
        return self.request.method not in (rpc.LISTEN, rpc.PING)

    def mark_wait_over(self, now: float) -> None:
        self.waited = now - self.began

    def mark_sent(self) -> None:
        self.was_sent = True

    def mark_acknowledged(self) -> None:
        self.acknowledged = True


class OpenRequests:
    def __init__(self, listens: Iterable[Message], now: float) -> None:
        """`listens` are those that an earlier supervisor had acknowledged."""
        self.held: dict[Hashable, OpenRequest] = {}
        """The requests that wait for a generation, oldest first."""
        self.sent = {listen.key: OpenRequest(listen, now) for listen in listens}
        for listen in self.sent.values():
            listen.mark_acknowledged()
        self._notifications: deque[Message] = deque(maxlen=MAX_HELD_NOTIFICATIONS)
        """The held notifications that came before every held request."""
        self._followers: deque[tuple[OpenRequest, Message]] = deque(maxlen=MAX_HELD_NOTIFICATIONS)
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
        waiting = [*self._notifications, *(message for _, message in self._followers)]
        return self._held_bytes + sum(len(message.line) for message in waiting)

    @property
    def held_requests(self) -> list[Message]:
        return [entry.request for entry in self.held.values()]

    @property
    def listens(self) -> list[Message]:
        return [entry.request for entry in self.sent.values() if entry.acknowledged]

    def open_handshake(self) -> OpenRequest | None:
        return next((entry for entry in self if entry.request.method == rpc.INITIALIZE), None)

    def find_sent(self, key: Hashable) -> OpenRequest | None:
        """Returns the sent request with this id, however the server has spelt the id."""
        return self.sent.get(ids.among(key, self.sent))

    def add_sent(self, entry: OpenRequest) -> None:
        self.sent[entry.request.key] = entry

    def hold(self, entry: OpenRequest) -> None:
        self.held[entry.request.key] = entry
        self._held_bytes += len(entry.request.line)

    def hold_again(self, matches: Callable[[OpenRequest], bool]) -> None:
        """Moves the matching sent requests to the front of the held ones."""
        for entry in self.take_sent(matches) + self.take_held():
            self.hold(entry)

    def take(self, key: Hashable) -> OpenRequest | None:
        if key not in self.held:
            return self.sent.pop(key, None)
        self._held_bytes -= len(self.held[key].request.line)
        return self.held.pop(key)

    def cancel(self, key: Hashable) -> OpenRequest | None:
        """Takes a request out. The followers of a held request go on waiting without it."""
        was_held, entry = key in self.held, self.take(key)
        if entry and was_held:
            for notification in self.take_followers(entry):
                self.hold_notification(notification)
        return entry

    def take_held(self) -> list[OpenRequest]:
        held, self.held, self._held_bytes = self.held, {}, 0
        return list(held.values())

    def take_sent(self, matches: Callable[[OpenRequest], bool]) -> list[OpenRequest]:
        keys = [key for key, entry in self.sent.items() if matches(entry)]
        return [self.sent.pop(key) for key in keys]

    def hold_notification(self, notification: Message) -> None:
        if self.held:
            self.add_follower(next(reversed(self.held.values())), notification)
        else:
            self._notifications.append(notification)

    def take_notifications(self) -> list[Message]:
        """Takes the held notifications that follow no request."""
        taken = list(self._notifications)
        self._notifications.clear()
        return taken

    def add_follower(self, entry: OpenRequest, notification: Message) -> None:
        self._followers.append((entry, notification))

    def take_followers(self, entry: OpenRequest) -> list[Message]:
        taken = [pair for pair in self._followers if pair[0] is entry]
        for pair in taken:
            self._followers.remove(pair)
        return [notification for _, notification in taken]

    def drop_followers(self) -> None:
        self._followers.clear()
