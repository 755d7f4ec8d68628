"""Runs a warden, the small process that looks after what an ended generation has left.

A generation is one spawn of a server with its descendants. Its keeper is the process that parented
it, and a shim is what the client launched in place of the server.

The keeper cannot stay for that job, because its shim waits for it to exit. A warden's command line
is an `Assignment`, which names its processes, and there are two kinds:

- A daemon that is in use. The warden polls the daemon's connections, and ends the daemon once two
  looks in a row find no outside peer. TERM makes the warden end the daemon at once, and QUIT makes
  it skip the grace period too.
- The jobs that tools have left running for the user. The warden signals nothing, and exists only so
  that the jobs can be listed. It exits when the jobs have gone, or when it is signalled. If a job
  can no longer be found from the listed processes, a new warden takes over with a new list.

A warden is not the parent of its processes. It knows them by having seen them before, by their
sessions, and by their generation's marker.
"""

import os
import sys

if __name__ == "__main__":
    sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))))

import select
import time
from contextlib import suppress

from mcptop.process.containment.teardown import Teardown
from mcptop.process.containment.wardens import READY, Assignment, JobList, Wardens
from mcptop.process.in_use import Connection, outside_connections
from mcptop.process.keeper_main import catch_signals
from mcptop.process.left_running import JobTracker
from mcptop.process.system.backend import system
from mcptop.process.system.identity import pid_of
from mcptop.process.system.primitives import signal
from mcptop.process.system.snapshot import Snapshot

SHORTEST_PAUSE, LONGEST_PAUSE = 1.0, 5.0
REST_PER_LOOK = 100
"""The pause after a look is this many times the CPU time that the look took."""
SECOND_LOOK = 0.5
"""An unused daemon is checked again after this many seconds, in case a peer is reconnecting."""
STRAYS_EVERY = 30.0
"""This many seconds pass between searches for a daemon that a job has started."""


class Warden:
    """Looks after the processes of one assignment. `signals` is the fd from `catch_signals`."""

    def __init__(self, assignment: Assignment, signals: int) -> None:
        self._assignment = assignment
        self._family = assignment.family()
        self._signals = signals
        self._wardens = Wardens()
        self._connections: list[Connection] = []
        self._caught: set[int] = set()

    def wait_until_unused(self) -> None:
        """Returns when the daemon has no outside peer left, or when a signal arrives."""
        was_used = True
        while not self._caught:
            began = time.process_time()
            is_used = self._is_used()
            if not is_used and not was_used:
                return
            self._pause(_rest_after(began) if is_used else SECOND_LOOK)
            was_used = is_used

    def list_until_gone(self, left: JobList) -> None:
        """Returns when the jobs have gone, a new warden has taken over, or a signal arrives."""
        tracker, roots = JobTracker(left, self._family), set(left.roots)
        search_at = time.monotonic() + STRAYS_EVERY
        while not self._caught - {signal.SIGCHLD}:
            began = time.process_time()
            # A shortage of fds or memory says nothing about the processes.
            with suppress(OSError):
                alive = tracker.look(thorough=False)
                if not roots <= alive or not alive or time.monotonic() >= search_at:
                    tracker.adopt_strays(self._wardens)
                    alive = tracker.look(thorough=False)
                    search_at = time.monotonic() + STRAYS_EVERY
                    roots &= alive
                if not alive or (tracker.has_new_roots() and tracker.start_warden()):
                    return
            self._pause(_rest_after(began))

    def _is_used(self) -> bool:
        """True if an outside process is connected to the daemon, or if that is unknown."""
        self._wardens.look_again()
        try:
            pids = [pid_of(member) for member in self._family.members(Snapshot())]
            if not any(connection.still_counts(self._wardens) for connection in self._connections):
                inside = {*pids, *map(pid_of, self._family.spared)}
                self._connections = outside_connections(pids, inside, self._wardens)
        except OSError:
            # A shortage of fds or memory says nothing about the daemon's peers.
            return True
        return bool(self._connections)

    def end(self) -> None:
        """Ends the daemon's processes, and returns when none is left."""
        teardown = Teardown(time.monotonic(), 0, self._assignment.stop_timeout)
        while True:
            try:
                # A scan can miss a process that forks and exits meanwhile, so look twice.
                if not (members := self._members() or self._members()):
                    return
            except OSError:
                members = []
            now = time.monotonic()
            if signal.SIGQUIT in self._caught:
                teardown.hasten(now, 0, 0)
            teardown.step(now, members)
            self._pause(teardown.pause(now))

    def _members(self) -> list[str]:
        """Returns the processes to end, leaving out this warden and other wardens' processes."""
        family = self._family
        family.set_sessions({pid_of(each) for each in (*self._assignment.kept, *family.seen)})
        self._wardens.look_again()
        by_marker = not self._wardens.has_left(family.marker)
        found = family.members(Snapshot(), by_session=True, by_marker=by_marker)
        members = self._wardens.without(found)
        family.keep_only(member for member in members if pid_of(member) != system.own_pid())
        return [member for member in members if member in family.seen]

    def _pause(self, seconds: float) -> None:
        if select.select([self._signals], [], [], max(seconds, 0))[0]:
            self._caught.update(os.read(self._signals, 512))


def _rest_after(began: float) -> float:
    """Returns the pause after a look that began at this CPU time."""
    return min(max(SHORTEST_PAUSE, REST_PER_LOOK * (time.process_time() - began)), LONGEST_PAUSE)


def main(arguments: list[str]) -> None:
    os.setsid()
    # The warden must hold no pipe that a host waits on, and no folder that someone wants to
    # unmount.
    os.closerange(3, 1024)
    os.chdir("/")
    assignment = Assignment.from_arguments(arguments)
    warden = Warden(assignment, catch_signals())
    os.write(1, READY)
    quiet = os.open(os.devnull, os.O_RDWR)
    for fd in (0, 1, 2):
        os.dup2(quiet, fd)
    if assignment.left is not None:
        warden.list_until_gone(assignment.left)
    else:
        warden.wait_until_unused()
        warden.end()


if __name__ == "__main__":
    main(sys.argv[1:])
