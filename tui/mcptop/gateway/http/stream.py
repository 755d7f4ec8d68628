"""Writes one HTTP response: as plain JSON if it has only answers, and otherwise as events.

The status line waits for the first message, since an error may call for a status of its own.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable

from mcptop.gateway.http.exchange import EVENTS, JSON, Exchange
from mcptop.gateway.jsonrpc.message import Message

PIECE = 256 * 1024
"""A write has at most this many bytes, so that what is unread stays here and is counted."""
HEARTBEAT = 15.0
"""A response gets a comment after this many silent seconds, or its client might give up."""


class Stream:
    """Queues the messages for one response, which `run` writes.

    A client that reads nothing for `timeout` seconds loses its TCP connection. `on_backlog` gets
    each change in the number of queued bytes. `on_lost` is called if the client goes before the
    end.
    """

    def __init__(
        self,
        exchange: Exchange,
        timeout: float | None,
        on_backlog: Callable[[int], None],
        on_lost: Callable[["Stream"], None],
        *,
        awaited: int,
        batch: bool,
    ) -> None:
        self.takes_events = exchange.accepts_events
        self.awaited = awaited
        """The number of answers that are still to come."""
        self._status = 200
        self._headers: list[tuple[bytes, bytes]] = []
        self._on_backlog = on_backlog
        self._on_lost = on_lost
        self._exchange = exchange
        self._timeout = timeout
        self._is_batch = batch
        self._lines: deque[bytes] = deque()
        self._after_write: list[Callable[[], None]] = []
        self._has_events = self._is_finished = self._is_lost = False
        self._written_at = time.monotonic()
        self._waker: asyncio.Future[None] | None = None

    @property
    def is_open(self) -> bool:
        return not (self._is_finished or self._is_lost)

    def set_headers(self, *headers: tuple[bytes, bytes]) -> None:
        self._headers = list(headers)

    def answer(self, response: Message | None, status: int = 200) -> None:
        """Adds one of the awaited answers. None stands for a request that was cancelled."""
        self._status = status
        if response is not None:
            self._put(response.line)
        self.awaited -= 1
        if self.awaited == 0:
            self.finish()

    def after_write(self, callback: Callable[[], None]) -> None:
        """Calls back once what is queued now has been written, unless the client goes first."""
        if self._lines:
            self._after_write.append(callback)

    def emit(self, message: Message) -> None:
        """Adds a notification or a request, which is dropped if the client accepts no events."""
        if self.takes_events:
            self._has_events = True
            self._put(message.line)

    def begin_events(self) -> None:
        self._has_events = True
        self._wake()

    def finish(self) -> None:
        self._is_finished = True
        self._wake()

    def tick(self, now: float) -> None:
        if self.takes_events and now - self._written_at >= HEARTBEAT:
            self.begin_events()

    async def run(self) -> None:
        """Writes the response, and returns when it is complete or its client has gone."""
        self._exchange.peer.call_when_lost(self._lose)
        try:
            while self.is_open and not self._has_events:
                await self._wait()
            if self._is_lost:
                return
            if self._has_events or not self._exchange.accepts_json:
                await self._write_events()
            else:
                await self._write_json()
        finally:
            self._is_finished = True
            self._on_backlog(-sum(map(len, self._lines)))
            self._lines.clear()
            self._after_write.clear()

    def _put(self, line: bytes) -> None:
        if self.is_open:
            self._lines.append(line)
            self._on_backlog(len(line))
            self._wake()

    def _lose(self) -> None:
        was_open, self._is_lost = self.is_open, True
        self._wake()
        if was_open:
            self._on_lost(self)

    def _wait(self) -> asyncio.Future[None]:
        """Returns a future for the next change. The client has no deadline meanwhile."""
        self._exchange.peer.set_timeout(None)
        self._waker = asyncio.get_running_loop().create_future()
        return self._waker

    def _wake(self) -> None:
        if self._waker is not None and not self._waker.done():
            self._waker.set_result(None)

    async def _write_json(self) -> None:
        if not self._lines:
            await self._exchange.answer_empty(202)
            return
        body = b"[%s]" % b",".join(self._lines) if self._is_batch else self._lines[0]
        await self._start(self._status, JSON, (b"content-length", b"%d" % len(body)))
        await self._write(body, more=False)
        self._confirm_writes()

    async def _write_events(self) -> None:
        await self._start(200, EVENTS, (b"cache-control", b"no-store"))
        while not self._is_lost and (self._lines or self.is_open):
            if self._lines:
                await self._write_some_events()
                continue
            await self._wait()
            if self.is_open and not self._lines:
                await self._write(b": waiting\n\n", more=True)
        await self._write(b"", more=False)

    async def _write_some_events(self) -> None:
        events, size = [], 0
        while self._lines and size < PIECE:
            line = self._lines.popleft()
            size += len(line)
            # A carriage return is white space to JSON, but ends a line of an event.
            events += [b"event: message\ndata: ", line.rstrip().replace(b"\r", b" "), b"\n\n"]
        try:
            await self._write(b"".join(events), more=True)
        finally:
            self._on_backlog(-size)
        if not self._lines:
            self._confirm_writes()

    def _confirm_writes(self) -> None:
        while self._after_write and not self._is_lost:
            self._after_write.pop(0)()

    async def _start(self, status: int, media: bytes, header: tuple[bytes, bytes]) -> None:
        headers = [(b"content-type", media), header, *self._headers]
        self._expect_progress()
        await self._exchange.send(
            {"type": "http.response.start", "status": status, "headers": headers}
        )

    async def _write(self, body: bytes, *, more: bool) -> None:
        for start in range(0, len(body) or 1, PIECE):
            end = start + PIECE
            self._expect_progress()
            await self._exchange.send(
                {
                    "type": "http.response.body",
                    "body": body[start:end],
                    "more_body": more or end < len(body),
                }
            )

    def _expect_progress(self) -> None:
        self._written_at = time.monotonic()
        if self._timeout is not None:
            self._exchange.peer.set_timeout(self._timeout)
