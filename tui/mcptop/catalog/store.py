"""Stores the catalog's entries: each in a file, and the most recently used also in memory.

The catalog holds servers' answers to handshakes and lists, so that a server need not start.

A file is a checksum and one line of JSON. Whatever goes wrong with a file, from a full disk to a
flipped bit, makes a miss. An answer that holds a secret stays in memory, and is left out of the
file.
"""

import asyncio
import hashlib
import os
from contextlib import suppress

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from mcptop.catalog.key import LaunchKey, Stamps
from mcptop.gateway.jsonrpc.lenient_json import digest
from mcptop.gateway.session.opening import ClientIdentity

FOLDER = "catalog"
VERSION = 1
MAX_FILES = 512
MAX_ON_DISK = 64 * 2**20
MAX_IN_MEMORY = 4 * 2**20
MAX_ENTRY = 4 * 2**20
OVERHEAD = 4096
"""An entry takes about this many bytes without its answers."""
COMPARED = 4
"""To explain a miss, the key is compared with this many of its server's latest entries."""


class Answer(Struct, frozen=True):
    """The stored answer to one question. A list has a line for each page."""

    lines: tuple[str, ...]
    content: str
    """A digest of what the answer says, or `REFUSED` for an error."""
    time: float
    has_items: bool = False
    is_secret: bool = False

    def for_disk(self) -> "Answer":
        """Returns the answer, or only the fact that it exists if it holds a secret."""
        return Answer((), "", self.time, self.has_items, True) if self.is_secret else self


class CatalogEntry(Struct, kw_only=True):
    """What a server has answered when it was launched in one way."""

    version: int = VERSION
    token: str
    """A random name for the entry, so that a generation older than the entry adds nothing."""
    tags: dict[str, str]
    stamps: Stamps
    written: set[str] = set()
    """The labels of files that the server writes itself."""
    unspoken: set[str] = set()
    """The revisions that a shared server does not offer, and gets no second process for."""
    footprint: int | None = None
    """The bytes that an unused copy of the server holds alone."""
    answers: dict[str, dict[str, Answer]] = {}
    """The answers by `identity_key` and then by question, with the latest client last."""

    @property
    def size(self) -> int:
        answers = (answer for opening in self.answers.values() for answer in opening.values())
        return OVERHEAD + sum(len(line) for answer in answers for line in answer.lines)

    def changed_files(self, stamps: Stamps) -> list[str]:
        """Returns the labels of the files that have changed, apart from those the server writes."""
        labels = (stamps.keys() | self.stamps.keys()) - self.written
        return sorted(label for label in labels if stamps.get(label) != self.stamps.get(label))


def identity_key(identity: ClientIdentity) -> str:
    return f"{identity.name} {identity.capabilities} {identity.revision!a}"


class CatalogStore:
    def __init__(self, state_folder: str) -> None:
        # This is no Path, since pathlib interns every name that it sees.
        self._folder = os.path.join(state_folder, FOLDER)
        self._loaded: dict[str, CatalogEntry] = {}
        """The entries in memory by file name, with the most recently used last."""
        self._unsaved: dict[str, CatalogEntry] = {}

    def get(self, key: LaunchKey) -> CatalogEntry | None:
        name = _file_name(key)
        entry = self._loaded.get(name) or self._unsaved.get(name) or self._read(name)
        if entry is None and key.literal_digest != key.digest:
            # 0.2.0 filed an entry under its PATH as written.
            entry = self._read(_prefix(key.name) + key.literal_digest)
        if entry is not None:
            self._hold(name, entry)
        return entry

    def put(self, key: LaunchKey, entry: CatalogEntry) -> None:
        """Stores a new or changed entry. Its file is written on the loop's next turn."""
        while entry.size > MAX_ENTRY:
            del entry.answers[next(iter(entry.answers))]
        if not self._unsaved:
            asyncio.get_running_loop().call_soon(self._save)
        self._unsaved[_file_name(key)] = entry
        self._hold(_file_name(key), entry)

    def forget(self, key: LaunchKey) -> None:
        self._remove(_file_name(key))
        self._remove(_prefix(key.name) + key.literal_digest)

    def forget_server(self, server: str) -> bool:
        """Deletes every entry of a server. Returns True if there was any."""
        known = {*self._loaded, *self._unsaved, *self._files_of(server)}
        names = [name for name in known if name.startswith(_prefix(server))]
        for name in names:
            self._remove(name)
        return bool(names)

    def nearest_difference(self, key: LaunchKey) -> list[str]:
        """Returns the labels in which a key differs from the most similar entry of its server."""
        entries = filter(None, map(self._read, self._files_of(key.name)[-COMPARED:]))
        differences = ({label for label, _ in key.tags.items() ^ e.tags.items()} for e in entries)
        return sorted(min(differences, key=len, default=()))

    def _hold(self, name: str, entry: CatalogEntry) -> None:
        """Marks an entry as the most recently used, and evicts others past `MAX_IN_MEMORY`."""
        is_new = self._loaded.pop(name, None) is None
        self._loaded[name] = entry
        if is_new or name in self._unsaved:
            total = sum(held.size for held in self._loaded.values())
            while total > MAX_IN_MEMORY and len(self._loaded) > 1:
                total -= self._loaded.pop(next(iter(self._loaded))).size

    def _remove(self, name: str) -> None:
        self._loaded.pop(name, None)
        self._unsaved.pop(name, None)
        with suppress(OSError):
            os.unlink(self._path(name))

    def _path(self, name: str) -> str:
        return os.path.join(self._folder, name)

    def _files_of(self, server: str) -> list[str]:
        """Returns the names of a server's files, oldest first."""
        prefix = _prefix(server)
        try:
            names = (name for name in os.listdir(self._folder) if name.startswith(prefix))
            return sorted(names, key=lambda name: os.path.getmtime(self._path(name)))
        except OSError:
            return []

    def _read(self, name: str) -> CatalogEntry | None:
        try:
            with open(self._path(name), "rb") as file:
                checksum, _, text = file.read(2 * MAX_ENTRY).partition(b"\n")
            entry = _decode(text) if checksum == _checksum(text) else None
        except (OSError, msgspec.DecodeError):
            return None
        return entry if entry is not None and entry.version == VERSION else None

    def _save(self) -> None:
        unsaved, self._unsaved = self._unsaved, {}
        for name, entry in unsaved.items():
            path = self._path(name)
            try:
                is_new = not os.path.exists(path)
                self._write(path, entry)
                if is_new:
                    self._trim()
            except OSError:
                # What the file held before may be wrong by now.
                with suppress(OSError):
                    os.unlink(path)

    def _write(self, path: str, entry: CatalogEntry) -> None:
        answers = {
            identity: {question: answer.for_disk() for question, answer in opening.items()}
            for identity, opening in entry.answers.items()
        }
        text = msgspec.json.encode(replace(entry, answers=answers))
        with suppress(FileExistsError):
            os.mkdir(self._folder, 0o700)
        # The file is written in place, since a write that is cut short fails the checksum.
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.write(_checksum(text) + b"\n" + text)
            file.truncate()

    def _trim(self) -> None:
        """Deletes the oldest files past `MAX_FILES` or `MAX_ON_DISK`."""
        with os.scandir(self._folder) as found:
            files = sorted(found, key=lambda file: -file.stat().st_mtime)
        total = 0
        for number, file in enumerate(files, 1):
            total += file.stat().st_size
            if number > MAX_FILES or total > MAX_ON_DISK:
                os.unlink(file)


_decode = msgspec.json.Decoder(CatalogEntry).decode


def _checksum(text: bytes) -> bytes:
    return hashlib.sha256(text).hexdigest().encode()


def _prefix(server: str) -> str:
    return f"{digest(server)[:12]}-"


def _file_name(key: LaunchKey) -> str:
    return _prefix(key.name) + key.digest
