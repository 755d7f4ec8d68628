"""Turns the bytes from a stdio peer into messages. Clients and servers share this part. No I/O.

`take` cuts a chunk into lines and queues them. `work` handles queued lines for as long as its
caller allows, so that one peer cannot hold up the others. If handling a message raises, the error
is reported, whoever waits on that message is answered, and the next message is handled as usual.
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
"""More queued lines than this count as noise, even if they are calls."""

Item = TypeVar("Item")
Report = Callable[[Exception], None]


def is_batch(line: bytes) -> bool:
    return line[:64].lstrip().startswith(b"[")


def too_large(frame: Oversized) -> Message:
    """Returns the error that stands in for a message past `max_message`."""
    text = f"a message of {format_bytes(frame.size)} is past mcptop's max_message"
    return rpc.error(frame.id or rpc.NULL, rpc.TOO_LARGE, text)


def ignore(*_: object) -> None:
    pass


class Lines(Generic[Item]):
    """The queue of one peer. `Item` is whatever a subclass queues beside lines and messages."""

    def __init__(self, report: Report) -> None:
        self._was_noisy = False
        self.framer = Framer()
        self._queue: deque[bytes | Message | Item] = deque()
        self._report = report
        self._is_flooded = False

    def mark_noisy(self) -> None:
        """Has the peer charged for this turn, as `pipes/turns.py` describes."""
        self._was_noisy = True

    def take_noise(self) -> bool:
        was_noisy, self._was_noisy = self._was_noisy, False
        return was_noisy

    def feed(self, data: bytes, limit: int | None) -> None:
        """Queues a chunk and handles all that is queued."""
        self.take(data, limit)
        self.work(math.inf)

    def take(self, data: bytes, limit: int | None) -> None:
        """Queues the lines that a chunk completes. An empty chunk means EOF."""
        self._enqueue(self.framer.feed(data, limit) if data else self.framer.finish(), len(data))

    def _enqueue(self, frames: list[bytes | Oversized], added: int) -> None:
        """Queues the lines from a chunk of `added` bytes."""
        raise NotImplementedError

    def _on_message(self, message: Message) -> None:
        raise NotImplementedError

    def work(self, until: float) -> bool:
        """Handles queued lines until `time.monotonic()` reaches `until`. True if lines are left."""
        queue = self._queue
        if self._is_flooded or len(queue) > FLOOD:
            self._is_flooded = self._was_noisy = True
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
        """Handles a line that is no single message, such as a batch or a banner."""
        raise NotImplementedError

    def _on_item(self, item: Item) -> None:
        raise NotImplementedError
