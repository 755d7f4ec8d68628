"""Turning the bytes of a stdio client or server into messages, and back. No I/O."""

from collections.abc import Callable, Hashable

from mcptop.gateway import message as rpc
from mcptop.gateway.framing import Framer, Oversized
from mcptop.gateway.message import Kind, Message
from mcptop.units import format_bytes

MAX_OPEN_IN_BATCHES = 4096


def _is_batch(line: bytes) -> bool:
    return line[:64].lstrip().startswith(b"[")


def _too_large(frame: Oversized) -> Message:
    text = f"a message of {format_bytes(frame.size)} is past mcptop's max_message"
    return rpc.error(frame.id or rpc.NULL, rpc.TOO_LARGE, text)


class _Batch:
    def __init__(self) -> None:
        self.answers: list[bytes] = []
        self.open = 1
        """One more than its requests, until all of them have been passed on."""


class ClientLines:
    """A batch is taken apart, since few servers accept one, and its answers are put together."""

    def __init__(self, send: Callable[[Message], None], write: Callable[[bytes], object]) -> None:
        self._send = send
        self._write = write
        self._framer = Framer()
        self._batches: dict[Hashable, _Batch] = {}

    def feed(self, data: bytes, limit: int | None) -> None:
        """Empty `data` is EOF."""
        for frame in self._framer.feed(data, limit) if data else self._framer.finish():
            if isinstance(frame, Oversized):
                self._on_oversized(frame)
            elif message := rpc.parse(frame):
                self._on_message(message)
            elif _is_batch(frame) and (parts := rpc.items(frame)):
                self._on_batch(parts)
            elif frame.strip():
                self._write(_malformed(frame).line)

    def deliver(self, message: Message) -> None:
        is_batched = self._batches and message.kind is Kind.RESPONSE
        if is_batched and (batch := self._batches.pop(message.key, None)):
            batch.answers.append(message.line)
            self._close_one(batch)
        else:
            self._write(message.line)

    def _on_message(self, message: Message) -> None:
        if self._batches and message.method == rpc.CANCELLED:
            key = rpc.key_of(message.params.get("requestId"))
            if batch := self._batches.pop(key, None):
                self._close_one(batch)
        self._send(message)

    def _on_oversized(self, frame: Oversized) -> None:
        if frame.is_response:
            self._send(_too_large(frame))
        else:
            self._write(_too_large(frame).line)

    def _on_batch(self, parts: list[bytes]) -> None:
        if len(parts) + len(self._batches) > MAX_OPEN_IN_BATCHES:
            text = f"batches may hold {MAX_OPEN_IN_BATCHES} open requests at most"
            self._write(rpc.error(rpc.NULL, rpc.OVERLOADED, text).line)
            return
        batch = _Batch()
        for part in parts:
            message = rpc.parse(part)
            if message is None or (message.kind is Kind.REQUEST and message.key in self._batches):
                batch.answers.append(_malformed(part).line)
                continue
            if message.kind is Kind.REQUEST:
                batch.open += 1
                self._batches[message.key] = batch
            self._on_message(message)
        self._close_one(batch)

    def _close_one(self, batch: _Batch) -> None:
        batch.open -= 1
        if batch.open == 0 and batch.answers:
            self._write(b"[" + b",".join(line.rstrip() for line in batch.answers) + b"]\n")


def _malformed(line: bytes) -> Message:
    if rpc.decode(line) is None:
        return rpc.error(rpc.NULL, rpc.PARSE_ERROR, "the line is not JSON")
    id = rpc.members(line).get("id", rpc.NULL)
    return rpc.error(id, rpc.INVALID_REQUEST, "this is not a valid JSON-RPC message")


class ServerLines:
    """`stray` gets what is no message, such as a banner, which would confuse a client."""

    def __init__(
        self,
        receive: Callable[[Message], None],
        reply: Callable[[bytes], object],
        stray: Callable[[bytes], None],
    ) -> None:
        self._receive = receive
        self._reply = reply
        self._stray = stray
        self._framer = Framer()

    def feed(self, data: bytes, limit: int | None) -> None:
        """Empty `data` is EOF."""
        for frame in self._framer.feed(data, limit) if data else self._framer.finish():
            if isinstance(frame, Oversized):
                self._on_oversized(frame)
            elif message := rpc.parse(frame):
                self._receive(message)
            elif _is_batch(frame) and (
                batch := list(filter(None, map(rpc.parse, rpc.items(frame))))
            ):
                for message in batch:
                    self._receive(message)
            elif frame.strip():
                self._stray(frame)

    def _on_oversized(self, frame: Oversized) -> None:
        if frame.id is None:
            self._stray(b"%s (%d bytes, past max_message)\n" % (frame.head[:80], frame.size))
        elif frame.is_response:
            self._receive(_too_large(frame))
        else:
            self._reply(_too_large(frame).line)
