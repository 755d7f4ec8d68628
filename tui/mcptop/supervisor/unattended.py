"""Lifts a stored pin or breaker while no supervisor runs, since both outlive the last client."""

import os

from msgspec.structs import replace

from mcptop import home
from mcptop.lifecycle.states import EventKind
from mcptop.shim.starter import open_lock, try_lock
from mcptop.supervisor.lock import LOCK
from mcptop.supervisor.state.journal import Journal
from mcptop.supervisor.state.rows import SavedServer
from mcptop.supervisor.state.store import FILE_NAME, HELD_MEANWHILE, Store, Table


class NotLifted(Exception):
    """The store could not be read or written."""


async def lift(name: str, kind: EventKind) -> bool:
    """RESET or UNPINNED. False if the server is unknown, or a supervisor holds the state folder."""
    if not os.path.exists(os.path.join(home.state_folder(), FILE_NAME)):
        return False
    lock = open_lock(LOCK)
    try:
        # A supervisor that starts meanwhile waits for it, and then reads the change.
        if not try_lock(lock):
            return False
        store = Store(home.state_folder())
        try:
            if saved := store.get(Table.SERVERS, name, SavedServer):
                _change(store, name, saved, kind)
        finally:
            store.close()
    finally:
        os.close(lock)
    if store.problem:
        raise NotLifted(store.problem.removesuffix(HELD_MEANWHILE))
    return saved is not None


def _change(store: Store, name: str, saved: SavedServer, kind: EventKind) -> None:
    if kind is EventKind.RESET:
        store.put(Table.SERVERS, name, replace(saved, breakers={}))
        Journal(store).record(kind, "circuit reset by the user", name)
    elif saved.pinned:
        store.put(Table.SERVERS, name, replace(saved, pinned=False))
        Journal(store).record(kind, "unpinned by the user", name)
