"""One HTTP client's connection to a server, which outlives requests and TCP connections."""

import asyncio
import time
from collections.abc import Callable
from typing import Protocol

from msgspec import Raw

from mcptop.gateway.http.errors import overloaded
from mcptop.gateway.http.exchange import ClientGone, Exchange
from mcptop.gateway.http.stream import Stream
from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.message import Kind, Message
from mcptop.gateway.session.interfaces import Connection
from mcptop.pipes.streams import FIRST_RETRY, LAST_RETRY
from mcptop.redaction import masked

MAX_HOST = 64
MAX_WAITING = 64 * 2**20
"""At most this many bytes of bodies may wait for a server that is behind."""


class Router(Protocol):
    """Decides which open response carries each of the server's messages.

    Legacy MCP, which has sessions, and modern, stateless MCP each have their own router.
    """

    def deliver(self, message: Message) -> None: ...

    def stream_of(self, answer: Message) -> Stream | None:
        """Returns the response that awaits this answer, if one does."""

    def fail_open_requests(self, text: str) -> None: ...


def host_name(client_info: Raw | None) -> str:
    """Returns the name in a `clientInfo`, cut short and with secrets masked."""
    name = rpc.text_of(rpc.members(client_info).get("name")) or ""
    return masked(name[:1024]).strip()[:MAX_HOST] or "http"


class HttpClient:
    """The HTTP front's end of one connection. `streams` are its open responses."""

    pid = None

    def __init__(
        self,
        server: str,
        host: str,
        opened: float,
        connect: Callable[["HttpClient"], Connection],
        on_closed: Callable[["HttpClient"], None],
    ) -> None:
        self.server = server
        self.host = host
        self.opened = opened
        self.backlog = 0
        self.last_seen = time.monotonic()
        self.streams: set[Stream] = set()
        self.is_closed = False
        self.session_id: bytes | None = None
        """The `Mcp-Session-Id`, or None if this is a connection for stateless requests."""
        self._router: Router
        self._on_closed = on_closed
        self._waiting = 0
        self._answered: Stream | None = None
        """This is the response that was given the latest answer, until that response ends."""
        self.connection = connect(self)

    def route_through(self, router: Router) -> None:
        self._router = router

    def become_session(self, session_id: bytes, opened: float) -> None:
        self.session_id, self.opened = session_id, opened

    @property
    def is_in_a_call(self) -> bool:
        """True if the client is there to read an answer that is yet to come or is being written."""
        is_awaited = any(stream.awaited for stream in self.streams) and self.connection.unanswered
        return is_awaited or self.backlog > 0 or self._waiting > 0

    def deliver(self, message: Message) -> None:
        if message.kind is Kind.RESPONSE:
            self._answered = None if self.is_closed else self._router.stream_of(message)
        if not self.is_closed:
            self._router.deliver(message)

    def after_delivery(self, callback: Callable[[], None]) -> None:
        if self._answered is not None:
            self._answered.after_write(callback)

    def hang_up(self) -> None:
        self._end("the server's connection was closed")

    def close(self, reason: str) -> None:
        if not self.is_closed:
            self._end(reason)
            self.connection.close(reason)

    def send(self, message: Message) -> None:
        if not self.is_closed:
            self.last_seen = time.monotonic()
            self.connection.send(message.sent_by(self.host))

    async def wait_for_room(self, exchange: Exchange, size: int) -> None:
        """Holds a body of `size` bytes back until the server has caught up with its queue."""
        if self._waiting > MAX_WAITING:
            raise overloaded(
                f'server "{self.server}" is not reading its requests. Try again later.'
            )
        self._waiting += size
        exchange.peer.set_timeout(None)
        delay = FIRST_RETRY
        try:
            while not self.is_closed and self.connection.congested:
                await asyncio.sleep(delay)
                delay = min(delay * 2, LAST_RETRY)
                if exchange.peer.is_lost:
                    raise ClientGone
        finally:
            self._waiting -= size

    def open_stream(
        self,
        exchange: Exchange,
        on_lost: Callable[[Stream], None],
        *,
        awaited: int,
        batch: bool = False,
    ) -> Stream:
        timeout = self.connection.policy.drain_timeout
        stream = Stream(exchange, timeout, self._add_backlog, on_lost, awaited=awaited, batch=batch)
        self.streams.add(stream)
        return stream

    async def respond(self, stream: Stream) -> None:
        """Writes a stream's response, and returns when it is complete or its client has gone."""
        try:
            await stream.run()
        finally:
            self.streams.discard(stream)
            if self._answered is stream:
                self._answered = None
            self.last_seen = time.monotonic()

    def _add_backlog(self, change: int) -> None:
        self.backlog += change

    def _end(self, reason: str) -> None:
        if not self.is_closed:
            self.is_closed = True
            self._router.fail_open_requests(f"mcptop: {reason}")
            for stream in self.streams:
                stream.finish()
            self._on_closed(self)
            asyncio.get_running_loop().call_soon(self._let_go)

    def _let_go(self) -> None:
        """Drops what refers back to this closed client, so that its session is freed at once."""
        del self.connection, self._router
