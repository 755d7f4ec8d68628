"""Defines the rows of state.db.

Users' files hold these shapes, so a new field needs a default and no field may be renamed.
"""

from msgspec import Struct

from mcptop.control.status import Generation, LogLine
from mcptop.gateway.session.client_state import ClientState
from mcptop.gateway.session.storing import as_text, from_text, without
from mcptop.lifecycle.breaker import Breaker
from mcptop.redaction import MASK, is_secret_name, redact_text


class SavedServer(Struct, frozen=True, kw_only=True):
    """Holds what a supervisor must remember of a server. The row's key is the server's name."""

    pinned: bool = False
    last_number: int = 0
    breakers: dict[str, Breaker] = {}
    """These are the breakers by scope, with their times in Unix seconds."""
    fingerprint: str | None = None
    """This is the hash of the server's definition in the config, or None if it is only ever
    wrapped.
    """
    saved: float = 0.0


class SavedHistory(Struct, frozen=True, kw_only=True):
    """Holds a server's latest ended generations and log lines.

    The row's key is the server's name.
    """

    generations: tuple[Generation, ...] = ()
    stderr: tuple[LogLine, ...] = ()

    @property
    def time(self) -> float:
        """Returns the time of the latest generation or log line."""
        ends = [generation.ended or generation.started for generation in self.generations[-1:]]
        return max([*ends, *(line.time for line in self.stderr[-1:])], default=0.0)


class LedgerEntry(Struct, frozen=True, kw_only=True):
    """Describes a generation that may still have processes, for the next supervisor to clean up.

    The row's key is the generation's value of MCPTOP_GENERATION.
    """

    server: str
    number: int
    instance: int
    started: float
    keeper: str
    """This is the keeper's identity. It is empty until the keeper connects, or if it is unknown."""
    seen: tuple[str, ...] = ()
    """These are the identities of the processes that were last seen in the generation."""
    spare: tuple[str, ...] = ()
    stop_timeout: float = 4.0
    in_use: str | None = None
    """This is the identity of a daemon that outlives the generation because it is in use.

    `keeper` is then the daemon's warden, and the warden's pid ends the row's key.
    """
    born: int = 0
    spared: tuple[str, ...] = ()
    ready: float | None = None
    calls: str = ""
    """This is an encoded `process.calls.Calls`, which tells the cleanup what tools have
    launched.
    """


class SavedSession(Struct, frozen=True, kw_only=True):
    """Holds what a connected client has told its server, to be replayed by the next supervisor.

    The row's key is the id that the client's shim chose.
    """

    shim: str | None
    script: str
    """This is the `ClientState` as ASCII JSON, because a client's text need not be valid
    Unicode.
    """
    is_exact: bool = False
    """True if possible secrets were left out. Older rows have a mask in their place."""

    @staticmethod
    def of(shim: str | None, script: ClientState, secrets: tuple[str, ...]) -> "SavedSession":
        def is_secret(name: str, text: str) -> bool:
            return is_secret_name(name) or redact_text(text, secrets) != text

        return SavedSession(shim=shim, script=as_text(without(script, is_secret)), is_exact=True)

    def read(self) -> ClientState:
        script = from_text(self.script)
        return script if self.is_exact else without(script, lambda _, text: MASK in text)
