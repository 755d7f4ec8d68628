"""Lays out hosts, their sessions and leftovers for `doctor` and `reap`, with no command line."""

import sys
from collections.abc import Mapping, Sequence

from msgspec import Struct
from rich.cells import cell_len

from mcptop.census import findings
from mcptop.cli.columns import aligned, clipped
from mcptop.control.costs import copies_of
from mcptop.control.machine import Host, Leftover, Machine, Part, PartKind, Session
from mcptop.control.sessions import hosts_with_sessions, ports_in_brief
from mcptop.control.status import Fds
from mcptop.units import count, format_bytes, format_duration

FDS = "HANDLES" if sys.platform == "win32" else "FDS"
NOTHING = "-"
LONGEST_NAME, LONGEST_HOST, LONGEST_FOLDER = 18, 26, 22
SHORTEST_TITLE = 16
MAX_PORTS = 2


class Tree(Struct, frozen=True):
    """Holds a host with the parts of its session. A host with no session has only its servers."""

    host: Host
    parts: Sequence[Part]

    @classmethod
    def of(cls, host: Host, session: Session | None) -> "Tree":
        if session:
            return cls(host, session.parts)
        copies = ((server.name, copy) for server in host.servers for copy in server.generations)
        return cls(host, [Part.of(PartKind.SERVER, n, c.processes, c.ports) for n, c in copies])


def host_trees(machine: Machine, max_rows: int | None, width: int) -> list[str]:
    """Returns a row for each host, largest first, and below a session a row for each of its parts.

    With `max_rows`, the remaining hosts share the last row, and text is cut to fit `width`.
    """
    trees = [Tree.of(*pair) for pair in hosts_with_sessions(machine)]
    trees.sort(key=lambda tree: -sum(part.footprint for part in tree.parts))
    rest = trees[max_rows - 1 :] if max_rows and len(trees) > max_rows else []
    shown = trees[: len(trees) - len(rest)]
    is_crowded = bool(max_rows and sum(len(_by_name(t.parts)) for t in shown) > 2 * max_rows)
    fds = {p.pid: p.fds for copy in copies_of(machine.hosts) for p in copy.processes}
    fds |= {p.pid: p.fds for tree in trees for part in tree.parts for p in part.processes}
    # Each title is a name and a folder, which are joined once the figures have taken their room.
    titles, figures = [("HOST", "")], [("COPIES", "MEMORY", "CPU", FDS, "PORTS")]
    for tree in shown:
        host, label = tree.host, findings.label(tree.host)
        label = clipped(label, LONGEST_HOST, keep_end=True) if max_rows else label
        titles.append((" ".join(filter(None, (label, host.terminal))), host.cwd or ""))
        own = _fullest(tree.parts, fds) if host.pid is None else host.fds
        figures.append(_figures(tree.parts, own, max_rows))
        branches = _branches(tree.parts, max_rows, is_crowded)
        for number, (name, parts) in enumerate(branches, 1):
            titles.append((f"{'`-' if number == len(branches) else '|-'} {name}", ""))
            figures.append(_figures(parts, _fullest(parts, fds), max_rows))
    if rest:
        titles.append((f"{len(rest):,} more, in --verbose", ""))
        parts = [part for tree in rest for part in tree.parts]
        figures.append(_figures(parts, _fullest(parts, fds), max_rows))
    if not any(part.ports for tree in trees for part in tree.parts):
        figures = [(*row[:-1], "") for row in figures]
    room = max(width - 2 - max(map(len, aligned(figures, left=(4,)))), SHORTEST_TITLE)
    rows = [
        (_title(*title, room if max_rows else None), *row)
        for title, row in zip(titles, figures, strict=True)
    ]
    return aligned(rows, left=(0, 5)) if trees else []


def leftover_table(leftovers: Sequence[Leftover], now: float, *, whole: bool) -> list[str]:
    """Returns a row for each leftover. Unless the table is to be `whole`, long text is cut."""
    rows = [("LEFTOVER", "PID", "LEFT BY", "PORTS", "AGE", "MEMORY", "FOLDER")]
    for each in leftovers:
        name, ports, folder = each.name, _ports(each.ports, whole), each.cwd or ""
        if not whole:
            name = clipped(name, LONGEST_NAME)
            folder = clipped(folder, LONGEST_FOLDER, keep_end=True)
        age = format_duration(now - each.started)
        rows.append(
            (name, str(each.pid), each.host, ports, age, format_bytes(each.footprint), folder)
        )
    return aligned(rows, left=(0, 2, 3, 6)) if leftovers else []


def _title(name: str, folder: str, width: int | None) -> str:
    if width is None:
        return f"{name} {folder}".rstrip()
    folder = clipped(folder, max(width - cell_len(name) - 1, 1), keep_end=True)
    return clipped(f"{name} {folder}".rstrip(), width)


def _by_name(parts: Sequence[Part]) -> list[tuple[str, list[Part]]]:
    """Returns each label with its parts, so that the copies of a server share a row."""
    groups: dict[str, list[Part]] = {}
    for part in parts:
        groups.setdefault(part.label, []).append(part)

    def order(group: tuple[str, list[Part]]) -> tuple[bool, int]:
        return group[1][0].kind is not PartKind.HOST, -sum(part.footprint for part in group[1])

    return sorted(groups.items(), key=order)


def _branches(
    parts: Sequence[Part], max_rows: int | None, is_crowded: bool
) -> list[tuple[str, list[Part]]]:
    """Returns the label and the parts of each row below a host.

    In a crowded table a host's own servers share a row, since the table of servers has listed them.
    A host with nothing else then has no rows below.
    """
    groups = _by_name(parts)
    if is_crowded:
        servers = [part for part in parts if part.kind is PartKind.SERVER]
        groups = _by_name([part for part in parts if part.kind is not PartKind.SERVER])
        if len(groups) <= 1:
            return []
        if servers:
            groups.insert(1, (count(len(_by_name(servers)), "MCP server"), servers))
        if max_rows and len(groups) > max_rows:
            rest = groups[max_rows - 1 :]
            more = f"{len(rest):,} more, in --verbose"
            groups[max_rows - 1 :] = [(more, [part for _, each in rest for part in each])]
    return groups


def _fullest(parts: Sequence[Part], fds: Mapping[int, Fds]) -> Fds:
    """Returns the fds of the process that is nearest to its limit, since each has its own."""
    known = (fds[pid] for part in parts for pid in part.pids if pid in fds)
    return max(known, key=lambda each: each.load, default=Fds())


def _figures(
    parts: Sequence[Part], fds: Fds, max_rows: int | None
) -> tuple[str, str, str, str, str]:
    copies = sum(part.kind is PartKind.SERVER for part in parts)
    size = sum(part.footprint for part in parts)
    is_running = any(part.pids for part in parts)
    return (
        f"{copies:,}" if copies else NOTHING,
        format_bytes(size) if size else NOTHING,
        f"{sum(part.cpu for part in parts):.0f}%" if is_running else NOTHING,
        NOTHING if fds.open is None else f"{fds.open:,}",
        _ports(sorted({port for part in parts for port in part.ports}), whole=not max_rows),
    )


def _ports(ports: Sequence[int], whole: bool) -> str:
    return ports_in_brief(ports, len(ports) if whole else MAX_PORTS) or NOTHING
