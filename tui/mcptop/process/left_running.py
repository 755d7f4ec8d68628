"""Leaves running what a tool has launched for the user, tracks it, and ends it on request.

All else in a generation, which is one spawn of a server with its descendants, ends with the server.
A warden is a small mcptop process that outlives the generation.

A *job* is one thing that a tool has launched, such as an editor, with its descendants. One warden
lists all the jobs of a generation in its command line, and never signals them.
"""

import time

from mcptop.process.calls import Calls
from mcptop.process.containment import jobs
from mcptop.process.containment.family import Family
from mcptop.process.containment.teardown import Teardown
from mcptop.process.containment.wardens import Assignment, Job, JobList, Wardens
from mcptop.process.system.identity import identity_of, is_alive, living
from mcptop.process.system.primitives import signal
from mcptop.process.system.signals import send_signal
from mcptop.process.system.snapshot import Snapshot


def pause_server(calls: Calls, family: Family, members: list[str]) -> list[str]:
    """Suspends the server and its launchers, and returns them, children first.

    A server works on until its first signal. Unless it is suspended, it could launch a job after
    the jobs were listed, and report success for what is about to be ended.

    The caller must continue them in the order given. If a launcher died while its child was
    suspended, the kernel would send SIGHUP to their whole process group, which may hold jobs.
    """
    if calls.first is None:
        return []
    own = [stat for stat in living(members) if not calls.has_started(stat)]
    chain = map(identity_of, jobs.server_chain(family, own))
    return [each for each in chain if send_signal(each, signal.SIGSTOP)][::-1]


class JobsToLeave:
    """Separates a generation's jobs from the processes that its teardown has to end.

    The jobs are listed once, before the first signal. A process that starts later may be the
    server's way to escape, and stays only if it belongs to one of those jobs.
    """

    def __init__(self, calls: Calls, family: Family, members: list[str]) -> None:
        self.staying: set[str] = set()
        """These are the identities of the jobs' processes, as of the latest call of `without`."""
        found = jobs.find(calls, family, members)
        self._tracker = JobTracker(JobList(calls.home, calls.server, calls.number, found), family)

    def without(self, members: list[str]) -> list[str]:
        """Returns the members that are to be ended."""
        self.staying = self._tracker.look(thorough=True)
        return [member for member in members if member not in self.staying]

    def hand_over(self) -> str | None:
        """Starts the warden and returns it. Without a warden the processes stay, but unlisted."""
        return self._tracker.start_warden()


class JobTracker:
    """Tracks the jobs of one generation while their processes come and go."""

    def __init__(self, left: JobList, generation: Family) -> None:
        self._left = left
        self._generation = generation
        self._families = [(each.tool, each.family(generation)) for each in left.launched]

    def add(self, job: Job) -> None:
        self._families.append((job.tool, job.family(self._generation)))

    def look(self, *, thorough: bool) -> set[str]:
        """Returns the jobs' living processes. A `thorough` look reads the whole process table."""
        snapshot, alive = Snapshot(), set()
        for _, family in self._families:
            alive.update(family.members(snapshot, by_session=thorough and bool(family.sessions)))
        self._families = [(tool, family) for tool, family in self._families if family.seen]
        return alive

    def adopt_strays(self, wardens: Wardens) -> None:
        """Adds as jobs the orphans, such as daemons, that only the generation's marker shows."""
        marked = self._generation.members(Snapshot(), by_marker=True)
        wardens.look_again()
        if strays := set(wardens.without(marked)) - self.look(thorough=True):
            tools = {each.tool for each in self._left.launched}
            tool = tools.pop() if len(tools) == 1 else ""
            for root in _roots(strays):
                self.add(Job(tool, [root], []))

    def _present(self) -> list[Job]:
        found = (Job(tool, _roots(f.seen), sorted(f.sessions)) for tool, f in self._families)
        return [each for each in found if each.roots]

    def has_new_roots(self) -> bool:
        """True if a process can no longer be found from the roots that the warden lists."""
        listed = set(self._left.roots)
        return any(not listed.issuperset(each.roots) for each in self._present())

    def start_warden(self) -> str | None:
        """Returns a new warden for what lives now, or None if nothing lives or none can start."""
        jobs = JobList(self._left.home, self._left.server, self._left.number, self._present())
        if not jobs.launched:
            return None
        assignment = Assignment(self._generation, jobs.roots, 0)
        assignment.left = jobs
        return assignment.warden if assignment.start_warden() else None


def _roots(members: set[str]) -> list[str]:
    """Returns the members whose parent is no member, oldest first."""
    stats = sorted(living(list(members)), key=lambda stat: (stat.start, stat.pid))
    pids = {stat.pid for stat in stats}
    return [identity_of(stat) for stat in stats if stat.ppid not in pids]


def end(families: list[Family], grace: float) -> list[str]:
    """Ends the families with TERM, and KILL after `grace`.

    Returns any process that outlasts KILL.
    """
    teardown = Teardown(time.monotonic(), 0, grace)
    while True:
        snapshot = Snapshot()
        found = (member for f in families for member in f.members(snapshot, by_session=True))
        members, now = list(filter(is_alive, found)), time.monotonic()
        if not members or teardown.is_stuck(now):
            return members
        teardown.step(now, members)
        time.sleep(max(teardown.pause(now), 0))
