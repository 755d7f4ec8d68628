"""Implements `mcptop events` and `mcptop logs`, which print what has happened and can follow it."""

import asyncio
import json
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import aclosing
from typing import TypeVar

import msgspec

from mcptop import home
from mcptop.control import messages
from mcptop.control.client import ControlClient, NoSupervisor
from mcptop.control.status import Event, LogLine

R = TypeVar("R", bound=messages.Reply)
Item = TypeVar("Item", Event, LogLine)

WAIT_POLL = 0.5


def events(args: Namespace) -> int:
    def render(event: Event) -> str:
        return json.dumps(msgspec.to_builtins(event)) if args.json else event_line(event)

    def read_stored() -> Sequence[Event]:
        from mcptop.cli import stored

        return stored.events(args.server)

    request = messages.GetEvents(server=args.server, follow=args.follow)
    return asyncio.run(
        _print(args, request, messages.Events, lambda r: r.events, render, read_stored)
    )


def logs(args: Namespace) -> int:
    def read_stored() -> Sequence[LogLine]:
        from mcptop.cli import stored

        return stored.log_lines(args.server)

    request = messages.GetLogs(server=args.server, follow=args.follow)
    return asyncio.run(
        _print(args, request, messages.Logs, lambda r: r.lines, _log_line, read_stored)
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
    args: Namespace,
    request: messages.Request,
    kind: type[R],
    items_of: Callable[[R], Sequence[Item]],
    render: Callable[[Item], str],
    read_stored: Callable[[], Sequence[Item]],
) -> int:
    """Prints the items of the supervisor's replies, or the stored items if no supervisor runs.

    With --follow, it waits for a supervisor whenever there is none. Items no newer than the last
    stored one are then skipped, because they have been printed already.
    """
    limit, printed_until = args.lines, None

    def show(items: Sequence[Item]) -> None:
        nonlocal limit
        if limit is not None:
            items, limit = items[max(len(items) - limit, 0) :], None
        print("".join(f"{render(item)}\n" for item in items), end="", flush=True)

    while True:
        try:
            async with aclosing(ControlClient(args.socket).stream(request, kind)) as replies:
                async for reply in replies:
                    show([item for item in items_of(reply) if item.time > (printed_until or 0)])
                    if not args.follow:
                        return 0
        except NoSupervisor as error:
            # Another socket may lead to another machine, whose state is not in this one's files.
            if not error.is_absent or args.socket != home.socket_path():
                raise
        if printed_until is None:
            items = read_stored()
            show(items)
            if not args.follow:
                return 0
            printed_until = max((item.time for item in items), default=0.0)
            print("mcptop: no supervisor is running. Waiting for one.", file=sys.stderr)
        await asyncio.sleep(WAIT_POLL)
