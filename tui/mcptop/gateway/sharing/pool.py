"""The switchboard of a pool: one session, whose server may ask its clients things. No I/O.

A question goes to the only client with a call in flight, or is refused. `roots/list` also ties the
pool to the client that is asked: from then on it serves only clients with the same roots.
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
    """Equal for answers with the same roots."""
    return "refused" if answer.is_error else digest(rpc.decode(answer.result.get("roots")))


class PoolSwitchboard(Switchboard):
    def __init__(self, on_roots_asked: Callable[[], None]) -> None:
        super().__init__(lambda revision: self.primary)
        self.roots: Message | None = None
        """What its server has been told."""
        self.roots_owner: Member | None = None
        self._on_roots_asked = on_roots_asked
        self._asked: dict[Hashable, tuple[Member, Message]] = {}

    def give_roots_to(self, member: Member | None) -> None:
        self.roots_owner = member

    def session_for(self, revision: str | None) -> Session:
        return self.primary

    def current_session(self, member: Member) -> Session:
        return self.primary

    def leave(self, member: Member) -> None:
        for key in [key for key, (asked, _) in self._asked.items() if asked is member]:
            self._refuse(self._asked.pop(key)[1], "the client that was asked has left")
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
        asked, question = self._asked.get(answer.key, (None, answer))
        if asked is member:
            del self._asked[answer.key]
            if question.method == ROOTS:
                self.roots = answer
            self.primary.from_client(answer)

    def from_server(self, session: Session, message: Message) -> None:
        key = (
            rpc.key_of(message.params.get("requestId")) if message.method == rpc.CANCELLED else None
        )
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

    def _refuse(self, question: Message, text: str) -> None:
        self.primary.from_client(rpc.error(question.id, rpc.METHOD_NOT_FOUND, text))
