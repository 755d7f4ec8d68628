"""The Timeline pane, which draws each run of a server as a lane on a shared time axis.

A generation is one spawn by mcptop, and a host is another program that launches MCP servers.

A run is a generation of a supervised server, or a copy that a host started by itself.
"""

from collections.abc import Sequence

from msgspec import Struct

from mcptop.control.machine import Copy, EndedCopy
from mcptop.control.status import BreakerState, Cause, Generation, Server, ServerState
from mcptop.control.summary import ON_TRIAL, is_asleep
from mcptop.ui.draw.badges import (
    age,
    badge,
    clock,
    crash_tally,
    describe,
    life_of,
    stragglers,
    why_awake_if_ready,
)
from mcptop.ui.draw.line import WIDE_GAP, Line, Span, Style, fit, flow, joined, spread
from mcptop.ui.draw.timeline import Axis, Life, lane
from mcptop.ui.panes.page import Page
from mcptop.units import count, format_duration

MAX_LANES = 200
LEAST_AXIS = 17
"""The axis needs this many cells for the times at its two ends."""


class Lane(Struct, frozen=True):
    """One run: its label, its bar on the time axis, and the words that say what became of it."""

    label: Span
    life: Life
    words: Line
    whole: bool = False
    """True if the words wrap instead of being cut."""


def generation_lanes(server: Server, selected: int | None, now: float, width: int) -> Page:
    """Returns a supervised server's page, with generation `selected` highlighted."""
    generations = server.generations[-MAX_LANES:]
    # A reason that repeats is spelt out in full only the last time.
    last_with = {generation.reason: generation.number for generation in generations}
    instances = {instance.id: instance for instance in server.instances}
    lanes = [
        Lane(
            Span(f"#{each.number}", Style.CHIP if each.number == selected else Style.ACCENT),
            life_of(each),
            joined([_outcome(each, now), why_awake_if_ready(each, instances.get(each.instance))]),
            whole=last_with[each.reason] == each.number,
        )
        for each in generations
    ]
    warnings = [[Span(f"▲ {warning}", Style.WARN)] for warning in dict.fromkeys(server.warnings)]
    if not lanes:
        when = "" if server.state != ServerState.IDLE else " It starts when a client asks for it."
        when = " It starts at its first call." if is_asleep(server) else when
        unborn = [Span(f"No generation has started.{when}", Style.MUTED)]
        return Page([_breaker(server, now), *warnings, unborn, [Span(server.command or "")]])
    return _chart(lanes, _breaker(server, now), warnings, now, width)


def copy_lanes(
    copies: Sequence[Copy], ended: Sequence[EndedCopy], looping: bool, now: float, width: int
) -> Page:
    """Returns the page for a host's copies. With `looping`, their ends are drawn as crashes."""
    lanes: list[Lane] = []
    for gone in ended[-MAX_LANES:]:
        life = Life(gone.started, gone.started, gone.ended, looping)
        words = f"○ ended after {format_duration(gone.ended - gone.started)}"
        lanes.append(Lane(Span(str(gone.pid), Style.ACCENT), life, [Span(words, Style.MUTED)]))
    for copy in sorted(copies, key=lambda copy: copy.started or now)[-MAX_LANES:]:
        started = copy.started or now
        state = [badge(copy.verdict), Span(f" {age(now - started)}", Style.MUTED)]
        lanes.append(Lane(Span(str(copy.pid), Style.ACCENT), Life(started, started), state))
    lanes.sort(key=lambda entry: entry.life.started)
    summary = f"{len(copies):,} alive, {len(ended):,} ended"
    if len(lanes) < len(copies) + len(ended):
        summary += f"; the latest {len(lanes)}:"
    return _chart(lanes, [Span(summary, Style.MUTED)], [], now, width)


def _outcome(generation: Generation, now: float) -> Line:
    """Returns what became of a generation. A crash is put briefly, since the lane marks it too."""
    if generation.cause != Cause.CRASHED or generation.ended is None or not generation.reason:
        return describe(generation, now)
    lived = Span(f"✕ {format_duration(generation.ended - generation.started):<6} ", Style.BAD)
    return [lived, *joined([[Span(generation.reason)], stragglers(generation)])]


def _chart(lanes: list[Lane], summary: Line, notes: list[Line], now: float, width: int) -> Page:
    lives = [each.life for each in lanes]
    label_width = max((len(each.label.text) for each in lanes), default=0) + 1
    axis = Axis.covering(lives, now, max(width // (4 if width < 130 else 3), LEAST_AXIS))
    ends = [life.ended for life in lives if life.ended is not None]
    last = clock(max(ends)) if ends and len(ends) == len(lives) else "now"
    times = [Span(clock(axis.start), Style.MUTED)], [Span(last, Style.MUTED)]
    scale = spread(*times, axis.width, Span("╌", Style.FAINT))
    margin = label_width + axis.width + 2
    body: list[Line] = []
    for each in lanes:
        first, *rest = flow(each.words, width - margin, 2) if each.whole else [each.words]
        body.append([*fit([each.label], label_width), *lane([each.life], axis), WIDE_GAP, *first])
        body += [[Span(" " * margin), *line] for line in rest]
    head = [[Span(" " * label_width), *scale, WIDE_GAP, *summary]]
    return Page([*body, *notes], head, from_end=True)


def _breaker(server: Server, now: float) -> Line:
    """Returns the state of the server's circuit breaker in words."""
    breaker = server.breaker
    if breaker.state == BreakerState.CLOSED:
        style = Style.WARN if breaker.crashes else Style.MUTED
        limit = f", trips at {breaker.max_crashes}" if breaker.max_crashes else ""
        return [Span(f"breaker ok: {count(breaker.crashes, 'crash')}{limit}", style)]
    if breaker.state != BreakerState.OPEN:
        return [Span(f"◐ {ON_TRIAL}: {crash_tally(breaker)}", Style.WARN)]
    parts = [[Span(f"✖ tripped: {crash_tally(breaker)}", Style.ALARM)]]
    if breaker.retry_at is not None:
        wait = breaker.retry_at - now
        trial = f"cooldown {age(wait)}" if wait >= 1 else "trial on next call"
        parts.append([Span(trial, Style.MUTED)])
    return joined(parts)
