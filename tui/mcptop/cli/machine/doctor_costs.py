"""Lays out what hosts' own servers cost, for `doctor`.

A host is a program that launches MCP servers itself, and a copy is one process tree of a server.
"""

from collections.abc import Sequence

from mcptop.cli.columns import aligned, clipped
from mcptop.control import costs, memory
from mcptop.control.machine import Copy, Machine
from mcptop.control.status import BreakerState, Status
from mcptop.control.summary import Sleep
from mcptop.units import first_few, format_bytes

NOTHING = "-"
LONGEST_NAME = 26
MAX_TROUBLED = 5


def by_server(machine: Machine, max_rows: int | None) -> list[str]:
    """Returns the table's lines, largest first. Servers beyond `max_rows` share the last row."""
    items = costs.items(machine)
    if max_rows and len(items) > max_rows:
        rest = items[max_rows - 1 :]
        copies = [copy for item in rest for copy in item.copies]
        items[max_rows - 1 :] = [costs.Item(f"{len(rest):,} more, in --verbose", copies)]
    launchers = "IN LAUNCHERS" if any(item.launchers_share for item in items) else ""
    rows = [("SERVER", "COPIES", "PROCESSES", "MEMORY", launchers)]
    rows += [
        (
            clipped(item.name, LONGEST_NAME) if max_rows else item.name,
            f"{len(item.copies):,}",
            f"{sum(len(copy.processes) for copy in item.copies):,}",
            _memory(item.copies),
            costs.percent(item.launchers_share) if launchers else "",
        )
        for item in items
    ]
    return aligned(rows, left=(0,)) if items else []


def supervised(machine: Machine, status: Status | None) -> str | None:
    """Returns sentences on the servers that mcptop runs, or None if no supervisor has any."""
    sleep = Sleep.of(status.servers if status else ())
    if status is None or not (sleep.awake or sleep.asleep):
        return None
    total = memory.total(status, machine.totals.footprint).sentence
    sentences = [total, f"Under mcptop: {sleep.tally}.", memory.balance(status)]
    if machine.totals.generations:
        sentences.append("The first table lists only those outside.")
    return " ".join(filter(None, sentences))


def supervised_trouble(status: Status | None) -> str | None:
    """Returns sentences that name the supervised servers with a recent crash or a warning."""
    names = [
        clipped(server.name, LONGEST_NAME)
        for server in (status.servers if status else ())
        if server.breaker.crashes or server.breaker.state != BreakerState.CLOSED or server.warnings
    ]
    if not names:
        return None
    listed = first_few(names, MAX_TROUBLED)
    return f"Under mcptop, something is wrong with {listed}. `mcptop status` says what."


def _memory(copies: Sequence[Copy]) -> str:
    size = costs.footprint(copies)
    return format_bytes(size) if size else NOTHING
