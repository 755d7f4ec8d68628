"""Adds to agent sessions the servers that mcptop runs for them, which the census leaves out."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from mcptop.control.machine import Part, PartKind, Session
from mcptop.control.status import Process, Server


class Wrapped(Struct, frozen=True):
    """Describes one instance of a supervised server. `hosts` has the pids of its clients' hosts."""

    name: str
    hosts: tuple[int | None, ...]
    processes: tuple[Process, ...]


def wrapped_of(servers: Iterable[Server]) -> list[Wrapped]:
    return [
        Wrapped(
            server.name,
            tuple(client.pid for client in instance.clients),
            tuple(p for g in server.generations if g.instance == instance.id for p in g.processes),
        )
        for server in servers
        for instance in server.instances
        if instance.clients
    ]


def with_wrapped(sessions: Sequence[Session], wrapped: Sequence[Wrapped]) -> tuple[Session, ...]:
    """Returns the sessions with their supervised servers, largest first.

    A server that runs below a shim is in that shim's session already, and only gets its name here.
    Any other counts in a session if it has no client outside that session.
    """
    counted = {pid for session in sessions for pid in session.pids}
    names = {process.pid: each.name for each in wrapped for process in each.processes}
    completed = []
    for session in sessions:
        pids, parts = set(session.pids), [_named(part, names) for part in session.parts]
        for each in wrapped:
            own = {process.pid for process in each.processes}
            if pids.isdisjoint(each.hosts) or pids & own:
                continue
            if pids.issuperset(each.hosts) and counted.isdisjoint(own):
                parts.append(Part.of(PartKind.WRAPPED, each.name, each.processes))
            else:
                parts.append(Part(kind=PartKind.SHARED, name=each.name))
        completed.append(session.with_parts(parts))
    return tuple(sorted(completed, key=lambda session: -session.footprint))


def _named(part: Part, names: Mapping[int, str]) -> Part:
    """Returns the part as a wrapped server, if the part holds a process of one."""
    found = dict.fromkeys(names[pid] for pid in part.pids if pid in names)
    return replace(part, kind=PartKind.WRAPPED, name=", ".join(found)) if found else part
