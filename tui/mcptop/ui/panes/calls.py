"""The Calls pane, which lists a server's calls in flight and its latest finished calls."""

from collections.abc import Hashable, Sequence
from functools import lru_cache

from mcptop.control.status import Call, Outcome, Traffic
from mcptop.ui.draw.badges import age, badge, client_name, client_place, clock
from mcptop.ui.draw.line import GAP, Line, Span, Style, fit, flow, joined
from mcptop.ui.panes.page import Page, note
from mcptop.units import count, format_duration


def calls_page(
    calls: Sequence[Call] | None, traffic: Traffic, width: int, has_crashed: bool = False
) -> Page:
    """Returns the calls in flight, hung and oldest first, and then the rest, newest first.

    `calls` is None until the supervisor has answered.
    """
    if calls is None:
        return Page()
    if not calls:
        hint = "Press { for those before a crash. " if has_crashed else ""
        return note(
            f"There are no recent calls. {hint}Calls are listed with their method, tool, "
            "duration and outcome, never with arguments or results.",
            width,
        )
    rows = [
        (key_of(call), row)
        for call in pending_calls(calls)
        for row in flow(_in_flight(call), width, 4)
    ]
    if finished := [call for call in reversed(calls) if call.outcome != Outcome.PENDING]:
        rows += zip([None, *map(key_of, finished)], _table(finished, width), strict=True)
    return Page([row for _, row in rows], [_summary(traffic)], keys=[key for key, _ in rows])


def key_of(call: Call) -> Hashable:
    """Returns the value by which the pane's cursor stays on a call."""
    return call.id or (round(call.time, 1), call.method, call.tool, call.duration)


def pending_calls(calls: Sequence[Call]) -> list[Call]:
    """Returns the calls in flight, with the hung calls first and otherwise the oldest first."""
    pending = (call for call in calls if call.outcome == Outcome.PENDING)
    return sorted(pending, key=lambda call: (not call.is_hung, call.time))


def _in_flight(call: Call) -> Line:
    state = Span("▲ hung", Style.WARN) if call.is_hung else badge(call.outcome, "running")
    name = Span(call.tool or call.method, Style.STRONG)
    parts = [[state, GAP, name, Span(f" for {age(call.duration)}")]]
    if call.progress is not None:
        total = "" if call.total is None else f" of {call.total:g}"
        parts.append([Span("at ", Style.MUTED), Span(f"{call.progress:g}{total}")])
    if call.is_hung and call.silent is not None and call.duration - call.silent >= 1:
        parts.append([Span(f"silent for {age(call.silent)}", Style.WARN)])
    if client := call.client:
        place = Span(f" {client_place(client)}".rstrip(), Style.MUTED)
        parts.append([Span(client_name(client), Style.INFO), place])
    elif call.host:
        parts.append([Span(call.host, Style.INFO)])
    return joined(parts)


def _table(calls: Sequence[Call], width: int) -> list[Line]:
    wide = width >= 90
    method = min(max(len("METHOD"), *(len(call.method) for call in calls)), 26) + 2
    tool = max(min(width - method - (54 if wide else 32), 32), 4)
    titles = f"{'TIME':<10}{'METHOD':<{method}}{'TOOL':<{tool}}{'DURATION':>9}  {'OUTCOME':<12}"
    rows = [[Span(f"{titles}GEN   HOST" if wide else titles.rstrip(), Style.MUTED)]]
    return rows + [_finished(call, method, tool, wide) for call in calls]


# A finished call never changes. With 200 calls, the page is ten times slower uncached.
@lru_cache(maxsize=512)
def _finished(call: Call, method: int, tool: int, wide: bool) -> Line:
    """Returns a finished call's row. `method` and `tool` are the widths of those columns."""
    generation = "" if call.generation is None else f"#{call.generation}"
    origin = [Span(f" {generation:<6}", Style.ACCENT), Span(call.host or "", Style.INFO)]
    return [
        Span(f"{clock(call.time)}  ", Style.MUTED),
        *fit([Span(call.method)], method - 1),
        GAP,
        *fit([Span(call.tool or "", Style.STRONG)], tool),
        Span(f"{format_duration(call.duration):>9}  "),
        *fit([badge(call.outcome)], 11),
        *(origin if wide else ()),
    ]


def _summary(traffic: Traffic) -> Line:
    parts = [
        [Span(count(traffic.calls, "call"), Style.STRONG)],
        [Span(f"{traffic.per_minute:.0f}/min")],
        [Span(count(traffic.errors, "error"), Style.WARN if traffic.errors else Style.PLAIN)],
    ]
    for name, seconds in traffic.times:
        parts.append([Span(f"{name} ", Style.MUTED), Span(format_duration(seconds))])
    if traffic.in_flight:
        parts.append([Span(f"{traffic.in_flight} in flight", Style.INFO)])
    return joined(parts)
