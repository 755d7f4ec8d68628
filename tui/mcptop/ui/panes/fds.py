"""The Fds pane: each process against its own limit, by type, with its forecast."""

from collections.abc import Iterable

from mcptop.control.status import Fds, Process
from mcptop.ui.draw.gauge import bar, fd_count, fd_gauge, forecast, fullness
from mcptop.ui.draw.line import GAP, Ink, Line, Span, fit
from mcptop.ui.panes.page import Page, note
from mcptop.ui.tree.processes import short_command
from mcptop.units import count

MAX_PROCESSES = 50
LABEL_WIDTH = 10


def fds_page(processes: Iterable[Process], width: int, host: tuple[str, Fds] | None = None) -> Page:
    """The host first, if there is one, and then the fullest."""
    fullest = sorted(processes, key=lambda process: -fullness(process.fds))
    owners = [(f"{p.pid} {short_command(p.command)}", p.fds) for p in fullest[:MAX_PROCESSES]]
    if host:
        owners.insert(0, host)
    if not owners:
        return note("No process is running, so no fd is open.", width)
    lines = [line for name, fds in owners for line in _block(name, fds, max(width // 3, 8))]
    if len(fullest) > MAX_PROCESSES:
        lines.append(
            [Span(f"and {count(len(fullest) - MAX_PROCESSES, 'emptier process')}", Ink.MUTED)]
        )
    return Page(lines)


def _block(name: str, fds: Fds, width: int) -> list[Line]:
    if fds.open is None:
        return [[Span(name, Ink.STRONG), Span("  the system does not tell its fds", Ink.MUTED)]]
    limit = " of an unknown limit" if fds.limit is None else f" of {fds.limit:,}"
    lines = [
        [
            Span("open".ljust(LABEL_WIDTH), Ink.STRONG),
            *fd_gauge(fds, width),
            Span(f"{fds.open:>6,}", fd_count(fds).ink),
            Span(limit + " (assumed)" * fds.limit_assumed, Ink.MUTED),
            Span(f"  {name}", Ink.STRONG),
        ]
    ]
    for kind, number in sorted(fds.by_type.items(), key=lambda item: (-item[1], item[0])):
        shares = bar(number / (fds.limit or fds.open or 1), width, Ink.INFO)[:-1]
        label = fit([Span(f"  {kind}", Ink.MUTED)], LABEL_WIDTH)
        lines.append([*label, *fit(shares, width), Span(f"{number:>6,}")])
    if fds.forecast:
        rising = (line for line in lines[1:] if line[0].text.strip() == fds.forecast.fd_type)
        next(rising, lines[min(1, len(lines) - 1)]).extend(
            [GAP, Span(f"↑ {forecast(fds)}", Ink.WARN)]
        )
    return lines
