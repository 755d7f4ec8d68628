"""JSON values, read as leniently as hosts read them, and only one level at a time. No I/O."""

import hashlib
import json
from collections.abc import Hashable
from typing import Any

import msgspec
from msgspec import Raw

from mcptop.gateway.jsonrpc import splitting
from mcptop.gateway.jsonrpc.splitting import LARGE, UNREADABLE, TooMany

Members = dict[str, Raw]
NULL = Raw(b"null")

_decode_members = msgspec.json.Decoder(Members).decode
_decode_items = msgspec.json.Decoder(list[Raw]).decode
_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder().encode


def decode(data: bytes | Raw | None) -> Any:
    """The value, or None if there is none."""
    if data is None:
        return None
    try:
        return _decode(data)
    except UNREADABLE:
        # msgspec refuses what servers do send: NaN, and an emoji cut in half by a truncation.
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
    """An object's members, each still encoded. Empty for anything else, or past MAX_MEMBERS."""
    if data is None:
        return {}
    if len(data) > LARGE:
        try:
            return splitting.members(data)
        except TooMany:
            return {}
    try:
        return _decode_members(data)
    except msgspec.ValidationError:
        return {}
    except UNREADABLE:
        if type(value := decode(data)) is not dict:
            return splitting.deep_members(data)
        return {name: _encode_leniently(member) for name, member in value.items()}


def envelope_of(line: bytes, *, is_odd: bool = False) -> Members:
    """A line's members. Past MAX_MEMBERS, only those that JSON-RPC defines."""
    try:
        if len(line) <= LARGE:
            found = members(line)
        else:
            found = splitting.odd_members(line) if is_odd else splitting.members(line)
    except TooMany:
        return splitting.envelope(line)
    if found or not splitting.is_too_deep(line):
        return found
    if (ends := splitting.around_payload(line)) is None:
        return {}
    scalars, name, payload = ends
    return members(scalars) | {text_of(name) or "": payload}


def items(data: bytes, limit: int | None = None) -> list[bytes]:
    """The messages of a batch, as lines. Empty for anything else. Raises TooMany past `limit`."""
    is_large = limit is not None and len(data) > LARGE
    parts = splitting.items(data, limit or 0) if is_large else _all_items(data)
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
    """For a value of which no structure is wanted."""
    return None if raw is None or _is_large_structure(raw) else decode(raw)


def key_of(raw: Raw | None) -> Hashable:
    """Compares ids and tokens by value: an echo may spell one differently."""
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
    value = scalar(raw)
    return value if type(value) is str else None


def digest(value: object) -> str:
    """Returns a short hash that is equal for equal JSON values."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]
