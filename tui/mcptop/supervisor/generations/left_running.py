"""Lists and ends the jobs that tools have launched for the user, after their generations ended.

A generation is one spawn of a server with its descendants, and a warden is a small mcptop process
that outlives the generation.

Each generation's jobs are listed in the command line of a warden, its *assignment*. The process
table is therefore the record, and nothing here is stored. A warden that was killed is replaced.
"""

import asyncio
import math
from collections.abc import Iterable
from contextlib import suppress

from mcptop.lifecycle.states import EventKind
from mcptop.measure.left_running import ListedJob, jobs_of
from mcptop.process import left_running
from mcptop.process.containment.wardens import Assignment, Wardens
from mcptop.process.system.identity import is_alive, pid_of
from mcptop.supervisor.clock import Clock
from mcptop.supervisor.generations.children import reap_warden
from mcptop.supervisor.state.journal import Journal
from mcptop.supervisor.tasks import Tasks

MANY = 8
"""A server that has left more jobs than this gets a warning."""
POLL_INTERVAL = 5.0
"""This many seconds pass between looks for killed wardens and unreported ones."""
MAX_SECRETS = 256


class LeftRunningJobs:
    """Caches the jobs of this state folder's servers, and polls while there are any."""

    def __init__(self, home: str, clock: Clock, tasks: Tasks, journal: Journal) -> None:
        self.home = home
        self._clock = clock
        self._tasks = tasks
        self._journal = journal
        self._wardens = Wardens()
        self._known: list[Assignment] = []
        self._jobs: list[ListedJob] = []
        self._secrets: tuple[str, ...] = ()
        self._looked_at = -math.inf
        self._lock = asyncio.Lock()
        self._is_following = False

    def __len__(self) -> int:
        return len(self._jobs)

    def wardens(self) -> list[str]:
        return [assignment.warden for assignment in self._known]

    def servers(self) -> set[str]:
        return {job.server for job in self._jobs}

    def of(self, server: str, number: int | None = None) -> list[ListedJob]:
        """Returns the jobs of a server, or of one of its generations."""
        own = (job for job in self._jobs if job.server == server)
        return [job for job in own if number in (None, job.shown.generation)]

    def warning(self, server: str) -> str | None:
        """Returns a warning if the server has left more than MANY jobs."""
        jobs = len(self.of(server))
        if jobs <= MANY:
            return None
        return f"its tools have left {jobs} processes running. `kill --force` ends them"

    def add(self, assignment: Assignment, secrets: Iterable[str]) -> None:
        """Announces the jobs that a generation has just left, and lists them from now on."""
        self._secrets = tuple(dict.fromkeys((*self._secrets, *secrets)))[-MAX_SECRETS:]
        known = {job.shown.pid for job in self._jobs}
        for job in jobs_of([assignment], self.home, self._secrets):
            shown = job.shown
            # The command is a call's argument, which no event may hold.
            message = f"pid {shown.pid} is left running: {shown.tool or 'its server'} started it"
            self._journal.record(EventKind.KEPT, message, job.server, shown.generation)
            if shown.pid not in known:
                self._jobs.append(job)
        if assignment.left is not None and (warning := self.warning(assignment.left.server)):
            self._journal.alert(warning, assignment.left.server, assignment.left.number)
        self._known = [*self._known, assignment]
        self._start_following()

    async def refresh(self, max_age: float | None = None) -> None:
        """Reads the wardens again, unless the latest look is younger than `max_age`.

        While no job is known, a look with `max_age` is made only every POLL_INTERVAL seconds.
        """
        async with self._lock:
            age = self._clock.now() - self._looked_at
            if max_age is not None and age < (max_age if self._known else POLL_INTERVAL):
                return
            known = self._known
            with suppress(OSError):
                assignments, jobs = await asyncio.to_thread(self._look, known)
                # If an assignment was added meanwhile, this look may have missed it.
                if self._known is known:
                    self._known, self._jobs, self._looked_at = assignments, jobs, self._clock.now()
        self._start_following()

    def _look(self, known: list[Assignment]) -> tuple[list[Assignment], list[ListedJob]]:
        """Replaces killed wardens, and returns the assignments and jobs. This runs in a thread."""
        # A warden exits only after its successor has started, so this order misses none.
        gone = [assignment for assignment in known if not is_alive(assignment.warden)]
        self._wardens.look_again()
        for assignment in gone:
            reap_warden(assignment.warden)
            if assignment.left is not None and not self._wardens.has_left(assignment.marker):
                tracker = left_running.JobTracker(assignment.left, assignment.family())
                tracker.look(thorough=True)
                tracker.start_warden()
                self._wardens.look_again()
        assignments = [a for a in self._wardens.all() if a.left and a.left.home == self.home]
        return assignments, jobs_of(assignments, self.home, self._secrets)

    def _start_following(self) -> None:
        if self._known and not self._is_following:
            self._is_following = True
            self._tasks.start(self._follow())

    async def _follow(self) -> None:
        try:
            while self._known:
                await asyncio.sleep(POLL_INTERVAL)
                await self.refresh(POLL_INTERVAL)
        finally:
            self._is_following = False

    async def end(self, jobs: list[ListedJob], grace: float) -> bool:
        """Ends the jobs, and returns True if all their processes have gone."""
        if not jobs:
            return True
        survivors = await asyncio.to_thread(left_running.end, [job.family for job in jobs], grace)
        for job in jobs:
            if job.shown.pid not in map(pid_of, survivors):
                message = f"pid {job.shown.pid} has ended: killed by the user"
                self._journal.record(EventKind.KEPT, message, job.server, job.shown.generation)
        await self.refresh()
        return not survivors
