"""Finds or starts the supervisor for the app, and stops it afterwards if nobody else uses it."""

import asyncio
import os
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, suppress

from mcptop.config.model import ConfigError
from mcptop.control import messages
from mcptop.control.client import ControlClient, NoSupervisor, RefusedError, SupervisorStopped
from mcptop.process.system.identity import identify, is_alive
from mcptop.shim.protocol import Refused
from mcptop.shim.starter import start_supervisor

START_TIMEOUT = 60.0
MAX_STARTS = 3
REVIVE_PAUSE = 0.5
EXIT_TIMEOUT = 10.0
# Shutdown is tried again because the supervisor may not yet have seen the app disconnect.
LEAVE_ATTEMPTS, LEAVE_PAUSE = 3, 0.05


@asynccontextmanager
async def embedded(
    socket: str, config: str | None, meanwhile: Callable[[], object] = lambda: None
) -> AsyncIterator[bool]:
    """Keeps a supervisor running during the block, and yields True if it had to start one.

    `meanwhile` is slow work, such as imports, to do while a supervisor starts. Raises ConfigError
    or NoSupervisor.
    """
    client = ControlClient(socket)
    config = config and os.path.abspath(os.path.expanduser(config))
    hold, started = await _hold(client, config, meanwhile)
    try:
        async with aclosing(hold):
            welcome = await client.hello()
            if config and os.path.realpath(config) != os.path.realpath(welcome.config):
                raise ConfigError(
                    f"the running supervisor (pid {welcome.pid}) has the config {welcome.config}, "
                    f"not {config}. Use `mcptop attach`, or stop it first with `mcptop shutdown`."
                )
            reviving = asyncio.create_task(_revive(client, config, hold)) if started else None
            try:
                yield started
            finally:
                if reviving:
                    reviving.cancel()
                    await asyncio.wait([reviving])
    finally:
        with suppress(NoSupervisor):
            await _stop_if_unused(client)


async def _revive(
    client: ControlClient, config: str | None, hold: AsyncGenerator[messages.Done, None]
) -> None:
    """Starts a new supervisor whenever the held one is killed.

    A supervisor that was shut down on purpose has removed its socket, and is not replaced.
    """
    with suppress(NoSupervisor, ConfigError):
        while True:
            async with aclosing(hold):
                with suppress(NoSupervisor):
                    await anext(hold)
            await asyncio.sleep(REVIVE_PAUSE)
            if not os.path.exists(client.path):
                return
            hold, _ = await _hold(client, config, lambda: None)


async def _hold(
    client: ControlClient, config: str | None, meanwhile: Callable[[], object]
) -> tuple[AsyncGenerator[messages.Done, None], bool]:
    """Returns an open `Hold` stream, and whether this call started the supervisor.

    It tries several times, because on a busy machine a new supervisor can exit as unused before it
    is reached.
    """
    starts, started = 0, False
    while True:
        hold = client.stream(messages.Hold(), messages.Done)
        try:
            await anext(hold)
        except NoSupervisor as error:
            starts += 1
            if isinstance(error, SupervisorStopped) or starts > MAX_STARTS:
                raise
        else:
            return hold, started
        start = asyncio.get_running_loop().run_in_executor(None, _start, client.path, config)
        try:
            meanwhile()
        finally:
            started = await start


def _start(socket: str, config: str | None) -> bool:
    deadline = time.monotonic() + START_TIMEOUT
    try:
        return start_supervisor(
            socket, config or "", dict(os.environb), deadline, for_wrapped=False
        )
    except Refused as refusal:
        raise (ConfigError if refusal.exit_code == 2 else NoSupervisor)(str(refusal)) from None


async def _stop_if_unused(client: ControlClient) -> None:
    """Asks an on-demand supervisor to stop if it has no other user, and waits for its exit."""
    welcome = await client.hello()
    if not welcome.on_demand:
        return
    identity = identify(welcome.pid)
    for _ in range(LEAVE_ATTEMPTS):
        try:
            await client.ask(messages.Shutdown(if_unused=True), messages.Done)
        except RefusedError:
            await asyncio.sleep(LEAVE_PAUSE)
            continue
        deadline = time.monotonic() + EXIT_TIMEOUT
        while identity and is_alive(identity) and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        return
