"""The switchboard of a pool: several wrapped clients on one process. No I/O.

A pool is a group of clients that each launched the same server through `mcptop run`, and are given
one process between them. A switchboard joins many clients to one session.

Unlike a shared server, a pool's server may send requests to its clients. Such a request goes to the
only client with a call in flight, and is refused if there is no such client. `roots/list` also ties
the pool to the client that is asked: from then on, the pool serves only clients with the same
roots.
"""

from collections.abc import Callable, Hashable

from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.lenient_json import digest
from mcptop.gateway.jsonrpc.message import Kind, Message
from mcptop.gateway.session.session import Session
from mcptop.gateway.sharing.switchboard import Member, Switchboard

ROOTS = "roots/list"
ROOTS_CHANGED = "notifications/roots/list_changed"
NOBODY_TO_ASK = "a pooled server can ask only while exactly one client has a call in flight"


def roots_in(answer: Message) -> str:
    """Returns a digest that is equal for two answers to `roots/list` with the same roots."""
    return "refused" if answer.is_error else digest(rpc.decode(answer.result.get("roots")))


class PoolSwitchboard(Switchboard):
    def __init__(self, on_roots_asked: Callable[[], None]) -> None:
        super().__init__(lambda revision: self.primary)
        self.roots: Message | None = None
        """The answer to `roots/list` that the server has been given."""
        self.roots_owner: Member | None = None
        """The member that is asked for the roots, or whose roots the server has."""
        self._on_roots_asked = on_roots_asked
        self._asked: dict[Hashable, tuple[Member, Message]] = {}
        """Each open request of the server, with the member that was asked."""

    def give_roots_to(self, member: Member | None) -> None:
        self.roots_owner = member

    def session_for(self, revision: str | None) -> Session:
        return self.primary

    def current_session(self, member: Member) -> Session:
        return self.primary

    def leave(self, member: Member) -> None:
        for key, (asked, request) in list(self._asked.items()):
            if asked is member:
                self._asked.pop(key, None)
                self._refuse(request, "the client that was asked has left")
        if member is self.roots_owner:
            self.roots_owner = None
        super().leave(member)

    def from_client(self, member: Member, message: Message) -> None:
        if message.kind is Kind.RESPONSE:
            self._on_answer(member, message)
        elif message.method != ROOTS_CHANGED:
            super().from_client(member, message)
        elif self.members == [member]:
            self.roots, self.roots_owner = None, member
            self.primary.from_client(message)
        elif member is self.roots_owner:
            self.roots_owner = None

    def _on_answer(self, member: Member, answer: Message) -> None:
        asked, request = self._asked.get(answer.key, (None, answer))
        if asked is member:
            del self._asked[answer.key]
            if request.method == ROOTS:
                self.roots = answer
            self.primary.from_client(answer)

    def from_server(self, session: Session, message: Message) -> None:
        key = message.cancelled_key if message.method == rpc.CANCELLED else None
        if key in self._asked:
            self._asked.pop(key)[0].client.deliver(message)
        else:
            super().from_server(session, message)

    def on_server_request(self, session: Session, message: Message) -> None:
        callers = self.callers(session)
        asked = next(iter(callers)) if len(callers) == 1 else None
        if message.method == ROOTS:
            self._on_roots_asked()
            if self.roots is not None:
                session.from_client(self.roots.with_id(message.id))
                return
            # Many servers ask right after the handshake, when nobody is calling.
            candidates = [member for member in self.members if member in callers or not callers]
            self.roots_owner = self.roots_owner or next(iter(candidates), None)
            asked = self.roots_owner if callers <= {self.roots_owner} else None
        if asked is None:
            self._refuse(message, NOBODY_TO_ASK)
        else:
            self._asked[message.key] = (asked, message)
            asked.client.deliver(message)

    def _refuse(self, request: Message, text: str) -> None:
        self.primary.from_client(rpc.error(request.id, rpc.METHOD_NOT_FOUND, text))
