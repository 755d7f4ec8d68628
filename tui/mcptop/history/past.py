"""Reads crash records from the history, and rebuilds the servers as they were at a past moment.

Every crash has a row in `generations`, also in a file from a release before crash records. The
latest crashes have their details in `crashes` too. A crash happens a little before its generation
has ended, so where the details give its time, that time counts as the generation's end.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from mcptop.control import status
from mcptop.control.crashes import CrashRecord
from mcptop.control.history_messages import Point
from mcptop.control.status import BreakerState, Cause, EventKind, GenerationState, ServerState
from mcptop.history import schema
from mcptop.history.reader import LATEST_GENERATIONS, Reader
from mcptop.lifecycle.policy import Policy

_SWITCHES = (EventKind.TRIPPED, EventKind.RESET, EventKind.PINNED, EventKind.UNPINNED)
_TRIP_LAG = 10.0
"""The event of a trip comes at most this many seconds after the record of its crash."""
_NO_CRASHES = "(SELECT 0 AS server, 0 AS started, 0 AS number, 0 AS time, '' AS record WHERE 0)"
"""This stands in for the table `crashes` in an older file, which only a writer may change."""
_CRASH_WINDOW = Policy().crash_window or 0.0
"""The history does not store a server's policy, so past crashes are counted by the default."""


class _Row(NamedTuple):
    """Holds a generation as it was at a moment, with the host that held it."""

    generation: status.Generation
    host: str | None
    folder: str | None


def crashes(
    history: Reader,
    *,
    server: str | None = None,
    generation: int | None = None,
    since: float = 0.0,
    until: float | None = None,
    most: int | None = None,
    detailed: bool = True,
) -> tuple[list[CrashRecord], int]:
    """Returns the `most` latest crashes that match, oldest first, and how many match in all."""
    # A plain equality lets SQLite go straight to one server's rows.
    of_server = "?4 IS NULL" if server is None else "servers.name = ?4"
    rows = history.execute(
        "SELECT servers.name, number, coalesce(c.time, ended, g.time) AS crashed, reason, started, "
        f"host, folder, {'record' if detailed else 'NULL'} FROM {_joined(history)} "
        "JOIN servers ON servers.id = g.server WHERE cause = ?1 AND crashed >= ?2 "
        f"AND crashed <= coalesce(?3, crashed) AND {of_server} "
        "AND number = coalesce(?5, number) ORDER BY crashed",
        (Cause.CRASHED.value, since, until, server, generation),
    ).fetchall()
    records = []
    for name, number, time, reason, started, host, folder, stored in rows[-(most or 0) :]:
        if stored:
            record = msgspec.json.decode(stored, type=CrashRecord)
        else:
            record = CrashRecord(server=name, generation=number, time=time, reason=reason or "")
        records.append(replace(record, started=started, host=host, cwd=folder))
    return records, len(rows)


def earliest(history: Reader) -> float | None:
    """Returns the time from which the history has every generation, or None if it has none.

    Generations are thinned by their end, and can go long before their server's figures do. Figures
    from before a server's oldest generation show that this has happened.
    """
    [[is_thinned]] = history.execute(
        "SELECT count(*) FROM servers WHERE (SELECT min(time) + ?1 FROM points WHERE step = ?1 AND "
        "server = id AND processes) < coalesce((SELECT min(started) FROM generations "
        "WHERE server = id), ?2)",
        (schema.TIERS[-1][0], math.inf),
    )
    query = f"SELECT min({'time' if is_thinned else 'started'}) FROM generations"
    first: float | None = history.execute(query).fetchone()[0]
    return first


def servers_at(
    history: Reader, moment: float, span: float, now: float, live_since: float
) -> list[status.Server]:
    """Returns each server that ran in the `span` seconds up to `moment`, as it was then.

    A stored generation that has no end and started before `live_since` belonged to a supervisor
    that was killed, and counts as ended when it was last seen.
    """
    switches = _switches_at(history, moment)
    servers = []
    for name, server in history.servers.items():
        if rows := _generations_at(history, server, moment, span, live_since):
            servers.append(_server_at(history, name, rows, switches[name], moment, now))
    return servers


def _switches_at(history: Reader, moment: float) -> defaultdict[str, dict[str, float]]:
    """Returns for each server the latest time of each kind of event in _SWITCHES.

    A trip is stored just after the crash that caused it, but holds from that crash on.
    """
    switches = defaultdict[str, dict[str, float]](dict)
    for name, kind, time in history.execute(
        "SELECT server, kind, max(time) FROM events AS e WHERE kind IN (?1, ?2, ?3, ?4) "
        "AND time <= ?5 + ?6 AND (time <= ?5 OR kind = ?1 AND EXISTS (SELECT 1 FROM servers "
        f"JOIN {_crash_table(history)} AS c ON c.server = id WHERE name = e.server "
        "AND number = e.generation AND c.time BETWEEN ?5 - ?6 AND ?5)) GROUP BY server, kind",
        (*map(str, _SWITCHES), moment, _TRIP_LAG),
    ):
        switches[name][kind] = time
    return switches


def _crash_table(history: Reader) -> str:
    return "crashes" if history.has_crashes else _NO_CRASHES


def _joined(history: Reader) -> str:
    table = _crash_table(history)
    return f"generations AS g LEFT JOIN {table} AS c USING (server, started, number)"


def _generations_at(
    history: Reader, server: int, moment: float, span: float, live_since: float
) -> list[_Row]:
    """Returns the generations that were alive at `moment` and the latest ended ones, by number."""
    found = history.execute(
        "SELECT number, started, coalesce(c.time, ended, CASE WHEN started < ?4 THEN g.time END) "
        "AS until, ended, cause, reason, host, folder, peak_footprint, peak_fds, peak_processes, "
        f"last_footprint, last_fds, last_processes FROM {_joined(history)} "
        "WHERE server = ?1 AND started <= ?2 AND coalesce(until, ?2) >= ?2 - ?3 "
        "ORDER BY until IS NOT NULL, until DESC",
        (server, moment, span, live_since),
    )
    rows, ended_count = [], 0
    for number, started, until, ended, cause, reason, host, folder, *levels in found:
        # The history does not store when a generation became ready. With no such time, the
        # generation would count as one that never finished starting.
        generation = status.Generation(
            number=number,
            instance=number,
            state=GenerationState.READY,
            started=started,
            ready=started,
        )
        if until is not None and until <= moment:
            ended_count += 1
            if ended_count > LATEST_GENERATIONS:
                break
            if ended is None and cause != Cause.CRASHED:
                cause, reason = Cause.SHUTDOWN, schema.KILLED_SUPERVISOR
            generation = replace(
                generation,
                state=GenerationState.ENDED,
                ended=until,
                cause=cause and Cause(cause),
                reason=reason,
                peak=_usage(*levels[:3]),
                last=_usage(*levels[3:]),
            )
        rows.append(_Row(generation, host, folder))
    return sorted(rows, key=lambda row: row.generation.number)


def _usage(footprint: int | None, fds: int, processes: int) -> status.Usage | None:
    if footprint is None:
        return None
    return status.Usage(footprint=footprint, fds=fds, processes=processes)


def _server_at(
    history: Reader,
    name: str,
    rows: Sequence[_Row],
    switches: dict[str, float],
    moment: float,
    now: float,
) -> status.Server:
    """Describes one server. `switches` has the latest time of each kind of event in _SWITCHES."""
    alive = [row for row in rows if row.generation.ended is None]
    whole = history.point_at(name, None, moment, now) if alive else None
    generations = []
    for generation, _, _ in rows:
        if generation.ended is None:
            # Single generations' points are thinned sooner than those of the whole server.
            own = history.point_at(name, generation.number, moment, now)
            point = own or (whole if len(alive) == 1 else None)
            generations.append(replace(generation, last=_usage_at(point)))
        else:
            generations.append(generation)
    breaker = _breaker_at(generations, switches, moment)
    state = ServerState.RUNNING if alive else ServerState.IDLE
    if switches.get(EventKind.PINNED, 0) > switches.get(EventKind.UNPINNED, 0):
        state = ServerState.PINNED
    elif breaker.state is BreakerState.OPEN:
        state = ServerState.TRIPPED
    per_minute = 0.0
    if whole is not None:
        seconds = min(schema.step_for(now - moment), now - whole.time)
        per_minute = round(whole.calls * 60 / max(seconds, schema.FINEST), 1)
    return status.Server(
        name=name,
        state=state,
        breaker=breaker,
        instances=tuple(map(_instance, alive)),
        generations=tuple(generations),
        wrapped=rows[-1].folder is not None,
        traffic=status.Traffic(per_minute=per_minute),
    )


def _usage_at(point: Point | None) -> status.Usage | None:
    if point is None or not point.processes:
        return None
    return status.Usage(
        footprint=point.footprint, fds=point.fds, processes=point.processes, cpu=point.cpu
    )


def _instance(row: _Row) -> status.Instance:
    """Returns an instance for a live generation. The history does not store instances' ids."""
    return status.Instance(
        id=row.generation.instance,
        shared=row.folder is None,
        state=ServerState.RUNNING,
        clients=(status.Client(host=row.host, pid=None, cwd=row.folder),) if row.host else (),
        cwd=row.folder,
    )


def _breaker_at(
    generations: Sequence[status.Generation], switches: dict[str, float], moment: float
) -> status.Breaker:
    """Works out the breaker from the latest trip, the latest reset and the crashes since."""
    tripped, reset = switches.get(EventKind.TRIPPED, 0), switches.get(EventKind.RESET, 0)
    later = [each for each in generations if each.started > tripped]
    # A release up to 0.2.0 stored no resets, but a later run that did not crash implies one.
    is_open = tripped > reset and all(each.cause is Cause.CRASHED for each in later)
    counted_from = max(reset, (tripped if is_open else moment) - _CRASH_WINDOW)
    crashed = [
        each
        for each in generations
        if each.cause is Cause.CRASHED and (each.ended or 0) > counted_from
    ]
    return status.Breaker(
        state=BreakerState.OPEN if is_open else BreakerState.CLOSED,
        crashes=len(crashed),
        reason=crashed[-1].reason if crashed else None,
    )
