"""Lists the server entries of a config file, in one shape whichever client the file belongs to.

Values stay as they were written: `resolve.py` expands variables and checks types.
"""

import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from mcptop.config.client_row import Format
from mcptop.config.document import Document
from mcptop.config.formats import URL_KEYS, is_entry, server_maps
from mcptop.config.layout import KeyPath, Syntax

_ON, _OFF = ("true", "1", "yes", "on"), ("false", "0", "no", "off")
_BUILT_IN = ("builtin", "platform", "frontend", "inline_python")


class Entry(Struct, frozen=True, kw_only=True):
    """Holds one server's settings as written. Its repr hides them, since they can be secrets."""

    name: str
    path: KeyPath
    command_path: KeyPath
    """This key path leads to the program, or to the whole argv as a list. `args` is its sibling."""
    fields: dict[str, Any]
    """These are the entry's keys.

    Aliases such as `cmd` are copied to `command`, `args` and `env`.
    """
    project: str | None = None
    """In a file that lists servers by project, this is the folder of the entry's project."""
    enabled: bool = True
    fault: tuple[str, str] | None = None
    """If YAML reads a value differently from how it was meant, this holds the key and the fix."""
    conflict: tuple[str, str] | None = None
    """If the client refuses two of the entry's keys together, this holds one key and the fix."""

    def __repr__(self) -> str:
        return f"Entry({self.name!r}, ...)"

    @property
    def args_path(self) -> KeyPath:
        return (*self.command_path[:-1], "args")

    @property
    def has_two_lists(self) -> bool:
        """True if the command line is split over a `command` list and an `args` list."""
        return isinstance(self.fields["command"], list) and bool(self.fields.get("args"))

    @property
    def words(self) -> list[str]:
        """Returns the command and its args as written, or an empty list if they are malformed."""
        command, args = self.fields.get("command"), self.fields.get("args") or []
        if not command or not isinstance(args, list):
            return []
        words = [*(command if isinstance(command, list) else [command]), *args]
        return [as_text(word) for word in words] if all(map(is_scalar, words)) else []

    @property
    def is_remote(self) -> bool:
        """True if the entry has a URL and no command."""
        return any(map(self.fields.get, URL_KEYS)) and not self.fields.get("command")

    @property
    def why_no_process(self) -> str | None:
        """Says why the entry has no local process to run, or returns None if it should have one."""
        if self.conflict:
            return None
        url_key = next(filter(self.fields.get, URL_KEYS), None)
        command, kind = self.fields.get("command"), self.fields.get("type")
        if url_key and command and not (kind or self.fields.get("transport")):
            return f'remote server, since it has "{url_key}" beside "command". Remove one of them'
        if url_key and not (command and kind in ("stdio", "local")):
            return "remote server: no process to run"
        if not command and ("settings" in self.fields or "source" in self.fields):
            return "provided by an editor extension: the file has no command"
        if not command and kind in _BUILT_IN:
            return "built into the client: the file has no command"
        if not command and "uses" in self.fields:
            return "a block that the client fetches: the file has no command"
        if self.fields and self.fields.keys() <= {"enabled", "disabled"}:
            return "only switches a server that another file defines"
        return None


def is_scalar(value: Any) -> bool:
    return value is not None and not isinstance(value, dict | list)


def as_text(scalar: Any) -> str:
    """Returns a scalar as a process would receive it, with booleans in lower case."""
    return str(scalar).lower() if isinstance(scalar, bool) else str(scalar)


def read_entries(document: Document, row: Format) -> list[Entry]:
    """Returns the file's entries. Raises ConfigError for a malformed map or a repeated name."""
    if row.sole_entry:
        return _manifest_entries(document, row.sole_entry)
    entries = []
    maps = [path for path in server_maps(document, row) if not _is_server(document, path, row)]
    for map_path in maps:
        project = map_path[1] if map_path[:1] == ("projects",) else None
        # Not every key names a server. A map that contains another map also holds settings,
        # and people write comments as keys such as "//".
        holds_settings = any(other[:-1] == map_path for other in maps if other)
        for name, path in _names(document, map_path):
            may_be_other = holds_settings or name.startswith(("$", "_", "//", "#"))
            if is_entry(document.get(path)) or not may_be_other:
                entry = _entry(document, name, path, project)
                if conflict := _conflict(entry, row):
                    # Disabling the entry does not make its client accept the file.
                    entry = replace(entry, conflict=conflict, enabled=True)
                entries.append(entry)
    return entries


def _conflict(entry: Entry, row: Format) -> tuple[str, str] | None:
    """Returns a key that the client refuses beside another key of the entry, and the fix."""
    for key, others in row.exclusive_keys:
        for other in others:
            if key in entry.fields and other in entry.fields:
                both = f'it has both "{key}" and "{other}"'
                return other, f"{both}, so {row.client} rejects the whole file. Remove one."
    return None


def mcptop_words(argv: Sequence[str]) -> int:
    """Counts the leading words that launch mcptop, as in `python -m mcptop`. Returns 0 if none."""
    names = [os.path.basename(word) for word in argv[:8]]
    if "mcptop" not in names:
        return 0
    index = names.index("mcptop")
    is_launched = names[0] in ("uvx", "uv", "pipx") and argv[index] == "mcptop"
    return index + 1 if index == 0 or names[index - 1] == "-m" or is_launched else 0


def wrapper_words(argv: Sequence[str]) -> int:
    """Counts the leading words `mcptop run ... --`. Returns 0 unless a command follows them."""
    length = mcptop_words(argv)
    if length and list(argv[length : length + 1]) == ["run"] and "--" in argv[length:-1]:
        return argv.index("--", length) + 1
    return 0


def _manifest_entries(document: Document, path: KeyPath) -> list[Entry]:
    """Returns a manifest's only server, with the overrides for this platform applied."""
    if document.get(path) is None:
        return []
    name = document.data.get("name") or os.path.basename(os.path.dirname(document.path))
    entry = _entry(document, as_text(name), path, None)
    own = document.get((*path, "platform_overrides", sys.platform))
    if isinstance(own, dict):
        env = entry.fields.get("env")
        entry.fields.update(own)
        if isinstance(env, dict) and isinstance(own.get("env"), dict):
            entry.fields["env"] = env | own["env"]
    return [entry]


def _is_server(document: Document, path: KeyPath, row: Format) -> bool:
    """True if `path` leads to a server named "servers", where a nested map was expected."""
    return path[:-1] in row.maps and bool(path) and is_entry(document.get(path))


def _names(document: Document, map_path: KeyPath) -> Iterator[tuple[str, KeyPath]]:
    """Yields the name and key path of each server in a map or a list of servers."""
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
    if isinstance(servers.get("command", servers.get("cmd")), str):
        raise document.error(
            map_path, f'this server has no name. Put it under one, inside "{map_path[-1]}".'
        )
    yield from ((name, (*map_path, name)) for name in servers)


def _listed_names(document: Document, map_path: KeyPath) -> Iterator[tuple[str, KeyPath]]:
    """Yields the name and key path of each server in a list, where each entry has a name key."""
    seen: dict[str, KeyPath] = {}
    for index in range(len(document.get(map_path))):
        path = (*map_path, index)
        name = document.get((*path, "name"))
        name = document.get((*path, "uses")) if name is None else name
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
    """Reads the table at `path` into an Entry, whichever way its client spells the keys."""
    table = document.get(path)
    fields = dict(table) if isinstance(table, dict) else {}
    holder = path
    if "command" not in fields and isinstance(fields.get("transport"), dict):
        fields |= fields["transport"]
        holder = (*path, "transport")
    command_path = (*holder, "command")
    if "command" not in fields and "cmd" in fields and document.syntax is Syntax.YAML:
        fields["command"], command_path = fields["cmd"], (*holder, "cmd")
    command = fields.get("command")
    if isinstance(command, dict):
        fields |= {"args": None} | command | {"command": command.get("path")}
        command_path = (*command_path, "path")
    fields["env"] = fields.get("env", fields.get("environment", fields.get("envs")))
    if fields["env"] is None:
        del fields["env"]
    return Entry(
        name=name,
        path=path,
        command_path=command_path,
        fields=fields,
        project=project,
        enabled=_is_enabled(document, name, fields, project),
        fault=_yaml_fault(document, holder, fields) if document.syntax is Syntax.YAML else None,
    )


def _yaml_fault(
    document: Document, path: KeyPath, fields: dict[str, Any]
) -> tuple[str, str] | None:
    """Returns a key whose value YAML has read differently from how it was meant, and the fix."""
    for key in ("enabled", "disabled"):
        if key in fields and as_text(fields[key]).lower() not in (*_ON, *_OFF):
            return key, f'"{key}" must be true or false.'
    env = fields.get("env")
    env_values = list(env.values()) if isinstance(env, dict) else []
    for key, values in (("args", fields.get("args")), ("env", env_values)):
        if isinstance(values, list) and None in values:
            return key, f'YAML reads ~, null or nothing in "{key}" as no value. Put it in quotes.'
        if isinstance(values, list) and any(isinstance(value, dict) for value in values):
            return key, f'YAML reads text with ": " in "{key}" as a mapping. Put it in quotes.'
    cwd = document.layout.find((*path, "cwd"))
    if cwd and document.source.text[cwd.start : cwd.end] == "~":
        return "cwd", 'YAML reads ~ in "cwd" as no value. Put it in quotes, or remove it.'
    return None


def _is_enabled(document: Document, name: str, fields: dict[str, Any], project: str | None) -> bool:
    """True if neither the entry nor the file's allow and deny lists switch the server off."""
    allowed = document.get(("mcp", "allowed"))
    refusals = (
        document.get(("mcp", "excluded")),
        document.get(("projects", project or "", "disabledMcpServers")),
    )
    return not (
        as_text(fields.get("enabled")).lower() in _OFF
        or as_text(fields.get("disabled")).lower() in _ON
        or any(isinstance(names, list) and name in names for names in refusals)
        or (isinstance(allowed, list) and allowed and name not in allowed)
    )
