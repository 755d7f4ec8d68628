"""Parses and builds JSON-RPC messages, and names MCP's methods and error codes. No I/O.

A message keeps the line that it came as. Parsing reads only the few fields that relaying needs, and
the rest is read on demand. The *envelope* is the top-level object, with `id`, `method` and so on.

MCP has two eras. A *legacy* revision opens with `initialize`. The *modern* revision is stateless:
each request names the revision and its client in `_meta`.
"""

import re
from collections.abc import Hashable, Mapping
from enum import Enum
from typing import cast

import msgspec
from msgspec import Raw, Struct, field

from mcptop.gateway.jsonrpc.lenient_json import LARGE, UNREADABLE, envelope_of, scalar
from mcptop.gateway.jsonrpc.lenient_json import NULL as NULL
from mcptop.gateway.jsonrpc.lenient_json import Members as Members
from mcptop.gateway.jsonrpc.lenient_json import decode as decode
from mcptop.gateway.jsonrpc.lenient_json import encode as encode
from mcptop.gateway.jsonrpc.lenient_json import items as items
from mcptop.gateway.jsonrpc.lenient_json import key_of as key_of
from mcptop.gateway.jsonrpc.lenient_json import members as members
from mcptop.gateway.jsonrpc.lenient_json import text_of as text_of

LEGACY_REVISIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
MODERN_REVISION = "2026-07-28"

INITIALIZE = "initialize"
INITIALIZED = "notifications/initialized"
DISCOVER = "server/discover"
PING = "ping"
TOOL_CALL = "tools/call"
CANCELLED = "notifications/cancelled"
PROGRESS = "notifications/progress"
LOG_MESSAGE = "notifications/message"
LISTEN = "subscriptions/listen"
LISTENING = "notifications/subscriptions/acknowledged"
SET_LEVEL = "logging/setLevel"
SUBSCRIBE = "resources/subscribe"
UNSUBSCRIBE = "resources/unsubscribe"

META_PREFIX = "io.modelcontextprotocol/"
META_REVISION = META_PREFIX + "protocolVersion"
META_SUBSCRIPTION = META_PREFIX + "subscriptionId"
META_CAPABILITIES = META_PREFIX + "clientCapabilities"
META_CLIENT_INFO = META_PREFIX + "clientInfo"
PROGRESS_TOKEN = "progressToken"

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_REVISION = -32022
# mcptop's own codes lie outside the range that JSON-RPC and MCP reserve. `Obstacle` has the rest.
TOO_LARGE = -31005
OVERLOADED = -31006
CANCELLED_BY_USER = -31007
STATE_LOST = -31008
DEFINITION_CHANGED = -31009


class Kind(Enum):
    REQUEST = "request"
    NOTIFICATION = "notification"
    RESPONSE = "response"


_ABSENT = Raw()
_PLAIN_ID = rb'"id": ?(-?\d+|"[^"\\]*")'
_FIRST_ID = re.compile(rb'\{(?:"jsonrpc": ?"2\.0", ?)?' + _PLAIN_ID + rb",")
"""Matches an id that is a message's first member, or follows only `jsonrpc`."""
_LAST_ID = re.compile(rb", ?" + _PLAIN_ID + rb"\}\s*\Z")


class _Params(Struct, gc=False):
    name: str | None = None
    meta: Raw = field(default=_ABSENT, name="_meta")


class _Result(Struct, gc=False, rename="camel"):
    is_error: bool = False
    result_type: str | None = None


class _Head(Struct, gc=False):
    """The fields that relaying needs. One pass over a well-formed line decodes them all."""

    jsonrpc: str = ""
    id: int | str | None = None
    method: str = ""
    params: _Params | None = None
    result: _Result | None = None


_decode_head = msgspec.json.Decoder(_Head).decode


def _head_of(envelope: Members) -> _Head:
    """Returns the head of a message that is not well-formed, whatever types its members have."""
    params, result = members(envelope.get("params")), members(envelope.get("result"))
    outcome = _Result(
        scalar(result.get("isError")) is True,
        text_of(result.get("resultType")),
    )
    # Some servers send both members with one of them null, and some echo the method.
    has_result, has_error = (envelope.get(name, NULL) != NULL for name in ("result", "error"))
    is_answer = (has_result or has_error) and "params" not in envelope
    return _Head(
        id=cast(int | str | None, key_of(envelope.get("id"))),
        method="" if is_answer else text_of(envelope.get("method")) or "",
        params=_Params(text_of(params.get("name")), params.get("_meta", _ABSENT)),
        result=outcome if has_result or ("result" in envelope and not has_error) else None,
    )


class Message:
    """One request, notification or response. Each method that changes the line returns a copy."""

    __slots__ = (
        *("_envelope", "_head", "_params"),
        *("is_error", "key", "kind", "line", "method", "sender"),
    )

    def __init__(self, line: bytes, head: _Head, envelope: Members | None = None) -> None:
        self.line = line
        self.method = head.method
        self.key: Hashable = head.id
        """The id as a value that can be compared. It is None if the message has no id."""
        self.kind = Kind.RESPONSE
        if head.method:
            self.kind = Kind.NOTIFICATION if self.key is None else Kind.REQUEST
        self.is_error = head.result is None
        """For a response, this is True if it has an error in place of a result."""
        self.sender: str | None = None
        """The name of the host that sent the message, if a client sent it."""
        self._head = head
        self._envelope = envelope
        self._params: Members | None = None

    def __repr__(self) -> str:
        return f"<{self.kind.value} {self.method} {self.key!r}>"

    @property
    def envelope(self) -> Members:
        if self._envelope is None:
            self._envelope = envelope_of(self.line)
        return self._envelope

    @property
    def id(self) -> Raw:
        """The id as it is spelt in the line, or null."""
        found = self._find_id()
        return Raw(found[1]) if found else self.envelope.get("id", NULL)

    def _find_id(self) -> re.Match[bytes] | None:
        """Finds an id that stands first or last, as SDKs put it, without reading the payload."""
        found = _FIRST_ID.match(self.line) or _LAST_ID.search(self.line, len(self.line) - 80)
        return found if found and decode(found[1]) == self.key else None

    def with_id(self, id: object) -> "Message":
        """Returns a copy with another id. Every other byte of a usual line stays as it was."""
        found = self._find_id()
        if found is None:
            return self.replace(id=id)
        raw, line = encode(id), memoryview(self.line)
        return self._copy(
            b"".join((line[: found.start(1)], raw, line[found.end(1) :])), key_of(raw)
        )

    def with_key(self, key: Hashable) -> "Message":
        """Returns the same line under another key, for an id that the server has respelt."""
        return self._copy(self.line, key)

    def _copy(self, line: bytes, key: Hashable) -> "Message":
        return Message(line, msgspec.structs.replace(self._head, id=key)).sent_by(self.sender)

    def sent_by(self, host: str | None) -> "Message":
        """Records the host that sent this message, and returns the message."""
        self.sender = host
        return self

    @property
    def cancelled_key(self) -> Hashable:
        """The key of the request that this cancellation names."""
        return key_of(self.params.get("requestId"))

    @property
    def tool(self) -> str | None:
        """The name of the tool, if this is a `tools/call`."""
        params = self._head.params
        return params.name if params and self.method == TOOL_CALL else None

    @property
    def has_failed(self) -> bool:
        """True if this response is an error, or is a result in which a tool reports an error."""
        return self._head.result is None or self._head.result.is_error

    @property
    def requires_input(self) -> bool:
        """True if a modern server asks its client for input and awaits a retry."""
        return self._head.result is not None and self._head.result.result_type == "input_required"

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
        """The `_meta` of a response's result, or of any other message's params."""
        if self.kind is Kind.RESPONSE:
            return members(self.result.get("_meta"))
        params = self._head.params
        return members(params.meta) if params and params.meta else {}

    @property
    def revision(self) -> str | None:
        """The protocol revision that a request asks for, or None if it names none."""
        if self.method == INITIALIZE:
            return text_of(self.params.get("protocolVersion"))
        return text_of(self.meta.get(META_REVISION))

    @property
    def error_text(self) -> str:
        return text_of(members(self.envelope.get("error")).get("message")) or "an error"

    def replace(self, **changes: object) -> "Message":
        """Returns a copy with other values for these members of the envelope."""
        changed = {name: encode(value) for name, value in changes.items()}
        return _assemble({**self.envelope, **changed}).sent_by(self.sender)

    def with_param(self, name: str, value: object) -> "Message":
        raw = self.envelope.get("params")
        if not self.params and raw and len(raw) > LARGE and memoryview(raw)[-1] in b"}":
            # The params have too many members to take apart, so the new one is appended. Of two
            # members with one name, parsers keep the last.
            opening = bytes(raw)[:-1].rstrip()
            added = memoryview(encode({name: value}))[1:]
            return self.replace(params=Raw(opening + b"," * (opening != b"{") + added))
        return self.replace(params={**self.params, name: value})

    def with_meta(self, name: str, value: object) -> "Message":
        meta = {**self.meta, name: value}
        if self.kind is Kind.RESPONSE:
            return self.replace(result={**self.result, "_meta": meta})
        return self.with_param("_meta", meta)


class InternalErrorReply(Message):
    """The answer for a message whose handling raised. The real answer may have gone out too."""

    __slots__ = ()

    def __init__(self, failed: Message, cause: Exception) -> None:
        # Only the type is named, because an exception's text could quote a secret.
        text = f"mcptop: an internal error ({type(cause).__name__}) lost this call."
        reply = error(failed.id, INTERNAL_ERROR, text)
        super().__init__(reply.line, reply._head)


def is_modern(revision: str | None) -> bool:
    return revision is not None and revision >= MODERN_REVISION


def parse(line: bytes) -> Message | None:
    """Returns the line's message, or None for another line, such as a banner or a JSON log."""
    try:
        head = _decode_head(line)
        is_complete = (head.params or _is_no_answer(line)) if head.method else head.result
        if head.jsonrpc and is_complete:
            return Message(line, head)
        is_odd = False
    except UNREADABLE as error:
        is_odd = not isinstance(error, msgspec.ValidationError)
    envelope = envelope_of(line, is_odd=is_odd)
    if "result" in envelope or "error" in envelope:
        is_message = "id" in envelope or "jsonrpc" in envelope
    else:
        is_message = "method" in envelope and ("jsonrpc" in envelope or _is_bare_call(envelope))
    return Message(line, _head_of(envelope), envelope) if is_message else None


def _is_no_answer(line: bytes) -> bool:
    """True if a line with a method cannot be an answer that echoes its request's method."""
    return b'"result"' not in line and b'"error"' not in line


def _is_bare_call(envelope: Members) -> bool:
    """True if the line lacks only `jsonrpc`. A JSON log may have a `method` too, such as GET."""
    method = text_of(envelope["method"]) or ""
    is_of_mcp = "/" in method.strip("/") or method in (INITIALIZE, PING)
    return is_of_mcp and envelope.keys() <= {"id", "method", "params"}


def _assemble(envelope: Members) -> Message:
    line = b"".join((encode(envelope), b"\n"))
    return Message(line, _head_of(envelope), envelope)


def build(fields: Mapping[str, object]) -> Message:
    """Returns the message with these members, leaving out each member that is None."""
    present = {"jsonrpc": "2.0", **fields}.items()
    return _assemble({name: encode(value) for name, value in present if value is not None})


def request(id: object, method: str, params: object = None) -> Message:
    return build({"id": id, "method": method, "params": params})


def notification(method: str, params: object = None) -> Message:
    return build({"method": method, "params": params})


def cancellation(id: object, reason: str | None = None) -> Message:
    params = {"requestId": id} if reason is None else {"requestId": id, "reason": reason}
    return notification(CANCELLED, params)


def result(id: Raw, value: object) -> Message:
    return build({"id": id, "result": value})


def error(id: Raw, code: int, text: str, data: Mapping[str, object] | None = None) -> Message:
    """Builds one of mcptop's own errors, which `data.source` tells from a server's errors."""
    marked = {"source": "mcptop", **(data or {})}
    return build({"id": id, "error": {"code": code, "message": text, "data": marked}})


def error_code(answer: Message) -> Hashable:
    """Returns the code of an error, or None for a result."""
    return key_of(members(answer.envelope.get("error")).get("code"))
