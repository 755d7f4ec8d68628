"""Answers the app's requests about history.db. The file is read in a thread."""

import asyncio
import os
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from mcptop.control import messages, status
from mcptop.control.history_messages import ServerTools, Trend, columns
from mcptop.control.messages import Refusal, Refused, Reply
from mcptop.history import past, reader
from mcptop.history.phrases import clock
from mcptop.history.reader import Reader
from mcptop.history.report import write_report
from mcptop.history.report_present import Present
from mcptop.history.schema import step_for
from mcptop.redaction import masked
from mcptop.supervisor.control.calls import tools_in_flight
from mcptop.supervisor.control.status import describe
from mcptop.supervisor.isolation import isolated
from mcptop.supervisor.monitor.recorder import SAVE_EVERY
from mcptop.supervisor.supervisor import Supervisor

T = TypeVar("T")
Question = (
    messages.GetHistory
    | messages.GetTrends
    | messages.GetCrashes
    | messages.GetStoredServers
    | messages.GetMoment
    | messages.GetTools
    | messages.GetReport
)

LONGEST_SPAN = 3650 * 86400.0
MAX_WIDTH = 500
MAX_CRASHES = 500


async def answer(supervisor: Supervisor, request: Question) -> Reply:
    if fault := _fault_in(request):
        return Refused(code=Refusal.MALFORMED, message=fault)
    try:
        match request:
            case messages.GetHistory():
                return await _history(supervisor, request)
            case messages.GetTrends():
                trends, _ = await _read(supervisor, partial(_trends, request), request.until)
                return messages.Trends(trends=trends)
            case messages.GetCrashes():
                return await _crashes(supervisor, request)
            case messages.GetStoredServers():
                return await _stored_servers(supervisor, request.span)
            case messages.GetMoment():
                return await _moment(supervisor, request)
            case messages.GetTools():
                tools, notice = await _read(supervisor, partial(_tools, request.server))
                server = supervisor.registry.servers.get(request.server)
                in_flight = await tools_in_flight(server) if server else ()
                return messages.ToolList(tools=tools, notice=notice, in_flight=in_flight)
            case messages.GetReport():
                return await _report(supervisor, request)
    except reader.Unreadable as error:
        return Refused(code=Refusal.FAILED, message=masked(str(error)))
    except OSError as error:
        return Refused(code=Refusal.FAILED, message=f"cannot read the history: {error.strerror}")


def _fault_in(request: Question) -> str | None:
    """Says which of a request's numbers is out of range, or returns None."""
    if not 1 <= getattr(request, "span", 1) <= LONGEST_SPAN:
        return "a span is from a second to ten years"
    if not 1 <= getattr(request, "width", 1) <= MAX_WIDTH:
        return f"a width is from 1 to {MAX_WIDTH}"
    if not 0 <= (getattr(request, "generation", None) or 0) < 2**63:
        return "no generation has such a number"
    if any((getattr(request, field, None) or 0) < 0 for field in ("time", "until")):
        return "a time is in seconds since 1970"
    return None


async def _read(
    supervisor: Supervisor, question: Callable[[Reader], T], until: float | None = None
) -> tuple[T, str | None]:
    """Returns what `question` reads from the history, with any warning.

    The history is saved first, unless the question ends at a time `until` that is saved already.
    """
    if until is None or until > time.time() - 2 * SAVE_EVERY:
        with isolated():
            await supervisor.recorder.save()
    folder = os.path.dirname(supervisor.store.path)
    found, warning = await asyncio.to_thread(reader.read, folder, question, is_live=True)
    return found, warning or supervisor.recorder.notice or None


def _period(request: messages.GetHistory | messages.GetTrends) -> tuple[int, float, float, float]:
    """Returns the step, start and end of the period that was asked for, and the present time."""
    now = time.time()
    until = now if request.until is None else min(request.until, now)
    return step_for(now - until + request.span), until - request.span, until, now


async def _history(supervisor: Supervisor, request: messages.GetHistory) -> messages.Past:
    def ask(history: Reader) -> messages.Past:
        step, since, until, now = _period(request)
        name, generation = request.server, request.generation
        if name not in history.servers:
            return messages.Past(since=since, until=until, step=step)
        marks = history.marks(name, since)
        return messages.Past(
            since=since,
            until=until,
            step=step,
            points=tuple(history.points(name, generation, step, since, until, now)),
            marks=tuple(m for m in marks if m.time <= until and generation in (None, m.generation)),
        )

    found, notice = await _read(supervisor, ask, request.until)
    return replace(found, notice=notice)


def _trends(request: messages.GetTrends, history: Reader) -> dict[str, Trend]:
    step, since, until, now = _period(request)
    trends = {}
    for name in history.servers:
        if points := history.points(name, None, step, since, until, now):
            figures = Trend.__struct_fields__
            trends[name] = Trend(
                *(tuple(columns(points, each, since, until, request.width)) for each in figures)
            )
    return trends


async def _crashes(supervisor: Supervisor, request: messages.GetCrashes) -> messages.Crashes:
    ask = partial(
        past.crashes,
        server=request.server,
        generation=request.generation,
        since=request.since,
        until=request.until,
        most=MAX_CRASHES,
        detailed=request.generation is not None,
    )
    (records, total), notice = await _read(supervisor, ask, request.until)
    return messages.Crashes(crashes=tuple(records), total=total, notice=notice)


async def _stored_servers(supervisor: Supervisor, span: float) -> messages.StoredServers:
    def ask(history: Reader) -> list[status.Server]:
        now = time.time()
        return past.servers_at(history, now, span, now, live_since=now)

    servers, notice = await _read(supervisor, ask)
    # A server that is pinned or tripped now is in the registry, so each of these is idle.
    closed = status.BreakerState.CLOSED
    stored = tuple(
        replace(each, state=status.ServerState.IDLE, breaker=replace(each.breaker, state=closed))
        for each in servers
        if each.name not in supervisor.registry.servers
    )
    return messages.StoredServers(servers=stored, notice=notice)


async def _moment(supervisor: Supervisor, request: messages.GetMoment) -> messages.Moment:
    started = supervisor.started
    own = status.Supervisor(pid=os.getpid(), fds=status.Fds(), started=started, has_past=True)

    def ask(history: Reader) -> messages.Moment:
        now = time.time()
        moment = min(request.time, now)
        servers = past.servers_at(history, moment, request.span, now, live_since=started)
        return messages.Moment(
            status=status.Status(time=moment, supervisor=own, servers=tuple(servers)),
            step=step_for(now - moment),
            earliest=past.earliest(history),
        )

    found, notice = await _read(supervisor, ask, request.time)
    if found.earliest is not None and request.time < found.earliest:
        notice = notice or f"the history has every generation only from {clock(found.earliest)} on"
    return replace(found, notice=notice)


def _tools(name: str, history: Reader) -> ServerTools:
    if name not in history.servers:
        return ServerTools(name=name, definition_bytes=None, tools=[])
    return history.tools([name]).servers[0]


async def _report(supervisor: Supervisor, request: messages.GetReport) -> Reply:
    if request.server is not None:
        supervisor.registry.check_known(request.server)
    present = Present(await describe(supervisor, 0), request.unsupervised)
    write = partial(write_report, period=request.span, server=request.server, present=present)
    text, _ = await _read(supervisor, write)
    return messages.Report(text=text)
