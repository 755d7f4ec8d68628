"""Draws a process's open file descriptors against its limit, and the forecast of a leak."""

from itertools import groupby

from mcptop.control.status import Fds
from mcptop.ui.draw.line import Line, Span, Style
from mcptop.units import count, format_duration

FILLED, EMPTY = "■", "·"
NO_VALUE = "-"
WARN_FROM, BAD_FROM = 0.6, 0.8


def fullness(fds: Fds) -> float:
    """Returns the share of the fd limit that is in use, or 0 if either number is unknown."""
    return fds.load[0]


def bar(share: float, width: int, style: Style | None = None) -> Line:
    """Returns a gauge that is empty only at 0 and full only at 1.

    Without a `style`, the cells go from green to red as the gauge fills.
    """
    filled = max(0, min(width, round(share * width)))
    if 0 < share < 1 and width > 1:
        filled = max(1, min(width - 1, filled))
    styles = [style or _heat(min(share, (cell + 1) / width)) for cell in range(filled)]
    line = [Span(FILLED * len(list(run)), heat) for heat, run in groupby(styles)]
    return [*line, Span(EMPTY * (width - filled), Style.FAINT)]


def fd_gauge(fds: Fds, width: int) -> Line:
    if fds.open is None or not fds.limit:
        return [Span(" " * width)]
    return bar(fullness(fds), width)


def fd_count(fds: Fds) -> Span:
    share = fullness(fds)
    return Span(compact(fds.open), _heat(share) if share >= WARN_FROM else Style.PLAIN)


def fd_limit(fds: Fds) -> Span:
    """Returns text such as `/1024`, or `/~256` if the limit is only assumed."""
    return Span(f"/{'~' if fds.limit_assumed else ''}{compact(fds.limit)}", Style.MUTED)


def forecast(fds: Fds) -> str:
    """Returns text such as `pipes +3/min: limit in 14 min`, or "" if the count is steady."""
    if fds.forecast is None:
        return ""
    rate, seconds = fds.forecast.per_minute, fds.forecast.seconds_to_limit
    kinds = count(2, fds.forecast.fd_type).removeprefix("2 ")
    text = f"{kinds} +{rate:.{0 if rate >= 9.5 else 1}f}/min".replace(".0/", "/")
    if seconds is None:
        return text
    limit = "assumed limit" if fds.limit_assumed else "limit"
    outlook = f"{limit} in {format_duration(seconds)}" if seconds >= 1 else f"at its {limit}"
    return f"{text}: {outlook}"


def compact(number: int | None) -> str:
    """Formats a number in at most four cells."""
    if number is None:
        return NO_VALUE
    if number < 10_000:
        return str(number)
    for unit in "kMG":
        number //= 1000
        if number < 1000:
            return f"{number}{unit}"
    return "∞"


def _heat(share: float) -> Style:
    return Style.BAD if share >= BAD_FROM else Style.WARN if share >= WARN_FROM else Style.GOOD
