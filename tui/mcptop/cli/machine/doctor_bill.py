"""The bill in `doctor`: by server across hosts and by host, the largest first."""

import os
from collections.abc import Sequence

from mcptop import home
from mcptop.census import findings
from mcptop.cli.columns import aligned, clipped
from mcptop.control import bill, messages
from mcptop.control.machine import Copy, Host, Machine
from mcptop.control.summary import Sleep
from mcptop.units import format_bytes

NOTHING = "-"
LONGEST_NAME, SHORTEST_FOLDER = 26, 12
STATUS_PATIENCE = 3.0
HOST_WORDS = (0, 1, 4)


def by_server(machine: Machine, most: int | None) -> list[str]:
    items = bill.items(machine)
    if most and len(items) > most:
        rest = items[most - 1 :]
        items[most - 1 :] = [bill.Item(_more(rest), [c for item in rest for c in item.copies])]
    leaked = "LEAKED" if any(map(_leaked, items)) else ""
    rows = [("SERVER", "COPIES", "PROCESSES", "MEMORY", "IN LAUNCHERS", leaked)]
    rows += [
        (
            clipped(item.name, LONGEST_NAME) if most else item.name,
            f"{len(item.copies):,}",
            f"{sum(len(copy.processes) for copy in item.copies):,}",
            _memory(item.copies),
            bill.percent(item.launchers_share) if item.launchers_share else NOTHING,
            _leaked(item),
        )
        for item in items
    ]
    return aligned(rows, left=(0,)) if items else []


def by_host(machine: Machine, most: int | None, width: int) -> list[str]:
    hosts = sorted(machine.hosts, key=lambda host: -bill.footprint(bill.copies_of([host])))
    rows = [["HOST", "TERMINAL", "SERVERS", "MEMORY", "FOLDER"]]
    for host in hosts:
        label = clipped(findings.label(host), LONGEST_NAME, keep_end=True)
        rows.append([label, host.terminal or NOTHING, *_figures([host]), host.cwd or ""])
    if most and len(hosts) > most:
        rest = hosts[most - 1 :]
        rows[most:] = [[_more(rest), "", *_figures(rest), ""]]
    room = max(width - aligned(rows, HOST_WORDS)[0].index("FOLDER"), SHORTEST_FOLDER)
    for row in rows if most else ():
        row[-1] = clipped(row[-1], room, keep_end=True)
    return aligned(rows, HOST_WORDS) if hosts else []


def supervised() -> str | None:
    """What the running supervisor's servers add. None if there is no answer, or nothing to add."""
    if not os.path.exists(socket := home.socket_path()):
        return None
    import asyncio

    from mcptop.control.client import ControlClient, NoSupervisor, RefusedError

    asking = ControlClient(socket, read_only=True).ask(messages.GetStatus(), messages.Update)
    try:
        status = asyncio.run(asyncio.wait_for(asking, STATUS_PATIENCE)).status
    except (NoSupervisor, RefusedError, TimeoutError):
        return None
    generations = [generation for server in status.servers for generation in server.generations]
    size = sum(process.size or 0 for each in generations for process in each.processes)
    sleep = Sleep.of(status.servers)
    if not (sleep.awake or sleep.asleep):
        return None
    held = f", holding {format_bytes(size)}" if size else ""
    return f"Under mcptop, and not in this bill: {sleep.tally}{held}."


def _leaked(item: bill.Item) -> str:
    """`2`, `1?` or `2+1?`. The mark is that of a doubtful finding."""
    parts = ((item.leaked, ""), (item.doubtful, "?"))
    return "+".join(f"{number:,}{mark}" for number, mark in parts if number)


def _more(rest: Sequence[object]) -> str:
    return f"{len(rest):,} more, in --verbose"


def _figures(hosts: Sequence[Host]) -> tuple[str, str]:
    copies = list(bill.copies_of(hosts))
    return f"{len(copies):,}", _memory(copies)


def _memory(copies: Sequence[Copy]) -> str:
    if size := bill.footprint(copies):
        return format_bytes(size)
    return "unknown" if copies else NOTHING
