"""A glyph, a word and a style for each state, so that colour never has to speak alone.

A state that a newer supervisor invented is shown by its own name.
"""

import os
import time

from mcptop.control.machine import Verdict
from mcptop.control.status import (
    Breaker,
    BreakerState,
    Cause,
    Client,
    EventKind,
    Generation,
    GenerationState,
    Instance,
    OpenEnum,
    Outcome,
    ServerState,
)
from mcptop.ui.draw.line import Line, Span, Style, joined
from mcptop.ui.draw.timeline import Life
from mcptop.units import count, format_duration

LONG_FOLDER = 20

# Keyed by value: a word that two kinds of state share looks the same in both.
LOOKS: dict[str, tuple[str, Style]] = {
    ServerState.STARTING: ("◐", Style.INFO),
    ServerState.RUNNING: ("●", Style.GOOD),
    ServerState.BACKOFF: ("↻", Style.WARN),
    ServerState.TRIPPED: ("✖", Style.ALARM),
    ServerState.PINNED: ("‖", Style.ACCENT),
    ServerState.DISABLED: ("–", Style.MUTED),
    ServerState.IDLE: ("○", Style.MUTED),
    ServerState.SLEEPING: ("◌", Style.MUTED),
    GenerationState.READY: ("●", Style.GOOD),
    GenerationState.DRAINING: ("◑", Style.INFO),
    GenerationState.STOPPING: ("◒", Style.WARN),
    GenerationState.STUCK: ("✖", Style.ALARM),
    GenerationState.ENDED: ("○", Style.MUTED),
    EventKind.STARTED: ("◐", Style.INFO),
    EventKind.CRASHED: ("✕", Style.BAD),
    EventKind.RESET: ("↻", Style.ACCENT),
    EventKind.UNPINNED: ("►", Style.ACCENT),
    EventKind.RELOADED: ("↻", Style.INFO),
    EventKind.KEPT: ("·", Style.INFO),
    EventKind.CHANGED: ("↻", Style.INFO),
    EventKind.WARNING: ("▲", Style.WARN),
    EventKind.FINDING: ("▲", Style.WARN),
    EventKind.REAPED: ("✓", Style.INFO),
    Outcome.PENDING: ("◐", Style.INFO),
    Outcome.OK: ("✓", Style.GOOD),
    Outcome.ERROR: ("▲", Style.WARN),
    Outcome.CANCELLED: ("○", Style.MUTED),
    Outcome.FAILED: ("✖", Style.BAD),
    Verdict.LIVE: ("●", Style.GOOD),
    Verdict.SUPERSEDED: ("▲", Style.WARN),
    Verdict.ORPHAN: ("✖", Style.BAD),
}


def badge(state: OpenEnum, words: str | None = None) -> Span:
    glyph, style = LOOKS.get(state, ("○", Style.MUTED))
    return Span(f"{glyph} {words or state.value}", style)


def breaker_badge(breaker: Breaker) -> Span:
    tally = f"{breaker.crashes}/{breaker.max_crashes or '?'}"
    if breaker.state == BreakerState.OPEN:
        return Span(f"● {tally}", Style.ALARM)
    if breaker.state == BreakerState.CLOSED:
        return Span(f"○ {tally}", Style.WARN if breaker.crashes else Style.MUTED)
    return Span(f"◐ {tally}", Style.WARN)


def crash_tally(breaker: Breaker) -> str:
    """`5 crashes in 11 s`."""
    crashes = count(breaker.crashes, "crash")
    return f"{crashes} in {format_duration(breaker.span)}" if breaker.span else crashes


def is_live(generation: Generation) -> bool:
    return generation.state != GenerationState.ENDED


def life_of(generation: Generation) -> Life:
    crashed = generation.cause == Cause.CRASHED
    return Life(generation.started, generation.ready, generation.ended, crashed)


def story(generation: Generation, now: float) -> Line:
    """What a generation is doing, or how it ended."""
    reason = [Span(generation.reason)] if generation.reason else []
    if is_live(generation):
        state = badge(generation.state)
        since: float | None = generation.started
        if generation.state not in (GenerationState.STARTING, GenerationState.READY):
            if generation.drains_until is None:
                return joined([[state], reason])
            left = Span(f" {age(generation.drains_until - now)} left", Style.WARN)
            return joined([[state, left], reason])
        if generation.unresponsive:
            state, since = Span("▲ unresponsive", Style.WARN), generation.silent_since
        lasted = [] if since is None else [Span(f" {age(now - since)}", Style.MUTED)]
        return joined([[state, *lasted], reason])
    cause = generation.cause or generation.state
    lived = format_duration((generation.ended or now) - generation.started)
    return joined(
        [
            [badge(cause), Span(f" after {lived}", Style.MUTED)],
            reason,
            stragglers(generation),
        ]
    )


def why_awake(instance: Instance | None) -> Line:
    return [Span(instance.awake_because)] if instance and instance.awake_because else []


def why_it_stays(generation: Generation, instance: Instance | None) -> Line:
    """To follow its `story`, which says already that it is starting or ending."""
    return why_awake(instance) if generation.state == GenerationState.READY else []


def stragglers(generation: Generation) -> Line:
    number = generation.stragglers
    return [Span(f"{count(number, 'straggler')} ended", Style.WARN)] if number else []


def client_name(client: Client) -> str:
    return client.host if client.pid is None else f"{client.host}[{client.pid}]"


def client_place(client: Client) -> str:
    """`pts/3 ~/shop`: its terminal, and as much of the end of its folder as fits."""
    folder = client.cwd or ""
    if (home := os.path.expanduser("~")) != "/" and f"{folder}/".startswith(f"{home}/"):
        folder = "~" + folder.removeprefix(home)
    names = folder.split("/")
    while len(folder) > LONG_FOLDER and len(names) > 1:
        names = names[1:]
        folder = "/".join(["…", *names])
    return " ".join(filter(None, (client.terminal, folder)))


def age(seconds: float) -> str:
    """Coarser than a duration, so that a quiet row is seldom repainted."""
    if seconds < 60:
        return f"{max(int(seconds), 0)} s"
    return "1 min" if seconds < 120 else format_duration(seconds)


def clock(moment: float) -> str:
    return time.strftime("%H:%M:%S", time.localtime(moment))


def dated(moment: float) -> str:
    return time.strftime("%b %d %H:%M:%S", time.localtime(moment))
