"""Finds the messages in what a server printed that is no message as it stands. No I/O.

Noise without a newline runs into the next message, and some servers spread one over many lines.
But servers also log copies of their messages to stdout, and no host takes those. So:

- A message with nothing visible beside it (a BOM, an escape code, another message) is real.
- Any other is real only if it answers an open request, and no plain answer follows within
  `PATIENCE`. Until then it is *doubted*.
- A server that has once been caught logging a copy is doubted no more: its copies are noise.
- A server that has once answered over many lines is believed whenever it does that.
"""

import json
from collections.abc import Callable

from msgspec import Struct

from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.message import Kind, Message
from mcptop.gateway.jsonrpc.splitting import LARGE
from mcptop.redaction import plain_text

PATIENCE = 1.0
MARK = b'"jsonrpc"'
MAX_TRIES = 16
"""Braces of one line at which a message is looked for."""
MAX_SPREAD = 16 * 2**20
MAX_DOUBTED = 256
OPENINGS, CLOSINGS = (b"{\n", b"{\r\n"), (b"}\n", b"}\r\n")

# Numbers stay text: only where a value ends is of interest.
_scan = json.JSONDecoder(strict=False, parse_int=str, parse_float=str).raw_decode


def take_apart(line: bytes) -> tuple[list[Message], bytes]:
    """The messages in a line, and the bytes around them."""
    taken, start, tries = 0, line.find(b"{"), MAX_TRIES
    if start > 0 and (whole := rpc.parse(line[start:])):
        return [whole], line[:start]
    if len(line) > LARGE:
        # Searching it would make an object of every value, and stall everyone.
        return [], line
    text, messages, noise = line.decode("latin-1"), [], b""
    while start >= 0 and tries:
        tries -= 1
        try:
            end = _scan(text, start)[1]
        except (ValueError, RecursionError):
            end = start + 1
        if MARK in (part := line[start:end]) and (message := rpc.parse(part + b"\n")):
            messages.append(message)
            noise, taken = noise + line[taken:start], end
        start = line.find(b"{", end)
    return messages, noise + line[taken:]


def is_invisible(noise: bytes) -> bool:
    return not plain_text(noise).strip()


class _Doubted(Struct):
    answer: Message
    noise: bytes
    lines: list[bytes]
    deadline: float


class StdoutRepair:
    def __init__(
        self,
        receive: Callable[[Message], None],
        strays: Callable[[list[bytes]], None],
        is_awaited: Callable[[Message], bool],
    ) -> None:
        self._receive = receive
        self._strays = strays
        self._is_awaited = is_awaited
        self._doubted: list[_Doubted] = []
        self._spread: list[bytes] = []
        self._spread_size = 0
        self._spread_deadline = 0.0
        self._logs_copies = self._spreads = False

    @property
    def deadline(self) -> float | None:
        """When `settle` has something to do."""
        if self._doubted:
            return self._doubted[0].deadline
        return self._spread_deadline if self._spread else None

    def take(self, lines: list[bytes], now: float) -> None:
        """Lines that are no messages as they stand."""
        joined = b"".join(lines)
        if not (self._spread or MARK in joined or any(map(joined.__contains__, OPENINGS))):
            self._strays(lines)
            return
        noise: list[bytes] = []
        for line in lines:
            if line in OPENINGS:
                noise += self._end_spread()
            if self._spread or line in OPENINGS:
                noise += self._add_to_spread(line, now)
            elif MARK in line:
                noise += self._sort(*take_apart(line), [line], now)
            else:
                noise.append(line)
        if noise:
            self._strays(noise)

    def settle(self, now: float) -> None:
        noise = self._end_spread() if self._spread_deadline <= now else []
        while self._doubted and self._doubted[0].deadline <= now:
            noise += self._decide(self._doubted.pop(0))
        if noise:
            self._strays(noise)

    def close(self) -> None:
        """A doubted answer is dropped, so that no call's result reaches the log."""
        noise = [d.noise for d in self._doubted if d.noise.strip()] + self._end_spread()
        self._doubted.clear()
        if noise:
            self._strays(noise)
        self._receive, self._strays = lambda message: None, lambda lines: None

    def _decide(self, doubted: _Doubted) -> list[bytes]:
        if not self._is_awaited(doubted.answer):
            self._logs_copies = True
            return doubted.lines
        self._spreads = self._spreads or len(doubted.lines) > 1
        self._receive(doubted.answer)
        return [doubted.noise] if doubted.noise.strip() else []

    def _add_to_spread(self, line: bytes, now: float) -> list[bytes]:
        self._spread.append(line)
        self._spread_size += len(line)
        self._spread_deadline = now + PATIENCE
        if line not in CLOSINGS:
            return self._end_spread() if self._spread_size > MAX_SPREAD else []
        lines = self._end_spread()
        whole = b"".join(lines).translate(None, b"\r\n") + b"\n"
        if MARK in whole and (message := rpc.parse(whole)):
            return self._sort([message], b"", lines, now)
        # An object without indentation has a brace of its own for each inner one.
        if whole.count(b"{") > whole.count(b"}") and len(lines) < MAX_DOUBTED:
            self._spread, self._spread_size = lines, len(whole)
            return []
        return lines

    def _end_spread(self) -> list[bytes]:
        lines, self._spread, self._spread_size = self._spread, [], 0
        return lines

    def _sort(
        self, messages: list[Message], noise: bytes, lines: list[bytes], now: float
    ) -> list[bytes]:
        """Returns what is noise for sure."""
        if not messages:
            return lines
        is_real = self._spreads if len(lines) > 1 else is_invisible(noise)
        if is_real:
            for message in messages:
                self._receive(message)
            return [noise] if noise.strip() else []
        answer = messages[-1]
        is_candidate = answer.kind is Kind.RESPONSE and self._is_awaited(answer)
        if not is_candidate or self._logs_copies or len(self._doubted) >= MAX_DOUBTED:
            return lines
        self._doubted.append(_Doubted(answer, noise, lines, now + PATIENCE))
        return []
