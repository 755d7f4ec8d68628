"""Opens and finds the connections of HTTP clients, and bounds their number.

A legacy client's connection is one `Mcp-Session-Id`. A modern client has no session, so all
stateless requests of one host to one server share one connection. A *host* is a client program,
known here only by the name in its `clientInfo`.

An HTTP client that dies says nothing. So a connection is closed once it has had no open response
for twice the policy's `superseded_limit`, which is the setting `superseded_timeout` with "auto"
turned into seconds. The connection is then *dormant*: only its client's state remains, in the
store, until the client returns or `EXPIRY` has passed.

The next supervisor finds that state in the store too, but does not know when it would have expired.
Such states do not expire by age: at its start the backend deletes all but the latest `MAX_CLIENTS`.
"""

import secrets
import time
from collections import Counter
from functools import partial

from msgspec.structs import replace

from mcptop.gateway.http.client import HttpClient
from mcptop.gateway.http.errors import HttpError, overloaded
from mcptop.gateway.http.interfaces import Backend, StoredSession
from mcptop.gateway.http.legacy import LegacyRouter
from mcptop.gateway.http.modern import ModernRouter
from mcptop.gateway.session.client_state import ClientState, notice_of_loss
from mcptop.gateway.session.interfaces import Connection
from mcptop.units import format_duration

MAX_CLIENTS = 512
SILENCE_FACTOR = 2
EXPIRY = 24 * 3600.0

Key = tuple[str, bytes]
"""A server's name, and a session id or `_stateless_id` of a host."""


class Clients:
    def __init__(self, backend: Backend) -> None:
        self.sessions: dict[Key, LegacyRouter] = {}
        self.stateless: dict[tuple[str, str], ModernRouter] = {}
        """The connections of stateless requests, by server and host."""
        self._backend = backend
        self._all: set[HttpClient] = set()
        self._dormant: dict[Key, float] = {}
        """When each dormant connection expires, soonest first."""

    def open_session(self, server: str, host: str) -> LegacyRouter:
        """Opens a session. A client that has only probed keeps its connection and its process."""
        probed = self.stateless.get((server, host))
        if probed is not None and probed.has_only_probed:
            client = self.stateless.pop((server, host)).client
        else:
            client = self._connect(server, host, ClientState(), time.time())
        return self._as_session(client, secrets.token_hex(16).encode(), None, time.time())

    def find_session(self, server: str, session_id: bytes) -> LegacyRouter:
        """Returns a live session, or revives a stored one. Raises HttpError for any other id."""
        if router := self.sessions.get((server, session_id)):
            return router
        stored = self._backend.load(server, session_id)
        if stored is None or stored.client_state.initialize is None:
            raise HttpError(404, "this session has ended or expired. Send initialize again.")
        notice = notice_of_loss(stored.client_state)
        client, state = self._revive((server, session_id), stored)
        # None would mean a pending handshake. "" means a finished one that named no revision.
        router = self._as_session(client, session_id, state.protocol or "", stored.opened)
        if notice is not None:
            self._remember(client, state)
            client.deliver(notice)
        return router

    def find_stateless(self, server: str, host: str) -> ModernRouter:
        """Returns the connection for a host's stateless requests, and opens it if need be."""
        if router := self.stateless.get((server, host)):
            return router
        key = (server, _stateless_id(host))
        stored = self._backend.load(*key)
        state = stored.client_state if stored else ClientState()
        client, _ = self._revive(
            key, StoredSession(host=host, opened=time.time(), client_state=state)
        )
        router = self.stateless[server, host] = ModernRouter(client, is_modern=stored is not None)
        client.route_through(router)
        return router

    def tick(self, now: float) -> None:
        """Closes silent connections and expires dormant ones. `now` is from `time.monotonic`."""
        for client in list(self._all):
            for stream in client.streams:
                stream.tick(now)
            timeout = client.connection.policy.superseded_limit
            if client.streams or timeout is None:
                continue
            silence = SILENCE_FACTOR * timeout
            if now - client.last_seen >= silence:
                self._dormant[_key_of(client)] = now + EXPIRY
                client.close(f"its HTTP client was silent for {format_duration(silence)}")
        for key, expires in list(self._dormant.items()):
            if expires > now and len(self._dormant) <= MAX_CLIENTS:
                break
            del self._dormant[key]
            self._backend.store(*key, None)

    def close(self, reason: str) -> None:
        for client in list(self._all):
            client.close(reason)

    def _as_session(
        self, client: HttpClient, session_id: bytes, revision: str | None, opened: float
    ) -> LegacyRouter:
        router = self.sessions[client.server, session_id] = LegacyRouter(client, revision)
        client.become_session(session_id, opened)
        client.route_through(router)
        return router

    def _revive(self, key: Key, stored: StoredSession) -> tuple[HttpClient, ClientState]:
        """Connects a client again whose connection is dormant, or was an earlier supervisor's."""
        # `withheld` names the secret parts that were not stored, which `find_session` reports once.
        state = replace(stored.client_state, withheld=())
        # `called` is set if the client's calls may have set something up in a process. `loss` is
        # then the explanation that the client gets for that process having ended.
        if key in self._dormant and state.called is not None and state.loss is None:
            state = replace(state, loss="ended: this session had been silent for too long")
        client = self._connect(key[0], stored.host, state, stored.opened)
        self._dormant.pop(key, None)
        return client, state

    def _connect(self, server: str, host: str, state: ClientState, opened: float) -> HttpClient:
        if self._backend.is_ending:
            raise overloaded("the supervisor is stopping. Try again.")
        if len(self._all) >= MAX_CLIENTS:
            self._make_room()

        def connect(client: HttpClient) -> Connection:
            return self._backend.connect(server, client, state, partial(self._remember, client))

        client = HttpClient(server, host, opened, connect, self._on_closed)
        self._all.add(client)
        return client

    def _remember(self, client: HttpClient, state: ClientState) -> None:
        """Stores a client's state once it has a legacy `initialize` or a modern `meta`."""
        if client.session_id is None:
            # A listen ends with its response, and only a later request can wake the server.
            state = replace(state, listens=(), lists=(), asleep=True)
        is_worth_storing = state.initialize if client.session_id else state.meta
        if is_worth_storing is not None and not client.is_closed:
            stored = StoredSession(host=client.host, opened=client.opened, client_state=state)
            self._backend.store(*_key_of(client), stored)

    def _make_room(self) -> None:
        """Closes a connection of the host that has the most, so that its leak harms no other."""
        held = Counter((client.server, client.host) for client in self._all)
        victim = min(
            (client for client in self._all if not client.is_in_a_call),
            key=lambda c: (-held[c.server, c.host], bool(c.streams), c.last_seen),
            default=None,
        )
        if victim is None:
            raise overloaded(f"all {MAX_CLIENTS} HTTP sessions are in a call. Try again.")
        victim.close(f"its HTTP session made room for a new one: {MAX_CLIENTS} is the most")

    def _on_closed(self, client: HttpClient) -> None:
        self._all.remove(client)
        self._backend.disconnect(client)
        key = _key_of(client)
        if client.session_id is None:
            del self.stateless[client.server, client.host]
            # Unlike a session's client, this one gets no 404 to tell it that its state has gone.
            self._dormant.setdefault(key, time.monotonic() + EXPIRY)
            return
        del self.sessions[key]
        if key not in self._dormant and not self._backend.is_ending:
            self._backend.store(*key, None)


def _key_of(client: HttpClient) -> Key:
    return client.server, client.session_id or _stateless_id(client.host)


def _stateless_id(host: str) -> bytes:
    """Returns what stands in for a session id in the store. No real id has a space."""
    return b"stateless " + host.encode(errors="replace")
