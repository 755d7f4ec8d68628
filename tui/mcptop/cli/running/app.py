"""Implements `mcptop` and `mcptop attach`, which both open the app."""

import asyncio
import importlib
import os
from argparse import Namespace
from functools import partial

from mcptop.cli.errors import BAD_USAGE, CommandError
from mcptop.control.client import ControlClient


def embed(args: Namespace) -> int:
    """Opens the app, and starts a supervisor for it if none is running."""
    require_terminal("`mcptop status` and `mcptop doctor` print the same as text or JSON.")
    return asyncio.run(_embed(args))


def attach(args: Namespace) -> int:
    """Opens the app on a supervisor that is already running."""
    # A missing supervisor is reported first, because the `status` advised below would fail too.
    asyncio.run(ControlClient(args.socket, read_only=args.read_only).hello())
    require_terminal("`mcptop status` prints the same as text or JSON.")
    from mcptop.ui import app

    return asyncio.run(app.run(args.socket, read_only=args.read_only, under=args.under))


def require_terminal(advice: str) -> None:
    """Raises CommandError, ending in `advice`, unless the app can draw on this terminal."""
    for fd, name in ((1, "stdout"), (0, "stdin")):
        if not os.isatty(fd):
            raise CommandError(
                f"the app needs a terminal, and {name} is not one. {advice}", BAD_USAGE
            )
    if os.environ.get("TERM") == "dumb":
        raise CommandError(f"the app cannot draw on a terminal with TERM=dumb. {advice}", BAD_USAGE)


async def _embed(args: Namespace) -> int:
    from mcptop.control import launch

    load_app = partial(importlib.import_module, "mcptop.ui.app")
    async with launch.embedded(args.socket, args.config, load_app) as started:
        from mcptop.ui import app

        return await app.run(args.socket, embedded=started, under=args.under)
