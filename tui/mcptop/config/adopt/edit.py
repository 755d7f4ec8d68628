"""Puts words before an entry's command, and takes them away, by editing the text in place.

`prepend_words` and `remove_words` are exact inverses, and so are `add_members` and
`remove_members`, which add and remove whole entries. The user's own words are moved as they were
written, and no other character of the file is touched. The functions here only return edits, and
`apply` makes them.
"""

import json
import re
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise
from typing import Any

import tomlkit
from msgspec import Struct

from mcptop.config.document import Document
from mcptop.config.entries import Entry
from mcptop.config.layout import KeyPath, Place, Syntax

_COMMA = re.compile(r"\s*,\s*")
_REST_OF_LINE = re.compile(r"[ \t]*(?:#[^\r\n]*)?(?=\r?\n|\Z)")
_MOVABLE = re.compile(r"""["'][^\r\n]*|[^!|>\[\]{},?\r\n][^\[\]{},?\r\n]*""")
"""Matches a value on one line that is quoted, or would mean the same inside a YAML `[list]`."""


class Edit(Struct, frozen=True, order=True):
    """An edit replaces the characters from `start` up to `end` by `text`."""

    start: int
    end: int
    text: str


def apply(text: str, edits: Iterable[Edit]) -> str:
    """Returns the text with the edits made. Their offsets all refer to the original text."""
    for edit in sorted(edits, reverse=True):
        text = text[: edit.start] + edit.text + text[edit.end :]
    return text


def quote(word: str, syntax: Syntax) -> str:
    """Returns the word as a string literal. A JSON string is valid YAML too."""
    if syntax is Syntax.TOML:
        return tomlkit.string(word).as_string()
    return json.dumps(word, ensure_ascii=False)


def why_not_editable(document: Document, entry: Entry) -> str | None:
    """Says why an edit to this YAML entry could not be undone exactly, or returns None."""
    if document.syntax is not Syntax.YAML:
        return None
    find, text = document.layout.find, document.source.text
    paths = [entry.command_path[: length + 1] for length in range(len(entry.command_path))]
    if isinstance(entry.fields["command"], list):
        return '"command" is a list: make it one word, and move the rest to "args"'
    if "args" in entry.fields:
        paths.append(entry.args_path)
    if any(place is None or place.is_shared for place in map(find, paths)):
        return "it shares its command or args through a YAML anchor: write them out first"
    command, first = _place(document, entry.command_path), find((*entry.args_path, 0))
    if not _MOVABLE.fullmatch(text, command.start, command.end):
        return "its command could not move to its args as written: put it in quotes, on one line"
    if first and not first.inline and not text[: first.start].rstrip(" ").endswith("-"):
        return "its first argument is not on the line of its dash: move it there"
    return None


def prepend_words(document: Document, entry: Entry, words: Sequence[str]) -> list[Edit]:
    """Returns the edits that put `words` in front of the entry's command line.

    If `command` is one word, it becomes `words[0]`, and the old command moves into `args`.
    """
    quoted = [quote(word, document.syntax) for word in words]
    if isinstance(entry.fields["command"], list):
        return [_prepend_items(document, entry.command_path, quoted)]
    command = _place(document, entry.command_path)
    items = [*quoted[1:], document.source.text[command.start : command.end]]
    program = Edit(command.start, command.end, quoted[0])
    if document.layout.find(entry.args_path):
        return [program, _prepend_items(document, entry.args_path, items)]
    return [program, _add_args(document, command, items)]


def remove_words(document: Document, entry: Entry, number: int, *, keep_args: bool) -> list[Edit]:
    """Returns the edits that remove the first `number` words of the entry's command line.

    Unless `keep_args` is set, an `args` that would be left empty is removed too.
    """
    if isinstance(entry.fields["command"], list):
        return [_remove_items(document, entry.command_path, number)]
    command = _place(document, entry.command_path)
    original = _place(document, (*entry.args_path, number - 1))
    program = Edit(command.start, command.end, document.source.text[original.start : original.end])
    is_emptied = len(entry.words) == number + 1
    if is_emptied and not keep_args and (edit := _remove_args(document, command, entry)):
        return [program, edit]
    return [program, _remove_items(document, entry.args_path, number)]


def replace_words(
    document: Document, entry: Entry, number: int, words: Sequence[str]
) -> list[Edit]:
    """Returns the edits that replace the first `number` words. More words must follow those."""
    is_list = isinstance(entry.fields["command"], list)
    path, first = (entry.command_path, 1) if is_list else (entry.args_path, 0)
    start, end = (_place(document, (*path, first + index)).start for index in (0, number - 1))
    separator = _block_separator(document, path) or ", "
    items = "".join(quote(word, document.syntax) + separator for word in words[1:])
    program = _place(document, (*entry.command_path, 0) if is_list else entry.command_path)
    first_word = quote(words[0], document.syntax)
    return [Edit(program.start, program.end, first_word), Edit(start, end, items)]


def add_members(document: Document, path: KeyPath, members: dict[str, Any]) -> Edit:
    """Returns the edit that puts `members` first in the JSON object at `path`, one to a line."""
    items = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in members.items()]
    if not document.get(path):
        inside = _place(document, path).start + 1
        return Edit(inside, inside, ", ".join(items))
    first = min(_place(document, (*path, key)).key for key in document.get(path))
    spacing = _spacing_before(document.source.text, first)
    return Edit(first, first, "".join(f"{item},{spacing}" for item in items))


def remove_members(document: Document, path: KeyPath, keys: Collection[str]) -> list[Edit]:
    """Returns the edits that remove `keys` from the JSON object at `path`, with their commas."""
    members = [(key, _place(document, (*path, key))) for key in document.get(path)]
    staying = [index for index, (key, _) in enumerate(members) if key not in keys]
    if not staying:
        return [Edit(members[0][1].key, members[-1][1].end, "")]
    # A member takes the comma after it. Those at the end take the comma before them instead.
    edits = [
        Edit(place.key, following.key, "")
        for (key, place), (_, following) in pairwise(members[: staying[-1] + 1])
        if key in keys
    ]
    return [*edits, Edit(members[staying[-1]][1].end, members[-1][1].end, "")]


def _prepend_items(document: Document, path: KeyPath, items: list[str]) -> Edit:
    first = document.layout.find((*path, 0))
    if first is None:
        inside = _place(document, path).start + 1
        return Edit(inside, inside, ", ".join(items))
    if separator := _block_separator(document, path):
        return Edit(first.start, first.start, "".join(item + separator for item in items))
    spacing = _spacing_before(document.source.text, first.start)
    return Edit(first.start, first.start, f"{', '.join(items)},{spacing}")


def _remove_items(document: Document, path: KeyPath, number: int) -> Edit:
    """Returns the edit that removes the first `number` items of the list at `path`."""
    start, end = _place(document, (*path, 0)).start, _place(document, (*path, number - 1)).end
    if comma := _COMMA.match(document.source.text, end):
        return Edit(start, comma.end(), "")
    following = document.layout.find((*path, number))
    if not following and _block_separator(document, path):
        return Edit(_place(document, path).key, end, f"{path[-1]}: []")
    return Edit(start, following.start if following else end, "")


def _block_separator(document: Document, path: KeyPath) -> str | None:
    """Returns the text between two items of a YAML list with dashes, or None for other lists."""
    first = document.layout.find((*path, 0))
    if document.syntax is not Syntax.YAML or first is None or first.inline:
        return None
    text = document.source.text
    return line_end(text) + text[text.rfind("\n", 0, first.start) + 1 : first.start]


def _add_args(document: Document, command: Place, items: list[str]) -> Edit:
    """Returns the edit that adds an `args` list after `command`, in the file's own style."""
    text = document.source.text
    value = f"[{', '.join(items)}]"
    spacing = _spacing_before(text, command.key)
    if document.syntax is Syntax.JSON:
        return Edit(command.end, command.end, f',{spacing}"args": {value}')
    rest = _REST_OF_LINE.match(text, command.end)
    if document.syntax is Syntax.YAML:
        if command.inline or not rest:
            return Edit(command.end, command.end, f", args: {value}")
        indent = " " * (command.key - text.rfind("\n", 0, command.key) - 1)
        return Edit(rest.end(), rest.end(), f"{line_end(text)}{indent}args: {value}")
    # In TOML, `a.b.command = ...` needs the same dotted prefix before `args`.
    tables = text[command.key : command.start].rpartition("command")[0].rstrip("\"'")
    if command.inline or not rest:
        return Edit(command.end, command.end, f", {tables}args = {value}")
    spacing = line_end(text) if spacing == " " else spacing
    return Edit(rest.end(), rest.end(), f"{spacing}{tables}args = {value}")


def _remove_args(document: Document, command: Place, entry: Entry) -> Edit | None:
    """Returns the edit that undoes `_add_args`, or None if `args` has been moved since."""
    text, args = document.source.text, _place(document, entry.args_path)
    if _block_separator(document, entry.args_path):
        return None
    if _COMMA.fullmatch(text, command.end, args.key):
        return Edit(command.end, args.end, "")
    rest = _REST_OF_LINE.match(text, command.end)
    if rest and text[rest.end() : args.key].isspace():
        return Edit(rest.end(), args.end, "")
    return None


def _spacing_before(text: str, offset: int) -> str:
    """Returns the line end and indent before `offset` if it starts a line, or else a space."""
    newline = text.rfind("\n", 0, offset)
    if newline < 0 or text[newline + 1 : offset].strip(" \t"):
        return " "
    return ("\r" if text[:newline].endswith("\r") else "") + text[newline:offset]


def line_end(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"


def _place(document: Document, path: KeyPath) -> Place:
    place = document.layout.find(path)
    assert place is not None, "the parsed data has this path"
    return place
