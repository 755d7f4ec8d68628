"""Taking a large JSON object or array apart, one level deep, at a bounded cost. No I/O.

Ten megabytes can hold millions of values, and making an object of each stalls everyone for
seconds. So the parts are counted as they are found, and the work stops at a limit.

Servers also send what is not quite JSON. Such text is read through a copy of the same length in
which the oddities are blanked out, and its parts are then cut from the original at the same places.
"""

import re
from collections.abc import Callable, Iterable
from functools import cache
from itertools import count, takewhile
from typing import Any

import msgspec
from msgspec import Raw, Struct

LARGE = 65536
"""Bytes. Anything smaller is cheap to take apart, whatever it holds."""
MAX_MEMBERS = 16384
UNREADABLE = (ValueError, RecursionError, msgspec.DecodeError)

_ABSENT = Raw()
_ODDITIES = {b"NaN": b"111", b"Infinity": b"11111111", rb"\ud": rb"\u0", rb"\uD": rb"\u0"}
_PLAIN = b" " * 10 + b"\n" + b" " * 21 + bytes(range(32, 128)) + b"?" * 128
_BEFORE_MEMBER = re.compile(rb'\s*+[{,]\s*+"(?>(?:[^"\\]++|\\.)*)"\s*+:\s*+')
_BEFORE_ITEM = re.compile(rb"\s*+[\[,]\s*+")

_STRING = rb'"(?>(?:[^"\\]|\\.)*)"'
_SCALAR_MEMBER = _STRING + rb"\s*+:\s*+(?:" + _STRING + rb"|[\w.+-]++)\s*+"
LEADING = re.compile(rb"\s*+\{((?>(?:\s*+" + _SCALAR_MEMBER + rb",)*))\s*+(" + _STRING + rb")?")
"""An object's first members that hold no structure, and the name of the next."""
TRAILING = re.compile(rb"((?>(?:,\s*+" + _SCALAR_MEMBER + rb")+))\}\s*+\Z")
EDGE = 4096
"""Bytes at each end of a line in which those are looked for."""
SHALLOW = 200
MAX_BRACKET_RUNS = 50_000
_NEXT_BRACKETS = re.compile(rb'(?>(?:[^"\[\]{}]++|"(?>(?:[^"\\]++|\\.)*)")*)([\[{]++|[\]}]++)')

_check = msgspec.json.Decoder(Raw).decode


class TooMany(Exception):
    """It has more parts than the limit."""


class _Name(str):
    """A type that msgspec does not know, so that it calls a hook for each name."""


class _Envelope(Struct, gc=False):
    jsonrpc: Raw = _ABSENT
    id: Raw = _ABSENT
    method: Raw = _ABSENT
    params: Raw = _ABSENT
    result: Raw = _ABSENT
    error: Raw = _ABSENT


def members(data: bytes | Raw) -> dict[str, Raw]:
    """Empty for anything but an object. Raises TooMany."""
    try:
        return _counted_members(data)
    except msgspec.ValidationError:
        return {}
    except UNREADABLE:
        return odd_members(data)


def odd_members(data: bytes | Raw) -> dict[str, Raw]:
    """The same, for text that is known not to be JSON."""
    return _members_through(data, _blanked(data)) or deep_members(data)


def deep_members(data: bytes | Raw) -> dict[str, Raw]:
    """The same, for an object that is nested too deeply for a parser. Empty for anything else."""
    if not is_too_deep(text := bytes(data)):
        return {}
    return _members_through(data, _flattened(_blanked(text) or text))


def _members_through(data: bytes | Raw, plain: bytes) -> dict[str, Raw]:
    try:
        found = _counted_members(plain)
        return dict(zip(found, _cut(data, plain, found.values(), _BEFORE_MEMBER), strict=True))
    except UNREADABLE:
        return {}


def _flattened(data: bytes) -> bytes:
    """With blanks inside each structure that it holds. Empty if those are too many to walk."""
    plain, depth, position, inside = bytearray(data), 0, 0, 0
    for _ in range(MAX_BRACKET_RUNS):
        if (run := _NEXT_BRACKETS.match(data, position)) is None:
            return bytes(plain)
        start, position = run.span(1)
        before = depth
        depth += position - start if data[start] in b"[{" else start - position
        if before < 2 <= depth:
            inside = start + 2 - before
        elif depth < 2 <= before:
            end = start + before - 2
            plain[inside:end] = b" " * (end - inside)
    return b""


def envelope(data: bytes) -> dict[str, Raw]:
    """Only the members that JSON-RPC defines, however many others there are."""
    try:
        found = msgspec.json.decode(data, type=_Envelope)
    except UNREADABLE:
        return {}
    return {name: raw for name, raw in msgspec.structs.asdict(found).items() if raw}


def items(data: bytes, limit: int) -> list[Raw]:
    """Empty for anything but an array. Raises TooMany."""
    try:
        return _counted_items(data, limit)
    except UNREADABLE:
        plain = _blanked(data)
    try:
        return _cut(data, plain, _counted_items(plain, limit), _BEFORE_ITEM)
    except UNREADABLE:
        return []


def is_json(data: bytes) -> bool:
    try:
        _check(data)
    except UNREADABLE:
        return False
    return True


def is_too_deep(data: bytes) -> bool:
    """For Python, which gives up at about 1,000 levels where JavaScript does not."""
    if len(data) < 2 * SHALLOW or not data[:64].lstrip().startswith(b"{"):
        return False
    if _count_up_to(SHALLOW, data, b"[") + _count_up_to(SHALLOW, data, b"{") < SHALLOW:
        return False
    try:
        _check(_blanked(data) or data)
    except UNREADABLE as error:
        return isinstance(error, RecursionError)
    return False


def _count_up_to(limit: int, data: bytes, byte: bytes) -> int:
    """`find` passes over a long line twenty times as fast as `count`."""
    found = position = 0
    while found < limit and (position := data.find(byte, position) + 1):
        found += 1
    return found


def around_payload(line: bytes) -> tuple[bytes, Raw, Raw] | None:
    """The plain members at its two ends as an object, and the name and value that lie between.

    For a line that is both too deep to parse and too large to walk.
    """
    leading, end = LEADING.match(line, 0, EDGE), line.rfind(b"}")
    if leading is None or leading[2] is None or line[end + 1 :].strip():
        return None
    start, scalars = line.find(b":", leading.end()) + 1, leading[1].rstrip(b",")
    if trailing := TRAILING.search(line, max(len(line) - EDGE, start)):
        end, scalars = trailing.start(), (scalars + trailing[1]).lstrip(b",")
    return b"{%s}" % scalars, Raw(leading[2]), Raw(memoryview(line)[start:end])


def _counted_members(data: bytes | Raw) -> dict[str, Raw]:
    seen = count(1)

    def on_name(_: type, name: str) -> _Name:
        if next(seen) > MAX_MEMBERS:
            raise TooMany
        return _Name(name)

    found = msgspec.json.decode(data, type=dict[_Name, Raw], dec_hook=on_name)
    return {str(name): raw for name, raw in found.items()}


def _counted_items(data: bytes, limit: int) -> list[Raw]:
    if not data[:64].lstrip().startswith(b"["):
        return []
    try:
        row = _row_decoder(limit)(data)
    except msgspec.ValidationError:
        raise TooMany from None
    return list(takewhile(len, msgspec.structs.astuple(row)))


@cache
def _row_decoder(limit: int) -> Callable[[bytes], Any]:
    """msgspec checks a list's length after building it, but stops at a struct's last field."""
    fields = [(f"item{number}", Raw, _ABSENT) for number in range(limit)]
    row = msgspec.defstruct("Row", fields, array_like=True, forbid_unknown_fields=True, gc=False)
    return msgspec.json.Decoder(row).decode


def _blanked(data: bytes | Raw) -> bytes:
    """Empty if there is nothing to blank out, since it would then fail again."""
    original = bytes(data)
    plain = original.translate(_PLAIN)
    for oddity, blank in _ODDITIES.items():
        plain = plain.replace(oddity, blank)
    return b"" if plain == original else plain


def _cut(
    data: bytes | Raw, plain: bytes, parts: Iterable[Raw], before: re.Pattern[bytes]
) -> list[Raw]:
    """What `data` has in the places where `plain` has `parts`."""
    originals, end = [], 0
    for part in parts:
        found = before.match(plain, end)
        if found is None or not plain.startswith(part, found.end()):
            raise ValueError("a name is repeated")
        end = found.end() + len(part)
        originals.append(Raw(memoryview(data)[found.end() : end]))
    return originals
