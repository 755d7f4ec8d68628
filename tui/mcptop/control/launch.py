"""Giving the app a supervisor: the one that answers, or one of its own that ends with it."""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from mcptop.config.model import ConfigError
from mcptop.control import messages
from mcptop.control.client import ControlClient, NoSupervisor, RefusedError
from mcptop.process.identity import identify, is_alive
from mcptop.shim.protocol import Refused
from mcptop.shim.starter import start_supervisor

START_PATIENCE = 60.0
EXIT_PATIENCE = 10.0
# The app's own connections may take a moment to be seen closing.
LEAVE_ATTEMPTS, LEAVE_PAUSE = 3, 0.05


@asynccontextmanager
async def embedded(socket: str, config: str | None) -> AsyncIterator[bool]:
    """Yields whether it started the supervisor. Raises ConfigError or NoSupervisor."""
    client = ControlClient(socket)
    config = config and os.path.abspath(os.path.expanduser(config))
    try:
        welcome, started = await client.hello(), False
    except NoSupervisor:
        started = await asyncio.to_thread(_start, socket, config)
        welcome = await client.hello()
    if config and os.path.realpath(config) != os.path.realpath(welcome.config):
        raise ConfigError(
            f"the running supervisor (pid {welcome.pid}) has the config {welcome.config}, "
            f"not {config}. Use `mcptop attach`, or stop it first with `mcptop shutdown`."
        )
    try:
        yield started
    finally:
        with suppress(NoSupervisor):
            await _stop_if_unused(client)


def _start(socket: str, config: str | None) -> bool:
    deadline = time.monotonic() + START_PATIENCE
    try:
        return start_supervisor(
            socket, config or "", dict(os.environb), deadline, for_wrapped=False
        )
    except Refused as refusal:
        raise (ConfigError if refusal.exit_code == 2 else NoSupervisor)(str(refusal)) from None


async def _stop_if_unused(client: ControlClient) -> None:
    welcome = await client.hello()
    identity = identify(welcome.pid)
    for _ in range(LEAVE_ATTEMPTS if welcome.on_demand else 0):
        try:
            await client.ask(messages.Shutdown(if_unused=True), messages.Done)
        except RefusedError:
            await asyncio.sleep(LEAVE_PAUSE)
            continue
        deadline = time.monotonic() + EXIT_PATIENCE
        while identity and is_alive(identity) and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        return
