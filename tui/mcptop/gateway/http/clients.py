"""The sessions and pools that are alive: opening them, finding them, and bounding their number.

An HTTP client that dies says nothing. Its instance sleeps by the same rules as on stdio, and its
connection is released once it has had no open response for twice `superseded_timeout`. Its session
is then dormant: only the handshake is kept, until the client returns or the session expires.
"""

import secrets
import time
from collections import Counter

from msgspec.structs import replace

from mcptop.gateway.http.client import HttpClient
from mcptop.gateway.http.errors import HttpError
from mcptop.gateway.http.interfaces import Backend, StoredSession
from mcptop.gateway.http.legacy import LegacyRouter
from mcptop.gateway.http.modern import ModernRouter
from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.session.client_state import ClientState, notice_of_loss
from mcptop.units import format_duration

MAX_CLIENTS = 512
RELEASE_FACTOR = 2
EXPIRY = 24 * 3600.0


class Clients:
    def __init__(self, backend: Backend) -> None:
        self.sessions: dict[tuple[str, bytes], LegacyRouter] = {}
        self.pools: dict[tuple[str, str], ModernRouter] = {}
        self._backend = backend
        self._all: set[HttpClient] = set()
        self._dormant: dict[tuple[str, bytes], float] = {}
        """When each expires, soonest first."""

    def open_session(self, server: str, host: str) -> LegacyRouter:
        pool = self.pools.get((server, host))
        if pool is not None and pool.has_only_probed:
            client = self.pools.pop((server, host)).client
            client.opened = time.time()
        else:
            client = self._connect(server, host)
        return self._as_session(client, secrets.token_hex(16).encode(), None)

    def find_session(self, server: str, session: bytes) -> LegacyRouter:
        if router := self.sessions.get((server, session)):
            return router
        if (kept := self._backend.recall(server, session)) is None:
            raise HttpError(404, "this session has ended or expired. Send initialize again.")
        notice, script = notice_of_loss(kept.client_state), replace(kept.client_state, withheld=())
        if (server, session) in self._dormant and script.loss is None:
            script = replace(script, loss="ended: this session had been silent for too long")
        client = self._connect(server, kept.host, kept := replace(kept, client_state=script))
        self._dormant.pop((server, session), None)
        router = self._as_session(client, session, script.protocol or "")
        if notice is not None:
            self._backend.keep(server, session, kept)
            client.deliver(notice)
        return router

    def pool(self, server: str, host: str) -> ModernRouter:
        if (router := self.pools.get((server, host))) is None:
            client = self._connect(server, host)
            router = client.router = self.pools[server, host] = ModernRouter(client)
        return router

    def tick(self, now: float) -> None:
        for client in list(self._all):
            for stream in client.streams:
                stream.tick(now)
            timeout = client.connection.policy.superseded_limit
            if client.streams or timeout is None:
                continue
            if now - client.last_seen >= (silence := RELEASE_FACTOR * timeout):
                if client.session is not None:
                    self._dormant[client.server, client.session] = now + EXPIRY
                client.close(f"its HTTP client was silent for {format_duration(silence)}")
        for key, expires in list(self._dormant.items()):
            if expires > now and len(self._dormant) <= MAX_CLIENTS:
                break
            del self._dormant[key]
            self._backend.keep(*key, None)

    def close(self, reason: str) -> None:
        for client in list(self._all):
            client.close(reason)

    def _as_session(self, client: HttpClient, session: bytes, revision: str | None) -> LegacyRouter:
        client.session = session
        router = client.router = LegacyRouter(client, revision)
        self.sessions[client.server, session] = router
        return router

    def _connect(self, server: str, host: str, kept: StoredSession | None = None) -> HttpClient:
        if self._backend.is_ending:
            text = "the supervisor is stopping. Try again."
            raise HttpError(503, text, rpc.OVERLOADED, headers={"retry-after": "1"})
        if len(self._all) >= MAX_CLIENTS:
            self._make_room()
        client = HttpClient(server, host, self._on_closed)
        if kept is not None:
            client.opened = kept.opened

        def remember(script: ClientState) -> None:
            if client.session and script.initialize is not None and not client.is_closed:
                state = StoredSession(host=host, opened=client.opened, client_state=script)
                self._backend.keep(server, client.session, state)

        script = kept.client_state if kept else ClientState()
        client.connection = self._backend.connect(server, client, script, remember)
        self._all.add(client)
        return client

    def _make_room(self) -> None:
        """The host that holds the most pays, so one that leaks costs the others nothing."""
        held = Counter((client.server, client.host) for client in self._all)
        victim = min(
            (client for client in self._all if not client.is_in_a_call),
            key=lambda c: (-held[c.server, c.host], bool(c.streams), c.last_seen),
            default=None,
        )
        if victim is None:
            text = f"all {MAX_CLIENTS} HTTP sessions are in a call. Try again."
            raise HttpError(503, text, rpc.OVERLOADED, headers={"retry-after": "1"})
        victim.close(f"its HTTP session made room for a new one: {MAX_CLIENTS} is the most")

    def _on_closed(self, client: HttpClient) -> None:
        self._all.remove(client)
        self._backend.release(client)
        if client.session is None:
            del self.pools[client.server, client.host]
            return
        key = (client.server, client.session)
        del self.sessions[key]
        if key not in self._dormant and not self._backend.is_ending:
            self._backend.keep(*key, None)
