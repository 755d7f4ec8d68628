"""Implements `mcptop history`, which prints each server's figures over time as sparklines."""

import sys
import time
from argparse import Namespace
from collections.abc import Callable

from mcptop.cli.errors import BAD_USAGE, CommandError
from mcptop.cli.history import query
from mcptop.cli.history.query import print_table
from mcptop.control.history_messages import columns
from mcptop.history.figures import History, PastGeneration, ServerHistory
from mcptop.history.phrases import NOTHING, NOTHING_YET, clock, no_figure
from mcptop.history.reader import Reader
from mcptop.redaction import plain_text
from mcptop.units import (
    ASCII_BARS,
    BARS,
    bar_height,
    count,
    format_ago,
    format_bytes,
    format_duration,
)

NARROW, WIDE = 12, 48
"""These are the widths of a sparkline in the table of all servers, and for a single server."""
LEAST_CPU_TOP = 10.0
"""The CPU scale reaches at least this percentage, so that an idle server does not look busy."""


def history(args: Namespace) -> int:
    """Prints a summary of all servers, or the history of one server or one generation."""
    if args.generation is not None and args.server is None:
        raise CommandError("--generation needs the name of its server", BAD_USAGE)
    now = time.time()

    def ask(reader: Reader, names: list[str]) -> History:
        read = reader.history if args.json else reader.zoomed
        if args.generation is None:
            return read(names, now, args.since, None, reader.unsupervised_named(args.server))
        if not (names and reader.generation(args.server, args.generation)):
            raise CommandError(
                f"nothing is recorded of {args.server} #{args.generation}", BAD_USAGE
            )
        return read(names, now, args.since, args.generation)

    past = query.read_history(args, ask, takes_unsupervised=True)
    if args.json:
        query.print_json(past)
    elif not past.servers and args.server is None:
        print(NOTHING_YET)
    elif not past.servers:
        print(f"{args.server} was not seen in the last {format_duration(args.since)}.")
    else:
        drawn = "from" if past.since <= now - args.since else "with nothing before"
        print(f"The last {format_duration(args.since)}, {drawn} {clock(past.since)}.")
        if args.server is None:
            _show_supervised([s for s in past.servers if s.host is None], past, now)
            _show_unsupervised([s for s in past.servers if s.host is not None], past, now)
        else:
            for server in past.servers:
                _show_one(server, past, now)
    return 0


def _sparkline(server: ServerHistory, figure: str, past: History, now: float, width: int) -> str:
    """Draws one figure of a server. The scale starts at zero, so that a level line looks level."""
    values = columns(server.points, figure, past.since, now, width)
    top = max(*values, LEAST_CPU_TOP if figure == "cpu" else 0) or 1
    line = "".join(BARS[bar_height(value / top, 8)] for value in values)
    return line if _has_glyphs() else line.translate(ASCII_BARS)


def _has_glyphs() -> bool:
    return "utf" in (sys.stdout.encoding or "").lower()


def _crashes(server: ServerHistory, past: History, now: float, width: int) -> tuple[str, int]:
    """Returns a line that marks each crash on the axis of the sparklines, and their number."""
    step = max(now - past.since, 1) / width
    cells = {min(int((ended - past.since) / step), width - 1) for ended in server.crashes}
    mark = "✕" if _has_glyphs() else "x"
    return "".join(mark if cell in cells else " " for cell in range(width)), len(server.crashes)


def _show_supervised(servers: list[ServerHistory], past: History, now: float) -> None:
    if not servers:
        return
    rows: list[tuple[str, ...]] = [
        ("SERVER", "MEMORY", "PEAK", "FDS", "PEAK", "CPU", "CALLS", "", "ERRORS", "LAST CALL")
    ]
    crashes = [_crashes(server, past, now, NARROW) for server in servers]
    for server in servers:
        memory, fds, cpu, calls = (
            _sparkline(server, figure, past, now, NARROW)
            for figure in ("footprint", "fds", "cpu", "calls")
        )
        peak = format_bytes(server.peak_footprint) if server.peak_footprint else NOTHING
        counts = (f"{server.calls:,}", f"{server.errors:,}", format_ago(server.last_call, now))
        rows.append(
            (server.name, memory, peak, fds, str(server.peak_fds or NOTHING), cpu, calls, *counts)
        )
    if any(number for _, number in crashes):
        cells = [f"{marks} {number or NOTHING}" for marks, number in crashes]
        rows = [(*row, cell) for row, cell in zip(rows, ["CRASHES", *cells], strict=True)]
    print()
    print_table(rows, left=(0, 1, 3, 5, 6, 9, 10))


def _show_unsupervised(servers: list[ServerHistory], past: History, now: float) -> None:
    """Prints the table of servers that hosts run themselves, with the largest first."""
    if not servers:
        return
    rows = [("SERVER", "MEMORY", "PEAK", "COPIES", "FIRST", "PEAK", "LEAKED", "HOST")]
    rows += [
        (
            server.name,
            _sparkline(server, "footprint", past, now, NARROW),
            format_bytes(server.peak_footprint) if server.peak_footprint else NOTHING,
            _sparkline(server, "copies", past, now, NARROW),
            f"{server.first_copies:,}",
            f"{server.peak_copies:,}",
            f"{server.peak_leaked:,}" if server.peak_leaked else NOTHING,
            _host_and_folder(server),
        )
        for server in sorted(servers, key=lambda server: -(server.peak_footprint or 0))
    ]
    print("\nOutside mcptop:")
    print_table(rows, left=(0, 1, 3, 7))


def _host_and_folder(server: ServerHistory) -> str:
    return " in ".join(filter(None, (server.host, server.cwd)))


def _show_one(server: ServerHistory, past: History, now: float) -> None:
    """Prints a server's figures, one sparkline to a row, and then its generations."""

    def peak(figure: str, spell: Callable[[float], str] = "{:,}".format) -> str:
        if not any(point.processes for point in server.points):
            return no_figure(server)
        return f"peak {spell(max(getattr(point, figure) for point in server.points))}"

    rows = [
        ("memory", "footprint", peak("footprint", format_bytes)),
        ("fds", "fds", peak("fds")),
        ("processes", "processes", peak("processes")),
        ("cpu", "cpu", peak("cpu", "{:.0f}%".format)),
    ]
    if server.host is None:
        print(f"\n{plain_text(server.name)}, last called: {format_ago(server.last_call, now)}")
        rows.append(("calls", "calls", count(server.calls, "call")))
        rows.append(("errors", "errors", count(server.errors, "error")))
    else:
        print(
            f"\n{plain_text(server.name)}, outside mcptop: {plain_text(_host_and_folder(server))}"
        )
        rows.insert(0, ("copies", "copies", f"first {server.first_copies:,}, {peak('copies')}"))
    lines = [
        (title, _sparkline(server, figure, past, now, WIDE), text) for title, figure, text in rows
    ]
    marks, crashes = _crashes(server, past, now, WIDE)
    if crashes:
        lines.append(("crashes", marks, count(crashes, "crash")))
    start = clock(past.since)
    lines.append(("", start + "now".rjust(WIDE - len(start)), ""))
    print_table(lines, left=(0, 1, 2))
    if server.generations:
        print()
        header = ("#", "STARTED", "LIVED", "PEAK", "FDS", "CALLS", "HOST", "ENDED")
        print_table([header, *(_generation(g, now) for g in server.generations)], left=(1, 6, 7))


def _generation(generation: PastGeneration, now: float) -> tuple[str, ...]:
    peak = generation.peak
    return (
        str(generation.number),
        clock(generation.started),
        format_duration((generation.ended or now) - generation.started),
        format_bytes(peak.footprint) if peak else NOTHING,
        str(peak.fds) if peak else NOTHING,
        f"{generation.calls:,}",
        generation.host or NOTHING,
        f"{generation.cause}: {generation.reason}" if generation.ended else "still running",
    )
