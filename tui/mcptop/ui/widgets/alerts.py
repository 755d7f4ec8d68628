"""Builds the banner's alerts, worst first: what is wrong, why, and which keys help."""

from functools import partial

from msgspec import Struct

from mcptop.control.costs import copies_of, offer_to_adopt
from mcptop.control.machine import REAPABLE, Machine
from mcptop.control.older import older_notice, other_warnings
from mcptop.control.status import (
    FAILING,
    LEAKING,
    SILENT,
    BreakerState,
    Cause,
    GenerationState,
    Server,
    ServerState,
)
from mcptop.control.summary import could_not_launch, tripped_in
from mcptop.ui.draw.badges import clock, crash_tally
from mcptop.ui.feed import Readings
from mcptop.ui.tree.servers import AILING, BROKEN, health, is_mildly_ailing
from mcptop.units import count, format_bytes

LEAST_RECOVERY = 3.0
"""A server counts as recovered only after it has been ready for this many seconds."""
RESET = ("c", "reset")
AFTER_CRASHES = (RESET, ("l", "stderr"))
REAPING = (("x", "reap"), ("X", "reap all"))
REMEDIES = {
    SILENT: (("C", "cancel"),),
    FAILING: (("l", "stderr"),),
    LEAKING: (("r", "restart"), ("o", "tools")),
}


class Alert(Struct, frozen=True, kw_only=True):
    subject: str
    what: str
    why: str = ""
    severe: bool = False
    brief: bool = False
    """True if the alert gets only one line, because a tab has the details."""
    keys: tuple[tuple[str, str], ...] = ()
    """Each key that helps, with its label."""
    server: str | None = None
    """The server whose row must be selected for the keys to act."""


def alerts(readings: Readings, machine_in_view: bool) -> list[Alert]:
    """Returns the alerts. The machine's findings come first only while its tab is in view."""
    status = readings.status
    if readings.lost and readings.is_stopped:
        what = f"stopped answering; this is stale data from {clock(status.time)}"
        return [Alert(subject="supervisor", what=what, why=readings.lost, severe=True)]
    if readings.lost:
        what = f"lost. Reconnecting; this is stale data from {clock(status.time)}"
        is_wrapped = any(server.wrapped for server in status.servers)
        starter = "A client" if is_wrapped else "`mcptop serve`"
        why = f"{readings.lost}. {starter} starts one."
        return [Alert(subject="supervisor", what=what, why=why, severe=True)]
    found = [
        Alert(subject="supervisor", what=warning, severe=True)
        for warning in other_warnings(status.supervisor)
    ]
    for server in sorted(status.servers, key=lambda s: (health(s), is_mildly_ailing(s), s.name)):
        found += _server_alerts(server, status.time)
    if older := older_notice(status.supervisor):
        found.append(Alert(subject="supervisor", what=older[0], why=older[1]))
    if readings.scan_problem and readings.machine and machine_in_view:
        what = f"the scan failed; this is stale data from {clock(readings.machine.time)}"
        found.insert(0, Alert(subject="machine", what=what, why=readings.scan_problem))
    elif readings.scan_problem and not readings.machine:
        found.append(Alert(subject="machine", what="the scan failed", why=readings.scan_problem))
    elif readings.machine and readings.machine.findings:
        index = 0 if machine_in_view else len(found)
        found.insert(index, _machine_alert(readings.machine, machine_in_view))
    if readings.machine and readings.machine.unadopted:
        what, why = offer_to_adopt(readings.machine.unadopted)
        found.append(Alert(subject="config", what=what, why=why))
    if readings.machine and machine_in_view:
        found += [Alert(subject="machine", what=note) for note in readings.machine.notes]
    return found


def _server_alerts(server: Server, now: float) -> list[Alert]:
    breaker, state, found = server.breaker, health(server), []
    alert = partial(Alert, subject=server.name, server=server.name)
    tally, why = crash_tally(breaker), ". ".join(filter(None, [breaker.reason, breaker.advice]))
    on_trial = breaker.state == BreakerState.HALF_OPEN
    if state == BROKEN:
        what = f"tripped{tripped_in(server)} after {tally}"
        keys = (RESET,) if could_not_launch(server) else AFTER_CRASHES
        found.append(alert(what=what, why=why, severe=True, keys=keys))
    elif state == AILING and _is_crashing(server) and _has_recovered(server, now):
        what = f"running again{' on trial' if on_trial else ''}, after {tally}"
        found.append(alert(what=what, keys=AFTER_CRASHES))
    elif state == AILING and _is_crashing(server):
        limit = f"; it trips at {breaker.max_crashes}" if breaker.max_crashes else ""
        what = f"on trial after {tally}" if on_trial else tally + limit
        found.append(alert(what=what, why=why, keys=(("p", "pin off"), ("l", "stderr"))))
    # Several instances of one server often have the same warning.
    for text in dict.fromkeys(server.warnings):
        found.append(alert(what=text, keys=_remedies(server, text)))
    return found


def _remedies(server: Server, warning: str) -> tuple[tuple[str, str], ...]:
    """Returns the keys that help with a warning, or else those for all of the server's troubles.

    A supervisor of 0.2.0 does not say which kind a warning is.
    """
    kinds = [
        each.kind for each in server.problems if each.text == warning and each.kind in REMEDIES
    ]
    keys = [key for kind in kinds or server.troubles for key in REMEDIES.get(kind, ())]
    if server.live:
        keys.append(("r", "restart"))
    return tuple(dict.fromkeys(keys))[:2]


def _is_crashing(server: Server) -> bool:
    """True if the server has crashed twice, or once and has not come up again.

    A single crash from which the server has recovered gets no alert. The timeline shows it.
    """
    if server.state in (ServerState.PINNED, ServerState.DISABLED):
        return False
    could_not_start = any(
        latest.cause == Cause.CRASHED and latest.ready is None for latest in server.generations[-1:]
    )
    least_crashes = 1 if server.state == ServerState.BACKOFF or could_not_start else 2
    return server.breaker.crashes >= least_crashes


def _has_recovered(server: Server, now: float) -> bool:
    """True if a generation has been ready since the last crash for long enough.

    Long enough is twice the longest life among the generations whose crashes the breaker counts.
    """
    crashed = [each for each in server.generations if each.cause == Cause.CRASHED]
    lives = [(each.started, each.ended or now) for each in crashed[-server.breaker.crashes :]]
    if not lives:
        return False
    enough = max(LEAST_RECOVERY, *(2 * (ended - started) for started, ended in lives))
    last_crash = max(ended for _, ended in lives)
    ready = (each.ready for each in server.generations if each.state == GenerationState.READY)
    return any(since and since >= last_crash and now - since >= enough for since in ready)


def _machine_alert(machine: Machine, in_view: bool) -> Alert:
    what = count(len(machine.findings), "finding")
    if machine.reclaimable:
        what += f", {format_bytes(machine.reclaimable)} can be reclaimed"
    if not in_view:
        keys = (("2", "show"),)
        why = machine.findings[0].summary
        return Alert(subject="machine", what=what, why=why, brief=True, keys=keys)
    reapable = any(copy.verdict in REAPABLE for copy in copies_of(machine.hosts))
    return Alert(subject="machine", what=what, keys=REAPING if reapable else ())
