"""What a modern request must carry, and the headers that must repeat it. No I/O.

A proxy may route or authorise by those headers, so a body that says otherwise is refused.
"""

import base64

from mcptop.gateway.http import errors
from mcptop.gateway.http.errors import HttpError
from mcptop.gateway.http.exchange import REPEATED, Headers
from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.message import Kind, Message
from mcptop.gateway.session import client_state as replay

REVISION_HEADER = "MCP-Protocol-Version"
CLIENT_INFO = replay.CLIENT_INFO
_NAMED_BY = {
    "tools/call": "name",
    "prompts/get": "name",
    "resources/read": "uri",
    **dict.fromkeys(("tasks/get", "tasks/update", "tasks/cancel"), "taskId"),
}
_LEGACY_ONLY = (rpc.INITIALIZE, rpc.PING, rpc.SET_LEVEL, rpc.SUBSCRIBE, rpc.UNSUBSCRIBE)
_OPENING, _CLOSING = "=?base64?", "?="


def header_text(headers: Headers, name: str) -> str | None:
    if (value := headers.get(name.lower().encode())) is None:
        return None
    if REPEATED in value:
        raise mismatch(f"the {name} header is given more than once")
    return value.decode("latin-1")


def decoded_header(headers: Headers, name: str) -> str | None:
    """For a header whose value a client wraps in base64 if it is not plain ASCII."""
    text = header_text(headers, name)
    if text is None or not text.startswith(_OPENING):
        return text
    if not (wrapped := text.removeprefix(_OPENING)).endswith(_CLOSING):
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
    return HttpError(400, text, errors.HEADER_MISMATCH)


def check_modern(message: Message, meta: rpc.Members, headers: Headers) -> None:
    if message.kind is Kind.RESPONSE:
        raise HttpError(400, f"a client of {rpc.MODERN_REVISION} posts no responses")
    revision = header_text(headers, REVISION_HEADER)
    if message.kind is Kind.REQUEST:
        _check_request(message, meta, headers, revision)
    elif header_text(headers, "Mcp-Method") not in (None, message.method):
        raise mismatch("the Mcp-Method header must repeat the body's method")
    if revision != rpc.MODERN_REVISION:
        data = {"supported": [rpc.MODERN_REVISION], "requested": revision}
        raise HttpError(400, "unsupported protocol version", errors.UNSUPPORTED_REVISION, data=data)
    if message.method in _LEGACY_ONLY:
        text = f"{rpc.MODERN_REVISION} has no {message.method}"
        raise HttpError(404, text, rpc.METHOD_NOT_FOUND)


def _check_request(
    request: Message, meta: rpc.Members, headers: Headers, revision: str | None
) -> None:
    for needed in (rpc.META_REVISION, replay.CAPABILITIES):
        if needed not in meta:
            text = f"params._meta lacks {needed}"
            if revision not in (None, rpc.MODERN_REVISION):
                known = ", ".join((*rpc.LEGACY_REVISIONS, rpc.MODERN_REVISION))
                text += f", and {REVISION_HEADER} is none of {known}"
            raise HttpError(400, text, errors.INVALID_PARAMS)
    if revision is None or revision != rpc.text_of(meta[rpc.META_REVISION]):
        raise mismatch(f"the {REVISION_HEADER} header must repeat the version in params._meta")
    if header_text(headers, "Mcp-Method") != request.method:
        raise mismatch("the Mcp-Method header must repeat the body's method")
    if (key := _NAMED_BY.get(request.method)) and (
        decoded_header(headers, "Mcp-Name") != rpc.text_of(request.params.get(key))
    ):
        raise mismatch(f"the Mcp-Name header must repeat params.{key}")
