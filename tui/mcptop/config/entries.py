"""The server entries of a file, in one shape whichever client wrote them. Nothing is expanded."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct

from mcptop.config.document import Document
from mcptop.config.formats import URL_KEYS, Format, is_entry, server_maps
from mcptop.config.layout import KeyPath


class Entry(Struct, frozen=True, kw_only=True):
    name: str
    path: KeyPath
    command_path: KeyPath
    """Where its program stands, or its whole argv as a list. `args` stands beside it."""
    fields: dict[str, Any]
    """Its keys, with `command`, `args` and `env` under those names."""
    project: str | None = None
    """The folder that it is limited to, in a file that lists servers by project."""
    enabled: bool = True

    def __repr__(self) -> str:
        return f"Entry({self.name!r}, ...)"

    @property
    def args_path(self) -> KeyPath:
        return (*self.command_path[:-1], "args")

    @property
    def words(self) -> list[str]:
        """The command and its args as written, or nothing if they are malformed."""
        command, args = self.fields.get("command"), self.fields.get("args") or []
        if not command or not isinstance(args, list):
            return []
        words = [*(command if isinstance(command, list) else [command]), *args]
        return [as_text(word) for word in words] if all(map(is_scalar, words)) else []

    @property
    def why_no_process(self) -> str | None:
        has_url = any(self.fields.get(key) for key in URL_KEYS)
        kind = self.fields.get("type")
        if has_url and not (self.fields.get("command") and kind in ("stdio", "local")):
            return "remote server: no process to run"
        if not self.fields.get("command") and (
            "settings" in self.fields or "source" in self.fields
        ):
            return "provided by an editor extension: the file has no command"
        if self.fields and self.fields.keys() <= {"enabled", "disabled"}:
            return "only switches a server that another file defines"
        return None


def is_scalar(value: Any) -> bool:
    return value is not None and not isinstance(value, dict | list)


def as_text(scalar: Any) -> str:
    return str(scalar).lower() if isinstance(scalar, bool) else str(scalar)


def read_entries(document: Document, row: Format) -> list[Entry]:
    """Raises ConfigError for a malformed map or a name that is given twice."""
    entries = []
    maps = [path for path in server_maps(document, row) if not _is_server(document, path, row)]
    for map_path in maps:
        project = map_path[1] if map_path[:1] == ("projects",) else None
        # Settings stand beside a nested map, and people use keys as comments.
        holds_settings = any(other[:-1] == map_path for other in maps if other)
        for name, path in _names(document, map_path):
            may_be_other = holds_settings or name.startswith(("$", "_", "//", "#"))
            if is_entry(document.get(path)) or not may_be_other:
                entries.append(_entry(document, name, path, project))
    return entries


def mcptop_words(argv: Sequence[str]) -> int:
    """How many leading words launch mcptop itself, as in `python -m mcptop`; 0 if none do."""
    names = [os.path.basename(word) for word in argv[:8]]
    if "mcptop" not in names:
        return 0
    index = names.index("mcptop")
    is_launched = names[0] in ("uvx", "uv", "pipx") and argv[index] == "mcptop"
    return index + 1 if index == 0 or names[index - 1] == "-m" or is_launched else 0


def wrapper_words(argv: Sequence[str]) -> int:
    """How many leading words are `mcptop run ... --`; 0 unless a command follows them."""
    length = mcptop_words(argv)
    if length and list(argv[length : length + 1]) == ["run"] and "--" in argv[length:-1]:
        return argv.index("--", length) + 1
    return 0


def _is_server(document: Document, path: KeyPath, row: Format) -> bool:
    """A server named "servers" stands where a nested map would."""
    return path[:-1] in row.maps and bool(path) and is_entry(document.get(path))


def _names(document: Document, map_path: KeyPath) -> Iterator[tuple[str, KeyPath]]:
    servers = document.get(map_path)
    if isinstance(servers, list):
        yield from _listed_names(document, map_path)
        return
    if not isinstance(servers, dict):
        raise document.error(map_path, f'"{map_path[-1]}" must hold servers, each under its name.')
    if getattr(document.data, "repeated", None) in map_path[:1]:
        raise document.error(map_path[:1], f'"{map_path[0]}" is given twice. Merge the two.')
    if name := getattr(servers, "repeated", None):
        raise document.error(
            (*map_path, name), f'server "{name}" is defined twice. Rename or remove one.'
        )
    if isinstance(servers.get("command"), str):
        raise document.error(
            map_path, f'this server has no name. Put it under one, inside "{map_path[-1]}".'
        )
    yield from ((name, (*map_path, name)) for name in servers)


def _listed_names(document: Document, map_path: KeyPath) -> Iterator[tuple[str, KeyPath]]:
    seen: dict[str, KeyPath] = {}
    for index in range(len(document.get(map_path))):
        path = (*map_path, index)
        name = document.get((*path, "name"))
        if not is_scalar(name) or not as_text(name).strip():
            raise document.error(path, 'this server has no name. Give it a "name".')
        name = as_text(name).strip()
        if name in seen:
            raise document.error(
                (*path, "name"),
                f'server "{name}" is defined twice, first on line {document.line(seen[name])}. '
                "Rename or remove one.",
            )
        seen[name] = path
        yield name, path


def _entry(document: Document, name: str, path: KeyPath, project: str | None) -> Entry:
    table = document.get(path)
    fields = dict(table) if isinstance(table, dict) else {}
    command_path = (*path, "command")
    if isinstance(command := fields.get("command"), dict):
        fields |= {"args": None} | command | {"command": command.get("path")}
        command_path = (*command_path, "path")
    fields["env"] = fields.get("env", fields.get("environment"))
    if fields["env"] is None:
        del fields["env"]
    return Entry(
        name=name,
        path=path,
        command_path=command_path,
        fields=fields,
        project=project,
        enabled=_is_enabled(document, name, fields, project),
    )


def _is_enabled(document: Document, name: str, fields: dict[str, Any], project: str | None) -> bool:
    allowed = document.get(("mcp", "allowed"))
    refusals = (
        document.get(("mcp", "excluded")),
        document.get(("projects", project or "", "disabledMcpServers")),
    )
    return not (
        as_text(fields.get("enabled")).lower() in ("false", "0")
        or as_text(fields.get("disabled")).lower() in ("true", "1")
        or any(isinstance(names, list) and name in names for names in refusals)
        or (isinstance(allowed, list) and allowed and name not in allowed)
    )
