"""Replaces a config file atomically: after any failure, the old or the new file is there whole.

A client's file is backed up first. The backups go to mcptop's state folder, because a copy beside
the file could be committed with it. Each file has its own folder there, named by a hash of its real
path, with backups named `NUMBER-ACTION-FILENAME`.
"""

import fcntl
import glob
import hashlib
import os
import re
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from mcptop import home
from mcptop.config.model import ConfigError
from mcptop.config.source import Source, read_bytes, read_source

# This file lies among the backups. It holds the original's path as named, a NUL, and its real path.
_PATH_FILE = "path"
_ADOPT_BACKUP = re.compile(r"\d+-adopt-(.+)")


class SaveError(Exception):
    """The file was not changed. The message says why and what to do."""


def save(old: Source, new: Source, action: str) -> str:
    """Backs up `old`, puts `new` in its place, and returns the backup's path. Raises SaveError."""
    target = os.path.realpath(old.path)
    try:
        _check_replaceable(old.path, target)
        with _locked(_backup_folder(target)) as folder:
            number = max((number for number, _ in _numbered(folder)), default=0) + 1
            backup = os.path.join(folder, f"{number}-{action}-{os.path.basename(target)}")
            note = os.fsencode(f"{os.path.abspath(old.path)}\0{target}")
            _write_atomically(os.path.join(folder, _PATH_FILE), note)
            _write_atomically(backup, old.encode())
            _write_atomically(target, new.encode(), old)
    except OSError as error:
        raise _not_changed(old.path, error) from None
    return backup


def rewrite(path: str, change: Callable[[Source], Source]) -> None:
    """Applies `change` to a file of mcptop's own, or creates it. Concurrent calls take turns."""
    target = os.path.realpath(path)
    try:
        with _locked(home.state_folder()):
            if not os.path.exists(target):
                new = change(Source(path, ""))
                os.makedirs(os.path.dirname(target), exist_ok=True)
                _write_atomically(target, new.encode())
                return
            old = read_source(path)
            if (new := change(old)) != old:
                _check_replaceable(path, target)
                _write_atomically(target, new.encode(), old)
    except OSError as error:
        raise _not_changed(path, error) from None


def write_program(path: str, data: bytes) -> None:
    """Writes an executable file. A client that launches it meanwhile runs a whole version."""
    try:
        with _locked(home.state_folder()):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            _write_atomically(path, data, mode=0o755)
    except OSError as error:
        raise _not_changed(path, error) from None


def _not_changed(path: str, error: OSError) -> SaveError:
    where = f" ({error.filename})" if error.filename else ""
    return SaveError(f"{path}: not changed: {error.strerror}{where}. Mend that and run this again.")


def backups(path: str, action: str) -> list[Source]:
    """Returns the file as each run of `action` found it, oldest first."""
    folder = _backup_folder(os.path.realpath(path))
    found = []
    for number, name in _numbered(folder):
        if name.startswith(f"{number}-{action}-"):
            with suppress(ConfigError):
                found.append(read_source(os.path.join(folder, name)))
    return found


def adopted_files(guesses: Iterable[str]) -> tuple[list[str], list[str]]:
    """Returns the files that `adopt` has changed, and the names of adopted files that are lost.

    mcptop 0.1.0 stored no path with its backups, so its files are found only among `guesses`.
    """
    guessed = {_backup_folder(os.path.realpath(path)): path for path in guesses}
    found, lost = [], []
    for folder in sorted(glob.glob(f"{glob.escape(_backups_folder())}/*")):
        stored = _stored_paths(folder)
        paths = [path for path in stored if _backup_folder(os.path.realpath(path)) == folder]
        path = paths[0] if paths else guessed.get(folder)
        if path and os.path.isfile(path):
            found.append(path)
            continue
        # A file is still adopted if its latest backup was made by `adopt`, and not by `restore`.
        copies = _numbered(folder)
        if copies and (last := _ADOPT_BACKUP.fullmatch(copies[-1][1])):
            lost.append(stored[0] if stored else last[1])
    return found, lost


def backups_by_file() -> dict[str, list[str]]:
    """Returns the real path of each file that has backups, with their paths, oldest first.

    mcptop 0.1.0 stored no path with its backups, so those are listed under a path that has no file.
    """
    found = {}
    for folder in sorted(glob.glob(f"{glob.escape(_backups_folder())}/*")):
        paths = _stored_paths(folder) or [os.path.join(folder, _PATH_FILE)]
        found[paths[-1]] = [os.path.join(folder, name) for _, name in _numbered(folder)]
    return found


def adoption_times() -> dict[str, float]:
    """Returns when `adopt` last changed each file that has not been restored, by its real path."""
    times = {}
    for path, copies in backups_by_file().items():
        if copies and _ADOPT_BACKUP.fullmatch(os.path.basename(copies[-1])):
            with suppress(OSError):
                times[path] = os.stat(copies[-1]).st_mtime
    return times


def _stored_paths(folder: str) -> list[str]:
    """Returns the paths stored in a backup folder: as the user named the file, and resolved."""
    try:
        return os.fsdecode(read_bytes(os.path.join(folder, _PATH_FILE))).split("\0")
    except ConfigError:
        return []


def _backups_folder() -> str:
    return os.path.join(home.state_folder(), "backups")


def _backup_folder(target: str) -> str:
    return os.path.join(_backups_folder(), hashlib.sha256(os.fsencode(target)).hexdigest()[:12])


def _numbered(folder: str) -> list[tuple[int, str]]:
    """Returns the number and the name of each backup in the folder, oldest first."""
    names = os.listdir(folder) if os.path.isdir(folder) else []
    prefixes = ((name.partition("-")[0], name) for name in names)
    return sorted((int(prefix), name) for prefix, name in prefixes if prefix.isdecimal())


@contextmanager
def _locked(folder: str) -> Iterator[str]:
    """Creates the folder, and holds an exclusive lock on it."""
    home.make_private(home.state_folder())
    home.store_owners_folder()
    fd = os.open(home.make_private(folder), os.O_RDONLY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX)
        yield folder
    finally:
        os.close(fd)


def _check_replaceable(path: str, target: str) -> None:
    """Raises SaveError unless the target is a writable regular file without hard links."""
    status = os.stat(target)
    if not stat.S_ISREG(status.st_mode):
        raise SaveError(f"{path}: not changed: it is not a regular file. Name one that is.")
    if not status.st_mode & stat.S_IWUSR or not os.access(target, os.W_OK):
        raise SaveError(
            f"{path}: not changed: it is read-only. Make it writable, or edit what generates it."
        )
    if status.st_nlink > 1:
        raise SaveError(
            f"{path}: not changed: replacing it would break its hard links. Make them symlinks."
        )


def _prepare_replacement(old: Source, target: str, draft: str) -> None:
    """Gives the draft the target's owner and mode. Raises SaveError if the target is not `old`."""
    status = os.stat(target)
    os.chown(draft, status.st_uid, status.st_gid)
    shutil.copystat(target, draft)
    os.utime(draft)
    with suppress(ConfigError):
        if read_bytes(target) == old.encode():
            return
    raise SaveError(
        f"{old.path}: not changed: another program has just written to it. Run this again."
    )


def _write_atomically(
    path: str, data: bytes, old: Source | None = None, mode: int | None = None
) -> None:
    """Writes a draft beside `path`, and renames the draft to `path`.

    A new file is private unless `mode` is given. To replace a file that was read as `old`, the
    draft takes that file's owner and mode, and is dropped if the file has changed since.
    """
    folder, name = os.path.split(path)
    # The draft's name is fixed, so that the next run removes a draft that a killed run has left.
    draft = os.path.join(folder, f".{name}.mcptop-draft")
    with suppress(FileNotFoundError):
        os.unlink(draft)
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if old is not None:
            _prepare_replacement(old, path, draft)
        elif mode is not None:
            os.chmod(draft, mode)
        os.replace(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)
    # The file is in place by now, and some file systems cannot sync a folder.
    with suppress(OSError):
        fd = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(fd)
        finally:
            os.close(fd)
