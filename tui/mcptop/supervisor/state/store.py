"""Holds the state that outlives the supervisor, as keyed JSON rows in the SQLite file state.db.

`Store` has every row in memory too, and reads are served from there. So a full disk or a damaged
file stops nothing: the problem is reported, and all rows are written again as soon as that works. A
file that could not be read is never written, because its rows are unknown and not absent.

`ReadOnlyStore` is for commands that look at the file without changing it.
"""

import asyncio
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from enum import StrEnum
from pathlib import Path
from typing import TypeVar

import msgspec

T = TypeVar("T")

SCHEMA_VERSION = 1
FILE_NAME = "state.db"
RETRY_SECONDS = 5.0


class Table(StrEnum):
    SERVERS = "servers"
    HISTORY = "history"
    LEDGER = "ledger"
    SESSIONS = "sessions"
    HTTP_SESSIONS = "http_sessions"
    EVENTS = "events"
    CONFIG_KEYS = "config_keys"


class _NewerSchema(OSError):
    """The file is from a later release, and must be left untouched."""


def inode_of(path: str) -> int | None:
    """Returns a file's inode, by which a replaced file is noticed, or None if it is missing."""
    with suppress(FileNotFoundError, NotADirectoryError):
        return os.stat(path).st_ino
    return None


def _version_of(database: sqlite3.Connection) -> int:
    """Returns the file's schema version, which is 0 for a new file. Raises _NewerSchema."""
    version: int = database.execute("PRAGMA user_version").fetchone()[0]
    if version > SCHEMA_VERSION:
        raise _NewerSchema(f"it was written by a newer mcptop (schema {version})")
    return version


def _select(database: sqlite3.Connection, table: Table) -> dict[str, bytes]:
    return dict(database.execute(f"SELECT key, CAST(value AS BLOB) FROM {table}"))


@contextmanager
def _copy_of(path: str, parent: str | None = None) -> Iterator[sqlite3.Connection]:
    """Opens a temporary copy of a database, made in the folder `parent` or else in the system's.

    The copy includes the write-ahead log, which has the last rows of a supervisor that was killed.
    """
    import shutil
    import tempfile

    with tempfile.TemporaryDirectory(dir=parent) as folder:
        for name in filter(os.path.exists, (path, f"{path}-wal")):
            shutil.copyfile(name, os.path.join(folder, os.path.basename(name)))
        with closing(sqlite3.connect(os.path.join(folder, FILE_NAME))) as copy:
            yield copy


class _Rows:
    """Holds the file's rows in memory as JSON, and decodes them on request."""

    def __init__(self, folder: str, on_problem: Callable[[str], None]) -> None:
        self.path = os.path.join(folder, FILE_NAME)
        self.on_problem = on_problem
        self._rows: dict[Table, dict[str, bytes]] = {table: {} for table in Table}

    def get(self, table: Table, key: str, shape: type[T]) -> T | None:
        """Returns a row, or None if it is absent or damaged. A damaged row is reported."""
        row = self._rows[table].get(key)
        try:
            return None if row is None else msgspec.json.decode(row, type=shape)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            self._report("row", f"{self.path}: ignored the damaged row {key!r} of {table}: {error}")
            return None

    def all(self, table: Table, shape: type[T]) -> dict[str, T]:
        rows = ((key, self.get(table, key, shape)) for key in self.keys(table))
        return {key: value for key, value in rows if value is not None}

    def keys(self, table: Table) -> list[str]:
        return list(self._rows[table])

    def count(self, table: Table) -> int:
        return len(self._rows[table])

    def _report(self, kind: str, cause: str) -> None:
        self.on_problem(cause)


class ReadOnlyStore(_Rows):
    """Reads some tables once. It never creates or repairs the file, and changes no row."""

    def __init__(self, folder: str, *tables: Table, on_problem: Callable[[str], None]) -> None:
        """Raises OSError or sqlite3.Error if the file exists and cannot be read."""
        super().__init__(folder, on_problem)
        if not os.path.exists(self.path):
            return
        # With `rw`, SQLite does not create the file, and it tidies up its own side files.
        address = Path(self.path).absolute().as_uri() + "?mode=rw"
        # Sharing the file takes disk space. On a full disk, it can still be read exclusively.
        for locking in ("NORMAL", "EXCLUSIVE"):
            with (
                suppress(sqlite3.OperationalError),
                closing(sqlite3.connect(address, uri=True, timeout=2)) as database,
            ):
                database.execute(f"PRAGMA locking_mode = {locking}")
                self._read(database, tables)
                return
        # Even to read, SQLite makes files beside the database, which a read-only folder forbids.
        with _copy_of(self.path) as copy:
            self._read(copy, tables)

    def _read(self, database: sqlite3.Connection, tables: tuple[Table, ...]) -> None:
        if _version_of(database):
            self._rows |= {table: _select(database, table) for table in tables}


class Store(_Rows):
    """Reads and writes state.db for the one process that holds the supervisor's lock."""

    def __init__(self, folder: str) -> None:
        super().__init__(folder, lambda problem: None)
        self.problem: str | None = None
        """This is the warning to show while something is wrong with the file."""
        self.cause = ""
        """This is the part of `problem` that says what went wrong, without its consequences."""
        self.problem_kind = ""
        """This tells one kind of `problem` from another, since the words may differ at a retry."""
        self.on_late_read: list[Callable[[], None]] = []
        """These are called when a file that was unreadable at first has been read.

        Its rows have then replaced those in memory.
        """
        self._dirty: set[tuple[Table, str]] = set()
        self._database: sqlite3.Connection | None = None
        self._was_read = self._was_set_aside = self._was_given_up = False
        self._inodes: list[int | None] = []
        self._retry: asyncio.TimerHandle | None = None
        self._attempt(self._open)

    def get(self, table: Table, key: str, shape: type[T]) -> T | None:
        if table is Table.SESSIONS and key not in self._rows[table]:
            self._fetch_session(key)
        return super().get(table, key, shape)

    def put(self, table: Table, key: str, value: object) -> None:
        """Sets a row, or deletes it if `value` is None.

        The file is written at the next turn of the loop, or by `flush`.
        """
        row = None if value is None else msgspec.json.encode(value)
        if row == self._rows[table].get(key):
            return
        if row is None:
            del self._rows[table][key]
        else:
            self._rows[table][key] = row
        if self._database is not None:
            if not self._dirty:
                asyncio.get_running_loop().call_soon(self.flush)
            self._dirty.add((table, key))

    def flush(self) -> None:
        if self._dirty:
            self._attempt(self._write)

    def close(self) -> None:
        if not self._was_given_up:
            self._attempt(self._write if self._database else self._recover)
        if self._retry is not None:
            self._retry.cancel()
        self._disconnect()

    def missing(self) -> list[str]:
        """Returns a list with the file's name if the open file was deleted or replaced, else []."""
        return [FILE_NAME] if self._database and self._read_inodes() != self._inodes else []

    def make_again(self) -> None:
        """Writes the file anew from memory, if it is missing or not open."""
        if self.missing() or self._database is None:
            self._disconnect()
            self._attempt(self._recover)

    def give_up_to_another(self) -> None:
        """Stops using the file, which now belongs to another supervisor.

        Only this supervisor's sessions are copied into it, so that their clients can be resumed.
        """
        self._disconnect()
        self._was_given_up = True
        with (
            suppress(sqlite3.Error),
            closing(sqlite3.connect(self.path, timeout=1)) as other,
            other,
        ):
            rows = self._rows[Table.SESSIONS].items()
            other.executemany(f"REPLACE INTO {Table.SESSIONS} VALUES (?, CAST(? AS TEXT))", rows)

    def _fetch_session(self, key: str) -> None:
        """Looks in the file for a session that another supervisor's `give_up_to_another` wrote."""
        if self._database is not None and (Table.SESSIONS, key) not in self._dirty:
            query = f"SELECT key, CAST(value AS BLOB) FROM {Table.SESSIONS} WHERE key = ?"
            with suppress(sqlite3.Error):
                self._rows[Table.SESSIONS].update(self._database.execute(query, (key,)))

    def _read_inodes(self) -> list[int | None]:
        return [inode_of(self.path), inode_of(f"{self.path}-wal")]

    def _open(self) -> None:
        os.close(os.open(self.path, os.O_CREAT | os.O_RDONLY, 0o600))
        try:
            self._connect("NORMAL")
        except sqlite3.OperationalError as error:
            self._disconnect()
            if getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
                self._read_past_lock()
                raise
            # Sharing the file takes disk space. On a full disk, it can still be read exclusively.
            self._connect("EXCLUSIVE")

    def _connect(self, locking: str) -> None:
        database = self._database = sqlite3.connect(self.path, timeout=0.1, isolation_level=None)
        database.execute(f"PRAGMA locking_mode = {locking}")
        version = _version_of(database)
        for pragma in ("journal_mode = WAL", "synchronous = NORMAL", "cache_size = -256"):
            database.execute(f"PRAGMA {pragma}")
        self._read(database)
        if version < SCHEMA_VERSION:
            database.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")
        self._inodes = self._read_inodes()

    def _read_past_lock(self) -> None:
        """Reads a copy of a file that another program has locked, so that pins hold meanwhile."""
        if self._was_read:
            return
        # An error in a copy that was taken in the middle of a write says nothing about the file.
        with suppress(sqlite3.Error), _copy_of(self.path, os.path.dirname(self.path)) as copy:
            _version_of(copy)
            self._read(copy)

    def _read(self, database: sqlite3.Connection) -> None:
        """Creates missing tables, and loads the rows.

        After the first time, only sessions are loaded.
        """
        stored: dict[Table, dict[str, bytes]] = {}
        for table in Table:
            columns = "key TEXT PRIMARY KEY, value TEXT NOT NULL"
            database.execute(f"CREATE TABLE IF NOT EXISTS {table} ({columns})")
            if not self._was_read or table is Table.SESSIONS:
                stored[table] = _select(database, table)
        if self._was_read:
            # Another supervisor may have left sessions in a new file after this one's was deleted.
            self._rows[Table.SESSIONS] = stored[Table.SESSIONS] | self._rows[Table.SESSIONS]
            return
        self._was_read = True
        self._rows[Table.EVENTS].clear()
        for table in Table:
            self._rows[table] |= stored[table]
        for listener in self.on_late_read:
            listener()

    def _write(self, *, everything: bool = False) -> None:
        """Writes the changed rows in one transaction, or with `everything` replaces all rows."""
        database, dirty, self._dirty = self._database, self._dirty, set()
        if database is None:
            return
        database.execute("BEGIN")
        if everything:
            dirty = {(table, key) for table in Table for key in self._rows[table]}
            for table in Table:
                database.execute(f"DELETE FROM {table}")
        for table, key in dirty:
            if (row := self._rows[table].get(key)) is None:
                database.execute(f"DELETE FROM {table} WHERE key = ?", (key,))
            else:
                database.execute(f"REPLACE INTO {table} VALUES (?, CAST(? AS TEXT))", (key, row))
        database.execute("COMMIT")

    def _recover(self) -> None:
        """Opens the file again, and writes every row that is in memory."""
        if self._retry is not None:
            self._retry.cancel()
        self._retry = None
        if self._was_given_up:
            return
        self._open()
        self._write(everything=True)
        if not self._was_set_aside:
            self.problem = None

    def _attempt(self, action: Callable[[], None]) -> None:
        """Runs an action on the file, and turns a failure into a report and a later retry."""
        try:
            action()
        except (sqlite3.OperationalError, OSError) as error:
            self._disconnect()
            meaning = " Pins and breakers hold, but only while this supervisor runs."
            self._report("unsaved", f"cannot save state in {self.path}: {error}.", meaning)
            self._retry_after(RETRY_SECONDS)
        except sqlite3.Error as error:
            self._disconnect()
            self._set_aside(error)
            self._retry_after(0)

    def _set_aside(self, error: sqlite3.Error) -> None:
        """Renames a damaged file, so that a new one can be made and the old one is not lost."""
        aside = f"{self.path}.damaged-{time.time_ns() // 1000}"
        for suffix in ("", "-wal", "-shm"):
            with suppress(OSError):
                os.rename(self.path + suffix, aside + suffix)
        lost = "" if self._was_read else " Pins and breakers in it are lost."
        self._report(
            "file", f"{self.path} is damaged ({error}) and was set aside as {aside}.{lost}"
        )
        self._was_set_aside = True

    def _retry_after(self, delay: float) -> None:
        if self._retry is None:
            # A damaged file that could not be moved would fail again at once, in a busy loop.
            delay = RETRY_SECONDS if os.path.exists(self.path) else delay
            self._retry = asyncio.get_running_loop().call_later(delay, self._attempt, self._recover)

    def _disconnect(self) -> None:
        if self._database is not None:
            with suppress(sqlite3.Error):
                self._database.close()
        self._database = None
        self._dirty.clear()

    def _report(self, kind: str, cause: str, meaning: str = "") -> None:
        """Sets `problem`, and calls `on_problem` if the problem is of a new kind."""
        is_new = self.problem is None or kind != self.problem_kind
        self.problem, self.cause, self.problem_kind = cause + meaning, cause, kind
        if is_new:
            self.on_problem(self.problem)
