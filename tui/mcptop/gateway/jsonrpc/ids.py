"""Matching ids as loosely as hosts do, and renaming the rare request whose id is taken. No I/O.

The SDKs take `"1"` for the answer to `1`, and so must mcptop, or it would wait for an answer that
the host has long had. The message keeps its bytes: only its `key` is set right.
"""

from collections.abc import Container, Hashable

MAX_NUMERAL = 40


def other_spelling(key: Hashable) -> Hashable:
    """A numeral's number, and a number's numeral. Anything else is itself."""
    if type(key) is int or (type(key) is float and key.is_integer()):
        return str(int(key))
    if type(key) is str and len(key) <= MAX_NUMERAL:
        for number in (int, float):
            try:
                return number(key)
            except ValueError:
                continue
    return key


def among(key: Hashable, known: Container[Hashable]) -> Hashable:
    """As `known` spells it. Itself if it is not there at all."""
    if key not in known and (other := other_spelling(key)) in known:
        return other
    return key
