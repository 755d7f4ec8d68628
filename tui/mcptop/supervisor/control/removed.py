"""Forgets the wrapped servers whose entries the user has removed from the clients' files.

A wrapped server is one that its client launches through `mcptop run`.

The files are read only when somebody asks for the status, so a supervisor at rest does no work.
"""

import asyncio

from mcptop.supervisor.servers.registry import Registry
from mcptop.supervisor.upgrade import is_outdated

CHECK_INTERVAL = 10.0
"""While the app is open, the files are read once in this many seconds."""


async def forget_removed(registry: Registry) -> None:
    """Forgets each removed server that has no client, with its crashes. A pinned server stays."""
    if not registry.idle_servers() or is_outdated():
        return
    # Loaded late, since most supervisors never need it. An outdated one would load a newer release.
    from mcptop.config.adopt.removed import removed_servers

    removed = await asyncio.to_thread(removed_servers)
    for server in registry.idle_servers():
        if server.name in removed and not server.lifecycle.pinned:
            registry.forget(server)
