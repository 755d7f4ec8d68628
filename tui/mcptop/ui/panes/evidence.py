"""The Evidence pane: why the census took some processes for a server, and gave its verdict.

The census is the scan of the machine for MCP servers. A copy is one process tree of a server, and
its verdict is live, superseded or orphan.
"""

from collections.abc import Sequence

from mcptop.control.machine import Copy, Finding, Verdict, reclaimable
from mcptop.ui.draw.badges import badge
from mcptop.ui.draw.line import Line, Span, Style, joined, wrap
from mcptop.ui.panes.page import Page, note
from mcptop.units import count, format_bytes

MAX_REASONS = 8


def evidence_page(copies: Sequence[Copy], width: int) -> Page:
    """Returns the evidence for `copies`, grouped by verdict, with the live copies last."""
    groups: dict[tuple[Verdict, bool], list[Copy]] = {}
    for copy in copies:
        groups.setdefault((copy.verdict, copy.doubt is not None), []).append(copy)
    lines: list[Line] = []
    for verdict, doubtful in sorted(groups, key=lambda key: (key[0] == Verdict.LIVE, key[1])):
        lines += _group(verdict, groups[verdict, doubtful], width)
    return Page(lines) if lines else note("No copy of it is running.", width)


def finding_lines(finding: Finding, summary: bool, advice: bool, width: int) -> list[Line]:
    """Returns the finding's summary and its advice, each only if its flag is set."""
    return [
        *(wrap(finding.summary, width, Style.STRONG) if summary else ()),
        *(_item("→ ", finding.advice, width, Style.PLAIN) if advice else ()),
    ]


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
        for process in copies[0].processes[:MAX_REASONS]:
            lines += _item(f"  {process.pid} ", process.command, width, Style.MUTED)
    return lines


def _item(bullet: str, text: str, width: int, style: Style) -> list[Line]:
    """Returns `text` wrapped, with a hanging indent after `bullet`."""
    return [
        [Span(" " * len(bullet) if index else bullet, Style.ACCENT), *line]
        for index, line in enumerate(wrap(text, width - len(bullet), style))
    ]
