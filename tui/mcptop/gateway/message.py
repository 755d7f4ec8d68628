"""One JSON-RPC message. Only its envelope is read; the payload stays the bytes that came."""

import json
from collections.abc import Hashable, Mapping
from enum import Enum
from typing import Any

import msgspec
from msgspec import Raw

LEGACY_REVISIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
MODERN_REVISION = "2026-07-28"

INITIALIZE = "initialize"
INITIALIZED = "notifications/initialized"
DISCOVER = "server/discover"
PING = "ping"
CANCELLED = "notifications/cancelled"
LISTEN = "subscriptions/listen"
LISTENING = "notifications/subscriptions/acknowledged"
SET_LEVEL = "logging/setLevel"
SUBSCRIBE = "resources/subscribe"
UNSUBSCRIBE = "resources/unsubscribe"

META_PREFIX = "io.modelcontextprotocol/"
META_REVISION = META_PREFIX + "protocolVersion"
META_SUBSCRIPTION = META_PREFIX + "subscriptionId"

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
# mcptop's own codes lie outside the range that JSON-RPC and MCP reserve. See also `Obstacle`.
TOO_LARGE = -31005
OVERLOADED = -31006

Members = dict[str, Raw]

_decode_members = msgspec.json.Decoder(Members).decode
_decode_items = msgspec.json.Decoder(list[Raw]).decode
_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder().encode
_UNREADABLE = (ValueError, RecursionError, msgspec.DecodeError)


class Kind(Enum):
    REQUEST = "request"
    NOTIFICATION = "notification"
    RESPONSE = "response"


def decode(data: bytes | Raw | None) -> Any:
    """The value, or None if there is none."""
    if data is None:
        return None
    try:
        return _decode(data)
    except _UNREADABLE:
        # msgspec refuses what servers do send: NaN, and an emoji cut in half by a truncation.
        try:
            return json.loads(bytes(data).decode(errors="replace"), strict=False)
        except _UNREADABLE:
            return None


def encode(value: object) -> Raw:
    try:
        return Raw(_encode(value))
    except UnicodeEncodeError:
        return Raw(json.dumps(value, default=decode).encode())


def _encode_leniently(value: object) -> Raw:
    return Raw(json.dumps(value).encode())


def members(data: bytes | Raw | None) -> Members:
    """An object's members, each still encoded. Empty for anything else."""
    if data is None:
        return {}
    try:
        return _decode_members(data)
    except msgspec.ValidationError:
        return {}
    except _UNREADABLE:
        value = decode(data)
        return {k: _encode_leniently(v) for k, v in value.items()} if type(value) is dict else {}


def items(data: bytes) -> list[bytes]:
    """The messages of a batch, as lines. Empty for anything else."""
    try:
        parts = _decode_items(data)
    except _UNREADABLE:
        value = decode(data)
        parts = [_encode_leniently(item) for item in value] if type(value) is list else []
    return [bytes(part) + b"\n" for part in parts]


def key_of(raw: Raw | None) -> Hashable:
    """Compares ids and tokens by value: an echo may spell one differently."""
    if raw is None:
        return None
    value = decode(raw)
    return value if type(value) in (int, str, float) or value is None else bytes(raw)


def text_of(raw: Raw | None) -> str | None:
    value = decode(raw)
    return value if type(value) is str else None


class Message:
    __slots__ = ("_params", "envelope", "key", "kind", "line", "method", "sender")

    def __init__(self, line: bytes, envelope: Members) -> None:
        self.line = line
        self.envelope = envelope
        self.method = text_of(envelope.get("method")) or ""
        self.key = key_of(envelope.get("id"))
        if not self.method:
            self.kind = Kind.RESPONSE
        else:
            self.kind = Kind.NOTIFICATION if self.key is None else Kind.REQUEST
        self.sender: str | None = None
        """The host that sent a request."""
        self._params: Members | None = None

    def __repr__(self) -> str:
        return f"<{self.kind.value} {self.method} {self.key!r}>"

    @property
    def id(self) -> Raw:
        return self.envelope.get("id", NULL)

    @property
    def is_error(self) -> bool:
        return "result" not in self.envelope

    @property
    def params(self) -> Members:
        if self._params is None:
            self._params = members(self.envelope.get("params"))
        return self._params

    @property
    def result(self) -> Members:
        return members(self.envelope.get("result"))

    @property
    def meta(self) -> Members:
        """Of its params, or of its result."""
        return members((self.result if self.kind is Kind.RESPONSE else self.params).get("_meta"))

    @property
    def revision(self) -> str | None:
        """The revision that a request asks for, if it says."""
        if self.method == INITIALIZE:
            return text_of(self.params.get("protocolVersion"))
        return text_of(self.meta.get(META_REVISION))

    @property
    def error_text(self) -> str:
        return text_of(members(self.envelope.get("error")).get("message")) or "an error"

    def replace(self, **changes: object) -> "Message":
        """A copy with other values for members of the envelope."""
        changed = {name: encode(value) for name, value in changes.items()}
        message = _assemble({**self.envelope, **changed})
        message.sender = self.sender
        return message

    def with_param(self, name: str, value: object) -> "Message":
        return self.replace(params={**self.params, name: value})

    def with_meta(self, name: str, value: object) -> "Message":
        meta = {**self.meta, name: value}
        if self.kind is Kind.RESPONSE:
            return self.replace(result={**self.result, "_meta": meta})
        return self.with_param("_meta", meta)


NULL = Raw(b"null")


def is_modern(revision: str | None) -> bool:
    return revision is not None and revision >= MODERN_REVISION


def parse(line: bytes) -> Message | None:
    """None if the line is no JSON-RPC message, as a banner or a JSON log line is not."""
    envelope = members(line)
    if "result" in envelope or "error" in envelope:
        is_message = "id" in envelope or "jsonrpc" in envelope
    else:
        is_message = "method" in envelope and "jsonrpc" in envelope
    return Message(line, envelope) if is_message else None


def _assemble(envelope: Members) -> Message:
    return Message(bytes(encode(envelope)) + b"\n", envelope)


def build(fields: Mapping[str, object]) -> Message:
    present = {"jsonrpc": "2.0", **fields}.items()
    return _assemble({name: encode(value) for name, value in present if value is not None})


def request(id: object, method: str, params: object = None) -> Message:
    return build({"id": id, "method": method, "params": params})


def notification(method: str, params: object = None) -> Message:
    return build({"method": method, "params": params})


def result(id: Raw, value: object) -> Message:
    return build({"id": id, "result": value})


def error(id: Raw, code: int, text: str) -> Message:
    """The marker in `data` tells it from a server's error with the same code."""
    return build({"id": id, "error": {"code": code, "message": text, "data": {"source": "mcptop"}}})
