"""The requests that mcptop itself makes of a generation. No client sees them or their answers.

A generation is one spawn of a server.

The ids are integers, since some servers turn any other id into 0. They begin far above where
clients count, and skip each id that a client has open. If a client later picks an id that is
`taken`, `aliases.py` renames the client's request.
"""

from collections import deque
from collections.abc import Callable, Container, Hashable

from mcptop.gateway.jsonrpc import ids
from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.message import Message
from mcptop.gateway.session.client_state import ClientState
from mcptop.gateway.session.interfaces import Upstream

OnAnswer = Callable[[Message], None]

FIRST_ID = 900_001
"""Six digits survive a server that keeps numbers as 32-bit floats, or prints them with %g."""
LAST_ID = 2**31 - 1


class OwnRequests:
    def __init__(self, upstream: Upstream, clients_ids: Container[Hashable]) -> None:
        self.taken: set[Hashable] = set()
        """The ids that the server may yet answer, each as a number and as a numeral."""
        self.last_heard = upstream.now()
        """When the server last sent any message."""
        self.last_ping: float | None = None
        self._upstream = upstream
        self._clients_ids = clients_ids
        self._next = FIRST_ID
        self._answered: deque[Hashable] = deque(maxlen=64)
        self._open: dict[Hashable, OnAnswer | None] = {}
        self._awaits_pong = self._answers_pings = False

    def reset(self) -> None:
        """Forgets the open requests, because their generation has gone or a new one begins."""
        for key in self._open:
            self.free(key)
        self._open.clear()
        self._answered.clear()
        self.last_ping = None
        self._awaits_pong = self._answers_pings = False

    def mark_heard(self) -> None:
        self.last_heard = self._upstream.now()

    def detach(self, upstream: Upstream) -> None:
        """Lets go of the instance, which has been closed."""
        self._upstream = upstream
        self.reset()

    def ask(self, method: str, params: object, on_answer: OnAnswer | None) -> None:
        request = rpc.request(self.take_id(), method, params)
        self._open[request.key] = on_answer
        self._upstream.send(request.line)

    def take_id(self) -> int:
        """Returns an id that nobody uses, which is `taken` until it is freed."""
        while ids.among(self._next, self._clients_ids) in self._clients_ids:
            self._next += 1
        id, self._next = self._next, self._next + 1
        self.taken |= {id, str(id)}
        return id

    def free(self, id: Hashable) -> None:
        self.taken -= {id, ids.other_spelling(id)}

    def avoid(self, key: Hashable) -> None:
        """Skips the id of a client's cancelled request, which the server may still answer."""
        number = ids.other_spelling(key) if type(key) is str else key
        if type(number) is int and number < LAST_ID // 2:
            self._next = max(self._next, number + 1)

    def discard_answer(self, key: Hashable) -> None:
        """Swallows the server's answer to a client's request that mcptop has answered already."""
        self.taken |= {key, ids.other_spelling(key)}
        self._open[key] = None

    def awaits(self, answer: Message) -> bool:
        return ids.among(answer.key, self._open) in self._open

    def take_answer(self, answer: Message) -> bool:
        """True if the answer is to one of these requests, and so is for no client."""
        key = ids.among(answer.key, self._open)
        if key not in self._open:
            # Some servers answer twice.
            return ids.among(answer.key, self._answered) in self._answered
        self.free(key)
        self._answered.append(key)
        if on_answer := self._open.pop(key):
            on_answer(answer)
        return True

    def ping(self, state: ClientState) -> None:
        """Sends a ping unless one is open, so that a server which ignores pings gets only one."""
        if not self._awaits_pong:
            self._awaits_pong = True
            self.last_ping = self._upstream.now()
            self.ask(*state.liveness_check(), self._on_pong)

    def silence(self, now: float) -> float:
        """Returns how long a server that used to answer pings has owed one and said nothing."""
        if not self._answers_pings or not self._awaits_pong or self.last_ping is None:
            return 0.0
        return now - max(self.last_ping, self.last_heard)

    def _on_pong(self, answer: Message) -> None:
        self._awaits_pong, self._answers_pings = False, True
