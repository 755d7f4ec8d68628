"""Holds what npm chose for an instance while that instance sleeps, so that its wake needs no npm.

An instance is one use of a server, whose clients stay connected while it sleeps. A wake is the
start that ends a sleep.

A wake continues a server that would still be running without mcptop. Every other start asks npm
again, as a host would: an opening, a start after a crash, and a restart. The choice holds the
server's secrets, so it is never stored, and a new supervisor asks npm again too.

A choice goes back only to a keeper of the same instance, and so into the sandbox that it came from.
"""

from collections.abc import Iterable
from weakref import WeakSet

from mcptop.gateway.session.interfaces import Client


class NpxMemory:
    def __init__(self, choice: bytes, clients: Iterable[Client]) -> None:
        self._choice = choice
        self._clients = WeakSet(clients)

    def choice_for(self, clients: Iterable[Client]) -> bytes:
        """Returns the choice, or nothing if a client has opened the server since it slept."""
        return self._choice if all(client in self._clients for client in clients) else b""
