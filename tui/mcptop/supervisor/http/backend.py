"""Gives the HTTP front what it needs from the supervisor: servers, stored sessions and metrics."""

import hashlib
import sys
from collections.abc import Callable

from msgspec import Struct

from mcptop.gateway.http.clients import MAX_CLIENTS
from mcptop.gateway.http.errors import HttpError
from mcptop.gateway.http.front import HttpFront
from mcptop.gateway.http.interfaces import StoredSession
from mcptop.gateway.session.client_state import ClientState
from mcptop.gateway.session.interfaces import Client, Connection
from mcptop.lifecycle.policy import Policy
from mcptop.supervisor.control.status import describe
from mcptop.supervisor.servers.connections import connect_configured
from mcptop.supervisor.state.rows import SavedSession
from mcptop.supervisor.state.store import Table
from mcptop.supervisor.supervisor import Supervisor
from mcptop.supervisor.upgrade import is_outdated

MAX_MEASUREMENT_AGE = 5.0


class SavedHttpSession(Struct, frozen=True, kw_only=True):
    """Holds an HTTP session's row in the store.

    Its key is a hash, so the file has no usable session id.
    """

    host: str
    opened: float
    session: SavedSession


class HttpBackend:
    def __init__(self, supervisor: Supervisor) -> None:
        self.front: HttpFront
        self._supervisor = supervisor
        self._store = supervisor.store
        # Sessions whose clients never came back would otherwise add up over restarts.
        rows = self._store.all(Table.HTTP_SESSIONS, SavedHttpSession)
        for key in sorted(rows, key=lambda key: rows[key].opened)[:-MAX_CLIENTS]:
            self._store.put(Table.HTTP_SESSIONS, key, None)

    @property
    def is_ending(self) -> bool:
        return self._supervisor.ending is not None

    def policy_of(self, server: str) -> Policy:
        return self._supervisor.registry.find_configured(server).lifecycle.policy

    def connect(
        self,
        server: str,
        client: Client,
        client_state: ClientState,
        remember: Callable[[ClientState], None],
    ) -> Connection:
        found = self._supervisor.registry.find_configured(server)
        connection = connect_configured(found, client, client_state, remember)
        self._supervisor.add_user(client)
        return connection

    def disconnect(self, client: Client) -> None:
        self._supervisor.remove_user(client)

    def store(self, server: str, session: bytes, stored: StoredSession | None) -> None:
        """Stores a session so that the next supervisor can resume it, or deletes it for None."""
        row = None
        if stored is not None:
            saved = SavedSession.of(None, stored.client_state, ())
            row = SavedHttpSession(host=stored.host, opened=stored.opened, session=saved)
        self._store.put(Table.HTTP_SESSIONS, _key(server, session), row)
        # The row must be on disk before the client is told its session id.
        self._store.flush()

    def load(self, server: str, session: bytes) -> StoredSession | None:
        """Returns what is stored of a connection, or None."""
        row = self._store.get(Table.HTTP_SESSIONS, _key(server, session), SavedHttpSession)
        if row is None:
            return None
        return StoredSession(host=row.host, opened=row.opened, client_state=row.session.read())

    async def metrics(self) -> bytes:
        """Renders `/metrics`.

        After an upgrade it refuses to load that module from the new files.
        """
        if f"{__package__}.metrics" not in sys.modules and is_outdated():
            raise HttpError(503, "this supervisor is about to make way for a newer one")
        from mcptop.supervisor.http.metrics import render

        status = await describe(self._supervisor, MAX_MEASUREMENT_AGE)
        return render(status, self._supervisor.registry.servers, self.front, self._supervisor.guard)


def make_front(supervisor: Supervisor, token: bytes | None) -> HttpFront:
    backend = HttpBackend(supervisor)
    backend.front = HttpFront(backend, token)
    return backend.front


def _key(server: str, session: bytes) -> str:
    return hashlib.sha256(session + b"/" + server.encode(errors="replace")).hexdigest()
