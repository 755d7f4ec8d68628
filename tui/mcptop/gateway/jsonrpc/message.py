"""One JSON-RPC message. Only its envelope is read; the payload stays the bytes that came."""

import re
from collections.abc import Hashable, Mapping
from enum import Enum

import msgspec
from msgspec import Raw, Struct, field

from mcptop.gateway.jsonrpc.lenient_json import NULL as NULL
from mcptop.gateway.jsonrpc.lenient_json import Members as Members
from mcptop.gateway.jsonrpc.lenient_json import decode as decode
from mcptop.gateway.jsonrpc.lenient_json import encode as encode
from mcptop.gateway.jsonrpc.lenient_json import envelope_of, scalar
from mcptop.gateway.jsonrpc.lenient_json import items as items
from mcptop.gateway.jsonrpc.lenient_json import key_of as key_of
from mcptop.gateway.jsonrpc.lenient_json import members as members
from mcptop.gateway.jsonrpc.lenient_json import text_of as text_of
from mcptop.gateway.jsonrpc.splitting import LARGE, UNREADABLE

LEGACY_REVISIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
MODERN_REVISION = "2026-07-28"

INITIALIZE = "initialize"
INITIALIZED = "notifications/initialized"
DISCOVER = "server/discover"
PING = "ping"
TOOL_CALL = "tools/call"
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
INTERNAL_ERROR = -32603
# mcptop's own codes lie outside the range that JSON-RPC and MCP reserve. See also `Obstacle`.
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
_LAST_ID = re.compile(rb", ?" + _PLAIN_ID + rb"\}\s*\Z")


class _Params(Struct, gc=False):
    name: str | None = None
    meta: Raw = field(default=_ABSENT, name="_meta")


class _Result(Struct, gc=False, rename="camel"):
    is_error: bool = False
    result_type: str | None = None


class _Head(Struct, gc=False):
    """All that relaying needs. For a well-formed message it is one pass over the line."""

    jsonrpc: str = ""
    id: int | str | None = None
    method: str = ""
    params: _Params | None = None
    result: _Result | None = None


_decode_head = msgspec.json.Decoder(_Head).decode


def _head_of(envelope: Members) -> _Head:
    """The same for any other message, whatever types its members have."""
    params, result = members(envelope.get("params")), members(envelope.get("result"))
    outcome = _Result(
        scalar(result.get("isError")) is True,
        text_of(result.get("resultType")),
    )
    # Some servers send both members with one of them null, and some echo the method.
    has_result, has_error = (envelope.get(name, NULL) != NULL for name in ("result", "error"))
    is_answer = (has_result or has_error) and "params" not in envelope
    return _Head(
        method="" if is_answer else text_of(envelope.get("method")) or "",
        params=_Params(text_of(params.get("name")), params.get("_meta", _ABSENT)),
        result=outcome if has_result or ("result" in envelope and not has_error) else None,
    )


class Message:
    __slots__ = (
        *("_envelope", "_head", "_params"),
        *("is_error", "key", "kind", "line", "method", "sender"),
    )

    def __init__(self, line: bytes, head: _Head, envelope: Members | None = None) -> None:
        self.line = line
        self.method = head.method
        self.key = head.id if envelope is None else key_of(envelope.get("id"))
        self.kind = (
            (Kind.NOTIFICATION if self.key is None else Kind.REQUEST)
            if head.method
            else Kind.RESPONSE
        )
        self.is_error = head.result is None
        self.sender: str | None = None
        """The host that sent a request."""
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
        found = self._find_id()
        return Raw(found[1]) if found else self.envelope.get("id", NULL)

    def _find_id(self) -> re.Match[bytes] | None:
        """Where SDKs put it, first or last, it can be had without a pass over the payload."""
        found = _FIRST_ID.match(self.line) or _LAST_ID.search(self.line, len(self.line) - 80)
        if found and type(self.key) is int and found[1] == b"%d" % self.key:
            return found
        return found if found and decode(found[1]) == self.key else None

    def with_id(self, id: object) -> "Message":
        if (found := self._find_id()) is None:
            return self.replace(id=id)
        raw, (start, end) = b"%d" % id if type(id) is int else encode(id), found.span(1)
        line = memoryview(self.line) if len(self.line) > LARGE else self.line
        message = Message(b"".join((line[:start], raw, line[end:])), self._head)
        message.key = key_of(raw) if type(raw) is Raw else id
        message.kind, message.sender = self.kind, self.sender
        return message

    def answering(self, request: "Message") -> "Message":
        """This answer with that request's id."""
        return self.with_id(request.key if type(request.key) is int else request.id)

    @property
    def tool(self) -> str | None:
        params = self._head.params
        return params.name if params and self.method == TOOL_CALL else None

    @property
    def has_failed(self) -> bool:
        """It is an error, or a result in which a tool reports one."""
        return self._head.result is None or self._head.result.is_error

    @property
    def requires_input(self) -> bool:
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
        """Of its params, or of its result."""
        if self.kind is Kind.RESPONSE:
            return members(self.result.get("_meta"))
        params = self._head.params
        return members(params.meta) if params and params.meta else {}

    @property
    def revision(self) -> str | None:
        """The revision that a request asks for, if it says."""
        if self.method == INITIALIZE:
            return text_of(self.params.get("protocolVersion"))
        params = self._head.params
        if self.kind is not Kind.RESPONSE and not (params and params.meta):
            return None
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
        raw = self.envelope.get("params")
        if not self.params and raw and len(raw) > LARGE and memoryview(raw)[-1] in b"}":
            # Too many to take apart. Of two members with one name, parsers keep the last.
            opening = bytes(raw)[:-1].rstrip()
            added = memoryview(encode({name: value}))[1:]
            return self.replace(params=Raw(opening + b"," * (opening != b"{") + added))
        return self.replace(params={**self.params, name: value})

    def with_meta(self, name: str, value: object) -> "Message":
        meta = {**self.meta, name: value}
        if self.kind is Kind.RESPONSE:
            return self.replace(result={**self.result, "_meta": meta})
        return self.with_param("_meta", meta)


def is_modern(revision: str | None) -> bool:
    return revision is not None and revision >= MODERN_REVISION


def parse(line: bytes) -> Message | None:
    """None if the line is no JSON-RPC message, as a banner or a JSON log line is not."""
    try:
        head = _decode_head(line)
        if head.jsonrpc and (head.params or _is_no_answer(line) if head.method else head.result):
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
    """Of a line with a method and no params."""
    return b'"result"' not in line and b'"error"' not in line


def _is_bare_call(envelope: Members) -> bool:
    """It lacks only `jsonrpc`. A JSON log line may have a `method` too, such as GET."""
    method = text_of(envelope["method"]) or ""
    is_of_mcp = "/" in method.strip("/") or method in (INITIALIZE, PING)
    return is_of_mcp and envelope.keys() <= {"id", "method", "params"}


def _assemble(envelope: Members) -> Message:
    line = b"".join((encode(envelope), b"\n"))
    return Message(line, _head_of(envelope), envelope)


def build(fields: Mapping[str, object]) -> Message:
    present = {"jsonrpc": "2.0", **fields}.items()
    return _assemble({name: encode(value) for name, value in present if value is not None})


def request(id: object, method: str, params: object = None) -> Message:
    return build({"id": id, "method": method, "params": params})


def notification(method: str, params: object = None) -> Message:
    return build({"method": method, "params": params})


def result(id: Raw, value: object) -> Message:
    return build({"id": id, "result": value})


def error(id: Raw, code: int, text: str, data: Mapping[str, object] | None = None) -> Message:
    """Builds one of mcptop's own errors. `data.source` tells it from a server's error."""
    marked = {"source": "mcptop", **(data or {})}
    return build({"id": id, "error": {"code": code, "message": text, "data": marked}})


def error_code(answer: Message) -> Hashable:
    """None if it is no error."""
    return key_of(members(answer.envelope.get("error")).get("code"))
