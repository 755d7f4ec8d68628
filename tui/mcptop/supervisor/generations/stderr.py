"""A server's latest stderr lines and log messages, in bounded memory.

Lines are kept as they came and made safe only when read, so a flood costs little.
"""

import math
import time
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import count, islice, repeat
from typing import NamedTuple

from mcptop.control.status import LogLine
from mcptop.gateway.jsonrpc.message import Message
from mcptop.gateway.session import log_messages
from mcptop.redaction import plain_text, redact_text

MAX_LINES = 1000
MAX_SHOWN = 1000
# More than is shown, so that a secret at the edge is masked before it is cut.
MAX_STORED = 3000
LAST_WORDS_AGE = 10.0
"""Seconds. What a server said before that, such as its banner, does not explain its death."""
LAST_WORDS_SIZE = 32_000
"""The bytes that are searched for that explanation. Other calls wait while they are masked."""


class _Line(NamedTuple):
    seq: int
    time: float
    generation: int
    data: bytes
    secrets: tuple[str, ...]
    level: str | None

    def shown(self) -> LogLine:
        text = redact_text(plain_text(self.data), self.secrets)
        if len(text) > MAX_SHOWN:
            text = text[: MAX_SHOWN - 1] + "…"
        return LogLine(
            seq=self.seq, time=self.time, generation=self.generation, text=text, level=self.level
        )


class StderrRing:
    def __init__(self, saved: Iterable[LogLine]) -> None:
        lines = (_Line(s.seq, s.time, s.generation, s.text.encode(), (), s.level) for s in saved)
        # The fields of a _Line, in a plain tuple, which is far quicker to make.
        self._lines = deque[tuple[int, float, int, bytes, tuple[str, ...], str | None]](
            lines, MAX_LINES
        )

    @property
    def last_seq(self) -> int:
        return _Line(*self._lines[-1]).seq if self._lines else 0

    def add(
        self,
        lines: list[bytes],
        generation: int,
        secrets: tuple[str, ...],
        level: str | None = None,
    ) -> None:
        cut = [line[:MAX_STORED] for line in lines[-MAX_LINES:]]
        seqs, now = count(self.last_seq + 1), time.time()
        self._lines.extend(
            zip(seqs, repeat(now), repeat(generation), cut, repeat(secrets), repeat(level))
        )

    def since(self, after: int) -> Iterator[LogLine]:
        """Returns the lines that are there now. Each is masked only when it is taken."""
        lines = [_Line._make(line) for line in self._lines if line[0] > after]
        return map(_Line.shown, lines)

    def news_since(self, seq: int, most: int = MAX_LINES) -> Iterator[LogLine]:
        """Its numbers begin again if its history was pushed out since `seq` was read."""
        return self.since(max(seq if seq <= self.last_seq else 0, self.last_seq - most))

    def last_of(self, generation: int, count: int) -> list[str]:
        lines = map(_Line._make, reversed(self._lines))
        own = (line for line in lines if line.generation == generation and not line.level)
        texts, size = [], 0
        for line in islice(own, count):
            size += len(line.data)
            if size > LAST_WORDS_SIZE:
                break
            texts.append(line.shown().text)
        return texts[::-1]


class StderrTap:
    """Cuts one generation's stderr into lines for the ring. An endless one is cut short."""

    def __init__(self, ring: StderrRing, generation: int, secrets: tuple[str, ...]) -> None:
        self._ring = ring
        self._generation = generation
        self._secrets = secrets
        self._partial = b""
        self._skipping = False
        self._spoke_at = -math.inf

    def feed(self, data: bytes) -> None:
        self._spoke_at = time.monotonic()
        *lines, self._partial = (self._partial + data).split(b"\n")
        if self._skipping and lines:
            self._skipping = False
            del lines[0]
        if self._skipping or len(self._partial) > MAX_STORED:
            lines += [] if self._skipping else [self._partial]
            self._partial, self._skipping = b"", True
        self._ring.add(lines, self._generation, self._secrets)

    def add_lines(self, lines: list[bytes]) -> None:
        self._spoke_at = time.monotonic()
        self._ring.add(lines, self._generation, self._secrets)

    def add_message(self, message: Message) -> None:
        level, lines = log_messages.lines_of(message)
        self._ring.add(lines, self._generation, self._secrets, level)

    def flush(self) -> None:
        if self._partial:
            self._ring.add([self._partial], self._generation, self._secrets)
            self._partial = b""

    def last_lines(self) -> list[str]:
        self.flush()
        is_recent = time.monotonic() - self._spoke_at < LAST_WORDS_AGE
        return self._ring.last_of(self._generation, 200) if is_recent else []
