"""Cutting a byte stream into lines, in bounded memory. No I/O."""

from enum import IntEnum
from io import BytesIO

from msgspec import Raw, Struct

from mcptop.gateway.jsonrpc.message import NULL, Members, decode, key_of, members
from mcptop.gateway.jsonrpc.splitting import EDGE, LARGE, LEADING, TRAILING, is_json


class Oversized(Struct, frozen=True):
    """A line past the limit. Only its two ends were kept: SDKs put the id first or last."""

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
    def is_call(self) -> bool:
        """It is a request or a notification."""
        return not {"method", "params"}.isdisjoint(self._envelope())


class Cut(IntEnum):
    """What the rest of a half-read line is good for, once its start has been lost."""

    NONE = 0
    USELESS = 1
    MAY_HOLD_ID = 2


class HalfLine(Struct, frozen=True):
    """All that a framer holds. A later release reads this, as part of a handover."""

    size: int = 0
    kept: bytes = b""
    oversized_head: bytes | None = None


def id_of_invalid(line: bytes) -> Raw | None:
    """For a line that is no message: the id to refuse it with, or None if it is not even JSON."""
    if len(line) <= LARGE:
        return None if decode(line) is None else members(line).get("id", NULL)
    if not is_json(line):
        return None
    return Oversized(len(line), line[:EDGE], line[-EDGE:]).id or NULL


class Framer:
    """Lines keep their ends, so passing one on changes no byte."""

    def __init__(self) -> None:
        # It gives its bytes up without a copy, which a bytearray cannot.
        self._parts = BytesIO()
        self.size = 0
        """Of the unfinished line so far."""
        self._head: bytes | None = None
        """Set while an oversized line is being skipped."""

    @property
    def buffered(self) -> int:
        return self._parts.tell()

    @property
    def head(self) -> bytes:
        """Of the unfinished line."""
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
        size = len(data)
        if b"\n" not in data:
            self._add(data, limit)
            return []
        lines = BytesIO(data).readlines()
        unfinished = lines.pop() if lines and not data.endswith(b"\n") else b""
        frames: list[bytes | Oversized] = list(lines)
        # Unless the read is longer than the limit, only its first line can need a closer look.
        for index, line in enumerate(lines if size > (limit or size) else lines[:1]):
            if self.size or (limit is not None and len(line) > limit):
                self._add(line, limit)
                frames[index] = self._take()
        if unfinished:
            self._add(unfinished, limit)
        return frames

    def finish(self) -> list[bytes | Oversized]:
        """At EOF: the last line, if it had no end."""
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
