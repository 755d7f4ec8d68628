"""The state that outlives the supervisor: keyed JSON rows in SQLite.

Every row is in memory too. So a full disk or a damaged file stops nothing: it is reported, and
everything is written again as soon as that works. Nothing is written to a file that has not been
read: what it holds is unknown, not absent.
"""

import asyncio
import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing, suppress
from enum import StrEnum
from typing import TypeVar

import msgspec

T = TypeVar("T")

SCHEMA_VERSION = 1
FILE_NAME = "state.db"
RETRY_SECONDS = 5.0
HELD_MEANWHILE = " Pins and breakers hold, but only while this supervisor runs."


class Table(StrEnum):
    SERVERS = "servers"
    HISTORY = "history"
    LEDGER = "ledger"
    SESSIONS = "sessions"
    HTTP_SESSIONS = "http_sessions"
    EVENTS = "events"


class _NewerSchema(Exception):
    pass


def _version_of(database: sqlite3.Connection) -> int:
    version: int = database.execute("PRAGMA user_version").fetchone()[0]
    if version > SCHEMA_VERSION:
        raise _NewerSchema(f"it was written by a newer mcptop (schema {version})")
    return version


class Store:
    def __init__(self, folder: str) -> None:
        self.path = os.path.join(folder, FILE_NAME)
        self.problem: str | None = None
        self.on_problem: Callable[[str], None] = lambda problem: None
        self.on_late_read: list[Callable[[], None]] = []
        """For a file that could not be read at first. Its rows have replaced those in memory."""
        self._rows: dict[Table, dict[str, bytes]] = {table: {} for table in Table}
        self._dirty: set[tuple[Table, str]] = set()
        self._database: sqlite3.Connection | None = None
        self._was_read = self._was_set_aside = self._was_given_up = False
        self._inodes: list[int | None] = []
        self._retry: asyncio.TimerHandle | None = None
        self._attempt(self._open)

    def get(self, table: Table, key: str, shape: type[T]) -> T | None:
        if table is Table.SESSIONS and key not in self._rows[table]:
            self._fetch_session(key)
        if (row := self._rows[table].get(key)) is None:
            return None
        try:
            return msgspec.json.decode(row, type=shape)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            self._report(f"{self.path}: ignored the damaged row {key!r} of {table}: {error}")
            return None

    def all(self, table: Table, shape: type[T]) -> dict[str, T]:
        rows = ((key, self.get(table, key, shape)) for key in list(self._rows[table]))
        return {key: value for key, value in rows if value is not None}

    def count(self, table: Table) -> int:
        return len(self._rows[table])

    def put(self, table: Table, key: str, value: object) -> None:
        """None deletes. It is written when the loop next turns, or by `flush`."""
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
        """Its file's name, if that was deleted or replaced while it was open."""
        return [FILE_NAME] if self._database and self._read_inodes() != self._inodes else []

    def make_again(self) -> None:
        if self.missing() or self._database is None:
            self._disconnect()
            self._attempt(self._recover)

    def give_up_to_another(self) -> None:
        """The file is now another supervisor's, which needs only the sessions of this one."""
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
        """One that `give_up_to_another` has left."""
        if self._database is not None and (Table.SESSIONS, key) not in self._dirty:
            query = f"SELECT key, CAST(value AS BLOB) FROM {Table.SESSIONS} WHERE key = ?"
            with suppress(sqlite3.Error):
                self._rows[Table.SESSIONS].update(self._database.execute(query, (key,)))

    def _read_inodes(self) -> list[int | None]:
        inodes: list[int | None] = []
        for path in (self.path, f"{self.path}-wal"):
            try:
                inodes.append(os.stat(path).st_ino)
            except (FileNotFoundError, NotADirectoryError):
                inodes.append(None)
        return inodes

    def _open(self) -> None:
        os.close(os.open(self.path, os.O_CREAT | os.O_RDONLY, 0o600))
        try:
            self._connect("NORMAL")
        except sqlite3.OperationalError as error:
            self._disconnect()
            if getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
                self._read_past_lock()
                raise
            # Sharing the file takes disk space. Without any, it can still be read alone.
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
        """Another program holds it. A pinned server must not start meanwhile, so a copy is read."""
        if self._was_read:
            return
        import shutil
        import tempfile

        with tempfile.TemporaryDirectory(dir=os.path.dirname(self.path)) as folder:
            for name in filter(os.path.exists, (self.path, f"{self.path}-wal")):
                shutil.copy(name, folder)
            # A copy that was taken in the middle of a write says nothing about the file itself.
            with suppress(sqlite3.Error), closing(sqlite3.connect(f"{folder}/{FILE_NAME}")) as copy:
                _version_of(copy)
                self._read(copy)

    def _read(self, database: sqlite3.Connection) -> None:
        stored: dict[Table, dict[str, bytes]] = {}
        for table in Table:
            columns = "key TEXT PRIMARY KEY, value TEXT NOT NULL"
            database.execute(f"CREATE TABLE IF NOT EXISTS {table} ({columns})")
            if not self._was_read or table is Table.SESSIONS:
                query = f"SELECT key, CAST(value AS BLOB) FROM {table}"
                stored[table] = dict(database.execute(query))
        if self._was_read:
            # Those of a supervisor that has held a new file while this one's was deleted.
            self._rows[Table.SESSIONS] = stored[Table.SESSIONS] | self._rows[Table.SESSIONS]
            return
        self._was_read = True
        self._rows[Table.EVENTS].clear()
        for table in Table:
            self._rows[table] |= stored[table]
        for listener in self.on_late_read:
            listener()

    def _write(self, *, everything: bool = False) -> None:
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
        try:
            action()
        except (sqlite3.OperationalError, OSError, _NewerSchema) as error:
            self._disconnect()
            self._report(f"cannot save state in {self.path}: {error}.{HELD_MEANWHILE}")
            self._retry_after(RETRY_SECONDS)
        except sqlite3.Error as error:
            self._disconnect()
            self._set_aside(error)
            self._retry_after(0)

    def _set_aside(self, error: sqlite3.Error) -> None:
        aside = f"{self.path}.damaged-{time.time_ns() // 1000}"
        for suffix in ("", "-wal", "-shm"):
            with suppress(OSError):
                os.rename(self.path + suffix, aside + suffix)
        lost = "" if self._was_read else " Pins and breakers in it are lost."
        self._report(f"{self.path} is damaged ({error}) and was set aside as {aside}.{lost}")
        self._was_set_aside = True

    def _retry_after(self, delay: float) -> None:
        if self._retry is None:
            # If a damaged file cannot be moved, do not spin on it.
            delay = RETRY_SECONDS if os.path.exists(self.path) else delay
            self._retry = asyncio.get_running_loop().call_later(delay, self._attempt, self._recover)

    def _disconnect(self) -> None:
        if self._database is not None:
            with suppress(sqlite3.Error):
                self._database.close()
        self._database = None
        self._dirty.clear()

    def _report(self, problem: str) -> None:
        # Its first words tell the kind of problem. The rest may differ at each retry.
        is_news = self.problem is None or self.problem[:20] != problem[:20]
        self.problem = problem
        if is_news:
            self.on_problem(problem)
