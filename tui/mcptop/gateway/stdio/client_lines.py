"""A stdio client's lines: its requests on their way in, and their answers out. No I/O."""

from codecs import BOM_UTF8
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from itertools import count

from msgspec import Raw

from mcptop.gateway.jsonrpc import ids
from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.framing import HalfLine, Oversized, id_of_invalid
from mcptop.gateway.jsonrpc.message import Kind, Message
from mcptop.gateway.jsonrpc.splitting import TooMany
from mcptop.gateway.stdio.checkpoint import Checkpoint
from mcptop.gateway.stdio.half_read import HalfRead
from mcptop.gateway.stdio.lines import (
    MAX_BATCH,
    Apology,
    Lines,
    Report,
    apology_for,
    ignore,
    is_batch,
    reraise,
    too_large,
)
from mcptop.lifecycle.effects import Obstacle

MAX_OPEN_IN_BATCHES = 4096
_NOT_JSON = rpc.error(rpc.NULL, rpc.PARSE_ERROR, "the line is not JSON")


def _interrupted(id: Raw) -> Message:
    text = "mcptop: the supervisor ended before this request was answered. It may have been run."
    return rpc.error(id, Obstacle.ENDED, text)


class _Batch:
    def __init__(self, number: int) -> None:
        self.number = number
        self.answers: list[bytes] = []
        self.answered: list[Hashable] = []
        self.open = 1
        """One more than its requests, until all of them have been passed on."""


class ClientLines(Lines[Oversized | tuple[_Batch, Message | bytes] | _Batch]):
    """A batch is taken apart, since few servers accept one, and its answers are put together.

    Each request goes into `checkpoint` as soon as it is read. `answer` writes a line in place of
    `write`, and has to close the requests that it names.
    """

    def __init__(
        self,
        send: Callable[[Message], None],
        write: Callable[[bytes], object],
        report: Report = reraise,
        checkpoint: Checkpoint | None = None,
        answer: Callable[[bytes, Sequence[Hashable]], object] | None = None,
    ) -> None:
        super().__init__(report)
        self._checkpoint = checkpoint or Checkpoint()
        self._half_read = HalfRead(self.framer, self._checkpoint)
        self._answer = answer or self._write_and_close
        self._is_mid_line = False
        self._batch_numbers = count(1)
        self._listens: set[Hashable] = set()
        self._send = send
        self._write = write
        self._batches: dict[Hashable, _Batch] = {}
        self._unanswered: set[Hashable] = set()
        self._given_up: deque[Hashable] = deque(maxlen=64)
        """Requests that got an apology, and must not get their real answer too."""

    def _enqueue(self, frames: list[bytes | Oversized], added: int) -> None:
        is_cut = self._is_mid_line or self.framer.size > 0
        if is_cut and (id := self._half_read.take_rest(frames)) is not None:
            self._refuse(_interrupted(id))
        self._queue += map(self._note_if_request, frames)
        if is_cut:
            self._half_read.update(added)
            self._is_mid_line = self._half_read.is_active

    def half_line(self) -> HalfLine | None:
        """None if the start of the line was lost with an earlier supervisor."""
        return None if self._half_read.has_lost_start else self.framer.half_line()

    def resume(self, half_line: HalfLine | None) -> None:
        """Go on reading where the last supervisor stopped. None if what it had read is lost."""
        if half_line is None:
            self._half_read.lose_start(self._checkpoint.cut)
        else:
            self.framer.resume(half_line)
            self._half_read.update(half_line.size)
        self._is_mid_line = self._half_read.is_active

    def expect_answer(self, listen: Hashable) -> None:
        """For a listen that the last supervisor had read, and that is replayed."""
        self._unanswered.add(listen)
        self._listens.add(listen)

    def interrupt(self, ids: list[bytes], *, as_batch: bool) -> None:
        """Answer requests that the last supervisor had read."""
        errors = [_interrupted(Raw(id)) for id in ids]
        if as_batch:
            self._answer(_joined([error.line for error in errors]), [e.key for e in errors])
        else:
            for error in errors:
                self._answer(error.line, (error.key,))

    def deliver(self, message: Message) -> None:
        if message.kind is not Kind.RESPONSE:
            if self._listens and message.method == rpc.CANCELLED:
                key = rpc.key_of(message.params.get("requestId"))
                if key in self._listens:
                    self._forget(key)
            self._write(message.line)
            return
        key = message.key
        if key in self._unanswered:
            self._unanswered.remove(key)
            if self._listens:
                self._listens.discard(key)
        elif type(message) is Apology or key in self._given_up:
            return
        if self._batches and (batch := self._batches.pop(key, None)):
            batch.answers.append(message.line)
            batch.answered.append(key)
            self._close_one(batch)
        else:
            self._answer(message.line, (key,))

    def close(self) -> None:
        self._queue.clear()
        self._send = self._write = self._answer = ignore

    def _write_and_close(self, line: bytes, answered: Sequence[Hashable]) -> None:
        for key in answered:
            self._checkpoint.close(key)
        self._write(line)

    def _note(self, message: Message, batch: int = 0) -> None:
        self._checkpoint.open(message.key, bytes(message.id), batch)

    def _note_if_request(self, frame: bytes | Oversized) -> bytes | Oversized | Message:
        """Now, since it may wait long for its turn. What cannot be a request is not yet parsed."""
        if type(frame) is not bytes or frame.find(b'"method"') < 0:
            return frame
        if (message := rpc.parse(frame)) and message.kind is Kind.REQUEST:
            self._note(message)
        return message or frame

    def _refuse(self, error: Message) -> None:
        """Answer a line that was not passed on."""
        if error.key is None or error.key in self._unanswered:
            self._write(error.line)
        else:
            self._note(error)
            self._answer(error.line, (error.key,))

    def _on_item(self, item: Oversized | tuple[_Batch, Message | bytes] | _Batch) -> None:
        if isinstance(item, Oversized):
            self._on_oversized(item)
        elif isinstance(item, _Batch):
            self._close_one(item)
        else:
            self._on_part(*item)

    def _on_message(self, message: Message) -> None:
        if message.kind is Kind.REQUEST:
            self._unanswered.add(key := message.key)
            if key not in self._checkpoint.slots:
                self._note(message)
            if message.method == rpc.LISTEN:
                self._listens.add(message.key)
        elif message.kind is Kind.NOTIFICATION:
            self.was_noisy = True
            if message.method == rpc.CANCELLED:
                self._forget(rpc.key_of(message.params.get("requestId")))
        try:
            self._send(message)
        except Exception as error:
            self._make_up_for(message, error)
            raise

    def _make_up_for(self, message: Message, error: Exception) -> None:
        if message.kind is Kind.REQUEST and message.key in self._unanswered:
            self.deliver(apology_for(message, error))
            self._given_up.append(message.key)
            # It may have got as far as the session, which would wait for it for ever.
            self._send(rpc.notification(rpc.CANCELLED, {"requestId": message.id}))
        elif message.kind is Kind.RESPONSE:
            self._send(apology_for(message, error))

    def _forget(self, key: Hashable) -> None:
        """It was cancelled."""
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
        self.was_noisy = True
        room = MAX_OPEN_IN_BATCHES - len(self._batches)
        try:
            parts = rpc.items(line, MAX_BATCH) if is_batch(line) else []
            if len(parts) > room:
                raise TooMany
        except TooMany:
            text = f"batches may hold {MAX_OPEN_IN_BATCHES} open requests at most"
            self._write(rpc.error(rpc.NULL, rpc.OVERLOADED, text).line)
            return
        if parts:
            self._queue_batch([rpc.parse(part) or part for part in parts])
        elif line.startswith(BOM_UTF8):
            # A .NET client's first line.
            self._queue.appendleft(line.lstrip(BOM_UTF8))
        elif not line.isspace():
            self._refuse(_malformed(line))

    def _queue_batch(self, parts: list[Message | bytes]) -> None:
        batch = _Batch(next(self._batch_numbers))
        for part in parts:
            if isinstance(part, Message) and part.kind is Kind.REQUEST:
                self._note(part, batch.number)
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
            self._answer(_joined(batch.answers), batch.answered)


def _joined(lines: list[bytes]) -> bytes:
    return b"[" + b",".join(line.rstrip() for line in lines) + b"]\n"


def _malformed(line: bytes) -> Message:
    if (id := id_of_invalid(line)) is None:
        return _NOT_JSON
    return rpc.error(id, rpc.INVALID_REQUEST, "this is not a valid JSON-RPC message")
