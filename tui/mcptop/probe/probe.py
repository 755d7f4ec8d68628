"""Starts each server once for `check --probe`, and lists its tools with the MCP SDK's client."""

import asyncio
import logging
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import anyio
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp import ClientSession, types
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp.shared.message import SessionMessage
from msgspec import Struct
from msgspec.structs import replace
from pydantic import ValidationError
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from mcptop import __version__, home
from mcptop.config.model import Config, ServerSpec
from mcptop.config.resolve import hidden_values
from mcptop.lifecycle.last_words import MAX_LINE, last_meaningful_line
from mcptop.lifecycle.reasons import Crash
from mcptop.measure.meter import Meter
from mcptop.probe.generation import SURVIVOR_TIMEOUT, ProbeGeneration, contained
from mcptop.redaction import Mask, masked, secret_values
from mcptop.units import format_duration

MAX_PAGES = 100


class Probe(Struct, frozen=True, kw_only=True):
    """Holds the result for one server, as `check --probe --json` prints it."""

    ready: bool = False
    reason: str | None = None
    start_time: float | None = None
    """This is the seconds from the spawn to the end of the handshake."""
    protocol: str | None = None
    tools: tuple[str, ...] | None = None
    processes: int | None = None
    memory: int | None = None
    footprint: int | None = None


def probe_all(config: Config) -> dict[str, Probe]:
    """Returns each enabled server's result by its name, once the servers have been ended."""
    # The SDK logs what servers send, with tracebacks, and that can hold secrets.
    logging.disable(logging.CRITICAL)
    with suppress(OSError):
        # A keeper writes the id of a server's container into the state folder.
        home.make_private(home.state_folder())
    console = Console(stderr=True)
    columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        return asyncio.run(_probe_each(config, bar))


async def _probe_each(config: Config, progress: Progress) -> dict[str, Probe]:
    """Probes the enabled servers concurrently, at most `max_starting` at a time."""
    turns = asyncio.Semaphore(config.settings.max_starting)

    async def take_turn(spec: ServerSpec) -> Probe:
        row = progress.add_task(f"{spec.name}: waiting", total=1, start=False)
        async with turns:
            progress.start_task(row)
            progress.update(row, description=f"{spec.name}: starting")
            probe = await _probe(spec)
        outcome = "ready" if probe.ready else "failed"
        progress.update(row, description=f"{spec.name}: {outcome}", completed=1)
        return probe

    enabled = [spec for spec in config.servers if spec.policy.enabled]
    async with asyncio.TaskGroup() as group:
        tasks = {spec.name: group.create_task(take_turn(spec)) for spec in enabled}
    return {name: task.result() for name, task in tasks.items()}


async def _probe(spec: ServerSpec) -> Probe:
    """Starts one server, questions it and ends it. Secrets are masked in the result."""
    own = hidden_values(spec.definition.argv, spec.definition.env)
    mask = Mask((*spec.secrets, *own, *secret_values((), os.environ)))
    if spec.problem:
        return Probe(reason=mask(spec.problem))
    try:
        async with contained(spec, mask) as generation:
            probe = await _outcome(generation, spec.policy.start_limit)
    except OSError as error:
        return Probe(reason=f"its keeper could not be started: {error.strerror}")
    if generation.stuck:
        return Probe(reason=f"stuck: KILL did not end pid {', '.join(map(str, generation.stuck))}")
    if probe.ready:
        return replace(probe, tools=tuple(map(mask, probe.tools or ())))
    quote = last_meaningful_line(
        generation.stderr,
        by_signal=generation.died_by_signal,
        recent=() if generation.has_exited_silently else None,
    )
    return Probe(reason=Crash(mask(probe.reason or ""), quote).for_user)


async def _outcome(generation: ProbeGeneration, timeout: float | None) -> Probe:
    """Returns the server's answers, or the failure if it ends or times out first."""
    asking = asyncio.create_task(_ask(generation))
    failing = asyncio.create_task(generation.has_failed.wait())
    try:
        await asyncio.wait([asking, failing], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        if asking.done() and (probe := asking.result()):
            return probe
        if not asking.done() and not failing.done():
            return Probe(reason=f"no answer within {format_duration(timeout or 0)} (start_timeout)")
        # A server's stdout closes a moment before its keeper can tell how it ended.
        await asyncio.wait([failing], timeout=SURVIVOR_TIMEOUT)
        return Probe(reason=generation.failure or "it closed its stdout")
    finally:
        asking.cancel()
        failing.cancel()
        await asyncio.wait([asking, failing])


async def _ask(generation: ProbeGeneration) -> Probe | None:
    """Does the handshake, lists the tools and measures the server.

    Returns None if its stdout closes.
    """
    started = time.monotonic()
    async with _session(generation) as session:
        try:
            await _shake_hands(session)
            start_time = time.monotonic() - started
            tools = await _tool_names(session)
        except ConnectionClosedError:
            return None
        except ValidationError as error:
            return Probe(reason=f"its answer is not a valid {error.title}")
        except (MCPError, RuntimeError) as error:
            return Probe(reason=f"it answered with an error: {masked(str(error))[:MAX_LINE]}")
        processes = Meter().measure(generation.pids()).values()
        return Probe(
            ready=True,
            start_time=round(start_time, 3),
            protocol=session.protocol_version,
            tools=tuple(tools),
            processes=len(processes) or None,
            memory=sum(process.memory or 0 for process in processes) or None,
            footprint=sum(process.size or 0 for process in processes) or None,
        )


async def _shake_hands(session: ClientSession) -> None:
    """Tries `initialize` and then `server/discover`, since some servers exit on the latter."""
    try:
        await session.initialize()
    except ConnectionClosedError:
        raise
    except MCPError as refusal:
        try:
            await session.discover()
        except MCPError:
            raise refusal from None


async def _tool_names(session: ClientSession) -> list[str]:
    names: list[str] = []
    if session.server_capabilities is None or session.server_capabilities.tools is None:
        return names
    params = None
    for _ in range(MAX_PAGES):
        page = await session.list_tools(params=params)
        names += [tool.name for tool in page.tools]
        if not page.next_cursor:
            break
        params = types.PaginatedRequestParams(cursor=page.next_cursor)
    return names


@asynccontextmanager
async def _session(generation: ProbeGeneration) -> AsyncIterator[ClientSession]:
    """Opens an SDK session over the server's pipes.

    The SDK's own stdio client would leave the server's child processes behind.
    """
    arriving, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    outgoing, leaving = anyio.create_memory_object_stream[SessionMessage]()
    client = types.Implementation(name="mcptop", version=__version__)
    with arriving, incoming, outgoing, leaving:
        async with asyncio.TaskGroup() as group:
            pumps = [
                group.create_task(_receive(generation.stdout, arriving)),
                group.create_task(_send(leaving, generation.stdin)),
            ]
            async with ClientSession(incoming, outgoing, client_info=client) as session:
                yield session
            for pump in pumps:
                pump.cancel()


async def _receive(
    stdout: asyncio.StreamReader, messages: ObjectSendStream[SessionMessage | Exception]
) -> None:
    async with messages:
        while not stdout.at_eof():
            try:
                message = types.jsonrpc_message_adapter.validate_json(await stdout.readline())
                await messages.send(SessionMessage(message))
            except ValueError:
                continue  # The line is not a message, or is longer than max_message.
            except anyio.BrokenResourceError:
                return


async def _send(
    messages: ObjectReceiveStream[SessionMessage], stdin: asyncio.WriteTransport
) -> None:
    async for item in messages:
        line = item.message.model_dump_json(by_alias=True, exclude_unset=True)
        stdin.write(line.encode() + b"\n")
