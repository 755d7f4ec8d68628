"""Keeps the app's data current by reading the supervisor's control socket.

All the data is in one `Readings` value, which the feed replaces at every change before it calls its
subscriber. The status and the census (the scan of the machine for MCP servers) arrive as streams. A
server's stderr and calls are polled, but only after a status suggests that they have changed.
"""

import asyncio
import math
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, suppress
from typing import Any

from msgspec import Struct, field, structs

from mcptop.control import messages
from mcptop.control.client import ControlClient, NoSupervisor, RefusedError, SupervisorStopped
from mcptop.control.crashes import CrashRecord
from mcptop.control.machine import Machine
from mcptop.control.status import (
    Call,
    Cause,
    Event,
    EventKind,
    LogLine,
    Server,
    ServerState,
    Status,
)
from mcptop.ui.recent_samples import SPAN, RecentSamples

REFRESH = 1.5
"""The supervisor sends a status this often. All the intervals here are in seconds."""
SCAN_IN_VIEW = 3.0
SCAN_OUT_OF_VIEW = 30.0
RECONNECT = 0.5
SILENCE = 4 * REFRESH
"""After this long without a status, the data on screen is marked as stale."""
MAX_EVENTS = 1000
MAX_STDERR = 2000
STORED_SPAN = 24 * 3600.0
"""A server that the supervisor no longer lists stays on screen for this long after it last ran."""


Stamp = Callable[[Server, float], object]
"""A stamp maps a server and the time to a value that changes when polling is worthwhile."""


def _log_stamp(server: Server, now: float) -> object:
    return now if server.last_log is None else server.last_log


def _calls_stamp(server: Server, now: float) -> object:
    # The traffic counters leave out list requests and handshakes, so also poll every 30 s.
    return now if server.traffic.in_flight else (server.traffic.calls, server.instances, now // 30)


def _past_stamp(readings: "Readings") -> object:
    """Returns a value that changes when a server crashes, comes or goes, and once an hour."""
    status = readings.status
    crashes = (event.seq for event in reversed(readings.events) if event.kind == EventKind.CRASHED)
    names = [server.name for server in status.servers]
    ends = [
        each.ended
        for s in status.servers
        for each in s.generations[-2:]
        if each.cause == Cause.CRASHED
    ]
    return status.supervisor.pid, next(crashes, None), names, ends, status.time // 3600


def _is_calm(server: Server) -> bool:
    """True if the server's age is the only figure of its row that changes with time alone."""
    is_settled = server.state in (ServerState.RUNNING, ServerState.IDLE, ServerState.SLEEPING)
    return is_settled and not (server.traffic.in_flight or server.warnings)


def _shows_seconds(status: Status) -> bool:
    """True if something began or ended within the last minute, so that its age is in seconds."""
    moments = [status.supervisor.started or 0]
    for server in status.servers:
        moments += (each.ended or each.started for each in server.generations)
        moments += (client.connected or 0 for each in server.instances for client in each.clients)
    return status.time - max(moments) < 60


class Readings(Struct, frozen=True, kw_only=True):
    """Everything that the app has read from the supervisor, as of one moment."""

    status: Status
    lost: str | None = None
    """The reason why `status` is stale, or None while the supervisor answers."""
    is_stopped: bool = False
    """True if the supervisor's process is suspended. `lost` then says how to resume it."""
    events: tuple[Event, ...] = ()
    machine: Machine | None = None
    """The latest census, or None until the first scan has finished."""
    scan_problem: str | None = None
    stderr: dict[str, tuple[LogLine, ...]] = {}
    calls: dict[str, tuple[Call, ...]] = {}
    """Both `stderr` and `calls` are keyed by server, and hold only the server last viewed."""
    samples: RecentSamples = field(default_factory=RecentSamples)
    stored: tuple[Server, ...] = ()
    """These servers ran lately, but the supervisor had stopped listing them when it was asked."""
    crashes: tuple[CrashRecord, ...] = ()
    """These are the stored crashes of all servers, without details, the oldest first."""
    is_past: bool = False
    """True if `status` is of the moment at the time cursor, and not of the present."""
    crash: CrashRecord | None = None
    """This is the whole record of the crash at the time cursor, if the cursor is on a crash."""

    def can_wait_after(self, shown: "Readings") -> bool:
        """True if these readings need not be drawn while `shown` is on screen.

        When nothing is new but the time, the app saves CPU by drawing only every second status, or
        every fourth once no age is shown in seconds.
        """
        now, before = self.status, shown.status
        own_use = {"cpu": before.supervisor.cpu, "memory": before.supervisor.memory}
        return (
            0 < now.time - before.time < (1.5 if _shows_seconds(before) else 3.5) * REFRESH
            and now.servers == before.servers
            and structs.replace(now.supervisor, **own_use) == before.supervisor
            and structs.replace(self, status=before) == shown
            and all(map(_is_calm, now.servers))
        )

    def filled_in_from(self, latest: "Readings") -> "Readings":
        """Returns these readings plus the parts of `latest` that they lack, for a frozen screen."""
        return structs.replace(
            self,
            machine=self.machine or latest.machine,
            stderr=latest.stderr | self.stderr,
            calls=latest.calls | self.calls,
        )


class Feed:
    """Reads from the supervisor. The `follow_*` and `scan` loops reconnect until cancelled."""

    def __init__(self, client: ControlClient, status: Status, under: int | None) -> None:
        self.client = client
        self.under = under
        self.readings = Readings(status=status)
        self.readings.samples.add(status)
        self._on_change: Callable[[], None] = lambda: None
        self._arrived = asyncio.Event()
        self._scan_interval = SCAN_OUT_OF_VIEW
        self._scan_requests: asyncio.Queue[messages.Request] = asyncio.Queue()

    def subscribe(self, on_change: Callable[[], None]) -> None:
        """Makes `on_change` the one function that is called whenever `readings` is replaced."""
        self._on_change = on_change

    async def next_status(self) -> None:
        """Waits until the next status has arrived."""
        await self._arrived.wait()

    async def follow_status(self) -> None:
        while True:
            updates = self.client.stream(messages.Watch(interval=REFRESH), messages.Update)
            try:
                async with aclosing(updates):
                    events: tuple[Event, ...] = ()
                    while True:
                        update = await self._next_update(updates)
                        status, events = update.status, (events + update.events)[-MAX_EVENTS:]
                        if self.readings.lost:
                            # The scan failed because the supervisor was lost, and will be retried.
                            self.readings = structs.replace(self.readings, scan_problem=None)
                        self.readings.samples.add(status)
                        self._publish(status=status, events=events, lost=None, is_stopped=False)
                        self._arrived.set()
                        self._arrived.clear()
            except (NoSupervisor, RefusedError) as error:
                is_stopped = isinstance(error, SupervisorStopped)
                if self.readings.lost is None or self.readings.is_stopped != is_stopped:
                    self._publish(lost=str(error), is_stopped=is_stopped)
            await asyncio.sleep(RECONNECT)

    async def backfill_samples(self) -> None:
        """Fetches the minutes before the app started, once the first frame has been drawn."""
        await asyncio.sleep(REFRESH / 2)
        with suppress(NoSupervisor, RefusedError):
            request = messages.GetTrends(span=SPAN, width=SPAN // 10)
            reply = await self.client.ask(request, messages.Trends)
            self.readings.samples.begin_with(reply.trends, self.readings.status.time)

    async def follow_past(self) -> AsyncIterator[None]:
        """Keeps the crashes and the stored servers current, and yields after each update."""
        while True:
            stamp = _past_stamp(self.readings)
            try:
                crashes = await self._all_crashes()
                request = messages.GetStoredServers(span=STORED_SPAN)
                stored = await self.client.ask(request, messages.StoredServers)
            except NoSupervisor:
                stamp = None
            except RefusedError:
                # An older supervisor, or a history that cannot be read, has no past to show.
                pass
            else:
                self._publish(crashes=crashes, stored=stored.servers)
                yield
            await asyncio.sleep(REFRESH / 2)
            while _past_stamp(self.readings) == stamp:
                await self.next_status()

    def rescan(self, in_view: bool) -> None:
        """Asks for a scan, and then for more: often while the Machine tab is in view, else seldom.

        The stream stays open, since a new census would not know what this one has seen.
        """
        self._scan_interval = SCAN_IN_VIEW if in_view else SCAN_OUT_OF_VIEW
        self._scan_requests.put_nowait(self._scan_request())

    async def follow_scans(self) -> None:
        """Streams the census, and opens the stream again if it fails."""
        # Out of view only the count of findings is needed, which must not delay the first frame.
        pause = REFRESH
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._scan_requests.get(), pause)
            scans = self.client.stream(self._scan_request(), messages.Scan, self._scan_requests)
            try:
                async with aclosing(scans):
                    async for scan in scans:
                        self._publish(machine=scan.machine, scan_problem=None)
            except (NoSupervisor, RefusedError) as error:
                self._publish(scan_problem=str(error))
            pause = SCAN_IN_VIEW if self.readings.lost else self._scan_interval

    def _scan_request(self) -> messages.WatchMachine:
        return messages.WatchMachine(under=self.under, interval=self._scan_interval)

    async def follow_stderr(self, server: str) -> None:
        """Polls a server's stderr. With a stream, a flood of output would flood the app too."""
        lines: tuple[LogLine, ...] = ()
        supervisor = None
        while True:
            if supervisor != self.readings.status.supervisor.pid:
                lines, supervisor = (), self.readings.status.supervisor.pid
            request = messages.GetLogs(server=server, after=lines[-1].seq if lines else 0)
            stamp = self._stamp(server, _log_stamp)
            try:
                reply = await self.client.ask(request, messages.Logs)
                lines = (lines + reply.lines)[-MAX_STDERR:]
            except RefusedError:
                self._publish(stderr={server: lines})
            except NoSupervisor:
                stamp = None
            else:
                if self.readings.stderr.get(server) != lines:
                    self._publish(stderr={server: lines})
            await self._wait_for_change(stamp, server, _log_stamp)

    async def follow_calls(self, server: str) -> None:
        while True:
            stamp = self._stamp(server, _calls_stamp)
            with suppress(NoSupervisor, RefusedError):
                reply = await self.client.ask(messages.GetCalls(server=server), messages.Calls)
                if self.readings.calls.get(server) != reply.calls:
                    self._publish(calls={server: reply.calls})
            await self._wait_for_change(stamp, server, _calls_stamp)

    async def _all_crashes(self) -> tuple[CrashRecord, ...]:
        """Returns every stored crash. A reply has only the latest, so it may take several."""
        reply = await self.client.ask(messages.GetCrashes(), messages.Crashes)
        crashes, total = reply.crashes, reply.total
        while reply.crashes and len(crashes) < total:
            oldest = crashes[0].time
            if known := [crash for crash in self.readings.crashes if crash.time < oldest]:
                return (*known, *crashes)[-total:]
            request = messages.GetCrashes(until=math.nextafter(oldest, 0))
            reply = await self.client.ask(request, messages.Crashes)
            crashes = reply.crashes + crashes
        return crashes

    def _stamp(self, name: str, of: Stamp) -> object:
        status = self.readings.status
        server = next((server for server in status.servers if server.name == name), None)
        return status.supervisor.pid, server and of(server, status.time)

    async def _wait_for_change(self, stamp: object, server: str, of: Stamp) -> None:
        """Waits until the server's stamp differs from `stamp`, so an idle server is not polled."""
        await asyncio.sleep(REFRESH / 2)
        while self._stamp(server, of) == stamp:
            await self.next_status()

    async def _next_update(self, updates: AsyncIterator[messages.Update]) -> messages.Update:
        """Returns the next update, and marks the readings as stale if the wait grows long.

        A supervisor that is suspended or hung keeps its socket open, so no error would tell.
        """
        loop = asyncio.get_running_loop()
        began = loop.time()
        timer: asyncio.TimerHandle

        def check() -> None:
            nonlocal timer
            timer = loop.call_later(RECONNECT, check)
            try:
                self.client.check_not_stopped()
            except SupervisorStopped as error:
                if not self.readings.is_stopped:
                    self._publish(lost=str(error), is_stopped=True)
            else:
                if loop.time() - began >= SILENCE and self.readings.lost is None:
                    self._publish(lost="the supervisor has stopped answering")

        timer = loop.call_later(REFRESH + RECONNECT, check)
        try:
            return await anext(updates)
        finally:
            timer.cancel()

    def _publish(self, **changes: Any) -> None:
        self.readings = structs.replace(self.readings, **changes)
        self._on_change()
