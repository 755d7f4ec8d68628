"""Short descriptions of states, generations, clients and times, which many rows and panes share.

A badge is a state's glyph and name in the state's style, so colour is never the only signal. A
state that only a newer supervisor knows is shown by its own name. A generation is one spawn of a
server.
"""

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
    Server,
    ServerState,
)
from mcptop.control.summary import ASLEEP
from mcptop.ui.draw.line import Line, Span, Style, joined
from mcptop.ui.draw.timeline import Life
from mcptop.units import count, format_duration, format_folder

LONG_FOLDER = 20

# These enums are strings, so a name that two of them share has one entry and one look.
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
    """Returns the state's glyph, followed by `words` or else by the state's name."""
    glyph, style = LOOKS.get(state, ("○", Style.MUTED))
    name = ASLEEP if state == ServerState.SLEEPING else state.value
    return Span(f"{glyph} {words or name}", style)


def breaker_badge(server: Server) -> Span:
    """Returns the crashes that the server's breaker counts against its limit, or a quiet `ok`."""
    breaker = server.breaker
    is_tripped = breaker.state == BreakerState.OPEN
    if is_tripped and server.state != ServerState.TRIPPED:
        # Healthy generations run on, so the row's state does not tell of the breaker.
        return Span(ServerState.TRIPPED.value, Style.ALARM)
    if breaker.state == BreakerState.CLOSED and not breaker.crashes:
        return Span("ok", Style.MUTED)
    # Failed trials count beyond the limit. The banner has the full number.
    limit = breaker.max_crashes
    tally = f"{min(breaker.crashes, limit)}/{limit}" if limit else breaker.crashes
    return Span(f"✕ {tally}", Style.ALARM if is_tripped else Style.WARN)


def crash_tally(breaker: Breaker) -> str:
    """Returns text such as `5 crashes in 11 s`."""
    crashes = count(breaker.crashes, "crash")
    return f"{crashes} in {format_duration(breaker.span)}" if breaker.span else crashes


def is_live(generation: Generation) -> bool:
    return generation.state != GenerationState.ENDED


def life_of(generation: Generation) -> Life:
    crashed = generation.cause == Cause.CRASHED
    return Life(generation.started, generation.ready, generation.ended, crashed)


def describe(generation: Generation, now: float) -> Line:
    """Returns what a generation is doing and for how long, or how it ended."""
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
            word = "hung call" if generation.only_call_is_hung else "unresponsive"
            state, since = Span(f"▲ {word}", Style.WARN), generation.silent_since
        lasted = [] if since is None else [Span(f" {age(now - since)}", Style.MUTED)]
        return joined([[state, *lasted], reason])
    cause = generation.cause or generation.state
    lived = format_duration((generation.ended or now) - generation.started)
    ending = [badge(cause), Span(f" after {lived}", Style.MUTED)]
    return joined([ending, reason, stragglers(generation)])


def why_awake(instance: Instance | None) -> Line:
    """Returns the supervisor's reason for not putting the instance to sleep, if there is one."""
    return [Span(instance.awake_because)] if instance and instance.awake_because else []


def why_awake_if_ready(generation: Generation, instance: Instance | None) -> Line:
    """Returns why a ready generation is not put to sleep. Other states need no reason."""
    return why_awake(instance) if generation.state == GenerationState.READY else []


def stragglers(generation: Generation) -> Line:
    """Returns how many processes had to be ended after the generation's main process, if any."""
    number = generation.stragglers
    return [Span(f"{count(number, 'straggler')} ended", Style.WARN)] if number else []


def client_name(client: Client) -> str:
    return client.host if client.pid is None else f"{client.host}[{client.pid}]"


def client_place(client: Client) -> str:
    """Returns a client's terminal and the end of its folder, such as `pts/3 ~/shop`."""
    folder = format_folder(client.cwd or "")
    names = folder.split("/")
    while len(folder) > LONG_FOLDER and len(names) > 1:
        names = names[1:]
        folder = "/".join(["…", *names])
    return " ".join(filter(None, (client.terminal, folder)))


def age(seconds: float) -> str:
    """Formats seconds more coarsely than `format_duration`, so an idle row is seldom repainted."""
    if seconds < 60:
        return f"{max(int(seconds), 0)} s"
    return "1 min" if seconds < 120 else format_duration(seconds)


def clock(moment: float) -> str:
    return time.strftime("%H:%M:%S", time.localtime(moment))


def dated(moment: float) -> str:
    return time.strftime("%b %d %H:%M:%S", time.localtime(moment))
