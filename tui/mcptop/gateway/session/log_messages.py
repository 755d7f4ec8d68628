"""Turns a server's MCP log message into lines for the server's log."""

from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.message import Message

LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")
MAX_DECODED = 65536
"""Data of more bytes than this is not decoded, and only its start is logged."""


def lines_of(message: Message) -> tuple[str, list[bytes]]:
    """Returns the message's level and its lines. The first line names the level and the logger."""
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
