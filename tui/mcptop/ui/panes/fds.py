"""Draws each process's open fds against its limit, split by type, with any forecast of a leak."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from mcptop.control.status import Fds, Process
from mcptop.ui.draw.gauge import bar, fd_count, fd_gauge, forecast, fullness
from mcptop.ui.draw.line import GAP, Line, Span, Style, fit, joined
from mcptop.ui.panes.page import Page, note
from mcptop.ui.tree.processes import short_command
from mcptop.units import count

MAX_PROCESSES = 50
LABEL_WIDTH = 10


class Owner(NamedTuple):
    """A process that holds fds."""

    pid: int
    name: str
    fds: Fds


def owners_of(processes: Iterable[Process]) -> list[Owner]:
    """Returns the processes nearest to their fd limit first, without zombies, which hold none."""
    living = (process for process in processes if process.state != "zombie")
    fullest = sorted(living, key=lambda p: (-fullness(p.fds), -(p.fds.open or 0)))
    return [Owner(p.pid, f"{p.pid} {short_command(p.command)}", p.fds) for p in fullest]


def owners_page(owners: Sequence[Owner], width: int, names: Mapping[int, list[Line]]) -> Page:
    """Returns a block for each process. Lines in `names` replace that pid's bars by type."""
    if not owners:
        return note("No process is running, so no fd is open.", width)
    lines: list[Line] = []
    for pid, name, fds in owners[:MAX_PROCESSES]:
        block = _block(name, fds, max(width // (6 if width < 70 else 4), 4))
        lines += [block[0], *_types(fds), *names[pid]] if pid in names else block
    if more := len(owners[MAX_PROCESSES:]):
        lines.append([Span(f"and {count(more, 'emptier process')}", Style.MUTED)])
    return Page(lines)


def _by_count(fds: Fds) -> list[tuple[str, int]]:
    return sorted(fds.by_type.items(), key=lambda item: (-item[1], item[0]))


def _types(fds: Fds) -> list[Line]:
    """Returns a line with the forecast and each type's count, unless it would add nothing."""
    kinds = _by_count(fds)
    tally = [Span(", ".join(count(number, kind) for kind, number in kinds), Style.MUTED)]
    rise = [Span(f"↑ {forecast(fds)}", Style.WARN)] if fds.forecast else []
    return [[Span("  "), *joined([rise, tally])]] if rise or len(kinds) > 1 else []


def _block(name: str, fds: Fds, width: int) -> list[Line]:
    """Returns a gauge of all the process's fds, and under it a bar for each type."""
    if fds.open is None:
        return [[Span(name, Style.STRONG), Span("  the system does not tell its fds", Style.MUTED)]]
    limit = " of an unknown limit" if fds.limit is None else f" of {fds.limit:,}"
    lines = [
        [
            Span("open".ljust(LABEL_WIDTH), Style.STRONG),
            *fd_gauge(fds, width),
            Span(f"{fds.open:>6,}", fd_count(fds).style),
            Span(f"{limit} (assumed)" if fds.limit_assumed else limit, Style.MUTED),
            Span(f"  {name}", Style.STRONG),
        ]
    ]
    for kind, number in _by_count(fds):
        shares = bar(number / (fds.limit or fds.open or 1), width, Style.INFO)[:-1]
        label = fit([Span(f"  {kind}", Style.MUTED)], LABEL_WIDTH)
        lines.append([*label, *fit(shares, width), Span(f"{number:>6,}")])
    if fds.forecast:
        # The forecast follows the bar of the type that rises, or else the first bar.
        rising = (line for line in lines[1:] if line[0].text.strip() == fds.forecast.fd_type)
        line = next(rising, lines[min(1, len(lines) - 1)])
        line += [GAP, Span(f"↑ {forecast(fds)}", Style.WARN)]
    return lines
