"""Everything that the app reads from the control socket, kept current and reconnected."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, suppress
from typing import Any

from msgspec import Struct, field, structs

from mcptop.control import messages
from mcptop.control.client import ControlClient, NoSupervisor, RefusedError, SupervisorStopped
from mcptop.control.machine import Machine
from mcptop.control.status import Call, Event, LogLine, Server, ServerState, Status
from mcptop.ui.recent_samples import SPAN, RecentSamples

REFRESH = 1.5
SCAN_IN_VIEW = 3.0
SCAN_OUT_OF_VIEW = 30.0
RECONNECT = 0.5
SILENCE = 4 * REFRESH
MAX_EVENTS = 1000
MAX_STDERR = 2000


Stamp = Callable[[Server, float], object]
"""Changes whenever the answer to some question about the server may have."""


def _log_stamp(server: Server, now: float) -> object:
    return now if server.last_log is None else server.last_log


def _calls_stamp(server: Server, now: float) -> object:
    # Lists and handshakes are not in the traffic.
    return now if server.traffic.in_flight else (server.traffic.calls, server.instances, now // 30)


def _is_calm(server: Server) -> bool:
    """Nothing of it counts down or up on the screen, but its age."""
    is_settled = server.state in (ServerState.RUNNING, ServerState.IDLE, ServerState.SLEEPING)
    return is_settled and not (server.traffic.in_flight or server.warnings)


class Readings(Struct, frozen=True, kw_only=True):
    status: Status
    lost: str | None = None
    """Why `status` is stale."""
    is_stopped: bool = False
    """The supervisor is still there, and `lost` says how to resume it."""
    events: tuple[Event, ...] = ()
    machine: Machine | None = None
    scan_problem: str | None = None
    stderr: dict[str, tuple[LogLine, ...]] = {}
    calls: dict[str, tuple[Call, ...]] = {}
    """Like `stderr`, by server, and only for the one that was last looked at."""
    samples: RecentSamples = field(default_factory=RecentSamples)

    def can_wait_after(self, shown: "Readings") -> bool:
        """All is calm, and nothing is new but the time: that is drawn at every other refresh."""
        now, before = self.status, shown.status
        own_use = {"cpu": before.supervisor.cpu, "memory": before.supervisor.memory}
        return (
            0 < now.time - before.time < 1.5 * REFRESH
            and now.servers == before.servers
            and structs.replace(now.supervisor, **own_use) == before.supervisor
            and structs.replace(self, status=before) == shown
            and all(map(_is_calm, now.servers))
        )

    def filled_in_from(self, latest: "Readings") -> "Readings":
        """For a frozen screen: all that it has stays, and what it has not yet seen is added."""
        return structs.replace(
            self,
            machine=self.machine or latest.machine,
            stderr=latest.stderr | self.stderr,
            calls=latest.calls | self.calls,
        )


class Feed:
    """Each coroutine runs until it is cancelled, and outlives any number of supervisors."""

    def __init__(self, client: ControlClient, status: Status, under: int | None) -> None:
        self.client = client
        self.under = under
        self.readings = Readings(status=status)
        self.readings.samples.add(status)
        self.on_change: Callable[[], None] = lambda: None
        self._arrived = asyncio.Event()

    async def next_status(self) -> None:
        await self._arrived.wait()

    async def watch(self) -> None:
        while True:
            updates = self.client.stream(messages.Watch(interval=REFRESH), messages.Update)
            try:
                async with aclosing(updates):
                    events: tuple[Event, ...] = ()
                    while True:
                        update = await self._next_update(updates)
                        events = (events + update.events)[-MAX_EVENTS:]
                        if self.readings.lost:
                            # The scan failed with the supervisor, and is about to be tried again.
                            self.readings = structs.replace(self.readings, scan_problem=None)
                        self.readings.samples.add(update.status)
                        self._publish(
                            status=update.status, events=events, lost=None, is_stopped=False
                        )
                        self._arrived.set()
                        self._arrived.clear()
            except (NoSupervisor, RefusedError) as error:
                is_stopped = isinstance(error, SupervisorStopped)
                if self.readings.lost is None or self.readings.is_stopped != is_stopped:
                    self._publish(lost=str(error), is_stopped=is_stopped)
            await asyncio.sleep(RECONNECT)

    async def backfill_samples(self) -> None:
        """Once, and not in competition with the first frame."""
        await asyncio.sleep(REFRESH / 2)
        with suppress(NoSupervisor, RefusedError):
            request = messages.GetTrends(span=SPAN, width=SPAN // 10)
            reply = await self.client.ask(request, messages.Trends)
            self.readings.samples.begin_with(reply.trends, self.readings.status.time)

    async def scan(self, in_view: bool) -> None:
        interval = SCAN_IN_VIEW if in_view else SCAN_OUT_OF_VIEW
        if not in_view:
            # Only the tab's count is wanted, and that must not compete with the first frame.
            await asyncio.sleep(interval if self.readings.machine else REFRESH)
        request = messages.WatchMachine(under=self.under, interval=interval)
        while True:
            try:
                async with aclosing(self.client.stream(request, messages.Scan)) as scans:
                    async for scan in scans:
                        self._publish(machine=scan.machine, scan_problem=None)
            except (NoSupervisor, RefusedError) as error:
                self._publish(scan_problem=str(error))
            await asyncio.sleep(SCAN_IN_VIEW if self.readings.lost else interval)

    async def follow_stderr(self, server: str) -> None:
        """Asks now and then rather than streaming, so that a flood costs no more than a trickle."""
        lines: tuple[LogLine, ...] = ()
        supervisor = None
        while True:
            if supervisor != self.readings.status.supervisor.pid:
                lines, supervisor = (), self.readings.status.supervisor.pid
            request = messages.GetLogs(server=server, after=lines[-1].seq if lines else 0)
            stamp = self._stamp(server, _log_stamp)
            try:
                lines = (lines + (await self.client.ask(request, messages.Logs)).lines)[
                    -MAX_STDERR:
                ]
            except RefusedError:
                self._publish(stderr={server: lines})
            except NoSupervisor:
                stamp = None
            else:
                if self.readings.stderr.get(server) != lines:
                    self._publish(stderr={server: lines})
            await self._until_other(stamp, server, _log_stamp)

    async def follow_calls(self, server: str) -> None:
        while True:
            stamp = self._stamp(server, _calls_stamp)
            with suppress(NoSupervisor, RefusedError):
                reply = await self.client.ask(messages.GetCalls(server=server), messages.Calls)
                if self.readings.calls.get(server) != reply.calls:
                    self._publish(calls={server: reply.calls})
            await self._until_other(stamp, server, _calls_stamp)

    def _stamp(self, name: str, of: Stamp) -> object:
        status = self.readings.status
        server = next((server for server in status.servers if server.name == name), None)
        return status.supervisor.pid, server and of(server, status.time)

    async def _until_other(self, stamp: object, server: str, of: Stamp) -> None:
        """So that nothing is asked about an idle server."""
        await asyncio.sleep(REFRESH / 2)
        while self._stamp(server, of) == stamp:
            await self.next_status()

    async def _next_update(self, updates: AsyncIterator[messages.Update]) -> messages.Update:
        """A supervisor that is stopped or wedged keeps its socket open, so silence counts too."""
        loop = asyncio.get_running_loop()
        began = loop.time()
        timer: asyncio.TimerHandle

        def look() -> None:
            nonlocal timer
            timer = loop.call_later(RECONNECT, look)
            try:
                self.client.check_not_stopped()
            except SupervisorStopped as error:
                if not self.readings.is_stopped:
                    self._publish(lost=str(error), is_stopped=True)
            else:
                if loop.time() - began >= SILENCE and self.readings.lost is None:
                    self._publish(lost="the supervisor has stopped answering")

        timer = loop.call_later(REFRESH + RECONNECT, look)
        try:
            return await anext(updates)
        finally:
            timer.cancel()

    def _publish(self, **changes: Any) -> None:
        self.readings = structs.replace(self.readings, **changes)
        self.on_change()
