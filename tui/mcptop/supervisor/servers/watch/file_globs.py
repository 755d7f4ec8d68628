"""Finds the files that some globs name, and stamps each so that a change can be told."""

import os
import stat
from collections.abc import Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

MAX_ENTRIES = 20_000
SKIPPED_FOLDERS = frozenset(("node_modules", "__pycache__", "venv", "site-packages"))
"""A wildcard enters none of these, and matches no name that begins with a dot."""

Stamps = dict[str, tuple[int, int, int]]
"""This maps a file's path to its time of modification, its size and its inode."""


class TooManyFiles(Exception):
    """The globs would have more than MAX_ENTRIES entries looked at."""


def stamp_files(folder: str, globs: Iterable[str]) -> Stamps:
    """Stamps the matching files. `**` is any number of folders, and a folder means its files."""
    search = _Search()
    for glob in map(os.path.expanduser, globs):
        search.match("/" if os.path.isabs(glob) else folder, [p for p in glob.split("/") if p])
    return search.stamps


class _Search:
    def __init__(self) -> None:
        self.stamps: Stamps = {}
        self._entries = 0

    def match(self, folder: str, glob: Sequence[str]) -> None:
        is_literal = not any(map(_has_wildcard, glob))
        stack = [(folder, tuple(glob))]
        while stack:
            path, parts = stack.pop()
            if not parts:
                if self._stamp(path) and is_literal:
                    stack.append((path, ("**",)))
            elif parts == ("**",):
                stack.append((path, ("**", "*")))
            elif parts[0] == "**":
                # Links are not followed, since they may lead in a circle.
                folders = (e for e in self._list(path, "*") if e.is_dir(follow_symlinks=False))
                stack += [(path, parts[1:]), *((entry.path, parts) for entry in folders)]
            elif _has_wildcard(parts[0]):
                found = self._list(path, parts[0])
                stack += [(e.path, parts[1:]) for e in found if parts[1:] or not _is_folder(e)]
            else:
                stack.append((os.path.join(path, parts[0]), parts[1:]))

    def _stamp(self, path: str) -> bool:
        """Stamps the path if it is a file. True if it is a folder."""
        with suppress(OSError):
            status = os.stat(path)
            if stat.S_ISREG(status.st_mode):
                stamp = status.st_mtime_ns, status.st_size, status.st_ino
                self.stamps[os.path.normpath(path)] = stamp
            return stat.S_ISDIR(status.st_mode)
        return False

    def _list(self, folder: str, pattern: str) -> list[os.DirEntry[str]]:
        found = []
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                self._entries += 1
                if self._entries > MAX_ENTRIES:
                    raise TooManyFiles
                if fnmatchcase(entry.name, pattern) and not _is_skipped(entry.name, pattern):
                    found.append(entry)
        return found


def _has_wildcard(part: str) -> bool:
    return any(sign in part for sign in "*?[")


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry.path)


def _is_skipped(name: str, pattern: str) -> bool:
    is_hidden = name.startswith(".") and not pattern.startswith(".")
    is_an_editors = name.endswith("~") or name.startswith("#")
    return is_hidden or is_an_editors or name in SKIPPED_FOLDERS
