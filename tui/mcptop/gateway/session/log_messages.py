"""A server's MCP log message, as lines for its log."""

from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.message import Message

LOG_MESSAGE = "notifications/message"
LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")
MAX_DECODED = 65536
"""Bytes of its data. Of more, the start is kept as it came."""


def lines_of(message: Message) -> tuple[str, list[bytes]]:
    """Its level, and its lines, the first of which names that and its logger."""
    params = message.params
    level, logger = rpc.text_of(params.get("level")), rpc.text_of(params.get("logger"))
    raw = params.get("data")
    level = level if level in LEVELS else "info"
    text = rpc.text_of(raw) if raw is not None and len(raw) <= MAX_DECODED else None
    data = bytes(memoryview(raw or b"")[:MAX_DECODED]) if text is None else _encoded(text)
    heading = _encoded(f"[{level}] {logger}: " if logger else f"[{level}] ")
    return level, (heading + data).removesuffix(b"\n").split(b"\n")


def _encoded(text: str) -> bytes:
    return text.encode(errors="replace")
