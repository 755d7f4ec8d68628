"""Turning the bytes of a stdio client or server into messages: what both sides share. No I/O.

`take` cuts a read into lines and queues them. `work` handles them, for as long as its caller
allows, and `feed` does both at once. A batch's messages join the same queue. Only a read that is
exactly one call, as most are, skips the queue. If handling one message raises, the error is
reported, whoever waits on that message is answered, and the next one is handled as usual.
"""

import math
from collections import deque
from collections.abc import Callable
from time import monotonic
from typing import Generic, TypeVar

from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.framing import Framer, Oversized
from mcptop.gateway.jsonrpc.message import Message
from mcptop.units import format_bytes

MAX_BATCH = 4096
SHORTEST_MESSAGE = len('{"id":1,"error":0}')
FLOOD = 256
"""More lines than this in one read are noise, even if they are calls."""

Item = TypeVar("Item")
Report = Callable[[Exception], None]


def is_batch(line: bytes) -> bool:
    return line[:64].lstrip().startswith(b"[")


def too_large(frame: Oversized) -> Message:
    text = f"a message of {format_bytes(frame.size)} is past mcptop's max_message"
    return rpc.error(frame.id or rpc.NULL, rpc.TOO_LARGE, text)


def ignore(*_: object) -> None:
    pass


def reraise(error: Exception) -> None:
    raise error


class Apology(Message):
    """The answer for a message whose handling raised. The real one may have got through."""

    __slots__ = ()


def apology_for(message: Message, error: Exception) -> Message:
    # Only the type: an exception's text could quote a secret.
    text = f"mcptop: an internal error ({type(error).__name__}) lost this call."
    apology = rpc.error(message.id, rpc.INTERNAL_ERROR, text)
    apology.__class__ = Apology
    return apology


class Lines(Generic[Item]):
    """`Item` is what else a subclass queues, beside lines and messages."""

    def __init__(self, report: Report) -> None:
        self.was_noisy = False
        self.framer = Framer()
        self._queue: deque[bytes | Message | Item] = deque()
        self._report = report
        self._is_flooded = False

    def mark_noisy(self) -> None:
        self.was_noisy = True

    def feed(self, data: bytes, limit: int | None) -> None:
        """Empty `data` is EOF."""
        self.take(data, limit)
        self.work(math.inf)

    def take(self, data: bytes, limit: int | None) -> None:
        self._enqueue(self.framer.feed(data, limit) if data else self.framer.finish(), len(data))

    def _enqueue(self, frames: list[bytes | Oversized], added: int) -> None:
        raise NotImplementedError

    def _on_message(self, message: Message) -> None:
        raise NotImplementedError

    def work(self, until: float) -> bool:
        queue = self._queue
        if self._is_flooded or len(queue) > FLOOD:
            self._is_flooded = self.was_noisy = True
        while queue:
            item = queue.popleft()
            try:
                if isinstance(item, Message):
                    self._on_message(item)
                elif not isinstance(item, bytes):
                    self._on_item(item)
                elif len(item) >= SHORTEST_MESSAGE and (message := rpc.parse(item)):
                    self._on_message(message)
                else:
                    self._on_other_line(item)
            except Exception as error:
                self._report(error)
            if queue and monotonic() >= until:
                return True
        self._is_flooded = False
        return False

    def _on_other_line(self, line: bytes) -> None:
        raise NotImplementedError

    def _on_item(self, item: Item) -> None:
        raise NotImplementedError
