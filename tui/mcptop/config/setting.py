"""Sets or removes one policy key in mcptop's own config, by editing the text in place.

No other character of the file changes. The result is parsed again, and must hold exactly the old
data with that one value set or removed.
"""

import re
from typing import Any

import tomli
import tomlkit
from msgspec.structs import replace

from mcptop import home
from mcptop.config.adopt.edit import Edit, apply, line_end
from mcptop.config.clients import MCPTOP
from mcptop.config.document import Document, suggest
from mcptop.config.entries import as_text
from mcptop.config.formats import recognise
from mcptop.config.layout import KeyPath
from mcptop.config.model import ConfigError
from mcptop.config.names import listed_name
from mcptop.config.policy_keys import POLICY_KEYS, QUOTES_HINT, SUPERVISOR_KEYS
from mcptop.config.source import Source
from mcptop.redaction import masked

UNSET = "unset"
_BARE_HEADER = re.compile(r"[ \t]*\[[^#\r\n]*\]\s*?(?:\Z|^(?=[ \t]*\[)|\n\r?\n(?=#))", re.MULTILINE)
"""Matches a table's header and the blank lines after it, unless a comment adjoins the header."""
_REST_OF_LINE = re.compile(r"[^\r\n]*")


def read_value(key: str, typed: str) -> Any:
    """Parses and checks a value typed in a shell, where `30s` has no quotes. Raises ConfigError.

    Returns None for the word that removes the key.
    """
    if key in SUPERVISOR_KEYS:
        raise ConfigError(
            f'"{key}" is not about one server. Put it under [supervisor] in the config, '
            f"by default {home.default_config()}."
        )
    if key not in POLICY_KEYS:
        raise ConfigError(f'unknown key "{masked(key)}". {suggest(key, list(POLICY_KEYS))}')
    if typed == UNSET:
        return None
    if not typed.isprintable():
        raise ConfigError(f"the value of {key} must be one line of printable text.")
    try:
        value = tomli.loads(f"value = {typed}")["value"]
    except (ValueError, RecursionError):
        value = typed
    try:
        POLICY_KEYS[key](value)
    except ValueError as error:
        raise ConfigError(f"{key} must be {str(error).replace(QUOTES_HINT, '')}.") from None
    return value


def as_toml(value: Any) -> str:
    return str(tomlkit.item(value).as_string())


def with_key(source: Source, server: str | None, key: str, value: Any) -> Source:
    """Returns the file with the key in the server's `[[servers]]` entry or in `[policy.NAME]`.

    With no server, the key goes into `[defaults]`.
    """
    document = _own_document(source)
    path = (*_table_of(document, server), key)
    edit = _edit(document, path, as_toml(value))
    changed = replace(source, text=apply(source.text, [edit]))
    table: Any = document.data
    for part in path[:-1]:
        table = table[part] if isinstance(part, int) else table.setdefault(part, {})
    table[key] = value
    if _holds(changed, document.data):
        return changed
    raise document.error(path, f"the file's layout leaves no safe place for {key}. Add it by hand.")


def without_key(source: Source, server: str | None, key: str) -> Source:
    """Returns the file without the server's key, in both its entry and its `[policy.NAME]`."""
    if server is not None:
        source = _without(source, ("policy", server, key))
    return _without(source, (*_table_of(_own_document(source), server), key))


def _without(source: Source, path: KeyPath) -> Source:
    """Returns the file without the lines of one key, which must have those lines to itself."""
    document, text = _own_document(source), source.text
    if document.get(path) is None:
        return source
    if place := document.layout.find(path):
        start, end = text.rfind("\n", 0, place.key) + 1, text.find("\n", place.end) + 1
        changed = replace(source, text=text[:start] + text[end or len(text) :])
        del document.get(path[:-1])[path[-1]]
        if _holds(changed, document.data):
            return _without_if_empty(changed, path[:-1])
    raise document.error(path, f"{path[-1]} cannot be removed safely here. Remove it by hand.")


def _without_if_empty(source: Source, path: KeyPath) -> Source:
    """Returns the file without a table's header, if no key and no comment belongs to the table."""
    document, text = Document(source), source.text
    if document.get(path) != {} or not (place := document.layout.find(path)):
        return source
    if not (header := _BARE_HEADER.match(text, text.rfind("\n", 0, place.key) + 1)):
        return source
    before, after = text[: header.start()], text[header.end() :]
    if not after:
        # `with_key` put a blank line before the table.
        before = re.sub(r"(?<=\n)\r?\n\Z", "", before)
    return replace(source, text=before + after)


def _own_document(source: Source) -> Document:
    """Parses mcptop's own config. Raises ConfigError for a client's file."""
    document = Document(source)
    if (row := recognise(document)) is not MCPTOP:
        raise ConfigError(
            f"{source.path} is a client's file ({row.client}), which has no place for a policy. "
            f"Run `mcptop adopt` on it, and the supervisor with {home.default_config()}; "
            "then set the key again."
        )
    return document


def _holds(source: Source, data: dict[str, Any]) -> bool:
    """True if the text parses to exactly this data."""
    try:
        return Document(source).data == data
    except ConfigError:
        return False


def _table_of(document: Document, server: str | None) -> KeyPath:
    """Returns the key path of the table that holds the server's policy, which may not exist yet."""
    if server is None:
        return ("defaults",)
    for index, entry in enumerate(document.get(("servers",)) or ()):
        if listed_name(as_text(entry.get("name", ""))) == server:
            return ("servers", index)
    return ("policy", server)


def _edit(document: Document, path: KeyPath, value: str) -> Edit:
    """Returns the edit that sets the value at `path`, adding the key or its table if needed."""
    text, find = document.source.text, document.layout.find
    if place := find(path):
        return Edit(place.start, place.end, value)
    for depth in range(len(path) - 1, 0, -1):
        # TOML cannot extend an inline table later, so the key must go between its braces.
        table = find(path[:depth])
        if table and text.startswith("{", table.start):
            pair = f"{_dotted(path[depth:])} = {value}"
            at = table.start + 1
            return Edit(at, at, f" {pair}," if document.get(path[:depth]) else f" {pair} ")
    newline = line_end(text)
    pair = f"{path[-1]} = {value}"
    table = find(path[:-1])
    if table is None:
        blank_line = newline if text.endswith("\n") else newline * 2
        gap = blank_line if text else ""
        lines = f"{gap}[{_dotted(path[:-1])}]{newline}{pair}{newline}"
        return Edit(len(text), len(text), lines)
    # The new line follows the table's last value, and copies its indent and any dotted prefix.
    end, lead = table.start, ""
    for name in document.get(path[:-1]):
        # A subtable is skipped: its place has no length, and its lines may stand anywhere.
        other = find((*path[:-1], name))
        if other and other.end > max(other.start, end):
            indent = text[text.rfind("\n", 0, other.key) + 1 : other.key]
            tables = text[other.key : other.start].rpartition(name)[0].rstrip("\"'")
            end, lead = other.end, indent + tables
    rest = _REST_OF_LINE.match(text, end)
    assert rest is not None, "it matches the empty string"
    return Edit(rest.end(), rest.end(), f"{newline}{lead}{pair}")


def _dotted(path: KeyPath) -> str:
    return ".".join(tomlkit.key(str(part)).as_string() for part in path)
