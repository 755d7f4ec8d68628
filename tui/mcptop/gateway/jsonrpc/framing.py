"""Cuts a byte stream into lines, in bounded memory. No I/O."""

from enum import IntEnum
from io import BytesIO

from msgspec import Raw, Struct

from mcptop.gateway.jsonrpc.lenient_json import EDGE, LARGE, LEADING, TRAILING, is_json
from mcptop.gateway.jsonrpc.message import NULL, Members, decode, key_of, members


class Oversized(Struct, frozen=True):
    """The two ends of a line that was longer than the limit. SDKs put the id first or last."""

    size: int
    head: bytes
    tail: bytes

    def _envelope(self) -> Members:
        envelope: Members = {}
        if leading := LEADING.match(self.head):
            large = leading[2] or b'""'
            envelope |= members(b"{" + leading[1] + large + b":null}")
        if trailing := TRAILING.search(self.tail):
            envelope |= members(b"{" + trailing[1][1:] + b"}")
        return envelope

    @property
    def id(self) -> Raw | None:
        raw = self._envelope().get("id", NULL)
        return None if key_of(raw) is None else raw

    @property
    def is_response(self) -> bool:
        return not {"result", "error"}.isdisjoint(self._envelope())

    @property
    def has_method(self) -> bool:
        """True if the line is a request or a notification."""
        return not {"method", "params"}.isdisjoint(self._envelope())


class Cut(IntEnum):
    """Says what the rest of a half-read line is good for, should its start be lost."""

    NONE = 0
    """No line is half read."""
    USELESS = 1
    """The rest holds nothing that is needed."""
    MAY_HOLD_ID = 2
    """The line is a request whose id has not come yet."""


class HalfLine(Struct, frozen=True):
    """A framer's unfinished line. A later release reads these fields in a handover."""

    size: int = 0
    kept: bytes = b""
    oversized_head: bytes | None = None


def id_of_invalid(line: bytes) -> Raw | None:
    """Returns the id with which to refuse a line that is no message, or None if it is not JSON."""
    if len(line) <= LARGE:
        return None if decode(line) is None else members(line).get("id", NULL)
    if not is_json(line):
        return None
    return Oversized(len(line), line[:EDGE], line[-EDGE:]).id or NULL


class Framer:
    """Collects chunks into lines. A line keeps its newline, so passing it on changes no byte."""

    def __init__(self) -> None:
        # A BytesIO gives its bytes up without a copy, which a bytearray cannot do.
        self._parts = BytesIO()
        self.size = 0
        """The length of the unfinished line so far, including any bytes that were skipped."""
        self._head: bytes | None = None
        """The start of an oversized line, while the rest of that line is being skipped."""

    @property
    def head(self) -> bytes:
        """The first bytes of the unfinished line."""
        if self._head is not None:
            return self._head
        with self._parts.getbuffer() as view:
            return bytes(view[:EDGE])

    def half_line(self) -> HalfLine:
        return HalfLine(self.size, self._parts.getvalue(), self._head)

    def resume(self, line: HalfLine) -> None:
        self.size, self._head = line.size, line.oversized_head
        self._parts.write(line.kept)

    def feed(self, data: bytes, limit: int | None) -> list[bytes | Oversized]:
        """Returns the lines that `data` completes, with an `Oversized` for each past `limit`."""
        if b"\n" not in data:
            self._add(data, limit)
            return []
        lines = BytesIO(data).readlines()
        unfinished = lines.pop() if lines and not data.endswith(b"\n") else b""
        frames: list[bytes | Oversized] = list(lines)
        # Unless the read is longer than the limit, only its first line can be too long.
        suspects = lines if limit and len(data) > limit else lines[:1]
        for index, line in enumerate(suspects):
            if self.size or (limit is not None and len(line) > limit):
                self._add(line, limit)
                frames[index] = self._take()
        if unfinished:
            self._add(unfinished, limit)
        return frames

    def finish(self) -> list[bytes | Oversized]:
        """Returns the last line at EOF, if that line had no newline."""
        return self.feed(b"\n", None) if self.size else []

    def _add(self, data: bytes, limit: int | None) -> None:
        self._parts.write(data)
        self.size += len(data)
        if self._head is None and limit is not None and self.size > limit:
            self._head = self._parts.getvalue()[:EDGE]
        if self._head is not None:
            tail, self._parts = self._parts.getvalue()[-EDGE:], BytesIO()
            self._parts.write(tail)

    def _take(self) -> bytes | Oversized:
        line, size, head = self._parts.getvalue(), self.size, self._head
        self._parts, self.size, self._head = BytesIO(), 0, None
        return line if head is None else Oversized(size, head, line)
