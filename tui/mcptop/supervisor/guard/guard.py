"""Has the machine scanned at each `scan`, and passes on what comes of it.

The census runs in a worker, so that neither its time nor its memory is the supervisor's. The
worker stays between scans: starting one costs more than many scans, and only a series of them
shows a crash loop, or that an orphan once had a host. It starts at the first scan, does nothing
unasked, and exits when its socket closes.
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
from mcptop.supervisor.guard.messages import Order, Round, Survey
from mcptop.supervisor.state.journal import Journal
from mcptop.supervisor.state.problems import Problems
from mcptop.supervisor.tasks import Tasks

WORKER = "mcptop.supervisor.guard.worker"
PATIENCE = 120.0
LAST_PATIENCE = 15.0
"""When the supervisor ends: for a reap that has begun, so that it is journalled."""
MIN_PAUSE = 0.2
REST_PER_SCAN = 4
"""Whatever `scan` says, it scans for at most a fifth of the time."""
MAX_LINE = 2**20
CANNOT_REAP = 'reap_orphans ends nothing while scan is "off"'


class Guard:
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
        self.survey: Survey | None = None
        """None unless the latest scan succeeded."""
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
        self._round: asyncio.Task[None] | None = None

    def apply(self, settings: Settings) -> None:
        before, self._settings = self._settings, settings
        if self._round is None and settings.scan_interval != before.scan_interval:
            self._schedule(at_most=DEFAULT_SCAN)
        if settings.scan_interval is None:
            self._set_problem(None if settings.reap_orphans is None else CANNOT_REAP)
        elif before.scan_interval is None:
            self._set_problem(None)

    async def close(self) -> None:
        may_be_reaping = self._settings.reap_orphans is not None
        self._settings = msgspec.structs.replace(self._settings, scan=None)
        if (running := self._round) is not None:
            await asyncio.wait([running], timeout=LAST_PATIENCE if may_be_reaping else 0)
            running.cancel()
            await asyncio.wait([running])
        self._schedule()

    def _schedule(self, at_least: float = 0, at_most: float = float("inf")) -> None:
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
        self._round = self._tasks.start(self._scan())

    async def _scan(self) -> None:
        rest = 0.0
        try:
            # The edit that does not load may be the one that spares a daemon, or turns this off.
            reap_after = None if self._has_bad_config() else self._settings.reap_orphans
            done = await self._worker.ask(Order(self._under, self._config, reap_after))
            rest = REST_PER_SCAN * done.cpu_seconds
            self._take(done)
        finally:
            self._round = None
            self._schedule(at_least=rest)

    def _take(self, done: Round) -> None:
        now = time.time()
        self.survey = done.survey
        self.scans += 1
        if done.survey is None:
            self.failures += 1
        else:
            seconds, self.scanned_at = max(now - (self.scanned_at or now), 0), now
            if census := self._holdings.update(now, seconds, done.survey.holdings):
                self._record(census)
        for news in done.news:
            self.reaped += news.kind is EventKind.REAPED
            alert = self._may_alert and news.needs_a_person
            self._journal.record(news.kind, news.message, news.server, alert=alert)
        if self._settings.scan_interval is not None:
            self._set_problem(done.problem)

    @property
    def _may_alert(self) -> bool:
        """An `on_alert` that was written for supervised servers is not sent more unasked."""
        return self._settings.scan is not msgspec.UNSET

    def _set_problem(self, problem: str | None) -> None:
        # Once for a run of failures, whose words may differ each time.
        self._problems.set(ProblemKind.SCAN, problem, alerts=self._may_alert)


class _Worker:
    def __init__(self, children: Children) -> None:
        self._children = children
        self._child: Child | None = None
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def ask(self, order: Order) -> Round:
        """A worker that does not answer is ended, and the next scan has a new one."""
        try:
            async with asyncio.timeout(PATIENCE):
                reader, writer = self._streams = self._streams or await self._start()
                writer.write(msgspec.json.encode(order) + b"\n")
                if line := await reader.readline():
                    return msgspec.json.decode(line, type=Round)
                cause = "its process has ended"
        except asyncio.CancelledError:
            self._kill()
            raise
        except TimeoutError:
            cause = f"it took over {PATIENCE:.0f} s"
        except ConnectionError:
            cause = "its process has ended"
        except OSError as error:
            cause = f"its process cannot be started: {error.strerror}"
        except ValueError:
            cause = "its answer cannot be read"
        self._kill()
        return Round(problem=f"the scan failed: {cause}")

    async def _start(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        if self._child is not None:
            # One that is stuck in the kernel, as on a dead mount, gets no company.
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
        if self._streams is not None:
            self._streams[1].transport.abort()
            self._streams = None

    def _kill(self) -> None:
        self.dismiss()
        if self._child is not None:
            self._child.end()
