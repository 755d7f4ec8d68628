"""The events and stderr lines that the last supervisor stored, read with none running."""

import os
import shutil
import sqlite3
import tempfile
from contextlib import closing, suppress
from typing import TypeVar
from urllib.parse import quote

import msgspec

from mcptop import home
from mcptop.cli.errors import CommandError
from mcptop.cli.history.query import unknown_server, warn
from mcptop.control.status import Event, LogLine
from mcptop.supervisor.state.rows import SavedHistory, SavedServer
from mcptop.supervisor.state.store import FILE_NAME, SCHEMA_VERSION, Table

T = TypeVar("T")


def events(server: str | None) -> tuple[Event, ...]:
    stored = sorted(_rows(Table.EVENTS, Event).values(), key=lambda event: event.seq)
    found = tuple(event for event in stored if server in (None, event.server))
    if server is not None and not found:
        _check_known(server)
    return found


def log_lines(server: str) -> tuple[LogLine, ...]:
    if (history := _rows(Table.HISTORY, SavedHistory).get(server)) is None:
        _check_known(server)
    return history.stderr if history else ()


def server_names() -> list[str]:
    return list(_rows(Table.SERVERS, SavedServer))


def _check_known(server: str) -> None:
    if server not in (known := _rows(Table.SERVERS, SavedServer)):
        raise unknown_server(server, known)


def _rows(table: Table, shape: type[T]) -> dict[str, T]:
    path = os.path.join(home.state_folder(), FILE_NAME)
    if not os.path.exists(path):
        return {}
    try:
        rows = _read(path, table)
    except sqlite3.Error as error:
        raise CommandError(f"cannot read {path}: {error}") from None
    found = {}
    for key, row in rows:
        try:
            found[key] = msgspec.json.decode(row, type=shape)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            warn(f"{path}: ignored the damaged row {key!r} of {table}: {error}")
    return found


def _read(path: str, table: Table) -> list[tuple[str, bytes]]:
    # Sharing the file takes disk space. Without any, it can still be read alone.
    for locking in ("NORMAL", "EXCLUSIVE"):
        with suppress(sqlite3.OperationalError):
            return _select(path, table, locking)
    # Even to read, SQLite makes files beside the database, which a read-only folder forbids.
    # The copy includes the write-ahead log, where a killed supervisor's last rows are.
    with tempfile.TemporaryDirectory() as folder:
        for suffix in ("", "-wal"):
            with suppress(FileNotFoundError):
                shutil.copyfile(path + suffix, os.path.join(folder, FILE_NAME + suffix))
        return _select(os.path.join(folder, FILE_NAME), table, "NORMAL")


def _select(path: str, table: Table, locking: str) -> list[tuple[str, bytes]]:
    address = f"file:{quote(os.fsencode(path))}?mode=rw"
    with closing(sqlite3.connect(address, uri=True, timeout=2)) as database:
        database.execute(f"PRAGMA locking_mode = {locking}")
        [[version]] = database.execute("PRAGMA user_version")
        if version > SCHEMA_VERSION:
            raise sqlite3.DatabaseError(f"it was written by a newer mcptop (schema {version})")
        query = f"SELECT key, CAST(value AS BLOB) FROM {table}"
        return database.execute(query).fetchall() if version else []
