"""Describes agent sessions and their leftovers for the user, from the pids that were grouped."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from mcptop.census.recognise.table import ProcessTable
from mcptop.census.sessions import Grouping, LeftoverPids, SessionPids
from mcptop.config import discovery
from mcptop.control.machine import Leftover, Part, PartKind, Session
from mcptop.control.status import Process
from mcptop.measure.meter import without_home
from mcptop.process.system.sockets import LISTEN, TCP
from mcptop.redaction import Mask, masked, plain_text

OWN_NAME = "mcptop"
"""This names a tree that holds a shim, or any other of mcptop's own processes."""


def pids_to_measure(grouping: Grouping) -> Iterator[int]:
    """Yields the pids of the sessions and leftovers, apart from the sessions' servers."""
    for session in grouping.sessions:
        for tree in (session.own, *session.jobs):
            yield from tree
    for leftover in grouping.leftovers:
        yield from leftover.pids


def folder(table: ProcessTable, pid: int) -> str | None:
    """Returns the process's working folder as plain text, with the home folder as `~`."""
    cwd = table.cwd(pid)
    return cwd and without_home(plain_text(cwd))


def listening_ports(table: ProcessTable, pids: Sequence[int]) -> tuple[int, ...]:
    """Returns the TCP ports on which the processes listen."""
    files, ports = table.files, set()
    for pid in filter(files.listens, pids):
        endpoints = files.endpoints(pid)
        for target in (files.targets(pid) or {}).values():
            end = endpoints.get(target)
            if end and end.protocol == TCP and end.state == LISTEN:
                ports.add(end.own.rpartition(":")[2])
    return tuple(sorted(int(port) for port in ports if port.isdecimal()))


class SessionRows:
    """Builds the `Session` and `Leftover` structs of one scan from its measured processes."""

    def __init__(
        self, table: ProcessTable, processes: Mapping[int, Process], secrets: Iterable[str]
    ) -> None:
        self._table = table
        self._processes = processes
        self._mask = Mask(secrets)

    def sessions(self, found: Sequence[SessionPids]) -> tuple[Session, ...]:
        """Returns the sessions, largest first."""
        user_files = discovery.own_files() if found else []
        sessions = [self._session(each, user_files) for each in found]
        return tuple(sorted(sessions, key=lambda session: -session.footprint))

    def leftovers(self, found: Sequence[LeftoverPids]) -> tuple[Leftover, ...]:
        """Returns the leftovers, largest first."""
        return tuple(sorted(map(self._leftover, found), key=lambda each: -each.footprint))

    def _session(self, found: SessionPids, user_files: list[str]) -> Session:
        table, first = self._table, found.own[0]
        kind, cwd = table.hosts[first], table.cwd(first)
        parts = [self._part(PartKind.HOST, kind.name, found.own)]
        parts += [self._part(PartKind.SERVER, each.name, each.pids) for each in found.servers]
        parts += [self._part(PartKind.JOB, self._name(job), job) for job in found.jobs]
        files = [*(discovery.project_files(cwd) if cwd else ()), *user_files]
        own_files = [path for path in files if any(hint in path for hint in kind.configs)]
        remote = discovery.remote_servers(own_files, cwd)
        parts += [Part(kind=PartKind.REMOTE, name=masked(name)) for name in remote]
        terminal = table.terminal(first)
        session = Session(pid=first, host=kind.name, terminal=terminal, cwd=folder(table, first))
        return session.with_parts(parts)

    def _part(self, kind: PartKind, name: str, pids: Sequence[int]) -> Part:
        ports = listening_ports(self._table, pids)
        return Part.of(kind, name, [self._processes[pid] for pid in pids], ports)

    def _leftover(self, found: LeftoverPids) -> Leftover:
        first = self._table.entries[found.pids[0]]
        part = self._part(PartKind.JOB, self._name(found.pids), found.pids)
        return Leftover(
            pid=first.pid,
            identity=first.identity,
            name=part.name,
            command=part.processes[0].command,
            host=plain_text(found.host),
            cwd=folder(self._table, first.pid),
            ports=part.ports,
            started=first.started,
            footprint=part.footprint,
            evidence=found.evidence,
            processes=part.processes,
        )

    def _name(self, pids: Sequence[int]) -> str:
        """Returns the program that stands for a tree: its first listener, or else its largest."""
        if any(self._table.role(pid).is_mcptop for pid in pids):
            return OWN_NAME
        listeners = filter(self._table.files.listens, pids)
        pid = next(listeners, None) or max(pids, key=lambda p: self._processes[p].size or 0)
        return self._mask(masked(self._table.role(pid).launch.name))
