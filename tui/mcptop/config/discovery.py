"""Finds the config files of MCP clients on this machine, and the servers that they define."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from msgspec.structs import replace

from mcptop.config.client_row import Format
from mcptop.config.clients import CLAUDE_CODE, FORMATS
from mcptop.config.document import Document
from mcptop.config.entries import read_entries
from mcptop.config.formats import recognise
from mcptop.config.model import ConfigError, ServerSpec
from mcptop.config.places import files_in_project, user_files
from mcptop.config.resolve import folder_of, resolve
from mcptop.config.source import read_source


def own_files() -> list[str]:
    """Returns the clients' user-wide files that exist and that `adopt` may edit."""
    return distinct(path for row in FORMATS if not row.read_only for path in user_files(row))


def read_only_files() -> list[str]:
    """Returns the files of plugins, extensions and the system, which `adopt` never edits."""
    return distinct(path for row in FORMATS if row.read_only for path in user_files(row))


def read_only_servers() -> Iterator[tuple[Format, list[ServerSpec]]]:
    """Yields each read-only format that has servers on this machine, with those servers."""
    for row in FORMATS:
        if row.read_only and (servers := _servers_of(user_files(row))):
            yield row, servers


def project_files(folder: str) -> list[str]:
    """Returns the config files that any client has in a project's folder."""
    return [path for row in FORMATS for path in files_in_project(folder, row)]


def opened_projects() -> list[str]:
    """Returns the folders that Claude Code and Codex list as their projects."""
    folders: list[str] = []
    for path in own_files():
        with suppress(ConfigError):
            if isinstance(projects := Document(read_source(path)).get(("projects",)), dict):
                folders += projects
    return folders


def known_servers(cwds: Iterable[str] = ()) -> list[ServerSpec]:
    """Returns the servers of the projects at `cwds`, then the user's, then those of plugins.

    Names can repeat, and each server's `origin` is its file. This function never raises: it skips a
    file that cannot be used. An unchanged file is not read again, and no `envFile` is opened.
    """
    folders = dict.fromkeys(cwds)
    in_projects = [path for folder in folders for path in project_files(folder)]
    # Claude Code also reads the `.mcp.json` of each folder above its own.
    above = {str(parent): None for folder in folders for parent in Path(folder).parents}
    in_projects += [path for folder in above for path in files_in_project(folder, CLAUDE_CODE)]
    return _servers_of([*in_projects, *own_files(), *read_only_files()])


def _servers_of(paths: Iterable[str]) -> list[ServerSpec]:
    return [spec for path, version in _versions(paths) for spec in _servers_in(path, version)]


def remote_servers(paths: Iterable[str], folder: str | None) -> list[str]:
    """Returns the names of the remote servers that these files give a client in `folder`."""
    found = (each for path, version in _versions(paths) for each in _remote_in(path, version))
    return list(dict.fromkeys(name for name, project in found if project in (None, folder)))


@lru_cache(maxsize=256)
def _remote_in(path: str, _version: tuple[int, ...]) -> tuple[tuple[str, str | None], ...]:
    """Returns the name and the project of each remote server that is enabled in a file."""
    try:
        document = Document(read_source(path))
        entries = read_entries(document, recognise(document))
    except ConfigError:
        return ()
    return tuple((each.name, each.project) for each in entries if each.is_remote and each.enabled)


def _versions(paths: Iterable[str]) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Yields each file that exists, with a value that changes whenever the file does."""
    for path in distinct(paths):
        try:
            status = os.stat(path)
        except OSError:
            continue
        yield path, (status.st_ino, status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=1024)
def _servers_in(path: str, _version: tuple[int, ...]) -> tuple[ServerSpec, ...]:
    """Returns the stdio servers in a file. `_version` only makes the cache miss after a change."""
    try:
        document = Document(read_source(path))
        row = recognise(document)
        folder = _source_of_plugin(folder_of(document.path)) if row.read_only else None
        specs = [
            resolve(part, row, entry, read_files=False, folder=folder)
            for part in _parts(document, row)
            for entry in read_entries(part, row)
        ]
    except ConfigError:
        return ()
    return tuple(
        replace(spec, origin=path)
        for spec in specs
        if isinstance(spec, ServerSpec) and spec.definition.command
    )


def _source_of_plugin(folder: str) -> str:
    """Returns the folder from which Claude Code runs the plugin that is cached in `folder`.

    A plugin from a local marketplace runs from its original folder, and any other from the cache.
    """
    plugins, _, rest = folder.rpartition("/cache/")
    with suppress(ConfigError, ValueError, TypeError, KeyError):
        marketplace, name, _version = rest.split("/")
        known = Document(read_source(f"{plugins}/known_marketplaces.json")).data[marketplace]
        if known["source"]["source"] == "directory":
            place = known["installLocation"]
            index = Document(read_source(f"{place}/.claude-plugin/marketplace.json")).data
            sources = {listing["name"]: listing["source"] for listing in index["plugins"]}
            return str(os.path.normpath(os.path.join(place, sources[name])))
    return folder


def _parts(document: Document, row: Format) -> list[Document]:
    """Returns the files that a plugin's manifest names for its servers, or else the document."""
    given = document.data.get("mcpServers")
    names = given if isinstance(given, list) else [given]
    if not row.read_only or not all(isinstance(name, str) for name in names):
        return [document]
    paths = (os.path.normpath(os.path.join(folder_of(document.path), str(name))) for name in names)
    return [Document(read_source(path)) for path in paths if path.endswith(".json")]


def distinct(paths: Iterable[str]) -> list[str]:
    """Returns the paths, leaving out any that leads to the same file as an earlier path."""
    by_target: dict[str, str] = {}
    for path in paths:
        by_target.setdefault(os.path.realpath(path), path)
    return list(by_target.values())
