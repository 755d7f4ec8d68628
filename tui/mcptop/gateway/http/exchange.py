"""One HTTP request: its headers, its body, and the TCP connection that it came on."""

from starlette.types import Receive, Scope, Send

from mcptop.gateway.http.errors import HttpError
from mcptop.gateway.http.listener import MAX_HEAD, Peer
from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.framing import id_of_invalid
from mcptop.gateway.jsonrpc.lenient_json import TooMany, is_json
from mcptop.gateway.jsonrpc.message import Kind, Message
from mcptop.units import format_bytes

Headers = dict[bytes, bytes]

JSON = b"application/json"
EVENTS = b"text/event-stream"
REPEATED = b"\0"
"""This byte joins the values of a repeated header. No valid value has it, so every check fails."""
MAX_BATCH = 1024


class ClientGone(Exception):
    """The client has closed the connection, so there is nobody to answer."""


class Exchange:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.method: str = scope["method"]
        self.path: str = scope["path"]
        self.peer: Peer = scope["state"]["peer"]
        self.headers = _fold(scope["headers"])
        self.send = send
        self._receive = receive
        accept = self.headers.get(b"accept", b"*/*")
        self.accepts_json, self.accepts_events = _accepted(accept[:1024])

    @property
    def may_be_large(self) -> bool:
        """True if the client may still be uploading the body when it is turned away."""
        return b"transfer-encoding" in self.headers or self._announced_size > MAX_HEAD // 2

    @property
    def _announced_size(self) -> int:
        size = self.headers.get(b"content-length", b"")
        return int(size.lstrip(b"0")[:20] or 0) if size.isdigit() else 0

    async def read_body(self, limit: int | None, timeout: float | None) -> bytes:
        """Returns the body. Raises HttpError past `limit` bytes, or ClientGone."""
        if self.headers.get(b"content-type", b"").partition(b";")[0].strip().lower() != JSON:
            raise HttpError(415, "send Content-Type: application/json")
        _check_size(self._announced_size, limit)
        parts, size = [], 0
        while True:
            self.peer.set_timeout(timeout)
            event = await self._receive()
            if event["type"] != "http.request":
                raise ClientGone
            parts.append(event["body"])
            size += len(event["body"])
            _check_size(size, limit)
            if not event["more_body"]:
                return b"".join(parts)

    async def answer_empty(self, status: int) -> None:
        headers = [(b"content-length", b"0")]
        await self.send({"type": "http.response.start", "status": status, "headers": headers})
        await self.send({"type": "http.response.body"})


def parse_body(body: bytes) -> Message | list[Message]:
    """Returns the body's message, or the messages of a batch, each on one line for stdio."""
    line = body.strip()
    if b"\n" in line or b"\r" in line:
        if not is_json(line):
            raise HttpError(400, "the body is not JSON", rpc.PARSE_ERROR)
        # In valid JSON a line break can only be white space.
        line = line.replace(b"\n", b" ").replace(b"\r", b" ")
    try:
        parts = rpc.items(line, MAX_BATCH) if line.startswith(b"[") else []
    except TooMany:
        text = f"a batch may hold {MAX_BATCH} messages at most"
        raise HttpError(413, text, rpc.TOO_LARGE) from None
    return [_parse_line(part) for part in parts] or _parse_line(line + b"\n")


def _parse_line(line: bytes) -> Message:
    message = rpc.parse(line)
    if message and not (message.kind is Kind.RESPONSE and "method" in message.envelope):
        return message
    if (id := id_of_invalid(line)) is None:
        raise HttpError(400, "the body is not JSON", rpc.PARSE_ERROR)
    raise HttpError(400, "the body is not a JSON-RPC message").answering(id)


def _check_size(size: int, limit: int | None) -> None:
    if limit is not None and size > limit:
        text = f"the body is past this server's max_message ({format_bytes(limit)})"
        raise HttpError(413, text, rpc.TOO_LARGE)


def _fold(pairs: list[tuple[bytes, bytes]]) -> Headers:
    headers: Headers = {}
    for name, value in pairs:
        headers[name] = headers[name] + REPEATED + value if name in headers else value
    return headers


def _accepted(accept: bytes) -> tuple[bool, bool]:
    """Returns whether an Accept header allows JSON, and whether it allows events."""
    ranges = accept.lower().replace(REPEATED, b",").split(b",")
    types = {media.partition(b";")[0].strip() for media in ranges}
    return (
        not types.isdisjoint((JSON, b"application/*", b"*/*")),
        not types.isdisjoint((EVENTS, b"text/*", b"*/*")),
    )
