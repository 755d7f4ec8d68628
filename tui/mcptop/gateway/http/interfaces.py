"""What the HTTP front needs of the supervisor."""

from collections.abc import Callable
from typing import Protocol

from msgspec import Struct

from mcptop.gateway.session.client_state import ClientState
from mcptop.gateway.session.interfaces import Client, Connection
from mcptop.lifecycle.policy import Policy


class StoredSession(Struct, frozen=True, kw_only=True):
    """Enough to carry on under the next supervisor."""

    host: str
    opened: float
    client_state: ClientState


class Backend(Protocol):
    @property
    def is_ending(self) -> bool: ...

    def policy_of(self, server: str) -> Policy:
        """Raises UnknownServer."""

    def connect(
        self,
        server: str,
        client: Client,
        script: ClientState,
        remember: Callable[[ClientState], None],
    ) -> Connection:
        """Raises UnknownServer. The client is a user of the supervisor until `release`."""

    def release(self, client: Client) -> None: ...

    def keep(self, server: str, session: bytes, kept: StoredSession | None) -> None:
        """None forgets it."""

    def recall(self, server: str, session: bytes) -> StoredSession | None: ...

    async def metrics(self) -> bytes:
        """In Prometheus's text format."""
