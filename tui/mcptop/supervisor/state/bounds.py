"""Limits the two tables that have a row for each server name, which would otherwise only grow."""

from collections.abc import Collection

from mcptop.supervisor.state.rows import SavedHistory, SavedServer
from mcptop.supervisor.state.store import Store, Table

MAX_IDLE_HISTORIES = 32
MAX_IDLE_SERVERS = 1000


class Bounds:
    """Deletes old rows only when a table has grown, so that merely opening a file loses nothing."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._counts = {table: store.count(table) for table in (Table.HISTORY, Table.SERVERS)}

    @property
    def has_grown(self) -> bool:
        return any(self._store.count(table) > count for table, count in self._counts.items())

    def enforce(self, in_use: Collection[str]) -> None:
        """Deletes the oldest rows over each limit. Servers that are in use or pinned are exempt."""
        store = self._store
        servers = store.all(Table.SERVERS, SavedServer)
        exempt = {*in_use, *(name for name, saved in servers.items() if saved.pinned)}
        histories = store.all(Table.HISTORY, SavedHistory)
        saved_at = {name: row.saved for name, row in servers.items()}
        active_at = {name: row.time for name, row in histories.items()}
        for table, times, limit in (
            (Table.SERVERS, saved_at, MAX_IDLE_SERVERS),
            (Table.HISTORY, active_at, MAX_IDLE_HISTORIES),
        ):
            if store.count(table) > self._counts[table]:
                for name in sorted(times.keys() - exempt, key=times.__getitem__)[:-limit]:
                    store.put(table, name, None)
            self._counts[table] = store.count(table)
