"""Describes a client, with the folder and the terminal that tell it from others of its host.

A host is the program that a client belongs to, such as an editor with several windows.
"""

from weakref import WeakKeyDictionary

from mcptop.control import status
from mcptop.gateway.session.interfaces import Client
from mcptop.measure.backend import current_system
from mcptop.process.system.backend import system
from mcptop.redaction import masked

_places: WeakKeyDictionary[Client, tuple[str | None, str | None]] = WeakKeyDictionary()
"""Caches each client's folder and terminal for as long as its connection exists."""


def describe_client(client: Client, *, superseded: bool = False) -> status.Client:
    if client not in _places:
        _places[client] = _place_of(client.pid) if client.pid else (None, None)
    cwd, terminal = _places[client]
    return status.Client(
        host=client.host,
        pid=client.pid,
        connected=client.opened,
        superseded=superseded,
        cwd=cwd,
        terminal=terminal,
    )


def _place_of(host: int) -> tuple[str | None, str | None]:
    """Returns the working folder and the terminal of the host with this pid."""
    cwd = current_system().cwd(host)
    return cwd and masked(cwd), system.terminal(host)
