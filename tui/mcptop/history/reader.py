"""Reads `history.db`, whether or not a supervisor is writing it.

Figures are stored at several resolutions, the tiers of `schema.py`. A query uses the finest tier
that reaches back far enough. A row holds the highest and the last figures of one step of time, and
a step in which nothing changed has no row. So where the last figures differ from the highest, the
reader adds a resting point, with the last figures and no CPU, for the gap that follows.
"""

import math
import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec

from mcptop.control.history_messages import Leaves, Mark, Point, ServerTools, Tool
from mcptop.control.status import Cause
from mcptop.history import schema
from mcptop.history.figures import History, Level, PastEvent, PastGeneration, ServerHistory, Tools
from mcptop.history.logbook import MAX_TOOLS
from mcptop.history.rows import SESSIONS
from mcptop.history.schema import KILOBYTE, TIERS
from mcptop.lifecycle.problems import EventDetail

T = TypeVar("T")
_Level = tuple[int, int, int, int | None]
"""A level is kilobytes, fds, processes and copies. Only unsupervised servers have copies."""

LATEST_GENERATIONS = 20
LATEST_MARKS = 1000
LOCK_TIMEOUT = 10.0
SHORTEST_ZOOM = 120.0
_GENERATION = """number, started, ended, cause, reason, host, folder, calls, errors, time,
    peak_footprint, peak_fds, peak_processes, last_footprint, last_fds, last_processes"""


class Unreadable(Exception):
    """The history cannot be read. The message names the file and the cause."""


class Reader:
    """Answers queries from an open history. `servers` maps supervised servers' names to row ids."""

    def __init__(self, database: sqlite3.Connection, *, is_live: bool) -> None:
        """`is_live` says that a supervisor runs. If none does, every server counts as ended."""
        self.execute = database.execute
        self._is_live = is_live
        query = "SELECT name, id FROM servers ORDER BY name"
        self.servers: dict[str, int] = dict(self.execute(query))
        self._fd_type = "fd_type" if schema.has_column(database, "tools", "fd_type") else "NULL"
        self._detail = "detail" if schema.has_column(database, "events", "detail") else "NULL"
        self.has_crashes = schema.has_column(database, "crashes", "record")
        self._holdings: dict[str, list[tuple[int, str, str]]] = {}
        if schema.has_column(database, "holdings", "id"):
            query = "SELECT name, id, host, folder FROM holdings ORDER BY name, host, folder"
            for name, number, host, folder in self.execute(query):
                self._holdings.setdefault(name, []).append((number, host, folder))

    @property
    def unsupervised(self) -> list[str]:
        """Returns the names of the servers that hosts have run without mcptop."""
        return list(self._holdings)

    def unsupervised_named(self, asked: str | None) -> list[str]:
        """Returns the unsupervised server that was asked for, or all of them for None.

        Agent sessions contain those servers, so their totals come only when asked for by name.
        """
        if asked is None:
            return [name for name in self._holdings if name != SESSIONS]
        return [asked] if asked in self._holdings else []

    def history(
        self,
        names: Sequence[str],
        now: float,
        period: float,
        generation: int | None = None,
        unsupervised: Sequence[str] = (),
    ) -> History:
        """Returns the figures of the named servers, or of one generation, for the last `period`.

        Each name in `unsupervised` adds an entry for every host and folder that ran that server.
        """
        step = schema.step_for(period)
        since, servers = now - period, []
        for name in names:
            server = self.servers[name]
            points = self.points(name, generation, step, since, now, now)
            [last_call] = self.execute("SELECT last_call FROM servers WHERE id = ?", (server,))
            generations = self._generations(
                server, since, "started", LATEST_GENERATIONS, generation
            )
            servers.append(
                ServerHistory(
                    name=name,
                    calls=sum(point.calls for point in points),
                    errors=sum(point.errors for point in points),
                    last_call=last_call[0],
                    peak_footprint=max((point.footprint for point in points), default=0) or None,
                    peak_fds=max((point.fds for point in points), default=0) or None,
                    points=points,
                    generations=generations[::-1],
                    crashes=self._crash_times(server, since, generation),
                )
            )
        for name in unsupervised:
            servers += self._unsupervised_history(name, step, since, now)
        return History(since=since, step=step, servers=servers)

    def _crash_times(self, server: int, since: float, generation: int | None) -> tuple[float, ...]:
        rows = self.execute(
            "SELECT coalesce(ended, time) AS crashed FROM generations WHERE server = ? "
            "AND cause = ? AND crashed >= ? AND number = coalesce(?, number) ORDER BY crashed",
            (server, Cause.CRASHED.value, since, generation),
        )
        return tuple(time for (time,) in rows)

    def first_start(self, name: str) -> float | None:
        """Returns when the server's oldest generation on record started."""
        query = "SELECT min(started) FROM generations WHERE server = ?"
        started: float | None = self.execute(query, (self.servers[name],)).fetchone()[0]
        return started

    def points(
        self, name: str, generation: int | None, step: int, since: float, until: float, now: float
    ) -> list[Point]:
        """Returns the points of a server, or of one of its generations, from `since` to `until`."""
        source = f"points WHERE server = {self.servers[name]:d}"
        if generation is not None:
            source = f"generation_{source} AND generation = {generation:d}"
        return self._points(source, step, since, now, until=until if until < now else math.inf)

    def point_at(
        self, name: str, generation: int | None, moment: float, now: float
    ) -> Point | None:
        """Returns the finest point that covers `moment`, or None if nothing is known of it."""
        points = self.points(name, generation, schema.step_for(now - moment), moment, moment, now)
        return points[-1] if points else None

    def _unsupervised_history(
        self, name: str, step: int, since: float, now: float
    ) -> Iterator[ServerHistory]:
        """Yields an unsupervised server's figures, for each host and folder that ran it."""
        for number, host, folder in self._holdings[name]:
            source = f"holding_points WHERE server = {number:d}"
            points = self._points(source, step, since, now, has_copies=True)
            if not any(point.copies for point in points):
                continue
            query = f"SELECT max(leaked) FROM {source} AND step = ? AND time > ?"
            [[leaked]] = self.execute(query, (step, since - step))
            first = next(point for point in points if point.copies)
            query = f"SELECT first_copies, first_kb * {KILOBYTE} FROM {source} AND first_copies"
            row = self.execute(f"{query} AND step = ? AND time = ?", (step, first.time)).fetchone()
            first_copies, first_footprint = row or (first.copies, first.footprint)
            yield ServerHistory(
                name=name,
                calls=0,
                errors=0,
                last_call=None,
                peak_footprint=max(point.footprint for point in points) or None,
                peak_fds=max(point.fds for point in points) or None,
                points=points,
                generations=[],
                host=host,
                cwd=folder or None,
                first_copies=first_copies,
                first_footprint=first_footprint or None,
                peak_copies=max(point.copies or 0 for point in points),
                peak_leaked=leaked or 0,
            )

    def zoomed(
        self,
        names: Sequence[str],
        now: float,
        period: float,
        generation: int | None = None,
        unsupervised: Sequence[str] = (),
    ) -> History:
        """Returns what `history` does, in finer steps if only the period's end has any figures."""
        while True:
            past = self.history(names, now, period, generation, unsupervised)
            starts = [server.points[0].time for server in past.servers if server.points]
            filled = max(now - min(starts, default=past.since), SHORTEST_ZOOM)
            if 2 * filled > period:
                return past
            period = filled

    def largest_generation(self, name: str, since: float, figure: str) -> PastGeneration | None:
        """Returns the generation with the highest peak of `figure`, a field of `Level`."""
        return next(iter(self._generations(self.servers[name], since, f"peak_{figure}", 1)), None)

    def generation(self, name: str, number: int) -> PastGeneration | None:
        return next(iter(self._generations(self.servers[name], 0, "started", 1, number)), None)

    def marks(self, name: str, since: float) -> list[Mark]:
        """Returns the latest crashes and sleeps, limited apart so neither crowds out the other."""
        query = (
            "SELECT ended, number FROM generations WHERE server = ? AND cause = ? AND ended >= ? "
            f"ORDER BY ended DESC LIMIT {LATEST_MARKS}"
        )
        marks = [
            Mark(ended, cause, number)
            for cause in (Cause.CRASHED, Cause.SLEPT)
            for ended, number in self.execute(query, (self.servers[name], cause.value, since))
        ]
        return sorted(marks, key=lambda mark: mark.time)

    def tools(self, names: Sequence[str]) -> Tools:
        query = (
            "SELECT name, calls, errors, last_call, durations, definition_bytes, leaves_fds, "
            f"leaves_memory, leaves_processes, {self._fd_type} FROM tools WHERE server = ? "
            "ORDER BY calls DESC, name"
        )
        servers = []
        for name in names:
            server = (self.servers[name],)
            [[size]] = self.execute("SELECT definition_bytes FROM servers WHERE id = ?", server)
            tools = [_tool(row) for row in self.execute(query, server)]
            gap = _why_incomplete(size, tools)
            servers.append(
                ServerTools(name=name, definition_bytes=size, tools=tools, incomplete=gap)
            )
        return Tools(servers=servers)

    def events(self, since: float) -> list[PastEvent]:
        query = f"SELECT time, server, generation, kind, message, {self._detail} FROM events"
        rows = self.execute(f"{query} WHERE time >= ? ORDER BY time", (since,))
        decode = msgspec.json.Decoder(EventDetail).decode
        return [
            PastEvent(time, server, generation, kind, message, detail and decode(detail))
            for time, server, generation, kind, message, detail in rows
        ]

    def _points(
        self,
        source: str,
        step: int,
        since: float,
        now: float,
        *,
        until: float = math.inf,
        has_copies: bool = False,
    ) -> list[Point]:
        """Returns the points of `source`, a table with a WHERE clause, with gaps filled."""
        highest = f"footprint_kb, fds, processes, {'copies' if has_copies else 'NULL'}"
        last = f"last_kb, last_fds, last_processes, {'last_copies' if has_copies else 'NULL'}"
        nothing: _Level = (0, 0, 0, 0 if has_copies else None)
        start = int(since // step * step)
        rows = self.execute(
            f"SELECT {highest}, {last}, time, cpu_ms, calls, errors FROM {source} "
            "AND step = ? AND time >= ? AND time <= ? ORDER BY time",
            (step, start, until),
        ).fetchall()
        points: list[Point] = []
        resting = self._level_before(f"{last} FROM {source}", step, start) or nothing
        # `shown` is the level of the latest point, and `resting` the level at which its step ended.
        shown, gap_from = nothing, start
        for row in rows:
            kb, fds, processes, copies, _, _, _, _, time, cpu_ms, calls, errors = row
            if time > gap_from and (resting != shown or (points and points[-1].cpu)):
                points.append(_resting(gap_from, resting))
            cpu = round(cpu_ms / 10 / max(min(step, now - time), schema.FINEST), 1)
            points.append(Point(time, kb * KILOBYTE, fds, cpu, processes, calls, errors, copies))
            # A row begins with four figures for its step, then the same four for the gap after it.
            shown, resting = row[:4], row[4:8]
            gap_from = time + step
        resting = resting if self._is_live else nothing
        if gap_from <= min(now, until) and (resting != shown or (points and points[-1].cpu)):
            points.append(_resting(gap_from, resting))
        return points

    def _level_before(self, selection: str, step: int, start: int) -> _Level | None:
        """Returns the last level before `start`, from the finest tier that still has a row."""
        query = f"SELECT {selection} AND step = ? AND time <= ? ORDER BY time DESC LIMIT 1"
        coarser_steps = [each for each, _ in TIERS if each >= step]
        for coarser in coarser_steps:
            for kb, fds, processes, copies in self.execute(query, (coarser, start - coarser)):
                return kb, fds, processes, copies
        return None

    def _generations(
        self, server: int, since: float, order: str, limit: int, number: int | None = None
    ) -> list[PastGeneration]:
        """Returns the generations that were alive after `since`, by the column `order`, highest
        first.
        """
        rows = self.execute(
            f"SELECT {_GENERATION} FROM generations WHERE server = ?1 AND (time >= ?2 OR "
            f"(ended IS NULL AND ?3)) AND number = coalesce(?4, number) "
            f"ORDER BY {order} DESC LIMIT ?5",
            (server, since, self._is_live, number, limit),
        )
        return list(map(self._generation, rows))

    def _generation(self, row: Sequence[Any]) -> PastGeneration:
        number, started, ended, cause, reason, host, cwd, calls, errors, seen, *levels = row
        if ended is None and not self._is_live:
            ended = seen
            if cause != Cause.CRASHED:
                cause, reason = "shutdown", schema.KILLED_SUPERVISOR
        peak, last = (None if None in part else Level(*part) for part in (levels[:3], levels[3:]))
        return PastGeneration(
            number, started, ended, cause, reason, host, cwd, calls, errors, peak, last
        )


def _why_incomplete(list_bytes: int | None, tools: Sequence[Tool]) -> str | None:
    """Says why the stored tools may be fewer than the server's, or returns None."""
    sizes = [tool.definition_bytes for tool in tools if tool.definition_bytes is not None]
    if len(sizes) >= MAX_TOOLS:
        return f"only a list's first {MAX_TOOLS:,} tools are recorded, so it may have more"
    if sum(sizes) < (list_bytes or 0):
        return "some of its tools were dropped to keep the history small"
    return None


def _resting(time: int, level: _Level) -> Point:
    kb, fds, processes, copies = level
    return Point(time, kb * KILOBYTE, fds, 0.0, processes, 0, 0, copies)


def _tool(row: Sequence[Any]) -> Tool:
    """Builds a Tool from a row of the `tools` table."""
    name, calls, errors, last_call, stored, size, fds, memory, processes, fd_type = row
    durations = sorted(schema.durations_of(stored))
    return Tool(
        name=name,
        calls=calls,
        errors=errors,
        last_call=last_call,
        latency_p50=round(durations[len(durations) // 2], 6) if durations else None,
        definition_bytes=size,
        leaves=Leaves(fds, None if memory is None else round(memory), processes),
        fd_type=fd_type,
    )


def read(folder: str, question: Callable[[Reader], T], *, is_live: bool) -> tuple[T, str | None]:
    """Calls `question` with a Reader of the history in `folder`. Raises Unreadable.

    Returns the answer, and a warning if the file was damaged and its spare copy was read instead. A
    missing or new file is read as an empty history.
    """
    path, warning = os.path.join(folder, schema.FILE_NAME), None
    spare = path + schema.SPARE_SUFFIX
    for source in (path, spare):
        # Whoever deletes the file means its spare too, so a missing file ends the search.
        if not os.path.exists(source):
            break
        # The file is opened for writing, since a write cut short by SIGKILL must be rolled back.
        address = f"file:{quote(os.fsencode(source))}?mode=rw"
        try:
            with closing(sqlite3.connect(address, timeout=LOCK_TIMEOUT, uri=True)) as database:
                database.execute("BEGIN")
                if schema.version_of(database):
                    answer = question(Reader(database, is_live=is_live))
                    if warning:
                        warning += " This is from its older spare copy."
                    return answer, warning
                if os.path.exists(spare):
                    raise sqlite3.DatabaseError("it is empty")
        except (sqlite3.Error, ValueError, TypeError, schema.NewerFile) as error:
            # ValueError and TypeError mean damage too: a row has a value of the wrong type.
            if not schema.is_damage(error) and not isinstance(error, ValueError | TypeError):
                raise Unreadable(f"cannot read {source}: {error}") from None
            warning = warning or f"{path} is damaged ({error})."
    if warning:
        raise Unreadable(f"{warning} It has no sound spare. The next supervisor begins a new one.")
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(schema.TABLES)
        return question(Reader(database, is_live=is_live)), None
