"""What is wrong now, why, and which key mends it: the banner's content, the worst first."""

from msgspec import Struct

from mcptop.control.machine import REAPABLE, Machine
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
from mcptop.control.summary import older_notice
from mcptop.ui.draw.badges import clock, crash_tally, is_live
from mcptop.ui.feed import Readings
from mcptop.ui.tree.servers import AILING, BROKEN, health, is_bruised
from mcptop.units import count, format_bytes

LEAST_RECOVERY = 3.0
AFTER_CRASHES = (("c", "reset"), ("l", "stderr"))
REAPING = (("x", "reap"), ("X", "reap all"))
MENDS = {
    SILENT: (("C", "cancel"),),
    FAILING: (("l", "stderr"),),
    LEAKING: (("r", "restart"), ("o", "tools")),
}


class Alert(Struct, frozen=True, kw_only=True):
    subject: str
    what: str
    why: str = ""
    grave: bool = False
    brief: bool = False
    """One line is enough, since a tab has the rest."""
    keys: tuple[tuple[str, str], ...] = ()
    server: str | None = None
    """The row that has to be selected for its keys to act."""


def alerts(readings: Readings, machine_in_view: bool) -> list[Alert]:
    status = readings.status
    if readings.lost and readings.is_stopped:
        what = f"stopped answering; this is stale data from {clock(status.time)}"
        return [Alert(subject="supervisor", what=what, why=readings.lost, grave=True)]
    if readings.lost:
        what = f"lost. Reconnecting; this is stale data from {clock(status.time)}"
        why = f"{readings.lost}. `mcptop serve` starts one."
        return [Alert(subject="supervisor", what=what, why=why, grave=True)]
    found = [
        Alert(subject="supervisor", what=what, why=why, grave=True)
        for what, _, why in (warning.partition(": ") for warning in status.supervisor.warnings)
    ]
    for server in sorted(
        status.servers, key=lambda server: (health(server), is_bruised(server), server.name)
    ):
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
    if readings.machine and machine_in_view:
        found += [Alert(subject="machine", what=note) for note in readings.machine.notes]
    return found


def _server_alerts(server: Server, now: float) -> list[Alert]:
    name, breaker, found = server.name, server.breaker, []
    state = health(server)
    if state == BROKEN:
        found.append(
            Alert(
                subject=name,
                what=f"circuit open after {crash_tally(breaker)}",
                why=breaker.reason or "",
                grave=True,
                keys=AFTER_CRASHES,
                server=name,
            )
        )
    elif state == AILING and _is_crashing(server) and _has_recovered(server, now):
        trial = " on trial" if breaker.state == BreakerState.HALF_OPEN else ""
        what = f"running again{trial}, after {crash_tally(breaker)}"
        found.append(Alert(subject=name, what=what, keys=AFTER_CRASHES, server=name))
    elif state == AILING and _is_crashing(server):
        trial = "on trial after " if breaker.state == BreakerState.HALF_OPEN else ""
        limit = f"; the circuit opens at {breaker.max_crashes}" if breaker.max_crashes else ""
        found.append(
            Alert(
                subject=name,
                what=f"{trial}{crash_tally(breaker)}{'' if trial else limit}",
                why=breaker.reason or "",
                keys=(("p", "pin off"), ("l", "stderr")),
                server=name,
            )
        )
    # Copies of one server often have the same warning.
    for text in dict.fromkeys(server.warnings):
        found.append(Alert(subject=name, what=text, keys=_mends(server, text), server=name))
    return found


def _mends(server: Server, warning: str) -> tuple[tuple[str, str], ...]:
    """Returns the keys that mend a warning, or else those for all of the server's troubles.

    A supervisor of 0.2.0 does not say which kind a warning is.
    """
    kinds = [each.kind for each in server.problems if each.text == warning and each.kind in MENDS]
    keys = [key for kind in kinds or server.troubles for key in MENDS.get(kind, ())]
    if any(map(is_live, server.generations)):
        keys.append(("r", "restart"))
    return tuple(dict.fromkeys(keys))[:2]


def _is_crashing(server: Server) -> bool:
    """One crash that has healed is history, which the timeline shows."""
    if server.state in (ServerState.PINNED, ServerState.DISABLED):
        return False
    could_not_start = any(
        latest.cause == Cause.CRASHED and latest.ready is None for latest in server.generations[-1:]
    )
    least_crashes = 1 if server.state == ServerState.BACKOFF or could_not_start else 2
    return server.breaker.crashes >= least_crashes


def _has_recovered(server: Server, now: float) -> bool:
    """Since its last crash, a generation has been ready far longer than those that crashed."""
    crashed = [each for each in server.generations if each.cause == Cause.CRASHED]
    lives = [(each.started, each.ended or now) for each in crashed[-server.breaker.crashes :]]
    if not lives:
        return False
    enough = max(LEAST_RECOVERY, *(2 * (ended - started) for started, ended in lives))
    last_crash = max(ended for _, ended in lives)
    ready = (each.ready for each in server.generations if each.state == GenerationState.READY)
    return any(since and last_crash <= since <= now - enough for since in ready)


def _machine_alert(machine: Machine, in_view: bool) -> Alert:
    what = count(len(machine.findings), "finding")
    if machine.reclaimable:
        what += f", {format_bytes(machine.reclaimable)} can be reclaimed"
    if not in_view:
        keys = (("2", "show"),)
        why = machine.findings[0].summary
        return Alert(subject="machine", what=what, why=why, brief=True, keys=keys)
    reapable = any(
        copy.verdict in REAPABLE
        for host in machine.hosts
        for server in host.servers
        for copy in server.generations
    )
    return Alert(subject="machine", what=what, keys=REAPING if reapable else ())
