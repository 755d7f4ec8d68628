"""Joins agent sessions with their hosts, and with the servers that mcptop runs for them."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from mcptop.control.machine import Host, Machine, Part, PartKind, Session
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


def hosts_with_sessions(machine: Machine) -> list[tuple[Host, Session | None]]:
    """Pairs each host with its session, if it has one. A session with no server gets a host."""
    hosts = {host.pid: host for host in machine.hosts}
    pairs: list[tuple[Host, Session | None]] = []
    for session in machine.sessions:
        own = session.parts[0].processes
        if serving := next((process.pid for process in own if process.pid in hosts), None):
            host = hosts.pop(serving)
        else:
            host = Host(
                pid=session.pid,
                name=session.host,
                fds=own[0].fds,
                cwd=session.cwd,
                terminal=session.terminal,
            )
        pairs.append((host, session))
    return [*pairs, *((host, None) for host in hosts.values())]


def ports_in_brief(ports: Sequence[int], most: int, prefix: str = "") -> str:
    """Returns the first `most` ports, and a count of any others."""
    words = [f"{prefix}{port}" for port in ports[:most]]
    if len(ports) > most:
        words.append(f"+{len(ports) - most}")
    return " ".join(words)


def _named(part: Part, names: Mapping[int, str]) -> Part:
    """Returns the part as a wrapped server, if the part holds a process of one."""
    found = dict.fromkeys(names[pid] for pid in part.pids if pid in names)
    return replace(part, kind=PartKind.WRAPPED, name=", ".join(found)) if found else part
