"""Says what each of a process's fds leads to: a path, a peer, or a pipe's other end.

A socket's address comes from the tables of the process's own network namespace on Linux, and from
lsof on the portable back end. The holder of a far end is looked for among the given processes.
"""

import ipaddress
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from mcptop.control.details import FdGroup, ProcessFds
from mcptop.measure.endpoint import Endpoint
from mcptop.measure.system import (
    EVENT,
    PIPE,
    SOCKET,
    OpenFiles,
    ProcessEntry,
    System,
    count_by_type,
)
from mcptop.process import backend
from mcptop.redaction import Mask

MAX_GROUPS, MAX_NAME, MAX_HOLDERS = 2000, 500, 3
STREAMS = ("stdin", "stdout", "stderr")
# From net/tcp_states.h. An established connection needs no word.
TCP_STATES = {"02": "SYN_SENT", "04": "FIN_WAIT1", "05": "FIN_WAIT2", "07": "CLOSED"}
TCP_STATES |= {"08": "CLOSE_WAIT", "09": "LAST_ACK", "0A": "LISTEN", "0B": "CLOSING"}
ACCEPTS = 0x10000
"""Among a Unix socket's flags."""


def name_fds(
    system: System, entries: Sequence[ProcessEntry], others: Mapping[int, str], mask: Mask
) -> tuple[ProcessFds, ...]:
    """`others` are the processes that may hold a far end, each with what to call it."""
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
        namer = _Namer(entry.pid, files, holders, names, targets)
        groups = defaultdict[tuple[str, str], list[int]](list)
        for fd, target in sorted(targets.items()):
            [kind] = count_by_type({fd: target})
            stream = f"{STREAMS[fd]}: " if fd < len(STREAMS) else ""
            groups[kind, stream + namer.name(fd, target)].append(fd)
        bounded = tuple(_bounded(groups, mask))
        named.append(ProcessFds(pid=entry.pid, identity=entry.identity, groups=bounded))
    return tuple(named)


def _bounded(groups: Mapping[tuple[str, str], list[int]], mask: Mask) -> Iterator[FdGroup]:
    ordered = sorted(groups.items(), key=lambda group: -len(group[1]))
    for (kind, name), fds in ordered[:MAX_GROUPS]:
        yield FdGroup(kind, mask(name)[:MAX_NAME], tuple(fds))
    rest = defaultdict[str, list[int]](list)
    for (kind, _), fds in ordered[MAX_GROUPS:]:
        rest[kind] += fds
    for kind, fds in rest.items():
        yield FdGroup(kind, "others, too many to name", tuple(sorted(fds)))


class _Namer:
    def __init__(
        self,
        pid: int,
        files: OpenFiles,
        holders: Mapping[str, list[tuple[int, int]]],
        names: Mapping[int, str],
        targets: Mapping[int, str],
    ) -> None:
        self._pid = pid
        self._files = files
        self._holders = holders
        self._names = names
        has_sockets = any(target.startswith(SOCKET) for target in targets.values())
        self._addresses = _named(endpoints_of(pid, files)) if has_sockets else {}

    def name(self, fd: int, target: str) -> str:
        if target.startswith(PIPE):
            writes = self._files.writes(self._pid, fd)
            end = {True: "write end", False: "read end", None: "pipe"}[writes]
            return f"{end}, {self._far_end(fd, target, writes) or 'other end elsewhere'}"
        if target.startswith(SOCKET):
            address = self._addresses.get(target)
            if address is not None and not address.startswith("unix"):
                return address
            # Of a connection, only the end that was accepted has the path.
            peer = self._addresses.get(self._files.far_end(target) or "", "")
            if address in (None, "unix") and (path := peer.partition(" ")[2]):
                address = f"unix to {path}"
            far_end = self._far_end(fd, target, None)
            return ", ".join(filter(None, (address or ("unix" if far_end else "socket"), far_end)))
        return target.removeprefix(EVENT).strip("[]") if target.startswith(EVENT) else target

    def _far_end(self, fd: int, target: str, writes: bool | None) -> str | None:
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


def endpoints_of(pid: int, files: OpenFiles) -> list[Endpoint]:
    """The process's sockets, among others of its network namespace."""
    if backend.is_portable():
        from mcptop.measure.lsof import LsofFiles

        assert isinstance(files, LsofFiles)
        return files.endpoints
    return [*_endpoints(pid), *_unix_endpoints(pid)]


def _named(endpoints: Sequence[Endpoint]) -> dict[str, str]:
    """Without the port that the system picked, so that connections to one peer are one group."""
    ports = {own.rpartition(":")[2] for _, _, own, _, state in endpoints if state == "LISTEN"}
    named = {}
    for target, protocol, own, peer, state in endpoints:
        note = f" ({state})" if state not in ("", "ESTABLISHED") else ""
        if protocol == "unix" and state != "LISTEN":
            named[target] = f"unix {own}".rstrip()
        elif state == "LISTEN":
            named[target] = f"{protocol} listening on {own}"
        elif not peer:
            named[target] = f"{protocol} on {own}" if own else f"{protocol}, not connected"
        elif own.rpartition(":")[2] in ports:
            named[target] = f"{protocol} from {peer.rpartition(':')[0]} to {own}{note}"
        else:
            named[target] = f"{protocol} to {peer}{note}"
    return named


def _table(pid: int, name: str, columns: int) -> list[list[str]]:
    with suppress(OSError), open(f"/proc/{pid}/net/{name}", errors="replace") as lines:
        rows = [line.rstrip("\n").split(None, columns) for line in lines]
        return [row for row in rows[1:] if len(row) >= columns]
    return []


def _endpoints(pid: int) -> Iterator[Endpoint]:
    for table in ("tcp", "tcp6", "udp", "udp6"):
        for row in _table(pid, table, 10):
            if row[9] != "0":
                state = TCP_STATES.get(row[3], "") if table.startswith("tcp") else ""
                own, peer = _address(row[1]), _address(row[2])
                yield Endpoint(f"{SOCKET}{row[9]}]", table[:3].upper(), own, peer, state)


def _address(field: str) -> str:
    """/proc gives it as 32-bit words in the machine's byte order. Empty without a port."""
    words, _, port = field.partition(":")
    if not int(port, 16):
        return ""
    parts = (int(words[at : at + 8], 16) for at in range(0, len(words), 8))
    host = ipaddress.ip_address(b"".join(part.to_bytes(4, sys.byteorder) for part in parts))
    if isinstance(host, ipaddress.IPv6Address):
        host = host.ipv4_mapped or host
    shown = "*" if host.is_unspecified else f"[{host}]" if host.version == 6 else str(host)
    return f"{shown}:{int(port, 16)}"


def _unix_endpoints(pid: int) -> Iterator[Endpoint]:
    for row in _table(pid, "unix", 7):
        # A path may hold a line break, and then its rest is no row.
        with suppress(ValueError):
            state = "LISTEN" if int(row[3], 16) & ACCEPTS else ""
            yield Endpoint(f"{SOCKET}{row[6]}]", "unix", "".join(row[7:]), "", state)
