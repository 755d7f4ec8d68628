"""Reads JSON as leniently as hosts do, one level at a time and at a bounded cost. No I/O.

An object is read as `Members`: each name with its value still encoded. So a payload is never
decoded, and is passed on as the bytes that came. Three kinds of text need more than one call of
msgspec:

- Large text. Ten megabytes can hold millions of values, and making an object of each would stall
  every client for seconds. So past `LARGE` the parts are counted as they are found, and the work
  stops with `TooMany` at a limit.
- Text that is not quite JSON, such as NaN or half a surrogate pair. Python's `json` reads small
  text of this kind. Large text is read through a copy of the same length in which the oddities are
  blanked out, and the parts are then cut from the original at the same offsets.
- Text that is nested more deeply than Python can parse. It is read through a copy in which
  everything below the first level is blanked out. If even that would take too long, only the two
  ends of the text are read.
"""

import hashlib
import json
import re
from collections.abc import Callable, Hashable, Iterable
from functools import cache
from itertools import count, takewhile
from typing import Any

import msgspec
from msgspec import Raw, Struct

Members = dict[str, Raw]
NULL = Raw(b"null")
LARGE = 65536
"""Text of up to this many bytes is cheap to take apart, whatever it holds."""
MAX_MEMBERS = 16384
UNREADABLE = (ValueError, RecursionError, msgspec.DecodeError)

_ABSENT = Raw()
_ODDITIES = {b"NaN": b"111", b"Infinity": b"11111111", rb"\ud": rb"\u0", rb"\uD": rb"\u0"}
_PLAIN = b" " * 10 + b"\n" + b" " * 21 + bytes(range(32, 128)) + b"?" * 128
"""A translation table that replaces control characters and bytes outside ASCII."""
_BEFORE_MEMBER = re.compile(rb'\s*+[{,]\s*+"(?>(?:[^"\\]++|\\.)*)"\s*+:\s*+')
"""Matches from a `{` or a comma, over the member's name and colon, up to its value."""
_BEFORE_ITEM = re.compile(rb"\s*+[\[,]\s*+")

_STRING = rb'"(?>(?:[^"\\]|\\.)*)"'
_SCALAR_MEMBER = _STRING + rb"\s*+:\s*+(?:" + _STRING + rb"|[\w.+-]++)\s*+"
LEADING = re.compile(rb"\s*+\{((?>(?:\s*+" + _SCALAR_MEMBER + rb",)*))\s*+(" + _STRING + rb")?")
"""Matches an object's first members up to its first structure, and that structure's name."""
TRAILING = re.compile(rb"((?>(?:,\s*+" + _SCALAR_MEMBER + rb")+))\}\s*+\Z")
"""Matches the members that follow an object's last structure."""
EDGE = 4096
"""`LEADING` and `TRAILING` are searched for in this many bytes at each end of a line."""
SHALLOW = 200
"""Text with fewer opening brackets than this cannot be nested too deeply."""
MAX_BRACKET_RUNS = 50_000
_NEXT_BRACKETS = re.compile(rb'(?>(?:[^"\[\]{}]++|"(?>(?:[^"\\]++|\\.)*)")*)([\[{]++|[\]}]++)')
"""Skips strings and other text, and captures the next run of opening or of closing brackets."""

_decode_members = msgspec.json.Decoder(Members).decode
_decode_items = msgspec.json.Decoder(list[Raw]).decode
_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder().encode
_check = msgspec.json.Decoder(Raw).decode


class TooMany(Exception):
    """An object or an array has more parts than the limit."""


class _Name(str):
    """A member's name. msgspec does not know this type, so it calls a hook that can count."""


class _Envelope(Struct, gc=False):
    jsonrpc: Raw = _ABSENT
    id: Raw = _ABSENT
    method: Raw = _ABSENT
    params: Raw = _ABSENT
    result: Raw = _ABSENT
    error: Raw = _ABSENT


def decode(data: bytes | Raw | None) -> Any:
    """Returns the decoded value, or None if `data` is missing or unreadable."""
    if data is None:
        return None
    try:
        return _decode(data)
    except UNREADABLE:
        # msgspec refuses NaN, and an emoji that a truncation has cut in half. Servers send both.
        try:
            return json.loads(bytes(data).decode(errors="replace"), strict=False)
        except UNREADABLE:
            return None


def encode(value: object) -> Raw:
    try:
        return Raw(_encode(value))
    except UnicodeEncodeError:
        return Raw(json.dumps(value, default=decode).encode())


def _encode_leniently(value: object) -> Raw:
    return Raw(json.dumps(value).encode())


def members(data: bytes | Raw | None) -> Members:
    """Returns an object's members, or none for another value or past `MAX_MEMBERS`."""
    if data is None:
        return {}
    if len(data) > LARGE:
        try:
            return _large_members(data)
        except TooMany:
            return {}
    try:
        return _decode_members(data)
    except msgspec.ValidationError:
        return {}
    except UNREADABLE:
        value = decode(data)
        if type(value) is not dict:
            return _deep_members(data)
        return {name: _encode_leniently(member) for name, member in value.items()}


def envelope_of(line: bytes, *, is_odd: bool = False) -> Members:
    """Returns a line's members. Past `MAX_MEMBERS` it returns only those of JSON-RPC.

    `is_odd` says that the line is known not to be valid JSON, which saves one pass over it.
    """
    try:
        if len(line) <= LARGE:
            found = members(line)
        else:
            found = _odd_members(line) if is_odd else _large_members(line)
    except TooMany:
        return _standard_members(line)
    if found or not _is_too_deep(line):
        return found
    if (ends := _around_payload(line)) is None:
        return {}
    scalars, name, payload = ends
    return members(scalars) | {text_of(name) or "": payload}


def items(data: bytes, limit: int | None = None) -> list[bytes]:
    """Returns each item of an array as a line, or none for another value.

    Raises `TooMany` past `limit`.
    """
    parts = (
        _large_items(data, limit) if limit is not None and len(data) > LARGE else _all_items(data)
    )
    if limit is not None and len(parts) > limit:
        raise TooMany
    return [b"".join((part, b"\n")) for part in parts]


def _all_items(data: bytes) -> list[Raw]:
    try:
        return _decode_items(data)
    except UNREADABLE:
        value = decode(data)
        return [_encode_leniently(item) for item in value] if type(value) is list else []


def _is_large_structure(raw: Raw) -> bool:
    return len(raw) > LARGE and memoryview(raw)[0] in b"[{"


def scalar(raw: Raw | None) -> Any:
    """Decodes a value that should be a scalar. Returns None for a large structure."""
    return None if raw is None or _is_large_structure(raw) else decode(raw)


def key_of(raw: Raw | None) -> Hashable:
    """Returns an id or a token as a hashable value, since an echo may be spelt differently."""
    if raw is None:
        return None
    if _is_large_structure(raw):
        return bytes(raw)
    value: object = decode(raw)
    if value is None or type(value) in (int, str, float):
        return value
    try:
        return json.dumps(value, sort_keys=True).encode()
    except RecursionError:
        return bytes(raw)


def text_of(raw: Raw | None) -> str | None:
    """Returns the value if it is a string, and otherwise None."""
    value = scalar(raw)
    return value if type(value) is str else None


def digest(value: object) -> str:
    """Returns a short hash that is equal for equal JSON values."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


def is_json(data: bytes) -> bool:
    try:
        _check(data)
    except UNREADABLE:
        return False
    return True


# What follows reads text that is large, is not quite JSON, or is nested too deeply.


def _large_members(data: bytes | Raw) -> dict[str, Raw]:
    """Returns an object's members, or none for another value. Raises `TooMany`."""
    try:
        return _counted_members(data)
    except msgspec.ValidationError:
        return {}
    except UNREADABLE:
        return _odd_members(data)


def _odd_members(data: bytes | Raw) -> dict[str, Raw]:
    """Returns the members of an object that is not valid JSON. Raises `TooMany`."""
    return _members_through(data, _blanked(data)) or _deep_members(data)


def _deep_members(data: bytes | Raw) -> dict[str, Raw]:
    """Returns the members of an object that is nested too deeply, or none for other text."""
    text = bytes(data)
    if not _is_too_deep(text):
        return {}
    return _members_through(data, _flattened(_blanked(text) or text))


def _members_through(data: bytes | Raw, plain: bytes) -> dict[str, Raw]:
    """Finds the members in the readable copy `plain`, and cuts their values from `data`."""
    try:
        found = _counted_members(plain)
        return dict(zip(found, _cut(data, plain, found.values(), _BEFORE_MEMBER), strict=True))
    except UNREADABLE:
        return {}


def _flattened(data: bytes) -> bytes:
    """Returns a copy with blanks in each nested structure, or no bytes if there are too many."""
    plain, depth, position, inside = bytearray(data), 0, 0, 0
    for _ in range(MAX_BRACKET_RUNS):
        if (run := _NEXT_BRACKETS.match(data, position)) is None:
            return bytes(plain)
        start, position = run.span(1)
        before = depth
        depth += position - start if data[start] in b"[{" else start - position
        if before < 2 and depth >= 2:
            inside = start + 2 - before
        elif before >= 2 and depth < 2:
            end = start + before - 2
            plain[inside:end] = b" " * (end - inside)
    return b""


def _standard_members(data: bytes) -> dict[str, Raw]:
    """Returns the members that JSON-RPC defines, however many others the object has."""
    try:
        found = msgspec.json.decode(data, type=_Envelope)
    except UNREADABLE:
        return {}
    return {name: raw for name, raw in msgspec.structs.asdict(found).items() if raw}


def _large_items(data: bytes, limit: int) -> list[Raw]:
    """Returns an array's items, or none for another value. Raises `TooMany`."""
    try:
        return _counted_items(data, limit)
    except UNREADABLE:
        plain = _blanked(data)
    try:
        return _cut(data, plain, _counted_items(plain, limit), _BEFORE_ITEM)
    except UNREADABLE:
        return []


def _is_too_deep(data: bytes) -> bool:
    """True if an object is nested past Python's limit of about 1,000 levels, as hosts allow."""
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
    """Counts `byte` with `find`, which passes over a long line twenty times as fast as `count`."""
    found = position = 0
    while found < limit and (position := data.find(byte, position) + 1):
        found += 1
    return found


def _around_payload(line: bytes) -> tuple[bytes, Raw, Raw] | None:
    """Splits a line that is both too deep to parse and too large to flatten.

    Returns the scalar members at the two ends as one object, and then the name and the value of the
    member between the ends.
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
    """Returns a decoder for arrays that fails as soon as it has seen more than `limit` items.

    msgspec checks a list's length only after building the list, but stops at a struct's last field.
    """
    fields = [(f"item{number}", Raw, _ABSENT) for number in range(limit)]
    row = msgspec.defstruct("Row", fields, array_like=True, forbid_unknown_fields=True, gc=False)
    return msgspec.json.Decoder(row).decode


def _blanked(data: bytes | Raw) -> bytes:
    """Returns a copy with the oddities blanked out, or no bytes if there are no oddities."""
    original = bytes(data)
    plain = original.translate(_PLAIN)
    for oddity, blank in _ODDITIES.items():
        plain = plain.replace(oddity, blank)
    return b"" if plain == original else plain


def _cut(
    data: bytes | Raw, plain: bytes, parts: Iterable[Raw], before: re.Pattern[bytes]
) -> list[Raw]:
    """Returns the slices of `data` at the offsets where `plain` has `parts`."""
    originals, end = [], 0
    for part in parts:
        found = before.match(plain, end)
        if found is None or not plain.startswith(part, found.end()):
            raise ValueError("a name is repeated")
        end = found.end() + len(part)
        originals.append(Raw(memoryview(data)[found.end() : end]))
    return originals
