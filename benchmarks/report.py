"""Defines what a section yields, judges it, and turns it into Markdown. It does no I/O."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """Holds one target with its figure."""

    measure: str
    target: str
    measured: str
    met: bool


@dataclass(frozen=True)
class Comparison:
    """Holds one line of the table named `table`, with a figure or a text for each column."""

    table: str
    measure: str
    figures: dict[str, float | str]


def percentile(samples, percent):
    """Returns the sample at the nearest rank, so it is always a value that was seen."""
    return sorted(samples)[max(math.ceil(len(samples) * percent / 100), 1) - 1]


def number(value):
    """Returns three significant digits, and never an exponent."""
    if not value:
        return "0"
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.{max(2 - math.floor(math.log10(abs(rounded))), 0)}f}"


def ratio_row(measure, ours, theirs, unit, at_most):
    measured = f"{number(ours / theirs)}x ({number(ours)}/{number(theirs)} {unit})"
    return Row(measure, f"{at_most:g}x", measured, ours / theirs <= at_most)


def share_row(measure, ours, bare, percent):
    measured = f"{number(100 * ours / bare)}% ({number(ours)}/{number(bare)} MiB)"
    return Row(measure, f"{percent}%", measured, 100 * ours / bare <= percent)


def limit_row(measure, value, limit, unit):
    space = "" if unit == "%" else " "
    return Row(measure, f"{limit:g}{space}{unit}", f"{number(value)}{space}{unit}", value <= limit)


def markdown(results):
    """Returns the table of targets, and then each table of comparisons."""
    rows = [
        (row.measure, row.target, f"{row.measured}, {'met' if row.met else '**missed**'}")
        for row in _only(Row, results)
    ]
    tables = [_table(("measure", "at most", "measured"), rows)] if rows else []
    comparisons = _only(Comparison, results)
    for title in dict.fromkeys(comparison.table for comparison in comparisons):
        tables.append(_side_by_side(title, [c for c in comparisons if c.table == title]))
    return "\n\n".join(tables)


def _only(kind, results):
    return [result for result in results if isinstance(result, kind)]


def _side_by_side(title, comparisons):
    names = list(dict.fromkeys(name for c in comparisons for name in c.figures))
    rows = [(c.measure, *(_cell(c.figures.get(name, "")) for name in names)) for c in comparisons]
    return _table((title, *names), rows)


def _cell(figure):
    if isinstance(figure, float):
        return number(figure)
    return f"{figure:,}" if isinstance(figure, int) else figure


def _table(header, rows):
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])
