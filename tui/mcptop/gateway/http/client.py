"""The HTTP front's end of one connection to a server. It outlives requests and TCP connections."""

import asyncio
import time
from collections.abc import Callable
from typing import Protocol

from msgspec import Raw

from mcptop.gateway.http.errors import HttpError
from mcptop.gateway.http.exchange import Exchange, Gone
from mcptop.gateway.http.stream import Stream
from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.message import Message
from mcptop.gateway.session.interfaces import Connection
from mcptop.pipes.streams import FIRST_RETRY, LAST_RETRY
from mcptop.redaction import masked

MAX_HOST = 64
MAX_WAITING = 64 * 2**20
"""Bytes of bodies that may wait for a server that is behind."""


class Router(Protocol):
    """Decides which response carries each of the server's messages. There is one for each era."""

    def deliver(self, message: Message) -> None: ...

    def fail_open_requests(self, text: str) -> None: ...


def host_in(client_info: Raw | None) -> str:
    name = rpc.text_of(rpc.members(client_info).get("name")) or ""
    return masked(name[:1024]).strip()[:MAX_HOST] or "http"


class HttpClient:
    pid = None

    def __init__(self, server: str, host: str, on_closed: Callable[["HttpClient"], None]) -> None:
        self.server = server
        self.host = host
        self.opened = time.time()
        self.backlog = 0
        self.last_seen = time.monotonic()
        self.streams: set[Stream] = set()
        self.is_closed = False
        self.session: bytes | None = None
        """Its `Mcp-Session-Id`. None for a pool of modern requests."""
        self.connection: Connection
        self.router: Router
        self._on_closed = on_closed
        self._waiting = 0

    @property
    def is_in_a_call(self) -> bool:
        """Somebody is there to read an answer that is to come, or is being written."""
        is_awaited = any(stream.awaited for stream in self.streams) and self.connection.unanswered
        return is_awaited or self.backlog > 0 or self._waiting > 0

    def deliver(self, message: Message) -> None:
        if not self.is_closed:
            self.router.deliver(message)

    def hang_up(self) -> None:
        self._end("the server's connection was closed")

    def close(self, reason: str) -> None:
        if not self.is_closed:
            self._end(reason)
            self.connection.close(reason)

    def send(self, message: Message) -> None:
        if not self.is_closed:
            message.sender = self.host
            self.last_seen = time.monotonic()
            self.connection.send(message)

    async def wait_for_room(self, exchange: Exchange, size: int) -> None:
        """The body stays out of the server's queue for as long as that is too long."""
        if self._waiting > MAX_WAITING:
            text = f'server "{self.server}" is not reading its requests. Try again later.'
            raise HttpError(503, text, rpc.OVERLOADED, headers={"retry-after": "1"})
        self._waiting += size
        delay, exchange.peer.deadline = FIRST_RETRY, None
        try:
            while not self.is_closed and self.connection.congested:
                await asyncio.sleep(delay)
                delay = min(delay * 2, LAST_RETRY)
                if exchange.peer.is_lost:
                    raise Gone
        finally:
            self._waiting -= size

    def open_stream(self, exchange: Exchange, *, batch: bool = False) -> Stream:
        stream = Stream(exchange, self.connection.policy.drain_timeout, batch=batch)
        stream.on_backlog = self._note_backlog
        self.streams.add(stream)
        return stream

    async def respond(self, stream: Stream) -> None:
        try:
            await stream.run()
        finally:
            self.streams.discard(stream)
            self.last_seen = time.monotonic()

    def _note_backlog(self, change: int) -> None:
        self.backlog += change

    def _end(self, reason: str) -> None:
        if not self.is_closed:
            self.is_closed = True
            self.router.fail_open_requests(f"mcptop: {reason}")
            for stream in self.streams:
                stream.finish()
            self._on_closed(self)
