"""Reads YAML into data, and records where each value stands in the text.

PyYAML only parses, and this module builds the data from its events. Every scalar becomes the text
that was written, or None, because a server must receive `no`, `0123` and `1.10` unchanged. An alias
is the same object as its anchor, but counts at the anchor's full size against a limit, so a small
file cannot expand into data that takes forever to walk.

PyYAML is slow to import, so this module is imported only for a YAML file.
"""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from mcptop.config.layout import KeyPath, Place

MAX_CHARACTERS = 1_000_000
MAX_REPEATED = 1_000_000
"""All aliases together may stand for at most this many characters."""

_NODE_SIZE = 10
_NULLS = ("", "~", "null", "Null", "NULL")
_STANDARD_TAGS = ("str", "int", "float", "bool", "null", "map", "seq", "merge")
_TAGS = (None, "!", *(f"tag:yaml.org,2002:{name}" for name in _STANDARD_TAGS))
_QUOTE = "If it is text, put it in quotes."
# A space pasted from a web page can look like an indent or a separator, but YAML reads it as text.
_ODD_SPACE = re.compile(r"(?:^|:|(?:^| )-)[\xa0\u2000-\u200b\u202f\u3000]")


class YamlError(Exception):
    """Reports a mistake at `offset`. Its texts never quote the file, which may hold secrets."""

    def __init__(self, offset: int, cause: str, hint: str = "") -> None:
        self.offset, self.cause, self.hint = offset, cause, hint


class YamlLayout:
    """Parses the text into `data`. Raises YamlError, or RecursionError past `max_depth`."""

    def __init__(self, text: str, max_depth: int) -> None:
        self.data: Any = None
        self._places: dict[KeyPath, Place] = {}
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._size = self._repeated = 0
        self._max_depth = max_depth
        loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
        try:
            self._events: Iterator[Any] = map(_checked, yaml.parse(text, loader))
            self._read_documents()
        except yaml.MarkedYAMLError as error:
            if "nesting depth" in (error.problem or ""):
                raise RecursionError from None
            # An unclosed quote or a missing colon is noticed later than where it is.
            is_scanning = isinstance(error, yaml.scanner.ScannerError)
            is_tab = "tab" in (error.problem or "")
            mark = error.problem_mark
            if is_scanning and not is_tab and error.context_mark:
                mark = error.context_mark
            raise YamlError(mark.index if mark else 0, error.problem or "") from None
        except yaml.reader.ReaderError as error:
            offset = max(text.find(chr(max(error.character, 0))), 0)
            raise YamlError(offset, "a control character", "Remove it.") from None
        finally:
            # Dropping the parser frees its copy of the text.
            self._events = iter(())

    def find(self, path: KeyPath) -> Place | None:
        """Returns a value's place, or None for a value that an alias or a merge has brought in."""
        return self._places.get(path)

    def _read_documents(self) -> None:
        """Reads the file's only document into `data`, ignoring empty documents."""
        for event in self._events:
            if not isinstance(event, yaml.DocumentStartEvent):
                continue
            first = next(self._events)
            if isinstance(first, yaml.ScalarEvent) and not first.value:
                continue
            if self.data is not None:
                hint = "Merge the two, and remove the --- between them."
                raise YamlError(event.start_mark.index, "a second document", hint)  # type: ignore[union-attr]
            self.data = self._node(first, (), first.start_mark.index, inline=False)

    def _node(self, event: Any, path: KeyPath, key: int, *, inline: bool) -> Any:
        """Returns the value that starts with `event`. `key` is the offset of the value's key."""
        if len(path) > self._max_depth:
            raise RecursionError
        start, end, size_before = event.start_mark.index, event.end_mark.index, self._size
        if isinstance(event, yaml.AliasEvent):
            self._places[path] = Place(key, start, end, inline, is_shared=True)
            return self._alias(event)
        if event.tag not in _TAGS:
            raise YamlError(start, "a value that starts with ! is a tag", _QUOTE)
        self._size += _NODE_SIZE
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            self._size += len(event.value)
            is_null = event.implicit[0] or (event.tag or "").endswith(":null")
            value = None if is_null and event.value in _NULLS else event.value
        else:
            read = self._mapping if isinstance(event, yaml.MappingStartEvent) else self._sequence
            value, end = read(path, bool(event.flow_style))
        if event.anchor:
            self._anchors[event.anchor] = value, self._size - size_before
        self._places[path] = Place(key, start, end, inline, is_shared=bool(event.anchor))
        return value

    def _alias(self, event: Any) -> Any:
        offset = event.start_mark.index
        if event.anchor not in self._anchors:
            cause = "a value that starts with * is an alias, and no whole anchor has its name"
            raise YamlError(offset, cause, _QUOTE)
        value, size = self._anchors[event.anchor]
        self._size += size
        self._repeated += size
        if self._repeated > MAX_REPEATED:
            cause = f"its aliases stand for more than {MAX_REPEATED:,} characters"
            raise YamlError(offset, cause, "Use fewer.")
        return value

    def _sequence(self, path: KeyPath, inline: bool) -> tuple[list[Any], int]:
        """Reads the rest of a list, and returns the list and the offset of its end."""
        items: list[Any] = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            start = event.start_mark.index
            items.append(self._node(event, (*path, len(items)), start, inline=inline))
        return items, event.end_mark.index  # type: ignore[union-attr]

    def _mapping(self, path: KeyPath, inline: bool) -> tuple[dict[str, Any], int]:
        """Reads the rest of a mapping with its `<<` merges, and returns it with its end offset."""
        members: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            start = event.start_mark.index
            if not isinstance(event, yaml.ScalarEvent):
                hint = "If it is text such as {{ name }}, put it in quotes."
                raise YamlError(start, "a key that is not text", hint)
            if event.value in members:
                raise YamlError(start, "this key is given twice", "Rename or remove one.")
            value = self._node(next(self._events), (*path, event.value), start, inline=inline)
            if event.value != "<<" or not event.implicit[0]:
                members[event.value] = value
                continue
            others = value if isinstance(value, list) else [value]
            for other in others:
                if not isinstance(other, dict):
                    raise YamlError(start, "<< merges only mappings", "Give it an alias of one.")
                merged = other | merged
        return merged | members, event.end_mark.index  # type: ignore[union-attr]


def _checked(event: Any) -> Any:
    """Returns the event, or raises YamlError if an unusual space has changed its meaning."""
    if isinstance(event, yaml.ScalarEvent) and not event.style and _ODD_SPACE.search(event.value):
        offset = event.start_mark.index  # type: ignore[union-attr]
        raise YamlError(offset, "a space here is not an ordinary space", "Retype it.")
    return event
