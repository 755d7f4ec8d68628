"""What a session has learned of its present generation. Each new generation gets a new record."""

from msgspec import Struct

from mcptop.gateway.jsonrpc.lenient_json import digest
from mcptop.gateway.jsonrpc.message import Message
from mcptop.gateway.session import pushes, signatures
from mcptop.gateway.session.list_tracker import ListTracker

PROMPT = 1.0
"""Seconds. A server that answers within this time had finished starting before it was asked."""


class GenerationFacts(Struct, kw_only=True):
    number: int | None
    """None once the generation has gone."""
    opened: float
    lists: ListTracker
    is_ready: bool = False
    first_method: str | None = None
    has_said_initialized: bool = False
    has_listed_tools: bool = False
    has_list_deadline: bool = False
    """True once a call has begun to wait for the list of tools."""
    instructions: str = ""
    instructions_digest: str | None = None
    """None until the generation has answered a greeting."""
    start_seconds: float = 0.0
    """How long its clients had to wait for the handshake and the first list of tools."""
    pushes: str | None = None
    """How the generation has shown that it speaks unasked, as a phrase for `status`."""
    last_spoke: float | None = None
    """When it last sent anything but an answer or a routine question, with no call in flight."""
    ends_untold: bool = False
    """True if the user has asked for its end, and needs no error about the state that it held."""

    @property
    def was_used(self) -> bool:
        """True if the generation has had a request that does more than list."""
        return not self.lists.is_fresh

    def note_greeting(self, answer: Message) -> None:
        self.pushes = self.pushes or pushes.declared_in(answer)
        if not answer.is_error and self.instructions_digest is None:
            self.instructions = signatures.instructions_in(answer)
            self.instructions_digest = digest(self.instructions)

    def note_wait(self, asked: float, now: float) -> None:
        """Takes the times of a request and its answer. A client's own pauses do not count."""
        is_starting = not (self.was_used or self.has_listed_tools)
        if is_starting and now - max(asked, self.opened) > PROMPT:
            self.start_seconds = now - self.opened

    def note_unasked(self, message: Message, now: float) -> None:
        if pushes.is_push(message):
            self.pushes = pushes.PUSHES
        if message.method not in pushes.QUESTIONS:
            self.last_spoke = now
