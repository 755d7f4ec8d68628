"""What the HTTP front needs of the supervisor."""

from collections.abc import Callable
from typing import Protocol

from msgspec import Struct

from mcptop.gateway.session.client_state import ClientState
from mcptop.gateway.session.interfaces import Client, Connection
from mcptop.lifecycle.policy import Policy


class StoredSession(Struct, frozen=True, kw_only=True):
    """What is stored of a connection, so that it outlives its closing and its supervisor."""

    host: str
    opened: float
    client_state: ClientState


class Backend(Protocol):
    """The supervisor, as the HTTP front sees it."""

    @property
    def is_ending(self) -> bool: ...

    def policy_of(self, server: str) -> Policy:
        """Returns a configured server's policy. Raises UnknownServer."""

    def connect(
        self,
        server: str,
        client: Client,
        state: ClientState,
        remember: Callable[[ClientState], None],
    ) -> Connection:
        """Connects a client, which keeps an on-demand supervisor running until `disconnect`.

        Raises UnknownServer.
        """

    def disconnect(self, client: Client) -> None: ...

    def store(self, server: str, session_id: bytes, stored: StoredSession | None) -> None:
        """Stores a connection's state, or deletes the state if `stored` is None."""

    def load(self, server: str, session_id: bytes) -> StoredSession | None: ...

    async def metrics(self) -> bytes:
        """Returns the metrics in Prometheus's text format."""
