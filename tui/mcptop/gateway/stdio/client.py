"""Serves one client on the stdin and stdout that its shim has handed over.

The shim is the small process that a client launches in place of a server.

The pipes outlive a supervisor. After SIGKILL the next supervisor has the connection's checkpoint,
from which it ends a broken line and answers the open requests with an error. After a planned
restart it also gets what was `Unfinished`, and goes on from the very byte.
"""

import asyncio
import math
from collections.abc import Callable, Hashable, Sequence

from msgspec import Raw

from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.message import Message
from mcptop.gateway.session.client_state import ClientState
from mcptop.gateway.session.interfaces import Connection
from mcptop.gateway.session.storing import as_text
from mcptop.gateway.stdio import half_read
from mcptop.gateway.stdio.answer_writer import AnswerWriter
from mcptop.gateway.stdio.checkpoint import Checkpoint
from mcptop.gateway.stdio.client_lines import ClientLines
from mcptop.gateway.stdio.handover import Unfinished
from mcptop.pipes.streams import FIRST_RETRY, HIGH_WATER, LAST_RETRY, Reader, report

FLUSH_TIMEOUT = 2.0


class StdioClient:
    """Owns both fds, and calls `on_closed` once when it has closed them."""

    def __init__(
        self,
        host: tuple[str, int | None],
        opened: float,
        stdin: int,
        stdout: int,
        on_closed: Callable[[], None],
        checkpoint: Checkpoint,
    ) -> None:
        self.host, self.pid = host
        self.opened = opened
        self.was_hung_up = False
        self._on_closed: Callable[[], None] | None = on_closed
        self._loop = asyncio.get_running_loop()
        self._connection: Connection | None = None
        self.unfinished: Unfinished | None = None
        """The half-read and unwritten lines at the time of the close, for the next supervisor."""
        self._unstored: ClientState | None = None
        """The client's whole state, if the store has only a part of it."""
        self._checkpoint = checkpoint
        self._lines = ClientLines(self._send, self._write, report, checkpoint)
        self._writer = AnswerWriter(stdout, checkpoint)
        self._reader = Reader(stdin, self._on_data, self._on_eof, self._should_rest, self._lines)
        self._timer: asyncio.Handle | None = None

    def resume(self, state: ClientState, unfinished: Unfinished | None) -> None:
        """Starts the checkpoint, and finishes what the last supervisor left. Call it before
        `serve`.
        """
        checkpoint = self._checkpoint
        inherited: dict[Hashable, tuple[bytes, int]] = {}
        for id, batch in checkpoint.load():
            is_handed_over = unfinished is not None and batch == half_read.BATCH
            if not is_handed_over and (key := rpc.key_of(Raw(id))) is not None:
                inherited.setdefault(key, (id, max(batch, 0)))
                checkpoint.open(key, *inherited[key])
        self._lines.resume(unfinished.read if unfinished else None)
        checkpoint.go_live()
        is_mid_line = checkpoint.is_writing if unfinished is None else unfinished.is_mid_line
        if is_mid_line:
            self._writer.continue_line()
            if unfinished is None:
                self._write(b"\n")
        unwritten = unfinished.unwritten if unfinished else []
        for line, ids in unwritten:
            keys = [rpc.key_of(Raw(id)) for id in ids]
            self._write(bytes(line), keys)
            for key in keys:
                inherited.pop(key, None)
        for listen in map(rpc.build, state.listens):
            inherited.pop(listen.key, None)
            self._lines.expect_answer(listen.key)
        batches: dict[int, list[bytes]] = {}
        for id, batch in inherited.values():
            batches.setdefault(batch, []).append(id)
        for batch, ids in batches.items():
            self._lines.interrupt(ids, as_batch=batch > 0)

    def hand_over_at_close(self, state: ClientState | None) -> None:
        """Has the next supervisor given this state, because the store has only a part of it."""
        self._unstored = state

    def serve(self, connection: Connection) -> None:
        self._connection = connection

    @property
    def backlog(self) -> int:
        return self._writer.backlog

    def deliver(self, message: Message) -> None:
        if self._on_closed is not None:
            self._lines.deliver(message)

    def after_delivery(self, callback: Callable[[], None]) -> None:
        """Calls back at once, because a pipe loses an answer only with the whole connection."""
        callback()

    def stop_reading(self) -> None:
        """Leaves what the client sends from now on in the pipe, for the next supervisor."""
        self._reader.close()
        self._lines.work(math.inf)

    def hang_up(self) -> None:
        """Closes the connection once the queued answers are written, or after a timeout."""
        self.stop_reading()
        self._connection = None
        self.was_hung_up = True
        self._finish(self._loop.time() + FLUSH_TIMEOUT, FIRST_RETRY)

    def close(self, reason: str) -> None:
        if self._on_closed is None:
            return
        on_closed, self._on_closed = self._on_closed, None
        if self._timer is not None:
            self._timer.cancel()
        self._reader.close()
        self._collect_unfinished()
        self._writer.close()
        self._lines.close()
        if self._connection is not None:
            self._connection.close(reason)
            self._connection = None
        on_closed()

    def _collect_unfinished(self) -> None:
        if self._writer.backlog or self._lines.framer.size or self._unstored:
            self.unfinished = Unfinished(
                read=self._lines.half_line(),
                unwritten=[
                    (line, [id for key in keys if (id := self._checkpoint.id_of(key))])
                    for line, keys in self._writer.unwritten()
                ],
                is_mid_line=self._checkpoint.is_writing,
                script=as_text(self._unstored) if self._unstored else None,
            )

    def _send(self, message: Message) -> None:
        if self._connection is not None:
            self._connection.send(message.sent_by(self.host))

    def _write(self, line: bytes, answered: Sequence[Hashable] = ()) -> None:
        if not self._writer.write(line, answered) and self._on_closed is not None:
            # The close is put off, because the session is in the middle of delivering this line.
            self._loop.call_soon(self.close, "the client has gone")

    def _on_data(self, data: bytes) -> None:
        if self._connection is not None:
            self._lines.take(data, self._connection.policy.max_message)

    def _should_rest(self) -> bool:
        """True if the client or the server is too far behind for more requests to be read."""
        if self._connection is None:
            return False
        if self._writer.backlog < HIGH_WATER and not self._connection.congested:
            return False
        # EOF goes unseen while nothing is read, so the other pipe is checked.
        if self._writer.has_hung_up:
            self.close("the client has gone")
        return True

    def _on_eof(self) -> None:
        """Lets the open requests finish, since a client such as a pipeline may still be reading."""
        self._on_data(b"")
        self._lines.work(math.inf)
        timeout = self._connection.policy.drain_timeout if self._connection else 0
        self._finish(None if timeout is None else self._loop.time() + timeout, FIRST_RETRY)

    def _finish(self, deadline: float | None, delay: float) -> None:
        """Closes once no answer is owed or the deadline has passed, and polls until then."""
        if self._timer is not None:
            self._timer.cancel()
        owed = self._writer.backlog or (self._connection and self._connection.unanswered)
        overdue = deadline is not None and self._loop.time() >= deadline
        if owed and not overdue and not self._writer.has_hung_up:
            later = min(delay * 2, LAST_RETRY)
            self._timer = self._loop.call_later(delay, self._finish, deadline, later)
        else:
            self.close("the client closed its connection")
