"""Lays out the agent sessions and their leftovers for `doctor` and `reap`, with no command line."""

from collections.abc import Sequence

from mcptop.cli.columns import aligned, clipped
from mcptop.control.machine import Leftover, Part, PartKind, Session
from mcptop.units import count, format_bytes, format_duration

NOTHING = "-"
LONGEST_NAME, LONGEST_TITLE, LONGEST_PORTS, LONGEST_FOLDER = 18, 40, 11, 22


def session_trees(sessions: Sequence[Session], max_rows: int | None) -> list[str]:
    """Returns a row for each session, with a row below for each of its parts.

    With `max_rows`, long text is cut, the smallest sessions are left out, and each session's
    unsupervised servers, which the bill has listed, share a row. A session that has nothing but
    such servers is then left out too, since the bill has its total.
    """
    if max_rows:
        sessions = [session for session in sessions if not _has_only_servers(session)]
    rows = [("SESSION", "MEMORY", "CPU", "FDS", "PORTS")]
    for session in sessions[:max_rows]:
        title = " ".join(filter(None, (f"{session.host}[{session.pid}]", session.terminal)))
        folder = session.cwd or ""
        if max_rows:
            folder = clipped(folder, max(LONGEST_TITLE - len(title), 2), keep_end=True)
        rows.append((f"{title} {folder}", *_figures(session.parts, max_rows)))
        groups = _groups(session.parts, max_rows)
        for number, (label, parts) in enumerate(groups, 1):
            branch = "`-" if number == len(groups) else "|-"
            rows.append((f"{branch} {label}", *_figures(parts, max_rows)))
    more = len(sessions) - len(sessions[:max_rows])
    rest = [f"{count(more, 'more session')}, in --verbose"] if more else []
    return [*aligned(rows, left=(0, 4)), *rest] if sessions else []


def leftover_table(leftovers: Sequence[Leftover], now: float, *, whole: bool) -> list[str]:
    """Returns a row for each leftover. Unless the table is to be `whole`, long text is cut."""
    rows = [("LEFTOVER", "PID", "LEFT BY", "PORTS", "AGE", "MEMORY", "FOLDER")]
    for each in leftovers:
        name, ports, folder = each.name, _ports(each.ports), each.cwd or ""
        if not whole:
            name, ports = clipped(name, LONGEST_NAME), clipped(ports, LONGEST_PORTS)
            folder = clipped(folder, LONGEST_FOLDER, keep_end=True)
        age = format_duration(now - each.started)
        rows.append(
            (name, str(each.pid), each.host, ports, age, format_bytes(each.footprint), folder)
        )
    return aligned(rows, left=(0, 2, 3, 6)) if leftovers else []


def _has_only_servers(session: Session) -> bool:
    return {part.kind for part in session.parts} == {PartKind.HOST, PartKind.SERVER}


def _groups(parts: Sequence[Part], max_rows: int | None) -> list[tuple[str, Sequence[Part]]]:
    """Returns the label and the parts of each row below a session."""
    if not max_rows:
        return [(part.label, [part]) for part in parts]
    servers = [part for part in parts if part.kind is PartKind.SERVER]
    groups: list[tuple[str, Sequence[Part]]] = [
        (clipped(part.label, LONGEST_TITLE), [part])
        for part in sorted(parts, key=lambda part: -part.footprint)
        if part.kind is not PartKind.SERVER
    ]
    if servers:
        groups.insert(1, (count(len(servers), "MCP server"), servers))
    if len(groups) > max_rows:
        rest = [part for _, each in groups[max_rows - 1 :] for part in each]
        groups[max_rows - 1 :] = [(f"{len(rest):,} more, in --verbose", rest)]
    return groups


def _figures(parts: Sequence[Part], max_rows: int | None) -> tuple[str, str, str, str]:
    if not any(part.pids for part in parts):
        return NOTHING, NOTHING, NOTHING, NOTHING
    ports = _ports(sorted({port for part in parts for port in part.ports}))
    return (
        format_bytes(sum(part.footprint for part in parts)),
        f"{sum(part.cpu for part in parts):.0f}%",
        f"{sum(part.fds for part in parts):,}",
        clipped(ports, LONGEST_PORTS) if max_rows else ports,
    )


def _ports(ports: Sequence[int]) -> str:
    return ",".join(map(str, ports)) or NOTHING
