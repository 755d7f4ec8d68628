"""Reads a client's other settings files, which can hold rules about its servers."""

import glob
import os
import plistlib
from collections.abc import Iterable, Iterator
from typing import Any
from xml.parsers.expat import ExpatError

from mcptop.config.adopt.follow import table
from mcptop.config.document import Document
from mcptop.config.model import ConfigError
from mcptop.config.source import Source, read_bytes, read_source

SettingsFile = tuple[str, dict[str, Any]]
"""This pair is a settings file's path and its data."""


class ClientSettings:
    """Reads each file once, and lists in `unreadable` the files that exist but cannot be parsed."""

    def __init__(self, root: str = "/") -> None:
        self.unreadable: list[str] = []
        self._root = root
        self._read: dict[str, dict[str, Any]] = {}

    def system(self, *patterns: str) -> list[str]:
        """Returns the system-wide files that match these absolute globs."""
        root = glob.escape(self._root.rstrip("/"))
        return [path for pattern in patterns for path in sorted(glob.glob(root + pattern))]

    def each(self, paths: Iterable[str]) -> Iterator[SettingsFile]:
        """Yields the path and data of each file that exists and is not empty."""
        return ((path, data) for path in paths if (data := self.read(path)))

    def read(self, path: str) -> dict[str, Any]:
        """Returns a file's data, which is empty if the file is missing or unreadable."""
        if path not in self._read:
            self._read[path] = self._parse(path) if os.path.exists(path) else {}
        return self._read[path]

    def embedded(self, path: str, toml: str) -> dict[str, Any]:
        """Parses TOML that was found as a string inside the file at `path`."""
        try:
            return Document(Source("embedded.toml", toml)).data
        except ConfigError:
            self.unreadable.append(path)
            return {}

    def _parse(self, path: str) -> dict[str, Any]:
        try:
            if path.endswith(".plist"):
                return table(plistlib.loads(read_bytes(path)))
            return Document(read_source(path)).data
        except (ConfigError, ValueError, ExpatError):
            self.unreadable.append(path)
            return {}


def items(value: Any) -> list[Any]:
    """Returns a list as it is, None as an empty list, and any other value as a list of one."""
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def own_folder(variable: str, default: str) -> str:
    """Returns a client's folder, which an environment variable may override."""
    return os.environ.get(variable) or os.path.expanduser(default)
