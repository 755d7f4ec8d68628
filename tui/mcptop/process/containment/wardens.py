"""A ward is a process that is in use, with those that stay with it. Its warden sees it to its end.

A warden's command line says what it keeps. So any keeper, warden or supervisor can learn from the
process table what is kept, with no file or socket that a sandbox might deny. Wardens outlive
upgrades, so that command line never changes:

    python -I -S warden.py MARKER BORN STOP_TIMEOUT KEPT,... SPARED,... SPARE_GLOB...

What tools have left running is a ward too, but its warden only lists it. Then the first glob is
`--left-running=JSON`, which the warden of any release takes for a glob that matches nothing.
"""

import json
import os
import select
import sys
import time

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
"""A younger process may be a warden that is still between its fork and its exec."""
MAX_DEPTH = 64
LEFT_RUNNING = "--left-running="


class Job:
    """One thing that a tool has launched. Its processes are found from its roots and sessions."""

    def __init__(self, tool: str, roots: list[str], sessions: list[int]) -> None:
        self.tool = tool
        self.roots = roots
        self.sessions = sessions

    def family(self, generation: Family) -> Family:
        born = min(map(start_of, self.roots))
        family = Family(None, generation.marker, generation.spare, born)
        family.seen, family.sessions = set(self.roots), set(self.sessions)
        family.spared = set(generation.spared)
        return family


class JobList:
    """All that one generation has left running. `home` is the state folder that lists it."""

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
        """Raises ValueError for anything that `to_argument` did not make."""
        match json.loads(argument.removeprefix(LEFT_RUNNING)):
            case {"home": str(home), "server": str(server), "number": int(n), "launched": [*jobs]}:
                try:
                    launched = [Job(j["tool"], j["roots"], j["sessions"]) for j in jobs]
                except (KeyError, TypeError):
                    raise ValueError(argument) from None
                return JobList(home, server, n, launched)
        raise ValueError(argument)


class Assignment:
    def __init__(
        self, marker: bytes, staying: list[str], timeout: float, spare: list[str], spared: set[str]
    ) -> None:
        self.marker = marker
        self.born = min(map(start_of, staying))
        self.spare = spare
        self.spared = sorted(spared)
        self.kept = staying
        """The first is the one that is in use."""
        self.stop_timeout = timeout
        self.warden = ""
        self.left: JobList | None = None
        """Set if the processes were launched for the user, and so are never to be ended."""

    @staticmethod
    def from_arguments(arguments: list[str]) -> "Assignment":
        """Raises ValueError for anything but a warden's."""
        marker, born, stop_timeout, staying, spared, *spare = arguments
        if any(identity.count(":") != 2 for identity in staying.split(",")):
            raise ValueError(staying)
        spared_ones = set(filter(None, spared.split(",")))
        assignment = Assignment(
            os.fsencode(marker), staying.split(","), float(stop_timeout), spare, spared_ones
        )
        assignment.born = int(born)
        if spare and spare[0].startswith(LEFT_RUNNING):
            assignment.left = JobList.from_argument(spare.pop(0))
        if min(map(pid_of, assignment.kept)) <= 0:
            raise ValueError(staying)
        return assignment

    @staticmethod
    def of_warden(pid: int) -> "Assignment | None":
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
        """It has no keeper: its members are those seen before, and their descendants."""
        family = Family(None, self.marker, list(self.spare), self.born)
        family.seen, family.spared = set(self.kept), set(self.spared)
        return family

    def start_warden(self) -> bool:
        """False if no warden could be started and identified. The caller then ends the ward."""
        # Never an empty word, which is lost at the end of a command line.
        lists = (",".join(self.kept), ",".join(self.spared) or ",")
        words = [os.fsdecode(self.marker), str(self.born), str(self.stop_timeout), *lists]
        words += [self.left.to_argument()] if self.left else []
        # A shim's variables hold its server's secrets.
        env = {n: v for n, v in os.environb.items() if not n.startswith(VARIABLE.encode())}
        try:
            answers, stdout = os.pipe()
        except OSError:
            return False
        try:
            try:
                pid = os.posix_spawn(
                    sys.executable,
                    [sys.executable, "-I", "-S", SCRIPT, *words, *self.spare],
                    {**env, MARKER: b"warden"},
                    file_actions=[(os.POSIX_SPAWN_DUP2, stdout, 1)],
                )
            finally:
                os.close(stdout)
            poller = select.poll()
            poller.register(answers, select.POLLIN)
            if not poller.poll(START_TIMEOUT * 1000) or os.read(answers, 64) != READY:
                return False
            self.warden = identify(pid) or ""
        except OSError:
            return False
        finally:
            os.close(answers)
        return bool(self.warden)


class Wardens:
    """Those that have a living warden. Looking again reads only the processes that are new."""

    def __init__(self) -> None:
        self._first_seen: dict[int, float] = {}
        self._settled: set[int] = set()
        self._assignments: dict[int, Assignment] = {}
        self._is_fresh = False

    def look_again(self) -> None:
        self._is_fresh = False

    def all(self) -> list[Assignment]:
        if not self._is_fresh:
            now = time.monotonic()
            self._first_seen = {pid: self._first_seen.get(pid, now) for pid in system.pids()}
            self._settled &= self._first_seen.keys()
            self._assignments = {
                pid: a for pid, a in self._assignments.items() if is_alive(a.warden)
            }
            for pid in self._first_seen.keys() - self._settled - self._assignments.keys():
                if assignment := Assignment.of_warden(pid):
                    self._assignments[pid] = assignment
                elif now - self._first_seen[pid] > SETTLED_AFTER:
                    self._settled.add(pid)
            self._is_fresh = True
        return list(self._assignments.values())

    def is_leftover(self, pid: int) -> bool:
        """True if the process's generation is over, and it stays only for being in use."""
        in_use = [assignment for assignment in self.all() if assignment.left is None]
        markers = {assignment.marker for assignment in in_use}
        if not markers or (stat := system.stat(pid)) is None:
            return False
        return marker_of(pid) in markers or _is_among(stat, *_identities_and_sessions(in_use))

    def has_left(self, marker: bytes | None) -> bool:
        """True if this generation has left something running.

        Its marker then proves nothing, since whatever the user starts from there inherits it.
        """
        return any(
            assignment.left is not None and assignment.marker == marker for assignment in self.all()
        )

    def without(self, members: list[str]) -> list[str]:
        """Those that are neither a warden nor kept. The caller's own ward does not count."""
        if not members or not self.all() or (own := system.stat(system.own_pid())) is None:
            return members
        others = [a for a in self.all() if not _is_among(own, *_identities_and_sessions([a]))]
        known, sessions = _identities_and_sessions(others)
        stats = ((member, system.stat(pid_of(member))) for member in members)
        return [member for member, stat in stats if stat and not _is_among(stat, known, sessions)]


def _identities_and_sessions(assignments: list[Assignment]) -> tuple[set[str], set[int]]:
    known = {
        identity for assignment in assignments for identity in (assignment.warden, *assignment.kept)
    }
    return known, {s.pid for s in map(stat_of, known) if s and s.session == s.pid}


def _is_among(stat: Stat, known: set[str], sessions: set[int]) -> bool:
    """It is one of them, descends from one, or is in a session that one leads."""
    for _ in range(MAX_DEPTH):
        if identity_of(stat) in known or stat.session in sessions:
            return True
        if stat.ppid <= 1 or (parent := system.stat(stat.ppid)) is None:
            break
        stat = parent
    return False
