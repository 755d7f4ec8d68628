"""Accepts TCP connections for uvicorn's HTTP protocol, and bounds their number and their stalls.

uvicorn's own `Server` is not used, because it takes over signals and wakes ten times a second.
"""

import asyncio
import logging
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

from starlette.types import ASGIApp
from uvicorn import Config
from uvicorn.server import ServerState

from mcptop.pipes.heap import READ_BUFFER

MAX_PEERS = 2048
BACKLOG = 1024
MAX_HEAD = 2**20
"""A request's head may have this many bytes. The parser would buffer a header of any length."""
REQUEST_TIMEOUT = 30.0
KEEP_ALIVE = 120.0
"""Clients drop an idle connection sooner than this, so none is closed under a new request."""


class Peer(asyncio.BufferedProtocol):
    """One TCP connection, which the listener cuts once its `deadline` has passed."""

    def __init__(self, listener: "Listener") -> None:
        self.deadline: float | None = time.monotonic() + REQUEST_TIMEOUT
        self.is_idle = True
        self.is_lost = False
        self._on_lost: Callable[[], None] | None = None
        self._listener = listener
        self._head_size = 0
        self._is_lingering = False
        self._http = listener.make_protocol({"peer": self})
        self._transport: asyncio.Transport

    def begin_request(self) -> None:
        self.is_idle, self._head_size = False, 0
        self.set_timeout(REQUEST_TIMEOUT)

    def end_request(self) -> None:
        self.is_idle, self._on_lost = True, None
        self.set_timeout(KEEP_ALIVE)

    def set_timeout(self, seconds: float | None) -> None:
        self.deadline = None if seconds is None else time.monotonic() + seconds

    def call_when_lost(self, callback: Callable[[], None]) -> None:
        """Calls back if the connection is lost before the end of the present request."""
        self._on_lost = callback
        if self.is_lost:
            callback()

    def linger(self) -> None:
        """Ends the output and discards input. A reset in mid-upload would lose the answer."""
        self._is_lingering = True
        with suppress(OSError):
            self._transport.write_eof()

    def close(self) -> None:
        """Closes the connection once the buffered output has been sent."""
        self._transport.close()

    def cut(self) -> None:
        """Closes the connection at once."""
        self._listener.peers.discard(self)
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        # A head and its body are two writes, and Nagle would hold the second for 40 ms.
        with suppress(OSError):
            transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._http.connection_made(transport)
        self._listener.admit(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_lost = True
        self._listener.peers.discard(self)
        self._http.connection_lost(exc)
        if self._on_lost is not None:
            self._on_lost()
        # Both refer back to this object, and a cycle would hold all until a garbage collection.
        del self._http
        self._on_lost = None

    def get_buffer(self, sizehint: int) -> memoryview:
        return READ_BUFFER

    def buffer_updated(self, nbytes: int) -> None:
        if self._is_lingering:
            return
        self._head_size += nbytes if self.is_idle else 0
        if self._head_size > MAX_HEAD:
            self.cut()
        else:
            self._http.data_received(bytes(READ_BUFFER[:nbytes]))

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()


class Listener:
    def __init__(self, app: ASGIApp) -> None:
        self.peers: set[Peer] = set()
        self._state = ServerState()
        self._server: asyncio.Server | None = None
        self._config = Config(
            app,
            interface="asgi3",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            timeout_keep_alive=int(KEEP_ALIVE),
        )
        self._config.load()
        # uvicorn's log could quote a request.
        logging.getLogger("uvicorn.error").disabled = True

    def make_protocol(self, state: dict[str, Any]) -> asyncio.Protocol:
        protocol: Callable[..., asyncio.Protocol] = self._config.http_protocol_class
        return protocol(config=self._config, server_state=self._state, app_state=state)

    async def listen(self, listening: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        self._server = await loop.create_server(lambda: Peer(self), sock=listening, backlog=BACKLOG)

    def admit(self, peer: Peer) -> None:
        """Adds a connection. At the limit it cuts an idle connection, or else the new one."""
        if len(self.peers) >= MAX_PEERS:
            idle = (other for other in self.peers if other.is_idle)
            victim = min(idle, key=lambda other: other.deadline or 0.0, default=peer)
            victim.cut()
            if victim is peer:
                return
        self.peers.add(peer)

    def tick(self, now: float) -> None:
        for peer in list(self.peers):
            if peer.deadline is not None and peer.deadline <= now:
                peer.cut()

    def stop_listening(self) -> None:
        if self._server is not None:
            self._server.close()
            self._server = None

    async def close(self, timeout: float) -> None:
        """Closes every connection. Answers on their way get `timeout` seconds to arrive."""
        self.stop_listening()
        deadline = time.monotonic() + timeout
        while self.peers and time.monotonic() < deadline:
            for peer in list(self.peers):
                if peer.is_idle:
                    peer.close()
            await asyncio.sleep(0.005)
        for peer in list(self.peers):
            peer.cut()
        if self._state.tasks:
            await asyncio.wait(self._state.tasks, timeout=timeout)
