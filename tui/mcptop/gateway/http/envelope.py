"""Checks the `_meta` that a modern request must carry, and the headers that must repeat it.

A proxy may route or authorise by those headers, so a body that says otherwise is refused. No I/O.
"""

import base64

from mcptop.gateway.http.errors import HttpError
from mcptop.gateway.http.exchange import REPEATED, Headers
from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.message import Kind, Message

REVISION_HEADER = "MCP-Protocol-Version"
_NAMED_BY = {
    rpc.TOOL_CALL: "name",
    "prompts/get": "name",
    "resources/read": "uri",
    **dict.fromkeys(("tasks/get", "tasks/update", "tasks/cancel"), "taskId"),
}
"""For each method, the param that the Mcp-Name header must repeat."""
_LEGACY_ONLY = (rpc.INITIALIZE, rpc.PING, rpc.SET_LEVEL, rpc.SUBSCRIBE, rpc.UNSUBSCRIBE)
_OPENING, _CLOSING = "=?base64?", "?="


def header_text(headers: Headers, name: str) -> str | None:
    """Returns a header's value, or None. Raises HttpError if the header is repeated."""
    value = headers.get(name.lower().encode())
    if value is None:
        return None
    if REPEATED in value:
        raise mismatch(f"the {name} header is given more than once")
    return value.decode("latin-1")


def decoded_header(headers: Headers, name: str) -> str | None:
    """Returns the value of a header that a client wraps in base64 unless it is plain ASCII."""
    text = header_text(headers, name)
    if text is None or not text.startswith(_OPENING):
        return text
    wrapped = text.removeprefix(_OPENING)
    if not wrapped.endswith(_CLOSING):
        return text
    wrapped = wrapped.removesuffix(_CLOSING)
    try:
        data = base64.b64decode(wrapped, validate=True)
        if base64.b64encode(data).decode() == wrapped:
            return data.decode()
    except ValueError:
        pass
    raise mismatch(f"the {name} header is not valid base64 of UTF-8")


def mismatch(text: str) -> HttpError:
    return HttpError(400, text, rpc.HEADER_MISMATCH)


def check_modern(message: Message, meta: rpc.Members, headers: Headers) -> None:
    """Raises HttpError unless the message and its headers are valid in the modern revision."""
    if message.kind is Kind.RESPONSE:
        raise HttpError(400, f"a client of {rpc.MODERN_REVISION} posts no responses")
    revision = header_text(headers, REVISION_HEADER)
    if message.kind is Kind.REQUEST:
        _check_request(message, meta, headers, revision)
    elif header_text(headers, "Mcp-Method") not in (None, message.method):
        raise mismatch("the Mcp-Method header must repeat the body's method")
    if revision != rpc.MODERN_REVISION:
        data = {"supported": [rpc.MODERN_REVISION], "requested": revision}
        raise HttpError(400, "unsupported protocol version", rpc.UNSUPPORTED_REVISION, data=data)
    if message.method in _LEGACY_ONLY:
        text = f"{rpc.MODERN_REVISION} has no {message.method}"
        raise HttpError(404, text, rpc.METHOD_NOT_FOUND)


def _check_request(
    request: Message, meta: rpc.Members, headers: Headers, revision: str | None
) -> None:
    for needed in (rpc.META_REVISION, rpc.META_CAPABILITIES):
        if needed not in meta:
            text = f"params._meta lacks {needed}"
            if revision not in (None, rpc.MODERN_REVISION):
                known = ", ".join((*rpc.LEGACY_REVISIONS, rpc.MODERN_REVISION))
                text += f", and {REVISION_HEADER} is none of {known}"
            raise HttpError(400, text, rpc.INVALID_PARAMS)
    if revision is None or revision != rpc.text_of(meta[rpc.META_REVISION]):
        raise mismatch(f"the {REVISION_HEADER} header must repeat the version in params._meta")
    if header_text(headers, "Mcp-Method") != request.method:
        raise mismatch("the Mcp-Method header must repeat the body's method")
    key = _NAMED_BY.get(request.method)
    if key and decoded_header(headers, "Mcp-Name") != rpc.text_of(request.params.get(key)):
        raise mismatch(f"the Mcp-Name header must repeat params.{key}")
