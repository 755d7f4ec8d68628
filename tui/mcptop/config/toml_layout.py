"""Finds where each value stands in a TOML text that tomli has already accepted.

Edits in place need these offsets. tomli keeps no positions, and tomlkit does not write every file
back as it found it: it regroups interleaved `[[tables]]`, and leaves blank lines where a key was
added and removed.
"""

import re

import tomli

from mcptop.config.layout import KeyPath, Place

_QUOTED = r""""(?>(?:[^"\\]|\\.)*)"|'[^']*+'"""
_KEY_PART = re.compile(rf"[\w-]++|{_QUOTED}")
_KEY = re.compile(rf"(?>(?:[ \t.]*+(?:{_KEY_PART.pattern}))+)")
_SCALAR = re.compile(
    r'"""(?>(?:[^"\\]|\\.|"(?!""))*)"{3,5}'
    r"|'''(?>(?:[^']|'(?!''))*)'{3,5}"
    rf"|{_QUOTED}"
    r"|(?>(?: ?[^\s,\]}#])+)",
    re.DOTALL,
)
"""Matches a TOML string of any of the four kinds, or a bare value. A date may hold a space."""
_GAP = re.compile(r"(?>(?:[\s,=]|#[^\n]*+)*)")
_OPENING = re.compile(r"\[+")
_CLOSING = re.compile(r"[ \t]*\]+")


class TomlLayout:
    """Scans the whole text once, and records the place of every key path."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._position = 0
        self._places: dict[KeyPath, Place] = {}
        self._last_index: dict[KeyPath, int] = {}
        table: KeyPath = ()
        while self._next():
            if self._next() == "[":
                table = self._header()
            else:
                self._pair(table, inline=False)

    def find(self, path: KeyPath) -> Place | None:
        """Returns a value's place. A table gets a place of no length at its first mention."""
        return self._places.get(path)

    def _header(self) -> KeyPath:
        """Reads a `[table]` or `[[list]]` header, and returns the key path that it opens."""
        start = self._position
        is_list = self._take(_OPENING) == "[["
        keys = self._keys()
        self._take(_CLOSING)
        path: KeyPath = ()
        for depth, key in enumerate(keys, 1):
            path = self._mention((*path, key), start)
            if is_list and depth == len(keys):
                self._last_index[path] = self._last_index.get(path, -1) + 1
            if path in self._last_index:
                path = self._mention((*path, self._last_index[path]), start)
        return path

    def _pair(self, path: KeyPath, *, inline: bool) -> None:
        """Reads one `key = value` that belongs to the table at `path`."""
        start = self._position
        for key in self._keys():
            path = self._mention((*path, key), start)
        self._value(path, start, inline=inline)

    def _value(self, path: KeyPath, key: int, *, inline: bool) -> None:
        """Reads one value with all its members. `key` is the offset of the value's key."""
        opening = self._next()
        start = self._position
        if opening in "[{":
            self._position += 1
            index = 0
            while self._next() not in "]}":
                if opening == "[":
                    self._value((*path, index), self._position, inline=True)
                else:
                    self._pair(path, inline=True)
                index += 1
            self._position += 1
        else:
            self._take(_SCALAR)
        self._places[path] = Place(key, start, self._position, inline)

    def _keys(self) -> list[str]:
        """Reads a dotted key, and returns its parts without quotes."""
        return [
            tomli.loads(f"key = {part}")["key"] if part[0] in "\"'" else part
            for part in _KEY_PART.findall(self._take(_KEY))
        ]

    def _mention(self, path: KeyPath, offset: int) -> KeyPath:
        """Records `offset` as the place of `path` unless it has a place, and returns `path`."""
        self._places.setdefault(path, Place(offset, offset, offset))
        return path

    def _next(self) -> str:
        """Steps over space, comments and separators, and returns the character after them."""
        self._take(_GAP)
        return self._text[self._position : self._position + 1]

    def _take(self, pattern: re.Pattern[str]) -> str:
        match = pattern.match(self._text, self._position)
        assert match is not None, "tomli accepted the text"
        self._position = match.end()
        return match[0]
