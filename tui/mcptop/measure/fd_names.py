"""Says what each of a process's fds leads to: a path, a peer, or a pipe's other end.

A socket's address comes from the tables of the process's own network namespace on Linux, and from
lsof on the portable back end. The holder of a far end is looked for among the given processes.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from mcptop.control.details import FdGroup, ProcessFds
from mcptop.measure.open_resources import UNLINKED
from mcptop.measure.system import (
    EVENT,
    PIPE,
    SOCKET,
    OpenFiles,
    ProcessEntry,
    System,
    count_by_type,
)
from mcptop.process.system.sockets import ESTABLISHED, LISTEN, UNIX, Endpoint
from mcptop.redaction import Mask

MAX_GROUPS, MAX_NAME, MAX_HOLDERS = 2000, 500, 3
STREAMS = ("stdin", "stdout", "stderr")


class _Name(NamedTuple):
    """Holds the two parts of an fd's name. Only `state` can change while the fd is open."""

    target: str
    state: str = ""


def name_fds(
    system: System, entries: Sequence[ProcessEntry], others: Mapping[int, str], mask: Mask
) -> tuple[ProcessFds, ...]:
    """Returns each process's fds, grouped by what they lead to.

    `others` maps the pid of each other process that may hold a far end to its name for the user.
    """
    names = {**{entry.pid: f"{entry.name}[{entry.pid}]" for entry in entries}, **others}
    files = system.open_files(names)
    holders = defaultdict[str, list[tuple[int, int]]](list)
    for pid in names:
        for fd, target in (files.targets(pid) or {}).items():
            if target.startswith((PIPE, SOCKET)):
                holders[target].append((pid, fd))
    named = []
    for entry in entries:
        if (targets := files.targets(entry.pid)) is None:
            continue
        namer = _Namer(entry.pid, files, holders, names)
        groups = defaultdict[tuple[str, _Name], list[int]](list)
        for fd, target in sorted(targets.items()):
            [kind] = count_by_type({fd: target})
            stream = f"{STREAMS[fd]}: " if fd < len(STREAMS) else ""
            name = namer.name(fd, target)
            groups[kind, _Name(stream + name.target, name.state)].append(fd)
        bounded = tuple(_bounded(groups, mask))
        named.append(ProcessFds(pid=entry.pid, identity=entry.identity, groups=bounded))
    return tuple(named)


def _bounded(groups: Mapping[tuple[str, _Name], list[int]], mask: Mask) -> Iterator[FdGroup]:
    """Yields the largest groups by name, and the remaining fds as one group for each type."""
    ordered = sorted(groups.items(), key=lambda group: -len(group[1]))
    for (kind, name), fds in ordered[:MAX_GROUPS]:
        whole, target = mask(name.target + name.state), mask(name.target)
        yield FdGroup(kind, whole[:MAX_NAME], tuple(fds), target[:MAX_NAME])
    rest = defaultdict[str, list[int]](list)
    for (kind, _), fds in ordered[MAX_GROUPS:]:
        rest[kind] += fds
    for kind, fds in rest.items():
        yield FdGroup(kind, "others, too many to name", tuple(sorted(fds)))


class _Namer:
    """Names the fds of one process. `holders` gives the `(pid, fd)` pairs that hold each target."""

    def __init__(
        self,
        pid: int,
        files: OpenFiles,
        holders: Mapping[str, list[tuple[int, int]]],
        names: Mapping[int, str],
    ) -> None:
        self._pid = pid
        self._files = files
        self._holders = holders
        self._names = names
        self._addresses = _named(files.endpoints(pid).values())

    def name(self, fd: int, target: str) -> _Name:
        if target.startswith(PIPE):
            writes = self._files.writes(self._pid, fd)
            end = {True: "write end", False: "read end", None: "pipe"}[writes]
            return _Name(end, f", {self._far_end(fd, target, writes) or 'other end elsewhere'}")
        if target.startswith(SOCKET):
            return self._name_socket(fd, target)
        if target.startswith(EVENT):
            return _Name(target.removeprefix(EVENT).strip("[]"))
        return _Name(target.removesuffix(UNLINKED), UNLINKED if target.endswith(UNLINKED) else "")

    def _name_socket(self, fd: int, target: str) -> _Name:
        name = self._addresses.get(target, _Name(""))
        address = name.target
        if address and not address.startswith("unix"):
            return name
        # Only the accepted end of a Unix connection has the path.
        peer = self._addresses.get(self._files.far_end(target) or "", _Name(""))
        if address in ("", "unix") and (path := peer.target.partition(" ")[2]):
            address = f"unix to {path}"
        if far_end := self._far_end(fd, target, None):
            return _Name(address or "unix", f", {far_end}")
        return _Name(address or "no address")

    def _far_end(self, fd: int, target: str, writes: bool | None) -> str | None:
        """Says who holds the other end of a pipe or socket, or returns None if that is unknown."""
        holders = [
            pid
            for pid, its_fd in self._holders.get(self._files.far_end(target) or "", ())
            if (pid, its_fd) != (self._pid, fd)
            and (writes is None or self._files.writes(pid, its_fd) != writes)
        ]
        if holders:
            who = ("itself" if pid == self._pid else self._names[pid] for pid in holders)
            return f"other end in {', '.join(list(dict.fromkeys(who))[:MAX_HOLDERS])}"
        is_closed = self._files.is_hung_up(self._pid, fd, target, reading=not writes)
        return "other end closed" if is_closed else None


def _named(endpoints: Collection[Endpoint]) -> dict[str, _Name]:
    """Names each socket, without ports that the system picked, so that one peer is one group."""
    ports = {end.own.rpartition(":")[2] for end in endpoints if end.state == LISTEN}
    return {end.target: _name(end, ports) for end in endpoints}


def _name(end: Endpoint, listening_ports: Collection[str]) -> _Name:
    if end.state == LISTEN:
        return _Name(f"{end.protocol} listening on {end.own}")
    if end.protocol == UNIX:
        return _Name(f"unix {end.own}".rstrip())
    if not end.peer:
        where = f" on {end.own}" if end.own else ", not connected"
        return _Name(end.protocol + where)
    note = f" ({end.state})" if end.state not in ("", ESTABLISHED) else ""
    if end.own.rpartition(":")[2] in listening_ports:
        return _Name(f"{end.protocol} from {end.peer.rpartition(':')[0]} to {end.own}", note)
    return _Name(f"{end.protocol} to {end.peer}", note)
