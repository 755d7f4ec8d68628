"""`mcptop events` and `mcptop logs`: what has happened, and with --follow what happens next."""

import asyncio
import json
import time
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import aclosing
from typing import TypeVar

import msgspec

from mcptop.control import messages
from mcptop.control.client import ControlClient
from mcptop.control.status import Event, LogLine

R = TypeVar("R", bound=messages.Reply)


def events(args: Namespace) -> int:
    def lines(reply: messages.Events) -> list[str]:
        if args.json:
            return [json.dumps(msgspec.to_builtins(event)) for event in reply.events]
        return [event_line(event) for event in reply.events]

    request = messages.GetEvents(server=args.server, follow=args.follow)
    return asyncio.run(_print(args, request, messages.Events, lines))


def logs(args: Namespace) -> int:
    request = messages.GetLogs(server=args.server, follow=args.follow)
    return asyncio.run(
        _print(args, request, messages.Logs, lambda reply: [_log_line(x) for x in reply.lines])
    )


def event_line(event: Event) -> str:
    subject = event.server or "supervisor"
    if event.generation is not None:
        subject += f" #{event.generation}"
    return f"{_clock(event.time)}  {event.kind:8}  {subject}: {event.message}"


def _log_line(line: LogLine) -> str:
    return f"{_clock(line.time)}  #{line.generation}  {line.text}"


def _clock(moment: float) -> str:
    return time.strftime("%b %d %H:%M:%S", time.localtime(moment))


async def _print(
    args: Namespace, request: messages.Request, kind: type[R], render: Callable[[R], Sequence[str]]
) -> int:
    limit = args.lines
    async with aclosing(ControlClient(args.socket).stream(request, kind)) as replies:
        async for reply in replies:
            lines = render(reply)
            if limit is not None:
                lines, limit = lines[max(len(lines) - limit, 0) :], None
            print("".join(f"{line}\n" for line in lines), end="", flush=True)
            if not args.follow:
                break
    return 0
