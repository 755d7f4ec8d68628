"""The Stderr and Calls panes: what a server has said, and what it has been asked."""

from collections.abc import Sequence
from functools import lru_cache

from rich.cells import chop_cells

from mcptop.control.status import Call, LogLine, Traffic
from mcptop.ui.draw.badges import badge, clock
from mcptop.ui.draw.line import GAP, Ink, Line, Span, fit, joined
from mcptop.ui.panes.page import Page, note
from mcptop.units import count, format_duration

ALARMING = ("Error", "ERROR", "error:", "Exception", "Traceback", "panic", "FATAL", "fatal")
CLOCK_WIDTH = 9


def stderr_page(lines: Sequence[LogLine] | None, generation: int | None, width: int) -> Page:
    """Every line whole, wrapped. With a generation, only its own."""
    if lines is None:
        return Page()
    body: list[Line] = []
    current = generation
    for line in lines:
        if generation not in (None, line.generation):
            continue
        if line.generation != current:
            current = line.generation
            title = f"#{current} ".rjust(CLOCK_WIDTH)
            body.append([Span(title, Ink.ACCENT), Span("╌" * (width - len(title)), Ink.FAINT)])
        body += _wrapped(line, width)
    if not body:
        who = "This server" if generation is None else f"Generation #{generation}"
        return note(f"{who} has written nothing to stderr that is still kept.", width)
    return Page(body, from_end=True)


def calls_page(calls: Sequence[Call] | None, traffic: Traffic, width: int) -> Page:
    if calls is None:
        return Page()
    if not calls:
        return note(
            "No client has called this server yet. Calls are listed with their method, tool, "
            "duration and outcome, never with arguments or results.",
            width,
        )
    wide = width >= 96
    method = min(max(len(call.method) for call in calls), 26) + 2
    tool = max(min(width - method - 32 - 22 * wide, 32), 4)
    titles = f"{'TIME':<10}{'METHOD':<{method}}{'TOOL':<{tool}}{'DURATION':>9}  {'OUTCOME':<12}"
    body = []
    for call in calls:
        generation = "" if call.generation is None else f"#{call.generation}"
        body.append(
            [
                Span(f"{clock(call.time)}  ", Ink.MUTED),
                *fit([Span(call.method)], method - 1),
                GAP,
                *fit([Span(call.tool or "", Ink.STRONG)], tool),
                Span(f"{format_duration(call.duration):>9}  "),
                *fit([badge(call.outcome)], 11),
                *([Span(f" {generation:<6}", Ink.ACCENT), Span(call.host or "", Ink.INFO)] * wide),
            ]
        )
    heading = [Span((titles + "GEN   HOST" * wide).rstrip(), Ink.MUTED)]
    return Page(body, [_summary(traffic), heading], from_end=True)


def _summary(traffic: Traffic) -> Line:
    parts = [
        [Span(count(traffic.calls, "call"), Ink.STRONG)],
        [Span(f"{traffic.per_minute:.0f}/min")],
        [Span(count(traffic.errors, "error"), Ink.WARN if traffic.errors else Ink.PLAIN)],
    ]
    for name, latency in (("p50", traffic.latency_p50), ("p99", traffic.latency_p99)):
        if latency is not None:
            parts.append([Span(f"{name} ", Ink.MUTED), Span(format_duration(latency))])
    if traffic.in_flight:
        parts.append([Span(f"{traffic.in_flight} in flight", Ink.INFO)])
    return joined(parts)


@lru_cache(maxsize=4096)
def _wrapped(line: LogLine, width: int) -> list[Line]:
    alarming = not line.text.startswith(" ") and any(word in line.text for word in ALARMING)
    ink = Ink.BAD if alarming else Ink.PLAIN
    pieces = chop_cells(line.text, max(width - CLOCK_WIDTH, 2)) or [""]
    margins = [clock(line.time), *[""] * (len(pieces) - 1)]
    return [
        [Span(margin.ljust(CLOCK_WIDTH), Ink.MUTED), Span(piece, ink)]
        for margin, piece in zip(margins, pieces, strict=True)
    ]
