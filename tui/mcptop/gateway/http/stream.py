"""The messages for one HTTP response: plain JSON if they are only answers, else events.

The status waits for the first message, since an error may call for a status of its own.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable

from mcptop.gateway.http.exchange import EVENTS, JSON, Exchange
from mcptop.gateway.jsonrpc.message import Message

PIECE = 256 * 1024
"""Written at a time, so that what the client has not read stays here and is counted."""
HEARTBEAT = 15.0
"""Clients give up on a response that is silent for minutes, however long their call may take."""


class Stream:
    def __init__(self, exchange: Exchange, patience: float | None, *, batch: bool = False) -> None:
        """A client that reads nothing for `patience` seconds loses its connection."""
        self.takes_events = exchange.accepts_events
        self.status = 200
        self.headers: list[tuple[bytes, bytes]] = []
        self.awaited = 0
        """Answers that are still to come."""
        self.on_backlog: Callable[[int], None] = lambda change: None
        self.on_lost: Callable[[], None] = lambda: None
        """The client has gone before the end."""
        self._exchange = exchange
        self._patience = patience
        self._is_batch = batch
        self._lines: deque[bytes] = deque()
        self._has_events = self._is_finished = self._is_lost = False
        self._written_at = time.monotonic()
        self._waker: asyncio.Future[None] | None = None

    @property
    def is_open(self) -> bool:
        return not (self._is_finished or self._is_lost)

    def answer(self, response: Message | None) -> None:
        """None for a request that was cancelled."""
        if response is not None:
            self._put(response.line)
        self.awaited -= 1
        if self.awaited == 0:
            self.finish()

    def emit(self, message: Message) -> None:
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
        """Returns when the response is complete or its client has gone."""
        self._exchange.peer.on_lost = self._lose
        if self._exchange.peer.is_lost:
            self._lose()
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
            self.on_backlog(-sum(map(len, self._lines)))
            self._lines.clear()

    def _put(self, line: bytes) -> None:
        if self.is_open:
            self._lines.append(line)
            self.on_backlog(len(line))
            self._wake()

    def _lose(self) -> None:
        was_open, self._is_lost = self.is_open, True
        self._wake()
        if was_open:
            self.on_lost()

    def _wait(self) -> asyncio.Future[None]:
        self._exchange.peer.deadline = None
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
        await self._start(self.status, JSON, (b"content-length", b"%d" % len(body)))
        await self._write(body, more=False)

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
            self.on_backlog(-size)

    async def _start(self, status: int, media: bytes, header: tuple[bytes, bytes]) -> None:
        headers = [(b"content-type", media), header, *self.headers]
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
        if self._patience is not None:
            self._exchange.peer.deadline = self._written_at + self._patience
