"""Matches ids as loosely as hosts do. No I/O.

A host is the program that launches a server and is its client, such as an editor.

The SDKs take an answer with the id `"1"` for the answer to request `1`. mcptop must do the same, or
it would wait for an answer that the host has long had.
"""

from collections.abc import Container, Hashable

MAX_NUMERAL = 40


def other_spelling(key: Hashable) -> Hashable:
    """Returns the number for a numeral, the numeral for a number, and any other key unchanged."""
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
    """Returns `key` as `known` spells it, or unchanged if `known` has neither spelling."""
    if key not in known and (other := other_spelling(key)) in known:
        return other
    return key
