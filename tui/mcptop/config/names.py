"""Defines what a server's name may be, for all code that lists or accepts a name."""

from mcptop.redaction import plain_text


def is_server_name(text: str) -> bool:
    """True if a server can be listed under this text, which is so for any line of plain text."""
    return bool(text) and plain_text(text) == text


def listed_name(written: str) -> str:
    """Returns the name under which an entry of a config file is listed."""
    return plain_text(written).strip() or "unnamed"
