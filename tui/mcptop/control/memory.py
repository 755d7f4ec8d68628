"""Adds up the memory that all MCP servers hold, and the memory that the user could free.

`doctor`, `status`, the app and the report all take their figures from here, so that they agree.
"""

from collections.abc import Iterator

from msgspec import Struct

from mcptop.control.status import Generation, GenerationState, Instance, Server, Status
from mcptop.control.summary import Sleep
from mcptop.units import format_bytes


class Total(Struct, frozen=True):
    """Holds the footprint, in bytes, of the servers that run under mcptop and of all others."""

    supervised: int
    unsupervised: int

    @property
    def size(self) -> int:
        return self.supervised + self.unsupervised

    @property
    def sentence(self) -> str:
        size, under, outside = map(format_bytes, (self.size, self.supervised, self.unsupervised))
        return f"Servers hold {size} in all: {under} under mcptop, {outside} outside."


def total(status: Status | None, unsupervised: int) -> Total:
    """Adds the supervised servers to a census's footprint. `status` is None with no supervisor."""
    servers = status.servers if status else ()
    trees = [each.processes for server in servers for each in server.generations]
    trees += [each.processes for server in servers for each in server.in_use]
    return Total(sum(process.size or 0 for tree in trees for process in tree), unsupervised)


def saved(status: Status) -> int:
    """Returns the least that mcptop saves now, after its own memory."""
    return max(Sleep.of(status.servers).saved - (status.supervisor.footprint or 0), 0)


def balance(status: Status) -> str | None:
    """Returns sentences on what mcptop holds and saves, or None if its supervisor does not say."""
    if not (own := status.supervisor.footprint):
        return None
    net = f" After that, it saves at least {format_bytes(size)}." if (size := saved(status)) else ""
    return f"mcptop itself holds {format_bytes(own)}.{net}"


class Sleeper(Struct, frozen=True):
    """Describes a generation that `mcptop sleep` would end, and the most bytes that would free."""

    server: str
    instance: Instance
    generation: Generation
    size: int


def sleepers(status: Status) -> list[Sleeper]:
    """Returns the generations that `mcptop sleep` would end now, the largest first."""
    found = (sleeper for server in status.servers for sleeper in _sleepers_of(server))
    return sorted(found, key=lambda sleeper: -sleeper.size)


def _sleepers_of(server: Server) -> Iterator[Sleeper]:
    ready = {g.instance: g for g in server.generations if g.state == GenerationState.READY}
    for instance in server.instances:
        if instance.freed_by_sleep is not None and instance.id in ready:
            yield Sleeper(server.name, instance, ready[instance.id], instance.freed_by_sleep)


def freed_by_stateless(status: Status) -> dict[str, int]:
    """Returns the most bytes that `stateless = true` would free, by server, the largest first."""
    sizes = {s.name: sum(i.freed_by_stateless or 0 for i in s.instances) for s in status.servers}
    return {name: size for name, size in sorted(sizes.items(), key=lambda s: -s[1]) if size}
