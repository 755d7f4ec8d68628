"""Formats sizes, durations, counts and names for the messages that people read."""

import os
from collections.abc import Iterable, Sequence

BYTES_PER_TOKEN = 4
BARS = " ▁▂▃▄▅▆▇█"
"""The cells of a sparkline or a bar chart. The index is the height, in eighths of a cell."""
ASCII_BARS = str.maketrans(BARS, " _.:=*%##")
"""The table for `str.translate` that draws those cells where only ASCII can be shown."""


def bar_height(share: float, full: int) -> int:
    """Scales a share from 0 to 1 to a height up to `full`. Only a share of 0 has no height."""
    return max(round(full * share), 1) if share > 0 else 0


def format_bytes(size: float) -> str:
    """Returns a size such as `412 MB` or `5.4 GB`. Units are decimal, as in the config."""
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.1f} {unit}" if size < 9.95 and unit != "B" else f"{size:.0f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"


def format_duration(seconds: float) -> str:
    """Returns a duration such as `40 ms`, `1.2 s`, `14 min`, `2 h 14 min` or `3 d`."""
    if seconds < 0.00995:
        return f"{max(seconds, 0) * 1000:.2g} ms"
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 9.95:
        return f"{seconds:.2g} s"
    if seconds < 119.5:
        return f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    if hours >= 48:
        return f"{hours // 24} d"
    if hours == 0:
        return f"{minutes} min"
    return f"{hours} h {minutes} min" if minutes else f"{hours} h"


def format_ago(moment: float | None, now: float) -> str:
    """Returns how long before `now` a moment was, such as `14 min ago`, or `never` for None."""
    if moment is None:
        return "never"
    return "just now" if now - moment < 10 else f"{format_duration(now - moment)} ago"


def did_you_mean(typed: str, known: Iterable[str], form: str = '"{}"') -> str:
    """Returns a question that offers the known name closest to `typed`, or "" if none is close.

    `form` is the format string in which that name is shown.
    """
    import difflib

    close = difflib.get_close_matches(typed, known, n=1)
    return f"Did you mean {form.format(close[0])}?" if close else ""


def count(number: int, noun: str, plural: str | None = None) -> str:
    """Returns the number with its noun, such as `1 crash`, `5 crashes` or `2 copies`."""
    if number == 1:
        return f"1 {noun}"
    if plural is None:
        plural = noun + ("es" if noun.endswith(("s", "sh", "ch")) else "s")
    return f"{number:,} {plural}"


def first_few(names: Sequence[str], most: int) -> str:
    """Joins at most `most` names with commas, and adds `…` if some were left out."""
    return ", ".join([*names[:most], "…"] if len(names) > most else names)


def format_folder(folder: str) -> str:
    """Returns a folder's path with the home folder as `~`."""
    home = os.path.expanduser("~")
    is_inside = home != "/" and f"{folder}/".startswith(f"{home}/")
    return "~" + folder.removeprefix(home) if is_inside else folder


def format_leaves(amounts: dict[str, float], fd_word: str = "fd") -> str:
    """Describes what one call of a tool leaks, such as `2 sockets and 1.0 MB`.

    `amounts` may have the keys `fds`, `processes` and `memory`. `fd_word` is the noun for an fd.
    """
    parts = []
    for key, noun, plural in (
        ("fds", fd_word, f"{fd_word}s"),
        ("processes", "process", "processes"),
    ):
        if key in amounts:
            number = f"{amounts[key]:.2g}" if amounts[key] < 9.5 else f"{amounts[key]:,.0f}"
            parts.append(f"{number} {noun if number == '1' else plural}")
    if "memory" in amounts:
        parts.append(format_bytes(amounts["memory"]))
    return " and ".join(filter(None, (", ".join(parts[:-1]), *parts[-1:])))


def format_tokens(size: int) -> str:
    """Estimates, to two digits, how many tokens `size` bytes of tool definitions take."""
    return f"{int(float(f'{size / BYTES_PER_TOKEN:.2g}')):,}"
