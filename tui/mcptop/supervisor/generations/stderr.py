"""Stores a server's latest lines of stderr and its MCP log messages, in bounded memory.

Lines are stored as they came, and are masked only when they are read, so a flood costs little.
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
# More is stored than is shown, so that a secret at the edge is masked before it is cut.
MAX_STORED = 3000
LAST_WORDS_AGE = 10.0
"""Output older than this many seconds, such as a banner, does not explain a server's death."""
LAST_WORDS_SIZE = 32_000
"""Only this many bytes are searched for the cause of a death, since calls wait meanwhile."""
LAST_WORDS_LINES = 400
TAIL_LINES, TAIL_SIZE = 40, 6000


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
    """Holds the latest MAX_LINES lines of all of one server's generations, numbered in sequence."""

    def __init__(self, saved: Iterable[LogLine]) -> None:
        lines = (_Line(s.seq, s.time, s.generation, s.text.encode(), (), s.level) for s in saved)
        # Each item has the fields of a _Line in a plain tuple, which is far quicker to make.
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
        """Returns the stored lines after that sequence number. Each is masked as it is taken."""
        lines = [_Line._make(line) for line in self._lines if line[0] > after]
        return map(_Line.shown, lines)

    def news_since(self, seq: int, most: int = MAX_LINES) -> Iterator[LogLine]:
        """Returns at most `most` lines after `seq`.

        A `seq` beyond the last line means that the server's log was dropped and its numbers began
        again, so every line is new.
        """
        return self.since(max(seq if seq <= self.last_seq else 0, self.last_seq - most))

    def last_of(self, generation: int, count: int, most_bytes: int, since: float = 0) -> list[str]:
        """Returns a generation's last lines of stderr, masked, without its MCP log messages.

        Lines from before the Unix time `since` are left out.
        """
        lines = map(_Line._make, reversed(self._lines))
        own = (line for line in lines if line.generation == generation and not line.level)
        texts, size = [], 0
        for line in islice(own, count):
            size += len(line.data)
            if size > most_bytes or line.time < since:
                break
            texts.append(line.shown().text)
        return texts[::-1]


class StderrTap:
    """Cuts one generation's stderr into lines for the ring. A very long line is cut short."""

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
        """Stores the unfinished last line."""
        if self._partial:
            self._ring.add([self._partial], self._generation, self._secrets)
            self._partial = b""

    def last_lines(self, age: float = LAST_WORDS_AGE) -> list[str]:
        """Returns the generation's last lines of stderr, from the last `age` seconds."""
        self.flush()
        if time.monotonic() - self._spoke_at >= age:
            return []
        since = time.time() - age
        return self._ring.last_of(self._generation, LAST_WORDS_LINES, LAST_WORDS_SIZE, since)

    def tail(self) -> list[str]:
        """Returns the end of the generation's stderr, however old, for its crash record."""
        return self._ring.last_of(self._generation, TAIL_LINES, TAIL_SIZE)
