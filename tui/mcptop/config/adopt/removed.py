"""Finds the adopted servers that the user has since removed from every client's config.

Only a name that an adopted file has held can count as removed, because a server that is wrapped by
hand may be defined in a file that mcptop knows nothing about.
"""

import os
from functools import lru_cache

from msgspec.structs import replace

from mcptop import home
from mcptop.config import discovery
from mcptop.config.adopt import follow, save
from mcptop.config.document import Document
from mcptop.config.entries import read_entries
from mcptop.config.formats import recognise
from mcptop.config.model import ConfigError
from mcptop.config.source import read_source


def removed_servers() -> set[str]:
    """Returns the servers' names, or none while a file that may define one has an error."""
    once_held: set[str] = set()
    overrides: set[str] = set()
    defined: set[str] = set()
    try:
        for path, backups in save.backups_by_file().items():
            for backup in backups:
                once_held.update(*_names(backup, path))
            if os.path.exists(path):
                with_command, overridden = _names(path, path)
                once_held.update(overridden)
                overrides.update(overridden)
                defined.update(with_command)
        if once_held - defined and os.path.exists(home.default_config()):
            defined.update(*_names(home.default_config(), home.default_config()))
        if once_held - defined:
            projects = discovery.opened_projects()
            defined.update(spec.name for spec in discovery.known_servers(projects))
            if overrides - defined:
                # `known_servers` skips a file that has an error, whereas this raises.
                for file in filter(os.path.isfile, (f"{each}/.mcp.json" for each in projects)):
                    _names(file, file)
    except (ConfigError, OSError):
        return set()
    return once_held - defined


def _names(file: str, path: str) -> tuple[list[str], list[str]]:
    """Returns the names of a file's entries that have a command, and those of its overrides.

    The file is read as if it were at `path`, since a file's path helps to tell its format.
    """
    status = os.stat(file)
    return _read_names(file, path, (status.st_ino, status.st_size, status.st_mtime_ns))


@lru_cache(maxsize=256)
def _read_names(file: str, path: str, _version: tuple[int, ...]) -> tuple[list[str], list[str]]:
    """Does the work of `_names`. `_version` only makes the cache miss after a change."""
    document = Document(replace(read_source(file), path=path))
    with_command: list[str] = []
    overridden: list[str] = []
    for entry in read_entries(document, recognise(document)):
        if follow.is_following(entry.words[1:]):
            overridden.append(entry.name)
        elif not entry.why_no_process:
            with_command.append(entry.name)
    return with_command, overridden
