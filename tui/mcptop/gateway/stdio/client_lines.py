"""Reads a stdio client's requests, and writes its answers. No I/O.

Each request is recorded in the connection's checkpoint as soon as it is read, so that the next
supervisor can answer it should this one be killed. A batch is taken apart, since few servers accept
one, and its answers are put together again.
"""

from codecs import BOM_UTF8
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from itertools import count

from msgspec import Raw

from mcptop.gateway.jsonrpc import ids
from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.framing import HalfLine, Oversized, id_of_invalid
from mcptop.gateway.jsonrpc.lenient_json import TooMany
from mcptop.gateway.jsonrpc.message import Kind, Message
from mcptop.gateway.stdio.checkpoint import Checkpoint
from mcptop.gateway.stdio.half_read import HalfRead
from mcptop.gateway.stdio.lines import MAX_BATCH, Lines, Report, ignore, is_batch, too_large
from mcptop.lifecycle.effects import Obstacle

MAX_OPEN_IN_BATCHES = 4096
_NOT_JSON = rpc.error(rpc.NULL, rpc.PARSE_ERROR, "the line is not JSON")

Write = Callable[[bytes, Sequence[Hashable]], object]
"""This writes a line to the client, and closes the checkpoint's slots for the ids it answers."""


def _interrupted(id: Raw) -> Message:
    """Returns the error for a request that an earlier supervisor had read and not answered."""
    text = "mcptop: the supervisor ended before this request was answered. It may have been run."
    return rpc.error(id, Obstacle.ENDED, text)


class _Batch:
    """Collects the answers to one batch, which go out together."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.answers: list[bytes] = []
        self.answered: list[Hashable] = []
        self.open = 1
        """The number of unanswered requests, plus one until all parts have been passed on."""


class ClientLines(Lines[Oversized | tuple[_Batch, Message | bytes] | _Batch]):
    """Passes a client's messages to `send`, and the messages for the client to `write`.

    If `answer` is given, it writes each answer in place of `write`. It is told the ids that the
    line answers, and must close them in the checkpoint.
    """

    def __init__(
        self, send: Callable[[Message], None], write: Write, report: Report, checkpoint: Checkpoint
    ) -> None:
        super().__init__(report)
        self._checkpoint = checkpoint
        self._half_read = HalfRead(self.framer, self._checkpoint)
        self._is_mid_line = False
        self._batch_numbers = count(1)
        self._listens: set[Hashable] = set()
        self._send = send
        self._write = write
        self._batches: dict[Hashable, _Batch] = {}
        self._unanswered: set[Hashable] = set()
        self._given_up: deque[Hashable] = deque(maxlen=64)
        """The requests that got an internal error, and must not get their real answer too."""

    def _enqueue(self, frames: list[bytes | Oversized], added: int) -> None:
        is_cut = self._is_mid_line or self.framer.size > 0
        if is_cut and (id := self._half_read.take_rest(frames)) is not None:
            self._refuse(_interrupted(id))
        self._queue += map(self._record_if_request, frames)
        if is_cut:
            self._half_read.update(added)
            self._is_mid_line = self._half_read.is_active

    def half_line(self) -> HalfLine | None:
        """Returns the unfinished line, or None if its start was lost with an earlier supervisor."""
        return None if self._half_read.has_lost_start else self.framer.half_line()

    def resume(self, half_line: HalfLine | None) -> None:
        """Goes on where the last supervisor stopped reading. None means its bytes are lost."""
        if half_line is None:
            self._half_read.lose_start(self._checkpoint.cut)
        else:
            self.framer.resume(half_line)
            self._half_read.update(half_line.size)
        self._is_mid_line = self._half_read.is_active

    def expect_answer(self, listen: Hashable) -> None:
        """Counts a listen as open that the last supervisor had read, and that is replayed."""
        self._unanswered.add(listen)
        self._listens.add(listen)

    def interrupt(self, ids: list[bytes], *, as_batch: bool) -> None:
        """Answers requests that the last supervisor had read with an error."""
        errors = [_interrupted(Raw(id)) for id in ids]
        if as_batch:
            self._write(_joined([error.line for error in errors]), [e.key for e in errors])
        else:
            for error in errors:
                self._write(error.line, (error.key,))

    def deliver(self, message: Message) -> None:
        if message.kind is not Kind.RESPONSE:
            if message.method == rpc.CANCELLED and message.cancelled_key in self._listens:
                self._forget(message.cancelled_key)
            self._write(message.line, ())
            return
        key = message.key
        if key in self._unanswered:
            self._unanswered.remove(key)
            self._listens.discard(key)
        elif isinstance(message, rpc.InternalErrorReply) or key in self._given_up:
            return
        if batch := self._batches.pop(key, None):
            batch.answers.append(message.line)
            batch.answered.append(key)
            self._close_one(batch)
        else:
            self._write(message.line, (key,))

    def close(self) -> None:
        self._queue.clear()
        self._send = self._write = ignore

    def _record(self, message: Message, batch: int = 0) -> None:
        if message.key not in self._checkpoint.slots:
            self._checkpoint.open(message.key, bytes(message.id), batch)

    def _record_if_request(self, frame: bytes | Oversized) -> bytes | Oversized | Message:
        """Records a request in the checkpoint at once, since it may wait long for its turn.

        Returns the message, or the frame itself if that cannot be a request.
        """
        if not isinstance(frame, bytes) or b'"method"' not in frame:
            return frame
        message = rpc.parse(frame)
        if message and message.kind is Kind.REQUEST:
            self._record(message)
        return message or frame

    def _refuse(self, error: Message) -> None:
        """Answers a line that was not passed on."""
        if error.key is None or error.key in self._unanswered:
            self._write(error.line, ())
        else:
            self._record(error)
            self._write(error.line, (error.key,))

    def _on_item(self, item: Oversized | tuple[_Batch, Message | bytes] | _Batch) -> None:
        if isinstance(item, Oversized):
            self._on_oversized(item)
        elif isinstance(item, _Batch):
            self._close_one(item)
        else:
            self._on_part(*item)

    def _on_message(self, message: Message) -> None:
        if message.kind is Kind.REQUEST:
            self._unanswered.add(message.key)
            self._record(message)
            if message.method == rpc.LISTEN:
                self._listens.add(message.key)
        elif message.kind is Kind.NOTIFICATION:
            self.mark_noisy()
            if message.method == rpc.CANCELLED:
                self._forget(message.cancelled_key)
        try:
            self._send(message)
        except Exception as error:
            self._answer_after_error(message, error)
            raise

    def _answer_after_error(self, message: Message, error: Exception) -> None:
        """Answers whoever waits on a message whose handling has raised."""
        if message.kind is Kind.REQUEST and message.key in self._unanswered:
            self.deliver(rpc.InternalErrorReply(message, error))
            self._given_up.append(message.key)
            # The request may have reached the session, which would wait for it for ever.
            self._send(rpc.cancellation(message.id))
        elif message.kind is Kind.RESPONSE:
            self._send(rpc.InternalErrorReply(message, error))

    def _forget(self, key: Hashable) -> None:
        """Stops waiting for the answer to a request that was cancelled."""
        key = ids.among(key, self._unanswered)
        self._unanswered.discard(key)
        self._listens.discard(key)
        self._checkpoint.close(key)
        if batch := self._batches.pop(key, None):
            self._close_one(batch)

    def _on_oversized(self, frame: Oversized) -> None:
        if frame.is_response:
            self._send(too_large(frame))
        else:
            self._refuse(too_large(frame))

    def _on_other_line(self, line: bytes) -> None:
        self.mark_noisy()
        room = MAX_OPEN_IN_BATCHES - len(self._batches)
        try:
            parts = rpc.items(line, MAX_BATCH) if is_batch(line) else []
            if len(parts) > room:
                raise TooMany
        except TooMany:
            text = f"batches may hold {MAX_OPEN_IN_BATCHES} open requests at most"
            self._write(rpc.error(rpc.NULL, rpc.OVERLOADED, text).line, ())
            return
        if parts:
            self._queue_batch([rpc.parse(part) or part for part in parts])
        elif line.startswith(BOM_UTF8):
            # A .NET client begins its first line with a byte order mark.
            self._queue.appendleft(line.lstrip(BOM_UTF8))
        elif not line.isspace():
            self._refuse(_malformed(line))

    def _queue_batch(self, parts: list[Message | bytes]) -> None:
        """Queues a batch's parts ahead of all else, and then the batch to mark their end."""
        batch = _Batch(next(self._batch_numbers))
        for part in parts:
            if isinstance(part, Message) and part.kind is Kind.REQUEST:
                self._record(part, batch.number)
        self._queue.appendleft(batch)
        self._queue.extendleft((batch, part) for part in reversed(parts))

    def _on_part(self, batch: _Batch, part: Message | bytes) -> None:
        if isinstance(part, bytes):
            batch.answers.append(_malformed(part).line)
        elif part.kind is not Kind.REQUEST:
            self._on_message(part)
        elif part.key in self._batches:
            batch.answers.append(_malformed(part.line).line)
        else:
            batch.open += 1
            self._batches[part.key] = batch
            self._on_message(part)

    def _close_one(self, batch: _Batch) -> None:
        batch.open -= 1
        if batch.open == 0 and batch.answers:
            self._write(_joined(batch.answers), batch.answered)


def _joined(lines: list[bytes]) -> bytes:
    return b"[" + b",".join(line.rstrip() for line in lines) + b"]\n"


def _malformed(line: bytes) -> Message:
    if (id := id_of_invalid(line)) is None:
        return _NOT_JSON
    return rpc.error(id, rpc.INVALID_REQUEST, "this is not a valid JSON-RPC message")
