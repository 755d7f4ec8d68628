"""Implements `mcptop demo`, which plays the scenarios in the app or, with --headless, as text."""

import asyncio
import signal
from argparse import Namespace
from collections.abc import Coroutine
from contextlib import aclosing
from typing import Any

from mcptop.cli.errors import BAD_USAGE, FAILED, CommandError
from mcptop.cli.running.app import require_terminal
from mcptop.cli.running.journal import event_line
from mcptop.control import messages
from mcptop.control.client import ControlClient
from mcptop.demo.show import OUTCOME_TIMEOUT, SCENARIOS, Show, playing

APP_LIFETIME = 8 * 3600
"""The demo's processes end themselves after this many seconds, even if the app is left open."""


def demo(args: Namespace) -> int:
    if args.list:
        width = max(map(len, SCENARIOS))
        for name, scenario in SCENARIOS.items():
            print(f"{name:{width}}  {scenario.summary}")
        return 0
    if args.scenario is not None and args.scenario not in SCENARIOS:
        raise CommandError(
            f"there is no scenario {args.scenario!r}. Choose from: {', '.join(SCENARIOS)}.",
            BAD_USAGE,
        )
    names = [args.scenario] if args.scenario else list(SCENARIOS)
    if not args.headless:
        require_terminal("`mcptop demo --headless` prints what happens as text.")
    return asyncio.run(_until_signalled(_headless(names) if args.headless else _in_app(names)))


async def _until_signalled(work: Coroutine[Any, Any, int]) -> int:
    """Runs `work`, and cancels it on TERM or HUP so that it cleans up before the exit."""
    task = asyncio.create_task(work)
    received: list[int] = []

    def stop(signum: int) -> None:
        received.append(signum)
        task.cancel()

    for signum in (signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(signum, stop, signum)
    try:
        return await task
    except asyncio.CancelledError:
        if not received:
            raise
        return 128 + received[0]


async def _in_app(names: list[str]) -> int:
    from mcptop.ui import app

    async with playing(names, lifetime=APP_LIFETIME) as show:
        await show.until_a_server_shows()
        return await app.run(show.socket, embedded=True, under=show.under, hint=show.tip)


async def _headless(names: list[str]) -> int:
    """Prints events until every scenario has an outcome, and returns 0 if all were as expected."""
    async with playing(names) as show:
        printing = asyncio.create_task(_print_events(show))
        outcomes = asyncio.create_task(asyncio.wait(show.outcomes.values()))
        await asyncio.wait([printing, outcomes], return_when=asyncio.FIRST_COMPLETED)
        outcomes.cancel()
        if not printing.cancel():
            printing.result()  # Printing can only have ended by an error, which this raises.
        print()
        seen = [_report(name, outcome) for name, outcome in show.outcomes.items()]
    return 0 if all(seen) else FAILED


async def _print_events(show: Show) -> None:
    request = messages.GetEvents(follow=True)
    async with aclosing(ControlClient(show.socket).stream(request, messages.Events)) as replies:
        async for reply in replies:
            for event in reply.events:
                print(event_line(event), flush=True)


def _report(name: str, outcome: asyncio.Task[str]) -> bool:
    """Prints a scenario's outcome, and returns True if it was the expected one."""
    match outcome.exception():
        case None:
            print(f"seen      {name}: {outcome.result()}")
            return True
        case TimeoutError():
            print(f"not seen  {name}: waited {OUTCOME_TIMEOUT:.0f} s")
        case error:
            print(f"not seen  {name}: {error}")
    return False
