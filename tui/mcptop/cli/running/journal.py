"""Implements `mcptop events` and `mcptop logs`, which print what has happened and can follow it."""

import asyncio
import json
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import aclosing

import msgspec

from mcptop import home
from mcptop.control import messages
from mcptop.control.client import ControlClient, NoSupervisor
from mcptop.control.status import Event, EventKind, LogLine

WAIT_POLL = 0.5


def events(args: Namespace) -> int:
    def render(event: Event) -> str:
        return json.dumps(msgspec.to_builtins(event)) if args.json else event_line(event)

    request = messages.GetEvents(server=args.server, follow=args.follow)
    return asyncio.run(_print(args, request, render))


def logs(args: Namespace) -> int:
    request = messages.GetLogs(server=args.server, follow=args.follow)
    return asyncio.run(_print(args, request, _log_line))


def event_line(event: Event) -> str:
    subject = event.server or ("machine" if event.kind == EventKind.FINDING else "supervisor")
    if event.generation is not None:
        subject += f" #{event.generation}"
    return f"{_clock(event.time)}  {event.kind:8}  {subject}: {event.message}"


def _log_line(line: LogLine) -> str:
    return f"{_clock(line.time)}  #{line.generation}  {line.text}"


def _clock(moment: float) -> str:
    return time.strftime("%b %d %H:%M:%S", time.localtime(moment))


async def _print(args: Namespace, request: messages.Request, render: Callable[..., str]) -> int:
    """Prints the items of the supervisor's replies, or the stored items if no supervisor runs.

    With --follow, it waits for a supervisor whenever there is none. Items no newer than the last
    stored one are then skipped, because they have been printed already.
    """
    limit, printed_until = args.lines, None
    is_log = isinstance(request, messages.GetLogs)
    kind: type[messages.Logs | messages.Events] = messages.Logs if is_log else messages.Events

    def show(items: Sequence[Event | LogLine]) -> None:
        nonlocal limit
        if limit is not None:
            items, limit = items[max(len(items) - limit, 0) :], None
        print("".join(f"{render(item)}\n" for item in items), end="", flush=True)

    while True:
        try:
            async with aclosing(ControlClient(args.socket).stream(request, kind)) as replies:
                async for reply in replies:
                    items: Sequence[Event | LogLine]
                    items = reply.lines if isinstance(reply, messages.Logs) else reply.events
                    show([item for item in items if item.time > (printed_until or 0)])
                    if not args.follow:
                        return 0
        except NoSupervisor as error:
            # Another socket may lead to another machine, whose state is not in this one's files.
            if not error.is_absent or args.socket != home.socket_path():
                raise
        if printed_until is None:
            from mcptop.cli import stored

            items = stored.log_lines(args.server) if is_log else stored.events(args.server)
            show(items)
            if not args.follow:
                return 0
            printed_until = max((item.time for item in items), default=0.0)
            print("mcptop: no supervisor is running. Waiting for one.", file=sys.stderr)
        await asyncio.sleep(WAIT_POLL)
