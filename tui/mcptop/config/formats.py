"""Matches a file to its row in the table of clients."""

from collections.abc import Iterator
from typing import Any

from mcptop.config.client_row import Format, Variables
from mcptop.config.clients import FORMATS, MCPLEX, MCPTOP
from mcptop.config.document import Document, suggest
from mcptop.config.model import ConfigError
from mcptop.config.places import is_like_user_file, is_user_file, project_of, user_files
from mcptop.config.syntax import Syntax

__all__ = [
    "FORMATS",
    "MCPLEX",
    "MCPTOP",
    "URL_KEYS",
    "Format",
    "Variables",
    "is_entry",
    "project_of",
    "recognise",
    "server_maps",
    "user_files",
]

URL_KEYS = ("url", "httpUrl", "serverUrl", "uri")

# A plugin that is not installed, such as one that the user writes.
_BARE_MAP = Format(client="Claude Code plugin", maps=((),), variables=Variables.SHELL)


def recognise(document: Document) -> Format:
    """The content decides. The file's name only chooses among formats that it fits."""
    path = document.path
    formats = [row for row in FORMATS if row.syntax is document.syntax]
    for row in formats:
        if row.read_only and (is_user_file(path, row) or is_like_user_file(path, row)):
            return row
    formats = [row for row in formats if not row.read_only]
    fitting = [row for row in formats if any(_entry_tables(document, row))]
    if not fitting and document.syntax is Syntax.JSON and _is_bare_map(document.data):
        return _BARE_MAP
    for has_place in (is_user_file, is_like_user_file, project_of):
        if named := next((row for row in fitting or formats if has_place(path, row)), None):
            return named
    fitting = fitting or [row for row in formats if any(k[0] in document.data for k in row.maps)]
    if marked := [row for row in fitting or formats if _has_mark_of(row, document)]:
        return marked[0]
    if fitting or document.syntax is Syntax.TOML or not document.data:
        return (fitting or formats)[0]
    raise _no_servers_error(document, formats)


def server_maps(document: Document, row: Format) -> Iterator[tuple[str, ...]]:
    """The key path of each of the format's maps that the file has."""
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
    tables = (document.data, *_entry_tables(document, row))
    return any(mark in table for table in tables for mark in row.marks)


def _is_bare_map(data: dict[str, Any]) -> bool:
    return bool(data) and all(map(is_entry, data.values()))


def _no_servers_error(document: Document, formats: list[Format]) -> ConfigError:
    known = list(dict.fromkeys(row.maps[0][0] for row in formats))
    for key, value in document.data.items():
        if isinstance(value, dict) and any(map(is_entry, value.values())):
            return document.error(
                (key,), f'no client keeps servers in "{key}". {suggest(key, known)}'
            )
    return document.error((), f"no MCP servers here: expected one of the keys {', '.join(known)}.")
