"""Reads from state.db what a supervisor has stored, for commands that run without one."""

import sqlite3
from contextlib import suppress

from mcptop import home
from mcptop.cli.errors import CommandError, unknown_server, warn
from mcptop.control.status import Event, LogLine
from mcptop.supervisor.state.store import FILE_NAME, ReadOnlyStore, Table


def events(server: str | None) -> list[Event]:
    """Returns the stored events of one server or of all, oldest first."""
    store = _open(Table.EVENTS, Table.SERVERS)
    found = [e for e in store.all(Table.EVENTS, Event).values() if server in (None, e.server)]
    if server is not None and not found:
        _check_known(store, server)
    return sorted(found, key=lambda event: event.seq)


def log_lines(server: str) -> tuple[LogLine, ...]:
    from mcptop.supervisor.state.rows import SavedHistory

    store = _open(Table.HISTORY, Table.SERVERS)
    saved = store.get(Table.HISTORY, server, SavedHistory)
    if saved is None:
        _check_known(store, server)
    return saved.stderr if saved else ()


def server_names() -> list[str]:
    """Returns the names of the stored servers, or none if the file cannot be read."""
    with suppress(CommandError):
        return _open(Table.SERVERS).keys(Table.SERVERS)
    return []


def _check_known(store: ReadOnlyStore, server: str) -> None:
    known = store.keys(Table.SERVERS)
    if server not in known:
        raise unknown_server(server, known)


def _open(*tables: Table) -> ReadOnlyStore:
    try:
        return ReadOnlyStore(home.state_folder(), *tables, on_problem=warn)
    except (sqlite3.Error, OSError) as error:
        raise CommandError(f"cannot read {home.state_folder()}/{FILE_NAME}: {error}") from None
