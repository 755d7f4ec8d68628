"""Starts wardens, and finds the running wardens in the process table.

A warden is a small mcptop process, and a generation is one spawn of a server with its descendants.

A warden looks after processes that outlive their generation. Its *assignment* is either a daemon
that is in use, which the warden ends once it is unused, or the jobs that tools have left running,
which the warden only lists.

The assignment is the warden's command line. So any keeper, warden or supervisor can learn it from
the process table, with no file or socket that a sandbox might deny. Wardens outlive upgrades, so
the command line never changes:

`python -I -S warden.py MARKER BORN STOP_TIMEOUT IDENTITY,... SPARED,... SPARE_GLOB...`

For jobs, the first glob is `--left-running=JSON`. A warden of a release that knows no jobs takes
that for a glob that matches nothing.
"""

import json
import os
import select
import sys
import time
from contextlib import suppress

from mcptop.process.containment.family import Family, marker_of
from mcptop.process.spawning.launch import MARKER, VARIABLE
from mcptop.process.system.backend import system
from mcptop.process.system.identity import (
    identify,
    identity_of,
    is_alive,
    pid_of,
    start_of,
    stat_of,
)
from mcptop.process.system.stat import Stat

SCRIPT = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "warden.py")
ENDING = b"/mcptop/process/warden.py"
READY = b"ready\n"
START_TIMEOUT = 10.0
SETTLED_AFTER = 2.0
"""A process seen for fewer seconds than this may be a warden between its fork and its exec."""
MAX_DEPTH = 64
LEFT_RUNNING = "--left-running="


class Job:
    """Describes one thing that a tool has launched, by its topmost processes and its sessions."""

    def __init__(self, tool: str, roots: list[str], sessions: list[int]) -> None:
        self.tool = tool
        self.roots = roots
        self.sessions = sessions

    def family(self, generation: Family) -> Family:
        """Returns a family that finds the job's processes, sparing what the generation spares."""
        born = min(map(start_of, self.roots))
        family = Family(None, generation.marker, generation.spare, born)
        family.remember(self.roots, generation.spared)
        family.set_sessions(set(self.sessions))
        return family


class JobList:
    """Holds all the jobs that one generation has left.

    `home` is the state folder that lists them.
    """

    def __init__(self, home: str, server: str, number: int, launched: list[Job]) -> None:
        self.home = home
        self.server = server
        self.number = number
        self.launched = launched

    @property
    def roots(self) -> list[str]:
        return [root for each in self.launched for root in each.roots]

    def to_argument(self) -> str:
        return LEFT_RUNNING + json.dumps(self, default=vars, separators=(",", ":"))

    @staticmethod
    def from_argument(argument: str) -> "JobList":
        """Parses what `to_argument` made, and raises ValueError for anything else."""
        match json.loads(argument.removeprefix(LEFT_RUNNING)):
            case {"home": str(home), "server": str(server), "number": int(n), "launched": [*jobs]}:
                try:
                    launched = [Job(j["tool"], j["roots"], j["sessions"]) for j in jobs]
                except (KeyError, TypeError):
                    raise ValueError(argument) from None
                return JobList(home, server, n, launched)
        raise ValueError(argument)


class Assignment:
    """Describes the processes that one warden looks after."""

    def __init__(self, generation: Family, staying: list[str], timeout: float) -> None:
        self.marker = generation.marker
        self.born = min(map(start_of, staying))
        self.spare = generation.spare
        self.spared = sorted(generation.spared)
        self.kept = staying
        """These are the processes' identities. For a daemon, the first is the process in use.

        A keeper of 0.2.0 reads this attribute and `warden` by name.
        """
        self.stop_timeout = timeout
        self.warden = ""
        """This is the warden's identity, once a warden runs."""
        self.left: JobList | None = None
        """This is set if the processes are the user's jobs, which the warden must never end."""

    @staticmethod
    def from_arguments(arguments: list[str]) -> "Assignment":
        """Parses a warden's arguments, and raises ValueError for any other arguments."""
        marker, born, stop_timeout, staying, spared, *spare = arguments
        if any(each.count(":") != 2 or pid_of(each) <= 0 for each in staying.split(",")):
            raise ValueError(staying)
        generation = Family(None, os.fsencode(marker), spare)
        generation.spared.update(filter(None, spared.split(",")))
        assignment = Assignment(generation, staying.split(","), float(stop_timeout))
        assignment.born = int(born)
        if spare and spare[0].startswith(LEFT_RUNNING):
            assignment.left = JobList.from_argument(spare.pop(0))
        return assignment

    @staticmethod
    def of_warden(pid: int) -> "Assignment | None":
        """Returns the assignment of the process with this pid, or None if that is no warden."""
        arguments = system.arguments(pid)
        if len(arguments) < 4 or not arguments[3].endswith(ENDING):
            return None
        try:
            assignment = Assignment.from_arguments([os.fsdecode(word) for word in arguments[4:]])
        except ValueError:
            return None
        assignment.warden = identify(pid) or ""
        return assignment if assignment.warden else None

    def family(self) -> Family:
        """Returns a family with no keeper, which finds these processes and their descendants."""
        family = Family(None, self.marker, list(self.spare), self.born)
        family.remember(self.kept, self.spared)
        return family

    def start_warden(self) -> bool:
        """Starts a warden and waits until it is ready. Returns False if that fails."""
        # No word may be empty, because an empty word is lost at the end of a command line.
        lists = (",".join(self.kept), ",".join(self.spared) or ",")
        words = [os.fsdecode(self.marker), str(self.born), str(self.stop_timeout), *lists]
        words += [self.left.to_argument()] if self.left else []
        # A shim's variables hold its server's secrets.
        env = {n: v for n, v in os.environb.items() if not n.startswith(VARIABLE.encode())}
        with suppress(OSError):
            answers, stdout = os.pipe()
            with open(answers, "rb", buffering=0) as answer:
                with open(stdout, "wb", buffering=0):
                    argv = [sys.executable, "-I", "-S", SCRIPT, *words, *self.spare]
                    actions = [(os.POSIX_SPAWN_DUP2, stdout, 1)]
                    pid = os.posix_spawn(
                        argv[0], argv, env | {MARKER: b"warden"}, file_actions=actions
                    )
                poller = select.poll()
                poller.register(answer, select.POLLIN)
                if poller.poll(START_TIMEOUT * 1000) and answer.read(64) == READY:
                    self.warden = identify(pid) or ""
        return bool(self.warden)


class Wardens:
    """Finds the assignments of all living wardens. A later look reads only the new processes."""

    def __init__(self) -> None:
        self._first_seen: dict[int, float] = {}
        self._settled: set[int] = set()
        self._by_pid: dict[int, Assignment] = {}
        self._is_fresh = False

    def look_again(self) -> None:
        """Makes the next question read the process table again."""
        self._is_fresh = False

    def all(self) -> list[Assignment]:
        if not self._is_fresh:
            now = time.monotonic()
            self._first_seen = {pid: self._first_seen.get(pid, now) for pid in system.pids()}
            self._settled &= self._first_seen.keys()
            self._by_pid = {pid: a for pid, a in self._by_pid.items() if is_alive(a.warden)}
            for pid in self._first_seen.keys() - self._settled - self._by_pid.keys():
                if assignment := Assignment.of_warden(pid):
                    self._by_pid[pid] = assignment
                elif now - self._first_seen[pid] > SETTLED_AFTER:
                    self._settled.add(pid)
            self._is_fresh = True
        return list(self._by_pid.values())

    def is_leftover(self, pid: int) -> bool:
        """True if the process's generation is over, and it stays only for being in use."""
        in_use = [assignment for assignment in self.all() if assignment.left is None]
        markers = {assignment.marker for assignment in in_use}
        if not markers or (stat := system.stat(pid)) is None:
            return False
        return marker_of(pid) in markers or _is_among(stat, *_identities_and_sessions(in_use))

    def has_left(self, marker: bytes | None) -> bool:
        """True if the generation with this marker has left a job running.

        The marker then proves nothing, since whatever the user starts from the job inherits it.
        """
        return any(each.left is not None and each.marker == marker for each in self.all())

    def without(self, members: list[str]) -> list[str]:
        """Returns the members that are neither wardens nor in a warden's care.

        If the caller is a warden, its own assignment is not taken out.
        """
        if not members or not self.all() or (own := system.stat(system.own_pid())) is None:
            return members
        others = [a for a in self.all() if not _is_among(own, *_identities_and_sessions([a]))]
        known, sessions = _identities_and_sessions(others)
        stats = ((member, system.stat(pid_of(member))) for member in members)
        return [member for member, stat in stats if stat and not _is_among(stat, known, sessions)]


def _identities_and_sessions(assignments: list[Assignment]) -> tuple[set[str], set[int]]:
    """Returns the wardens and their processes, and the sessions that any of those leads."""
    known = {identity for each in assignments for identity in (each.warden, *each.kept)}
    return known, {s.pid for s in map(stat_of, known) if s and s.session == s.pid}


def _is_among(stat: Stat, known: set[str], sessions: set[int]) -> bool:
    """True if the process or an ancestor is a known process, or is in one of the sessions."""
    for _ in range(MAX_DEPTH):
        if identity_of(stat) in known or stat.session in sessions:
            return True
        if stat.ppid <= 1 or (parent := system.stat(stat.ppid)) is None:
            break
        stat = parent
    return False
