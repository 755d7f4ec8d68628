"""Finds the messages in lines of a server's stdout that are no messages as they stand. No I/O.

Text that a server prints without a newline runs into its next message, and some servers *spread*
one message over many lines. But servers also log copies of their messages to stdout, and a copy
must not be taken for the message. So:

- A message with nothing visible beside it (a BOM, an escape code, another message) is real.
- Any other message is real only if it answers an open request, and no plain answer follows within
  `DOUBT_TIMEOUT`. Until then it is *doubted*.
- Once a server has been caught logging a copy, all such messages of that server are noise.
- Once a server has answered over many lines, all its spread messages are real.
"""

import json
from collections.abc import Callable

from msgspec import Struct

from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.lenient_json import LARGE
from mcptop.gateway.jsonrpc.message import Kind, Message
from mcptop.redaction import plain_text

DOUBT_TIMEOUT = 1.0
MARK = b'"jsonrpc"'
MAX_TRIES = 16
"""A message is looked for at no more than this many braces of one line."""
MAX_SPREAD = 16 * 2**20
MAX_DOUBTED = 256
OPENINGS, CLOSINGS = (b"{\n", b"{\r\n"), (b"}\n", b"}\r\n")

# The scanner only has to find where a value ends, so it leaves numbers as text.
_scan = json.JSONDecoder(strict=False, parse_int=str, parse_float=str).raw_decode


def take_apart(line: bytes) -> tuple[list[Message], bytes]:
    """Returns the messages in a line, and the bytes around them."""
    taken, start, tries = 0, line.find(b"{"), MAX_TRIES
    if start > 0 and (whole := rpc.parse(line[start:])):
        return [whole], line[:start]
    if len(line) > LARGE:
        # Searching the line would make an object of every value, and stall everyone.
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
    """True if the bytes are only white space, control characters and escape codes."""
    return not plain_text(noise).strip()


class _Doubted(Struct):
    """An answer that may be a logged copy, with the lines that it was found in."""

    answer: Message
    noise: bytes
    lines: list[bytes]
    deadline: float


class StdoutRepair:
    """Passes the messages that it finds to `receive`, and all other text to `strays`."""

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
        """The time at which `settle` is next due, or None if nothing is undecided."""
        if self._doubted:
            return self._doubted[0].deadline
        return self._spread_deadline if self._spread else None

    def take(self, lines: list[bytes], now: float) -> None:
        """Searches lines that are no messages as they stand."""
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
        """Decides on each doubted answer and unfinished spread whose time is up."""
        noise = self._end_spread() if self._spread_deadline <= now else []
        while self._doubted and self._doubted[0].deadline <= now:
            noise += self._decide(self._doubted.pop(0))
        if noise:
            self._strays(noise)

    def close(self) -> None:
        """Passes on the undecided noise. A doubted answer is dropped, to keep it out of logs."""
        noise = [d.noise for d in self._doubted if d.noise.strip()] + self._end_spread()
        self._doubted.clear()
        if noise:
            self._strays(noise)
        self._receive, self._strays = lambda message: None, lambda lines: None

    def _decide(self, doubted: _Doubted) -> list[bytes]:
        """Delivers a doubted answer unless a plain answer has come. Returns the lines of noise."""
        if not self._is_awaited(doubted.answer):
            self._logs_copies = True
            return doubted.lines
        self._spreads = self._spreads or len(doubted.lines) > 1
        self._receive(doubted.answer)
        return [doubted.noise] if doubted.noise.strip() else []

    def _add_to_spread(self, line: bytes, now: float) -> list[bytes]:
        """Adds a line to the message that is being spread. Returns any lines that prove to be
        noise.
        """
        self._spread.append(line)
        self._spread_size += len(line)
        self._spread_deadline = now + DOUBT_TIMEOUT
        if line not in CLOSINGS:
            return self._end_spread() if self._spread_size > MAX_SPREAD else []
        lines = self._end_spread()
        whole = b"".join(lines).translate(None, b"\r\n") + b"\n"
        if MARK in whole and (message := rpc.parse(whole)):
            return self._sort([message], b"", lines, now)
        # Without indentation, the closing brace of an inner object also stands alone on its line.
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
        """Delivers, doubts or rejects the messages found in `lines`. Returns the certain noise."""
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
        self._doubted.append(_Doubted(answer, noise, lines, now + DOUBT_TIMEOUT))
        return []
