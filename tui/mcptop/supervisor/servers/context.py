"""Bundles what a server's parts share, so that none of them needs the server itself."""

import time
from collections.abc import Callable

from msgspec import Struct

from mcptop.catalog.key import LaunchKey
from mcptop.catalog.lookup import Hit, Miss, lookup
from mcptop.catalog.store import CatalogStore
from mcptop.gateway.session.opening import ClientIdentity
from mcptop.lifecycle.records import InstanceRecord
from mcptop.lifecycle.server import ServerLifecycle
from mcptop.supervisor.clock import Clock
from mcptop.supervisor.generations.keepers import Keepers
from mcptop.supervisor.isolation import isolated
from mcptop.supervisor.monitor.server_monitor import ServerMonitor
from mcptop.supervisor.servers.saved import SavedState
from mcptop.supervisor.servers.slots import StartSlots
from mcptop.supervisor.state.journal import Journal
from mcptop.supervisor.state.store import Store
from mcptop.supervisor.tasks import Tasks


class Services(Struct, frozen=True):
    """Holds the parts of the supervisor that every server uses."""

    clock: Clock
    store: Store
    journal: Journal
    keepers: Keepers
    slots: StartSlots
    catalog: CatalogStore
    tasks: Tasks


class ServerContext(Struct, frozen=True):
    """Holds what all instances of one server share."""

    name: str
    services: Services
    lifecycle: ServerLifecycle
    monitor: ServerMonitor
    saved: SavedState
    advance: Callable[[], None]
    """This performs at once the effects of all events so far, which otherwise wait for a turn."""

    def describe(self, predicate: str) -> str:
        """Returns the sentence that says this of the server, for an error to a client."""
        return f'mcptop: server "{self.name}" {predicate}'

    def look_up(
        self, instance: InstanceRecord, key: LaunchKey, client: ClientIdentity, question: str
    ) -> Hit | Miss:
        """Asks the catalog, but misses wherever a real start would not simply succeed now."""
        lifecycle, now, policy = self.lifecycle, self.services.clock.now(), self.lifecycle.policy
        if instance.closed or lifecycle.barrier(instance, now) is not None:
            return Miss("its start was held back")
        if not lifecycle.breaker(instance.scope).is_clean(policy, now):
            return Miss("it has crashed lately")
        with isolated():
            store = self.services.catalog
            return lookup(store, key, client, question, policy.catalog_age, time.time())
        return Miss("it could not be read")
