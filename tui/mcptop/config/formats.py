"""Finds out which client a config file belongs to, by matching it to a row of `clients.py`."""

from collections.abc import Iterator
from typing import Any

from mcptop.config.client_row import Format, Variables
from mcptop.config.clients import FORMATS
from mcptop.config.document import Document, suggest
from mcptop.config.layout import Syntax
from mcptop.config.model import ConfigError
from mcptop.config.places import is_like_user_file, is_user_file, project_of

URL_KEYS = ("url", "httpUrl", "serverUrl", "uri")

# This is the format of a plugin that is not installed, such as one that the user is writing.
_BARE_MAP = Format(client="Claude Code plugin", maps=((),), variables=Variables.SHELL)


def recognise(document: Document) -> Format:
    """Returns the format of a file. Raises ConfigError if the file has no place for servers.

    A read-only format is known by its path alone. For the others, the candidates are the formats
    whose maps hold servers in this file. The file's path chooses among them, then the keys that are
    peculiar to one client, and then the order of the table.
    """
    path = document.path
    formats = [row for row in FORMATS if row.syntax is document.syntax]
    for row in formats:
        if row.read_only and (is_user_file(path, row) or is_like_user_file(path, row)):
            return row
    formats = [row for row in formats if not row.read_only]
    fitting = [row for row in formats if any(_entry_tables(document, row))]
    if not fitting and document.syntax is Syntax.JSON and _is_bare_map(document.data):
        return _BARE_MAP
    candidates = fitting or formats
    for matches_path in (is_user_file, is_like_user_file, project_of):
        for row in candidates:
            if matches_path(path, row):
                return row
    # A map that is present but empty still narrows the choice.
    fitting = fitting or [row for row in formats if any(k[0] in document.data for k in row.maps)]
    candidates = fitting or formats
    for row in candidates:
        if _has_mark_of(row, document):
            return row
    if fitting or document.syntax is Syntax.TOML or not document.data:
        return candidates[0]
    raise _no_servers_error(document, formats)


def server_maps(document: Document, row: Format) -> Iterator[tuple[str, ...]]:
    """Yields the key path of each of the format's server maps that the file has."""
    for keys in row.maps:
        if not keys:
            paths = [keys] if _is_bare_map(document.data) else []
        elif "*" not in keys:
            paths = [keys]
        elif isinstance(projects := document.get(keys[:1]), dict):
            paths = [(keys[0], project, *keys[2:]) for project in projects]
        else:
            paths = []
        yield from (path for path in paths if document.get(path) is not None)


def is_entry(value: Any) -> bool:
    """True if the value is a table with a command or a URL, and so defines a server."""
    return isinstance(value, dict) and (
        any(key in value for key in ("command", "cmd", *URL_KEYS))
        or is_entry(value.get("transport"))
    )


def _entry_tables(document: Document, row: Format) -> Iterator[dict[str, Any]]:
    for path in server_maps(document, row):
        servers = document.get(path)
        if isinstance(servers, dict | list):
            yield from filter(is_entry, servers.values() if isinstance(servers, dict) else servers)


def _has_mark_of(row: Format, document: Document) -> bool:
    """True if the file has a key that is peculiar to this format."""
    tables = (document.data, *_entry_tables(document, row))
    return any(mark in table for table in tables for mark in row.marks)


def _is_bare_map(data: dict[str, Any]) -> bool:
    """True if the file consists of nothing but servers, with no key such as `mcpServers`."""
    return bool(data) and all(map(is_entry, data.values()))


def _no_servers_error(document: Document, formats: list[Format]) -> ConfigError:
    known = list(dict.fromkeys(row.maps[0][0] for row in formats))
    for key, value in document.data.items():
        if isinstance(value, dict) and any(map(is_entry, value.values())):
            message = f'no client keeps servers in "{key}". {suggest(key, known)}'
            return document.error((key,), message)
    return document.error((), f"no MCP servers here: expected one of the keys {', '.join(known)}.")
