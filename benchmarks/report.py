"""What a section yields, how it is judged, and the Markdown that it becomes. No I/O."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """One target. `met` is None for a figure that is shown without one."""

    measure: str
    target: str
    measured: str
    met: bool | None


@dataclass(frozen=True)
class Comparison:
    """One measure, for mcptop and the programs that it is compared with."""

    table: str
    measure: str
    figures: dict[str, float]


def percentile(samples, percent):
    """By nearest rank, so it is always a value that was seen."""
    return sorted(samples)[max(math.ceil(len(samples) * percent / 100), 1) - 1]


def number(value):
    """Three significant digits, and never an exponent."""
    if not value:
        return "0"
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.{max(2 - math.floor(math.log10(abs(rounded))), 0)}f}"


def ratio_row(measure, ours, theirs, unit, baseline, *, at_most=None, at_least=None):
    ratio = ours / theirs
    measured = f"{number(ours)} against {number(theirs)} {unit}: {number(ratio)}x"
    if at_most is not None:
        return Row(measure, f"at most {at_most:.3g}x {baseline}", measured, ratio <= at_most)
    if at_least is not None:
        return Row(measure, f"at least {at_least:.3g}x {baseline}", measured, ratio >= at_least)
    return Row(measure, f"none; beside {baseline}", measured, None)


def speed_up_row(measure, ours, theirs, unit, baseline, at_least):
    factor = theirs / ours
    measured = f"{number(ours)} against {number(theirs)} {unit}: {number(factor)}x faster"
    return Row(
        measure, f"at least {at_least}x faster than {baseline}", measured, factor >= at_least
    )


def limit_row(measure, value, limit, unit):
    measured = f"{number(value)} {unit}: {number(value / limit)}x"
    return Row(measure, f"at most {limit:g} {unit}", measured, value <= limit)


def markdown(results):
    verdicts = {True: "met", False: "**missed**", None: ""}
    rows = [(r.measure, r.target, r.measured, verdicts[r.met]) for r in _only(Row, results)]
    tables = [_table(("measure", "target", "measured", "result"), rows)] if rows else []
    comparisons = _only(Comparison, results)
    for title in dict.fromkeys(comparison.table for comparison in comparisons):
        tables.append(_side_by_side(title, [c for c in comparisons if c.table == title]))
    return "\n\n".join(tables)


def _only(kind, results):
    return [result for result in results if isinstance(result, kind)]


def _side_by_side(title, comparisons):
    names = list(dict.fromkeys(name for c in comparisons for name in c.figures))
    rows = [(c.measure, *(_cell(c.figures.get(name)) for name in names)) for c in comparisons]
    return _table((title, *names), rows)


def _cell(figure):
    """A count is shown whole."""
    if figure is None:
        return ""
    return f"{figure:,}" if isinstance(figure, int) else number(figure)


def _table(header, rows):
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])
