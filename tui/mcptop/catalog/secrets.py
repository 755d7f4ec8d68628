"""Whether an answer may be written to disk, or given to another session."""

import json
from collections.abc import Iterable, Sequence

from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.message import Message
from mcptop.redaction import shows_secret
from mcptop.spellings import Spellings

MAX_SEARCHED = 256 * 1024
"""Bytes. Searching more would hold up other servers' calls, so a longer answer counts as secret."""
MIN_TELLING = 8


def holds_secret(answers: Sequence[Message], secrets: Iterable[str]) -> bool:
    text = _plain(answers)
    return len(text) > MAX_SEARCHED or shows_secret(text, secrets)


def repeats_any(answers: Sequence[Message], values: Iterable[str]) -> bool:
    telling = Spellings(value for value in values if len(value) >= MIN_TELLING)
    return bool(telling.find(_plain(answers)))


def _plain(answers: Sequence[Message]) -> str:
    """In one spelling, whichever escapes the server chose."""
    return "\n".join(json.dumps(rpc.decode(answer.line), ensure_ascii=False) for answer in answers)
