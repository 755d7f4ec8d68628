"""Performs `reset` and `unpin` on state.db while no supervisor runs.

Pins and open circuits are stored, so they outlive an on-demand supervisor. The user must be able
to lift them before the next client starts one.
"""

import os
from contextlib import ExitStack, closing

from msgspec.structs import replace

from mcptop import home
from mcptop.control import messages
from mcptop.lifecycle.states import EventKind
from mcptop.shim.starter import open_lock, try_lock
from mcptop.supervisor.lock import LOCK
from mcptop.supervisor.state.journal import Journal
from mcptop.supervisor.state.rows import SavedServer
from mcptop.supervisor.state.store import FILE_NAME, Store, Table


class StoreFailed(Exception):
    """The store could not be read or written."""


async def perform(command: messages.ServerCommand) -> bool:
    """Returns False if the server is unknown, or a supervisor holds the state folder.

    This is a coroutine because the store schedules its writes on the running loop.
    """
    name = command.server
    if not os.path.exists(os.path.join(home.state_folder(), FILE_NAME)):
        return False
    with ExitStack() as stack:
        lock = open_lock(LOCK)
        stack.callback(os.close, lock)
        # A supervisor that starts meanwhile waits for the lock, and then reads the change.
        if not try_lock(lock):
            return False
        store = stack.enter_context(closing(Store(home.state_folder())))
        saved = store.get(Table.SERVERS, name, SavedServer)
        match command:
            case messages.Reset() if saved:
                store.put(Table.SERVERS, name, replace(saved, breakers={}))
                Journal(store).record(EventKind.RESET, "breaker reset by the user", name)
            case messages.Unpin() if saved and saved.pinned:
                store.put(Table.SERVERS, name, replace(saved, pinned=False))
                Journal(store).record(EventKind.UNPINNED, "unpinned by the user", name)
    if store.problem:
        raise StoreFailed(store.cause)
    return saved is not None
