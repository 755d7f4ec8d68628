"""Answers the app's requests about history.db. The file is read in a thread."""

import asyncio
import os
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from mcptop.control import messages
from mcptop.control.history_messages import ServerTools, Trend, columns
from mcptop.control.messages import Refusal, Refused, Reply
from mcptop.history import reader
from mcptop.history.reader import Reader
from mcptop.history.report import write_report
from mcptop.history.report_present import Present
from mcptop.redaction import masked
from mcptop.supervisor.control.calls import tools_in_flight
from mcptop.supervisor.control.status import describe
from mcptop.supervisor.isolation import isolated
from mcptop.supervisor.supervisor import Supervisor

T = TypeVar("T")
Question = messages.GetHistory | messages.GetTrends | messages.GetTools | messages.GetReport

LONGEST_SPAN = 3650 * 86400.0
MAX_WIDTH = 500


async def answer(supervisor: Supervisor, request: Question) -> Reply:
    if not isinstance(request, messages.GetTools) and not 1 <= request.span <= LONGEST_SPAN:
        return Refused(code=Refusal.MALFORMED, message="a span is from a second to ten years")
    try:
        match request:
            case messages.GetHistory():
                return await _history(supervisor, request)
            case messages.GetTrends() if 1 <= request.width <= MAX_WIDTH:
                trends, _ = await _read(supervisor, partial(_trends, request))
                return messages.Trends(trends=trends)
            case messages.GetTrends():
                return Refused(code=Refusal.MALFORMED, message=f"a width is from 1 to {MAX_WIDTH}")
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


async def _read(supervisor: Supervisor, question: Callable[[Reader], T]) -> tuple[T, str | None]:
    """Saves the history, and returns what `question` reads from it, with any warning."""
    with isolated():
        await supervisor.recorder.save()
    folder = os.path.dirname(supervisor.store.path)
    found, warning = await asyncio.to_thread(reader.read, folder, question, is_live=True)
    return found, warning or supervisor.recorder.notice or None


async def _history(supervisor: Supervisor, request: messages.GetHistory) -> messages.Past:
    def ask(history: Reader) -> messages.Past:
        now, names = time.time(), history.servers.keys() & {request.server}
        past = history.history(list(names), now, request.span, request.generation)
        marks = [mark for name in names for mark in history.marks(name, past.since)]
        return messages.Past(
            since=past.since,
            until=now,
            step=past.step,
            points=tuple(point for server in past.servers for point in server.points),
            marks=tuple(mark for mark in marks if request.generation in (None, mark.generation)),
        )

    past, notice = await _read(supervisor, ask)
    return replace(past, notice=notice)


def _trends(request: messages.GetTrends, history: Reader) -> dict[str, Trend]:
    now = time.time()
    past = history.history(list(history.servers), now, request.span)
    return {
        server.name: Trend(
            *(
                tuple(columns(server.points, figure, past.since, now, request.width))
                for figure in Trend.__struct_fields__
            )
        )
        for server in past.servers
        if server.points
    }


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
