"""Scans for other hosts' servers at the config's `scan` interval, and records the results.

A host is a program that launches MCP servers itself, such as an editor.

The scan runs in a worker process, so that neither its time nor its memory is the supervisor's. The
worker stays between scans: starting one costs more than many scans, and only a series of scans
shows a crash loop, or that an orphan once had a host. The worker starts at the first scan, works
only on request, and exits when its socket closes.
"""

import asyncio
import socket
import sys
import time
from collections.abc import Callable

import msgspec

from mcptop.config.model import DEFAULT_SCAN, Settings
from mcptop.control.status import EventKind
from mcptop.history.holdings import HoldingTracker
from mcptop.history.rows import CensusRows
from mcptop.lifecycle.problems import ProblemKind
from mcptop.supervisor.generations.children import Child, Children
from mcptop.supervisor.guard.messages import ScanRequest, ScanResult, ScanSummary
from mcptop.supervisor.state.journal import Journal
from mcptop.supervisor.state.problems import Problems
from mcptop.supervisor.tasks import Tasks

WORKER = "mcptop.supervisor.guard.worker"
SCAN_TIMEOUT = 120.0
CLOSE_TIMEOUT = 15.0
"""An ending supervisor waits this long for a scan that may be reaping, so as to record it."""
MIN_PAUSE = 0.2
REST_PER_SCAN = 4
"""The pause is at least this many times a scan's CPU time, whatever `scan` says."""
MAX_LINE = 2**20
CANNOT_REAP = 'reap_orphans ends nothing while scan is "off"'


class Guard:
    """Schedules the scans, and passes their events to the journal and their figures to `record`."""

    def __init__(
        self,
        under: int | None,
        config: str,
        children: Children,
        journal: Journal,
        problems: Problems,
        tasks: Tasks,
        record: Callable[[CensusRows], None],
        has_bad_config: Callable[[], bool],
    ) -> None:
        self.survey: ScanSummary | None = None
        """This has the latest scan's figures, or is None if that scan failed."""
        self.scanned_at: float | None = None
        self.scans = self.failures = self.reaped = 0
        self._under = under
        self._config = config
        self._journal = journal
        self._problems = problems
        self._tasks = tasks
        self._record = record
        self._has_bad_config = has_bad_config
        self._worker = _Worker(children)
        self._holdings = HoldingTracker()
        self._settings = Settings(scan=None)
        self._timer: asyncio.TimerHandle | None = None
        self._scanning: asyncio.Task[None] | None = None

    def apply(self, settings: Settings) -> None:
        """Takes over new settings, which may start, stop or reschedule the scans."""
        before, self._settings = self._settings, settings
        if self._scanning is None and settings.scan_interval != before.scan_interval:
            self._schedule(at_most=DEFAULT_SCAN)
        if settings.scan_interval is None:
            self._set_problem(None if settings.reap_orphans is None else CANNOT_REAP)
        elif before.scan_interval is None:
            self._set_problem(None)

    async def close(self) -> None:
        may_be_reaping = self._settings.reap_orphans is not None
        self._settings = msgspec.structs.replace(self._settings, scan=None)
        if (running := self._scanning) is not None:
            await asyncio.wait([running], timeout=CLOSE_TIMEOUT if may_be_reaping else 0)
            running.cancel()
            await asyncio.wait([running])
        self._schedule()

    def _schedule(self, at_least: float = 0, at_most: float = float("inf")) -> None:
        """Sets the timer for the next scan, or dismisses the worker if scanning is off."""
        if self._timer is not None:
            self._timer.cancel()
        if (interval := self._settings.scan_interval) is None:
            self._worker.dismiss()
            self.survey = None
            for census in self._holdings.close(time.time()):
                self._record(census)
        else:
            pause = max(min(interval, at_most), at_least, MIN_PAUSE)
            self._timer = asyncio.get_running_loop().call_later(pause, self._begin)

    def _begin(self) -> None:
        self._scanning = self._tasks.start(self._scan())

    async def _scan(self) -> None:
        rest = 0.0
        try:
            # Nothing is reaped while the config is bad, since the edit may spare a daemon or turn
            # reaping off.
            reap_after = None if self._has_bad_config() else self._settings.reap_orphans
            result = await self._worker.ask(ScanRequest(self._under, self._config, reap_after))
            rest = REST_PER_SCAN * result.cpu_seconds
            self._record_result(result)
        finally:
            self._scanning = None
            self._schedule(at_least=rest)

    def _record_result(self, result: ScanResult) -> None:
        now = time.time()
        self.survey = result.survey
        self.scans += 1
        if result.survey is None:
            self.failures += 1
        else:
            seconds, self.scanned_at = max(now - (self.scanned_at or now), 0), now
            holdings = [*result.survey.holdings, *result.survey.sessions]
            if census := self._holdings.update(now, seconds, holdings):
                self._record(census)
        for event in result.news:
            self.reaped += event.kind is EventKind.REAPED
            alert = self._may_alert and event.needs_a_person
            self._journal.record(event.kind, event.message, event.server, alert=alert)
        if self._settings.scan_interval is not None:
            self._set_problem(result.problem)

    @property
    def _may_alert(self) -> bool:
        """True if the user has set `scan`.

        Otherwise an `on_alert` that was written for supervised servers would get alerts that
        its author did not expect.
        """
        return self._settings.scan is not msgspec.UNSET

    def _set_problem(self, problem: str | None) -> None:
        # A run of failures is recorded once, although their words may differ.
        self._problems.set(ProblemKind.SCAN, problem, alerts=self._may_alert)


class _Worker:
    """Owns the worker process and the socket to it."""

    def __init__(self, children: Children) -> None:
        self._children = children
        self._child: Child | None = None
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def ask(self, request: ScanRequest) -> ScanResult:
        """Returns the result of one scan.

        A worker that fails is ended, and the next scan starts another.
        """
        try:
            async with asyncio.timeout(SCAN_TIMEOUT):
                reader, writer = self._streams = self._streams or await self._start()
                writer.write(msgspec.json.encode(request) + b"\n")
                if line := await reader.readline():
                    return msgspec.json.decode(line, type=ScanResult)
                cause = "its process has ended"
        except asyncio.CancelledError:
            self._kill()
            raise
        except TimeoutError:
            cause = f"it took over {SCAN_TIMEOUT:.0f} s"
        except ConnectionError:
            cause = "its process has ended"
        except OSError as error:
            cause = f"its process cannot be started: {error.strerror}"
        except ValueError:
            cause = "its answer cannot be read"
        self._kill()
        return ScanResult(problem=f"the scan failed: {cause}")

    async def _start(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        if self._child is not None:
            # No second worker is started beside one that is stuck, as on a dead mount.
            await self._child.exited.wait()
        ours, theirs = socket.socketpair()
        try:
            argv = [sys.executable, "-P", "-m", WORKER]
            self._child = self._children.spawn(argv, stdin=theirs.fileno())
            return await asyncio.open_connection(sock=ours, limit=MAX_LINE)
        except BaseException:
            ours.close()
            raise
        finally:
            theirs.close()

    def dismiss(self) -> None:
        """Closes the socket, which makes the worker exit."""
        if self._streams is not None:
            self._streams[1].transport.abort()
            self._streams = None

    def _kill(self) -> None:
        self.dismiss()
        if self._child is not None:
            self._child.end()
