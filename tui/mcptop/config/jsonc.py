"""Parses JSON with comments and trailing commas, as editors write it.

Comments and trailing commas are replaced by spaces. The standard `json` module can then do the
parsing, and every offset still points at the same character of the original text.
"""

import json
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from mcptop.config.layout import KeyPath, Place, WrittenFloat

_STRING = r'"(?>(?:[^"\\\n]++|\\.)*)"?'
"""Matches a string, so that the next two patterns skip a `//` or a comma inside of one.

The closing quote is optional and nothing backtracks, so broken text is still read in linear time.
"""
_COMMENT = re.compile(rf"{_STRING}|(//[^\r\n]*+|/\*(?s:.*?)(?:\*/|\Z)|[\xa0\ufeff])")
"""Captures a comment, or a no-break space or byte order mark, which editors take for whitespace.

A `/*` that is never closed runs to the end of the text.
"""
_TRAILING_COMMA = re.compile(rf"{_STRING}|(,)(?=\s*+[\]}}])")
"""Captures a comma that only whitespace separates from a closing bracket."""
_SEPARATOR = re.compile(r"[\s,:]*+")


class RepeatedKeys(dict[str, Any]):
    """Holds an object in which the key `repeated` occurs twice. The last value counts."""

    repeated: str


def parse(text: str) -> Any:
    """Parses the text, or raises JSONDecodeError. A text of only comments is an empty object."""
    decoder = json.JSONDecoder(object_pairs_hook=_build_object, parse_float=WrittenFloat)
    try:
        return decoder.decode(text)
    except json.JSONDecodeError:
        strict = _blank_extensions(text)
        return decoder.decode(strict) if strict.strip() else {}


class JsonLayout:
    """Finds values in a text that `parse` accepts, reading only the objects on the way to them."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._members: dict[int, dict[str | int, Place]] = {}
        """The members of each object or array that has been read, by the offset of its bracket."""

    @cached_property
    def _strict(self) -> str:
        return _blank_extensions(self._text)

    def find(self, path: KeyPath) -> Place | None:
        """Returns where the value at `path` stands in the text, or None if there is none."""
        start = self._skip(0)
        place = Place(start, start, len(self._text))
        for key in path:
            if place.start not in self._members:
                self._members[place.start] = dict(self._scan(place.start))
            if key not in self._members[place.start]:
                return None
            place = self._members[place.start][key]
        return place

    def _scan(self, opening: int) -> Iterator[tuple[str | int, Place]]:
        """Yields the key or index, and the place, of each member of the value at `opening`."""
        text = self._strict
        read = json.JSONDecoder().raw_decode
        if not text.startswith(("{", "["), opening):
            return
        index, position = 0, self._skip(opening + 1)
        while text[position] not in "]}":
            key, key_end = read(text, position) if text[opening] == "{" else (index, position)
            start = self._skip(key_end)
            _, end = read(text, start)
            yield key, Place(position, start, end)
            index, position = index + 1, self._skip(end)

    def _skip(self, position: int) -> int:
        """Returns the first offset from `position` on that is no space, comma or colon."""
        separator = _SEPARATOR.match(self._strict, position)
        return separator.end() if separator else position


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Returns an object's members, as `RepeatedKeys` if a key occurs more than once."""
    members = dict(pairs)
    if len(members) == len(pairs):
        return members
    flagged = RepeatedKeys(members)
    last = {key: index for index, (key, _) in enumerate(pairs)}
    flagged.repeated = next(key for index, (key, _) in enumerate(pairs) if last[key] != index)
    return flagged


def _blank_extensions(text: str) -> str:
    """Returns strict JSON. Comments go first, since a comment may follow a trailing comma."""
    return _TRAILING_COMMA.sub(_blank, _COMMENT.sub(_blank, text))


def _blank(match: re.Match[str]) -> str:
    """Replaces a match by spaces, unless it is a string, which is matched only to be skipped."""
    return re.sub(r"[^\n]", " ", match[0]) if match[1] else match[0]
