"""Finds a client's config files, and recognises their paths, by the globs in its `Format`.

A `*` in a glob never matches a slash. A user-wide file applies to all of the user's projects.
"""

import os
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

from mcptop.config.client_row import APP_FOLDERS, Format
from mcptop.home import slashed


def user_files(row: Format) -> list[str]:
    """Returns the format's user-wide files that exist."""
    found = (path for folder, rest in _user_globs(row) for path in _files(folder, rest))
    return list(dict.fromkeys(found))


def files_in_project(folder: str, row: Format) -> list[str]:
    """Returns the format's files that exist in a project's folder."""
    return [path for name in row.project_files for path in _files(folder, name)]


def is_user_file(path: str, row: Format) -> bool:
    """True if `path` is one of the format's user-wide files, whether or not it exists."""
    return any(
        (_before(path, rest) == folder.rstrip("/")) if rest else (path == folder)
        for folder, rest in _user_globs(row)
    )


def is_like_user_file(path: str, row: Format) -> bool:
    """True if `path` would be one of the format's user-wide files under another home folder."""
    return any(_before(path, ending) is not None for ending in user_endings(row))


def user_endings(row: Format) -> Iterator[str]:
    """Yields the globs of the user-wide files, without the leading home or settings folder."""
    for pattern in row.user_files:
        if pattern.startswith("~/"):
            starts = (f"{folder}/" for folder in (*APP_FOLDERS, "~"))
            yield pattern.removeprefix(next(filter(pattern.startswith, starts)))


def project_of(path: str, row: Format) -> str | None:
    """Returns the project's folder if `path` is one of the format's project files, or None."""
    for name in row.project_files:
        if (folder := _before(path, name)) is not None and not is_user_file(path, row):
            return folder or "/"
    return None


def _user_globs(row: Format) -> Iterator[tuple[str, str]]:
    """Yields each user-wide glob as a literal folder and the pattern below that folder."""
    folders: dict[str, str | None] = {"": "/"}
    for pattern in row.user_files:
        head, _, rest = pattern.partition("/")
        if head not in folders:
            folder = head if head == "~" else os.environ.get(head[1:])
            folders[head] = folder and slashed(os.path.abspath(os.path.expanduser(folder)))
        if folder := folders[head]:
            yield folder, rest


def _files(folder: str, pattern: str) -> Iterable[str]:
    """Returns the files in `folder` that match.

    An empty pattern means that `folder` is the file.
    """
    if "*" not in pattern:
        return filter(
            os.path.isfile, [slashed(os.path.join(folder, pattern)) if pattern else folder]
        )
    # Every census looks for these files, and most clients are not installed, so check cheaply.
    if not os.path.isdir(os.path.join(folder, os.path.dirname(pattern.partition("*")[0]))):
        return ()
    import glob

    found = glob.glob(os.path.join(glob.escape(folder), pattern))
    return filter(os.path.isfile, sorted(map(slashed, found)))


def _before(path: str, pattern: str) -> str | None:
    """Returns the folder that precedes the glob `pattern` in `path`, or None without a match."""
    if "*" not in pattern:
        return path[: -len(pattern) - 1] if path.endswith(f"/{pattern}") else None
    globs = pattern.split("/")
    folder, *names = path.rsplit("/", len(globs))
    is_match = len(names) == len(globs) and all(
        fnmatchcase(name, glob) if "*" in glob else name == glob
        for name, glob in zip(names, globs, strict=True)
    )
    return folder if is_match else None
