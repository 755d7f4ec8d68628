"""The rows of the store. Users' files hold these shapes: add fields with defaults, rename none."""

from msgspec import Struct

from mcptop.control.status import Generation, LogLine
from mcptop.gateway.session.client_state import ClientState
from mcptop.gateway.session.storing import as_text, from_text, without
from mcptop.lifecycle.breaker import Breaker
from mcptop.redaction import MASK, is_secret_name, redact_text


class SavedServer(Struct, frozen=True, kw_only=True):
    pinned: bool = False
    last_number: int = 0
    breakers: dict[str, Breaker] = {}
    """By scope, with times in Unix seconds."""
    fingerprint: str | None = None
    """Of its configured definition. None for a server that is only ever wrapped."""
    saved: float = 0.0


class SavedHistory(Struct, frozen=True, kw_only=True):
    generations: tuple[Generation, ...] = ()
    stderr: tuple[LogLine, ...] = ()

    @property
    def time(self) -> float:
        """Of the latest thing in it."""
        ends = [generation.ended or generation.started for generation in self.generations[-1:]]
        return max([*ends, *(line.time for line in self.stderr[-1:])], default=0.0)


class LedgerEntry(Struct, frozen=True, kw_only=True):
    """A generation that is not yet proven empty. Its key is its marker."""

    server: str
    number: int
    instance: int
    started: float
    keeper: str
    """Empty until a keeper has called in, and for one that could not be identified."""
    seen: tuple[str, ...] = ()
    spare: tuple[str, ...] = ()
    stop_timeout: float = 4.0
    in_use: str | None = None
    """A process that has outlived it. Then `keeper` is its warden, whose pid ends the key."""
    born: int = 0
    spared: tuple[str, ...] = ()
    ready: float | None = None
    calls: str = ""
    """The text of a `Calls`, which tells a sweep what to leave running."""


class SavedSession(Struct, frozen=True, kw_only=True):
    """A live connection's script. Its key is the id that its shim chose."""

    shim: str | None
    script: str
    """JSON of its own, as ASCII: a client's text need not be valid Unicode."""
    is_exact: bool = False
    """What may be a secret was left out. Older rows have a mask in its place."""

    @staticmethod
    def of(shim: str | None, script: ClientState, secrets: tuple[str, ...]) -> "SavedSession":
        def is_secret(name: str, text: str) -> bool:
            return is_secret_name(name) or redact_text(text, secrets) != text

        return SavedSession(shim=shim, script=as_text(without(script, is_secret)), is_exact=True)

    def read(self) -> ClientState:
        script = from_text(self.script)
        return script if self.is_exact else without(script, lambda _, text: MASK in text)
