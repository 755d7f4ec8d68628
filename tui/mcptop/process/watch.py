"""Runs the keeper's loop, from the server's start until its generation is proven empty.

A generation is one spawn of a server with its descendants, and the keeper is the small process that
parents the server.

The loop sleeps until a signal arrives or an order comes on the lifeline, which is the socket to the
supervisor. On each wake-up it reaps its children and reports the server's exit.

A teardown begins with a `stop` order, an ending signal, or the close of the lifeline. From then on
the loop also wakes on a timer, lists the generation's members, and lets `Teardown` signal them.
Just before the first signal it sets two kinds of process aside: the jobs that a tool has launched
for the user, and the daemons that other processes are using. A server that has been called is
suspended meanwhile. Once everything else has gone, those processes are handed to wardens.

On Linux the keeper is a subreaper, so every orphan of the generation becomes its child, and having
no child proves the generation empty. Elsewhere the proof is two scans that find no member.

A keeper of an older release may import this file, so the module's name and the public names of
`Watch` do not change.
"""

import os
import select
import time

from mcptop.process.containment.family import Family, detachment
from mcptop.process.containment.teardown import Teardown
from mcptop.process.spawning import wire
from mcptop.process.system.backend import system
from mcptop.process.system.identity import identify, pid_of, start_of
from mcptop.process.system.primitives import signal
from mcptop.process.system.signals import OwnChild, send_signal
from mcptop.process.system.snapshot import Snapshot

TYPE_CHECKING = False
if TYPE_CHECKING:
    from mcptop.process.in_use import InUse
    from mcptop.process.left_running import JobsToLeave
    from mcptop.process.spawning.npx import NpmRun

MAX_NAMED = 16
MAX_RUNS = 32
MAX_CALLS = 256
TIME_TO_DETACH = 0.05
"""A process that a tool has only just started gets this many seconds to show that it is a job."""


class Watch:
    """Follows one generation inside its keeper. `server` is None if the server failed to start."""

    def __init__(
        self,
        lifeline: wire.Lines,
        signals: int,
        marker: bytes,
        server: int | None,
        *,
        adopts_orphans: bool,
        npm: "NpmRun | None" = None,
    ) -> None:
        self.stragglers: set[str] = set()
        """These processes outlived the server, or needed KILL."""
        self.programs: dict[str, bytes] = {}
        """These are the program names of the first few stragglers, read while they lived."""
        self.signalled_runs: list[list[bytes]] = []
        """These signalled command lines have the word `run`, so each may have left a container."""
        self._lifeline = lifeline
        self._has_lifeline = True
        self._signals = signals
        self._adopts_orphans = adopts_orphans
        self._family = Family(None, marker, [])
        self._family.set_first_pid(server)
        self._server: int | None = server
        """This is the pid of the server's first process, until that process is reaped."""
        self._npm = npm
        """This is set while the first process is an npm that is to make way for the server."""
        self._stop_timeout = 0.0
        self._teardown: Teardown | None = None
        self._reported_stuck = False
        self._may_keep = True
        self._in_use: InUse | None = None
        self._may_leave = True
        self._leaving: JobsToLeave | None = None
        self._paused: list[str] = []
        """These are the server and its launchers, children first, while jobs are being listed."""
        self._calls = b""
        """The record of the calls stays undecoded until a teardown needs it, which is rare."""
        self._later_calls: list[list[bytes]] = []

    @property
    def grace_left(self) -> float:
        """Returns the seconds until KILL is due."""
        if self._teardown is None:
            return self._stop_timeout / 2
        return max(self._teardown.kill_at - time.monotonic(), 0)

    def set_policy(self, fields: list[bytes]) -> None:
        """Takes the stop timeout and the `spare` globs from the fields of an order."""
        self._stop_timeout = float(fields[0])
        self._family.set_spare([os.fsdecode(glob) for glob in fields[1:]])

    def until_empty(self) -> None:
        """Returns once the generation has no process left, but for those that are meant to stay."""
        while True:
            try:
                if self._advance_teardown():
                    return
            except OSError:
                # A failed read proves nothing, so look again. If no look ever succeeds, this
                # keeper's exit leaves the job to the supervisor.
                if self._teardown is None or self._teardown.is_stuck(time.monotonic()):
                    raise
            self._wait()

    def _wait(self) -> None:
        """Sleeps until the teardown's next step, or acts on a signal or order that comes first."""
        lifeline = self._lifeline.connection.fileno()
        if self._lifeline.has_line:
            ready = [lifeline]
        else:
            poller = select.poll()
            poller.register(self._signals, select.POLLIN)
            if self._has_lifeline:
                poller.register(lifeline, select.POLLIN)
            if self._npm is not None and self._npm.hook is not None:
                poller.register(self._npm.hook, select.POLLIN)
            pause = self._npm.pause if self._npm else None
            if self._teardown is not None:
                pause = self._teardown.pause(time.monotonic())
            ready = [fd for fd, _ in poller.poll(None if pause is None else pause * 1000)]
        if self._npm is not None:
            self._npm.advance()
        if self._signals in ready and set(os.read(self._signals, 512)) - {signal.SIGCHLD}:
            self._stop(0, self._stop_timeout)
        if lifeline in ready:
            self._obey(self._lifeline.read())

    def _obey(self, order: tuple[str, list[bytes]] | None) -> None:
        """Carries out one order. None means that the lifeline has closed."""
        match order:
            case None:
                self._has_lifeline = False
                self._stop(self._stop_timeout / 2 if self._server else 0, self._stop_timeout)
            case ("stop", [term_after, kill_after]):
                self._stop(float(term_after), float(kill_after))
                # A stop with no grace, as after a supervisor's second signal, keeps no daemon.
                if float(kill_after) == 0 and self._stop_timeout > 0:
                    self._keep_nothing()
            case ("all", _):
                self._keep_nothing()
            case ("force", _):
                self._may_leave, self._leaving = False, None
            case ("calls", [record]):
                self._calls, self._later_calls = record, []
            case ("call", fields):
                self._later_calls.append(fields)
                # The oldest entry stays, because it may be the generation's first call.
                del self._later_calls[1:-MAX_CALLS]
            case ("policy", fields):
                self.set_policy(fields)
            case ("watch", identities):
                self._family.remember(identity.decode() for identity in identities)

    def _stop(self, term_after: float, kill_after: float) -> None:
        if self._teardown is None:
            self._teardown = Teardown(time.monotonic(), term_after, kill_after)
        else:
            self._teardown.hasten(time.monotonic(), term_after, kill_after)

    def _reap(self) -> tuple[bool, bool]:
        """Reaps exited children. Returns whether any child had exited, and whether any is left."""
        reaped = False
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return reaped, False
            if pid == 0:
                return reaped, True
            reaped = True
            if pid == self._server and self._replace_npm(status):
                continue
            if pid == self._server and self._teardown is not None:
                self._stop(0, self._stop_timeout)
            # Once the first process has gone, any other may be the one that was serving.
            if self._server in (pid, None):
                self._server = None
                self._lifeline.report("exited", os.waitstatus_to_exitcode(status))

    def _replace_npm(self, status: int) -> bool:
        """True if the first process, which has exited, was npm, and its choice has been started."""
        npm, self._npm = self._npm, None
        server = npm.finish(may_start=status == 0 and self._teardown is None) if npm else None
        if server is not None:
            self._server = server
            self._family.set_first_pid(server)
        return server is not None

    def _members(self) -> list[str]:
        family, search = self._family, not self._adopts_orphans
        family.set_keeper(family.keeper or identify(system.own_pid()))
        if family.keeper is None:
            return []
        # A supervisor of 0.2.0 that could not identify this keeper names all of session 0 as
        # members. No real member is older than the keeper.
        family.keep_only(member for member in family.seen if start_of(member) >= family.born)
        return family.members(Snapshot(), by_session=search, by_marker=search)

    def _advance_teardown(self) -> bool:
        """Takes the teardown's next step if one is due. Returns True if the generation is over."""
        reaped, has_children = self._reap()
        if self._adopts_orphans and not has_children:
            return True
        if self._teardown is None and (self._server is not None or not reaped):
            return False
        if self._server and self._teardown and time.monotonic() < self._teardown.term_at:
            # Most servers exit at EOF, and then nothing has to be looked for.
            return False
        # A scan can miss a process that forks and exits meanwhile, so look twice.
        members = self._members() or self._members()
        try:
            return self._end_members(members, has_children)
        finally:
            while self._paused:
                send_signal(self._paused.pop(0), signal.SIGCONT)

    def _end_members(self, members: list[str], has_children: bool) -> bool:
        """Signals the members that are not to stay. Returns True if the generation is over."""
        now = time.monotonic()
        is_due = self._teardown is not None and now >= self._teardown.term_at
        if self._may_leave and is_due:
            members = self._set_aside_jobs(members)
            self._may_leave = False
        if self._leaving is not None:
            members = self._leaving.without(members)
        if self._may_keep and is_due:
            self._set_aside_daemons(members)
            self._may_keep = False
        if self._in_use is not None:
            members = self._in_use.without(members)
        if not members and (not has_children or self._holds_only_spared()) and self._hand_over():
            return True
        if self._teardown is not None:
            self._tear_down(self._teardown, members, now)
        return False

    def _holds_only_spared(self) -> bool:
        """True if the keeper has children, and each child is spared, in use or left running."""
        staying = {*self._family.spared, *(self._leaving.staying if self._leaving else ())}
        if self._in_use is not None:
            staying.update(*self._in_use.daemons)
        spared = set(map(pid_of, staying))
        own_pid = system.own_pid()
        children = [s for s in Snapshot().everyone() if s.ppid == own_pid] if spared else []
        return bool(children) and all(child.pid in spared for child in children)

    def _set_aside_jobs(self, members: list[str]) -> list[str]:
        """Sets aside the jobs that tools have launched, and returns the members as they are now."""
        if not members:
            # An empty generation skips the imports.
            return members
        try:
            from mcptop.process.calls import Calls
            from mcptop.process.left_running import JobsToLeave, pause_server
        except ImportError:
            # mcptop was removed.
            return members
        calls = Calls.decode(self._calls)
        for start, pid, tool, *_ in self._later_calls:
            calls.add(int(start), int(pid), tool.decode())
        self._paused = pause_server(calls, self._family, members)
        if self._paused and set(self._members()) - set(members):
            time.sleep(TIME_TO_DETACH)
            members = self._members()
        self._leaving = JobsToLeave(calls, self._family, members)
        return members

    def _set_aside_daemons(self, members: list[str]) -> None:
        """Sets aside the daemons that are in use. Only a detached process can be such a daemon."""
        session, group = self._family.keeper_session, self._family.first_pid
        stats = (system.stat(pid) for pid in map(pid_of, members) if pid != group)
        if not any(stat and detachment(stat, session, group) for stat in stats):
            return
        try:
            from mcptop.process.in_use import InUse

            in_use = InUse(session, group)
            in_use.find(members, self._family.spared)
        except (ImportError, OSError):
            # mcptop was removed, or the machine is short of fds. No warden could start either.
            return
        self._in_use = in_use

    def _keep_nothing(self) -> None:
        self._may_keep, self._in_use = False, None

    def _hand_over(self) -> bool:
        """Gives the processes that stay to wardens.

        Returns False if a daemon could get no warden.
        """
        if self._in_use is not None:
            if not self._in_use.hand_over(self._family, self._stop_timeout):
                return False
            for assignment in self._in_use.wards:
                self.stragglers.difference_update(assignment.kept)
                self._lifeline.report("kept", assignment.warden)
        if self._leaving is not None:
            self.stragglers -= self._leaving.staying
            if warden := self._leaving.hand_over():
                self._lifeline.report("launched", warden)
        return True

    def _tear_down(self, teardown: Teardown, members: list[str], now: float) -> None:
        """Sends the signals that are due, and records what the final reports need."""
        if now >= teardown.term_at:
            lines = (system.arguments(pid_of(m)) for m in members if m not in teardown.signalled)
            self.signalled_runs += [line for line in lines if b"run" in line]
            del self.signalled_runs[MAX_RUNS:]
        if self._server is None:
            # A process that got TERM together with the server, and then exits, is no straggler.
            self.stragglers.update(set(members) - teardown.signalled)
            for member in sorted(self.stragglers - self.programs.keys())[
                : MAX_NAMED - len(self.programs)
            ]:
                self.programs[member] = program_of(pid_of(member))
        # The suspended processes go first, because a launcher must not die before its child runs.
        teardown.step(now, [each for each in self._paused if each in members])
        teardown.step(now, members)
        self.stragglers.update(m for m in teardown.stubborn if pid_of(m) != self._family.first_pid)
        if not members and self._server is not None and now >= teardown.term_at:
            self._signal_unseen_server(self._server, force=now >= teardown.kill_at)
        if teardown.is_stuck(now) and not self._reported_stuck:
            self._reported_stuck = True
            self._lifeline.report("stuck", *map(pid_of, members))

    def _signal_unseen_server(self, server: int, *, force: bool) -> None:
        """Signals the server's process group if a sandbox hides the process table.

        The pid is safe to use, because an unreaped child's pid is not given out again.
        """
        if system.stat(system.own_pid()) is None:
            send_signal(OwnChild(server, group=True), signal.SIGKILL if force else signal.SIGTERM)


def program_of(pid: int) -> bytes:
    """Returns a process's program name, without its folder or any argument in its title."""
    command = b"".join(system.arguments(pid)[:1]).partition(b" -")[0]
    return os.path.basename(command).partition(b" ")[0][:40]
