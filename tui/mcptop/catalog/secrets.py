"""Decides whether an answer may be written to disk, or be given to another client."""

import json
from collections.abc import Iterable, Sequence

from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.message import Message
from mcptop.redaction import shows_secret
from mcptop.spellings import Spellings

MAX_SEARCHED = 256 * 1024
"""An answer of more bytes counts as secret, since searching it would hold up other calls."""
MIN_TELLING = 8
"""A value of fewer characters could occur in an answer by chance."""


def holds_secret(answers: Sequence[Message], secrets: Iterable[str]) -> bool:
    """True if the answers show one of `secrets`, or anything that looks like a secret."""
    text = _plain(answers)
    return len(text) > MAX_SEARCHED or shows_secret(text, secrets)


def repeats_any(answers: Sequence[Message], values: Iterable[str]) -> bool:
    """True if the answers quote one of `values`."""
    telling = Spellings(value for value in values if len(value) >= MIN_TELLING)
    return bool(telling.find(_plain(answers)))


def _plain(answers: Sequence[Message]) -> str:
    """Returns the answers as text in one spelling, whichever escapes the server chose."""
    return "\n".join(json.dumps(rpc.decode(answer.line), ensure_ascii=False) for answer in answers)
