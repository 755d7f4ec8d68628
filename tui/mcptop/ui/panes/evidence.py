"""The Evidence pane: why the census took some processes for a server, and gave its verdict.

The census is the scan of the machine for MCP servers. A copy is one process tree of a server, and
its verdict is live, superseded or orphan.
"""

from collections.abc import Sequence

from mcptop.control import costs
from mcptop.control.machine import Copy, Finding, Leftover, Machine, Verdict, reclaimable
from mcptop.control.status import Process
from mcptop.ui.draw.badges import badge
from mcptop.ui.draw.gauge import NO_VALUE, bar
from mcptop.ui.draw.line import GAP, Line, Span, Style, fit, joined, width_of, wrap
from mcptop.ui.panes.page import Page, note
from mcptop.units import count, format_bytes

MAX_REASONS = 8
BAR_WIDTH, LONGEST_NAME = 10, 32


def evidence_page(copies: Sequence[Copy], width: int) -> Page:
    """Returns the evidence for `copies`, grouped by verdict, with the live copies last."""
    groups: dict[tuple[Verdict, bool], list[Copy]] = {}
    for copy in copies:
        groups.setdefault((copy.verdict, copy.doubt is not None), []).append(copy)
    lines: list[Line] = []
    for verdict, doubtful in sorted(groups, key=lambda key: (key[0] == Verdict.LIVE, key[1])):
        lines += _group(verdict, groups[verdict, doubtful], width)
    return Page(lines) if lines else note("No copy of it is running.", width)


def finding_lines(finding: Finding, width: int) -> list[Line]:
    summary = wrap(finding.summary, width, Style.STRONG)
    return [*summary, *_item("→ ", finding.advice, width, Style.PLAIN)]


def leftover_page(leftover: Leftover, width: int) -> Page:
    lines = wrap(f"It is a leftover: {leftover.evidence}.", width, Style.STRONG)
    lines += _item("→ ", "It may still be wanted. x ends it, after asking.", width, Style.PLAIN)
    if leftover.ports:
        ports = ", ".join(map(str, leftover.ports))
        lines += _item("  • ", f"it listens on {ports}", width, Style.PLAIN)
    return Page([*lines, *_commands(leftover.processes, width)])


def bill_page(machine: Machine, width: int) -> Page:
    """Returns what `adopt` would save, and each server's memory summed over all hosts."""
    lines = [line for each in costs.advice(machine) for line in wrap(each, width, Style.STRONG)]
    items = costs.items(machine)
    longest = min(max((width_of([Span(item.name)]) for item in items), default=0), LONGEST_NAME)
    for item in items:
        launchers = f"{costs.percent(item.launchers_share)} in launchers"
        facts = [
            [Span(count(len(item.copies), "copy", "copies"), Style.MUTED)],
            [Span(launchers, Style.MUTED)] if item.launchers_share else [],
        ]
        size = Span(f"{format_bytes(item.footprint) if item.footprint else NO_VALUE:>8} ")
        share = bar(item.footprint / (items[0].footprint or 1), BAR_WIDTH, Style.ACCENT)
        lines.append([*fit([Span(item.name)], longest), size, *share, GAP, *joined(facts)])
    return Page(lines)


def _group(verdict: Verdict, copies: list[Copy], width: int) -> list[Line]:
    processes = sum(len(copy.processes) for copy in copies)
    size = reclaimable(copies)
    doubts = list(dict.fromkeys(copy.doubt for copy in copies if copy.doubt))
    title = [
        [badge(verdict, count(len(copies), f"{verdict} copy", f"{verdict} copies"))],
        [Span("doubtful", Style.WARN)] if doubts else [],
        [Span(count(processes, "process"))],
        [Span(f"{format_bytes(size)} can be reclaimed", Style.STRONG)]
        if size and not doubts
        else [],
    ]
    lines = [joined(title)]
    for doubt in doubts[:MAX_REASONS]:
        lines += _item("  ? ", doubt, width, Style.WARN)
    reasons = list(dict.fromkeys(reason for copy in copies for reason in copy.evidence))
    for reason in reasons[:MAX_REASONS]:
        lines += _item("  • ", reason, width, Style.PLAIN)
    if len(reasons) > MAX_REASONS:
        lines.append([Span("  … select one copy for all of its evidence", Style.MUTED)])
    if len(copies) == 1:
        lines += _commands(copies[0].processes, width)
    return lines


def _commands(processes: Sequence[Process], width: int) -> list[Line]:
    items = (_item(f"  {p.pid} ", p.command, width, Style.MUTED) for p in processes[:MAX_REASONS])
    return [line for item in items for line in item]


def _item(bullet: str, text: str, width: int, style: Style) -> list[Line]:
    """Returns `text` wrapped, with a hanging indent after `bullet`."""
    return [
        [Span(" " * len(bullet) if index else bullet, Style.ACCENT), *line]
        for index, line in enumerate(wrap(text, width - len(bullet), style))
    ]
