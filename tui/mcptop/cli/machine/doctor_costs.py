"""Lays out the tables in `doctor` that say what hosts' own servers cost, by server and by host.

A host is a program that launches MCP servers itself, and a copy is one process tree of a server.
"""

from collections.abc import Sequence

from mcptop.census import findings
from mcptop.cli.columns import aligned, clipped
from mcptop.control import costs, memory
from mcptop.control.machine import Copy, Host, Machine
from mcptop.control.status import Status
from mcptop.control.summary import Sleep
from mcptop.units import format_bytes

NOTHING = "-"
LONGEST_NAME, SHORTEST_FOLDER = 26, 12
HOST_TEXT_COLUMNS = (0, 1, 5)


def by_server(machine: Machine, max_rows: int | None) -> list[str]:
    """Returns the table's lines, largest first. Servers beyond `max_rows` share the last row."""
    items = costs.items(machine)
    if max_rows and len(items) > max_rows:
        rest = items[max_rows - 1 :]
        items[max_rows - 1 :] = [costs.Item(_more(rest), [c for item in rest for c in item.copies])]
    leaked = "LEAKED" if any(map(_leaked, items)) else ""
    rows = [("SERVER", "COPIES", "PROCESSES", "MEMORY", "IN LAUNCHERS", leaked)]
    rows += [
        (
            clipped(item.name, LONGEST_NAME) if max_rows else item.name,
            f"{len(item.copies):,}",
            f"{sum(len(copy.processes) for copy in item.copies):,}",
            _memory(item.copies),
            costs.percent(item.launchers_share) if item.launchers_share else NOTHING,
            _leaked(item),
        )
        for item in items
    ]
    return aligned(rows, left=(0,)) if items else []


def by_host(machine: Machine, max_rows: int | None, width: int) -> list[str]:
    """Returns the table's lines, largest first.

    With `max_rows`, the remaining hosts share the last row, and folders are shortened to fit
    `width`.
    """
    hosts = sorted(machine.hosts, key=lambda host: -costs.footprint(costs.copies_of([host])))
    totals = {pid: each.footprint for each in machine.sessions for pid in each.parts[0].pids}
    rows = [["HOST", "TERMINAL", "SERVERS", "MEMORY", "SESSION", "FOLDER"]]
    for host in hosts:
        label = clipped(findings.label(host), LONGEST_NAME, keep_end=True)
        total = format_bytes(totals[host.pid]) if host.pid in totals else NOTHING
        rows.append([label, host.terminal or NOTHING, *_figures([host]), total, host.cwd or ""])
    if max_rows and len(hosts) > max_rows:
        rest = hosts[max_rows - 1 :]
        rows[max_rows:] = [[_more(rest), "", *_figures(rest), "", ""]]
    room = max(width - aligned(rows, HOST_TEXT_COLUMNS)[0].index("FOLDER"), SHORTEST_FOLDER)
    if max_rows:
        for row in rows:
            row[-1] = clipped(row[-1], room, keep_end=True)
    return aligned(rows, HOST_TEXT_COLUMNS) if hosts else []


def supervised(machine: Machine, status: Status | None) -> str | None:
    """Returns sentences on the servers that mcptop runs, or None if no supervisor has any."""
    sleep = Sleep.of(status.servers if status else ())
    if not (sleep.awake or sleep.asleep):
        return None
    total = memory.total(status, machine.totals.footprint)
    held = f", holding {format_bytes(total.supervised)}" if total.supervised else ""
    return f"Under mcptop, and not in this bill: {sleep.tally}{held}. {total.sentence}"


def _leaked(item: costs.Item) -> str:
    """Returns the number of leaked copies as `2`, `1?` or `2+1?`, where `?` marks doubtful ones."""
    parts = ((item.leaked, ""), (item.doubtful, "?"))
    return "+".join(f"{number:,}{mark}" for number, mark in parts if number)


def _more(rest: Sequence[object]) -> str:
    return f"{len(rest):,} more, in --verbose"


def _figures(hosts: Sequence[Host]) -> tuple[str, str]:
    copies = list(costs.copies_of(hosts))
    return f"{len(copies):,}", _memory(copies)


def _memory(copies: Sequence[Copy]) -> str:
    if size := costs.footprint(copies):
        return format_bytes(size)
    return "unknown" if copies else NOTHING
