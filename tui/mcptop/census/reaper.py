"""Ends leaked copies of other hosts' servers with TERM and then KILL, or on Windows at once.

A copy is one process tree of a server that a host, such as an editor, runs without mcptop.

Each signal goes to one process whose identity has just been checked, and never to a group. A
detached process that is in use is left to a warden instead, and a spared process is simply left.
"""

import os
import signal
import sys
import time
from collections.abc import Callable, Collection, Sequence

from msgspec import Struct
from msgspec.structs import replace

from mcptop.census import findings, work
from mcptop.census.census import SECOND_LOOK, Census
from mcptop.census.doubts import SPARED
from mcptop.census.recognise.table import ProcessTable
from mcptop.census.spare import Spare
from mcptop.control.machine import Copy, Host, Leftover, Verdict
from mcptop.measure.system import ProcessEntry, System
from mcptop.process.containment.family import Family
from mcptop.process.containment.teardown import Teardown
from mcptop.process.in_use import InUse
from mcptop.process.system import identity
from mcptop.process.system.signals import send_signal
from mcptop.units import count, format_bytes

if sys.platform == "win32":
    from mcptop.process.system import windows

TERM_GRACE = 2.0
KILL_TIMEOUT = 5.0
POLL = 0.05
TOO_NEW = "it has only just been found, so it may be working"


class Target(Struct, frozen=True):
    """Describes one copy that may be ended."""

    host: Host
    server: str
    copy: Copy
    entries: tuple[ProcessEntry, ...]
    """These are the copy's processes, as seen by the scan that judged the copy."""


class ChosenLeftover(Struct, frozen=True):
    """Holds a leftover of a closed agent session, with the identities of its processes."""

    leftover: Leftover
    members: set[str]
    staying: set[str]
    """These descendants, such as an editor, are no part of the leftover."""


class Reaping(Struct, frozen=True):
    """Holds the outcome of ending some copies."""

    ended: tuple[Target, ...]
    killed: int
    """This many processes outlasted TERM."""
    survivors: tuple[int, ...]
    in_use: tuple[int, ...] = ()
    """These pids were left because they are in use, each with what it has started."""
    spared: tuple[int, ...] = ()

    @property
    def message(self) -> str:
        parts = []
        if self.ended:
            size = findings.describe_size([target.copy for target in self.ended])
            parts.append(f"Ended {count(len(self.ended), 'copy', 'copies')}: {size} freed.")
        if self.killed:
            parts.append(f"{count(self.killed, 'process')} ignored TERM and got KILL.")
        if self.in_use:
            parts.append(
                f"In use, and left until the last peer has gone: {' '.join(map(str, self.in_use))}."
            )
        if self.spared:
            parts.append(f"Spared by the config: {' '.join(map(str, self.spared))}.")
        if self.survivors:
            parts.append(
                f"Still there after KILL: {' '.join(map(str, self.survivors))}. "
                "Such a process is stuck in the kernel, or may not be signalled from here."
            )
        return " ".join(parts)


class Reaper:
    """Finds the leaked copies, and ends the chosen ones."""

    def __init__(self, under: int | None, census: Census | None = None) -> None:
        """A `census` that has scanned before knows which copies had a host, and which worked."""
        self._census = census or Census(under)
        self.notes: tuple[str, ...] = ()
        """These sentences say what the last scan could not see."""
        self.seen_leftovers: tuple[Leftover, ...] = ()
        """The last scan for targets saw these leftovers, which are no targets."""

    def targets(self, verdicts: Collection[Verdict], *, wait: bool = True) -> list[Target]:
        """Returns the copies that have one of these verdicts, doubtful or not, but no live copy.

        With `wait`, this scans for as long as it takes to tell whether each copy is working.
        """
        census = self._census
        deadline = time.monotonic() + work.LONG_OBSERVATION + 1
        while True:
            is_late = time.monotonic() > deadline
            snapshot = census.snapshot()
            machine = census.describe(snapshot)
            self.notes, self.seen_leftovers = machine.notes, machine.leftovers
            targets = [
                Target(host, s.name, copy, tuple(snapshot.entries[p.pid] for p in copy.processes))
                for host in machine.hosts
                for s in host.servers
                for copy in s.generations
                if copy.verdict in verdicts and copy.verdict is not Verdict.LIVE
            ]
            sure = [target.copy.pid for target in targets if wait and not target.copy.doubt]
            unjudged = {pid for pid in sure if not census.work.is_judged(snapshot.id_of(pid))}
            if is_late or not unjudged:
                return [
                    replace(t, copy=replace(t.copy, doubt=TOO_NEW)) if t.copy.pid in unjudged else t
                    for t in targets
                ]
            time.sleep(SECOND_LOOK)

    def end_sure(self, identities: Collection[str]) -> Reaping:
        """Ends each of these copies that a new, complete scan still shows to be a sure orphan."""
        orphans = self.targets((Verdict.ORPHAN,))
        sure = [t for t in orphans if t.copy.is_sure_orphan and t.copy.identity in identities]
        return self.end([] if self.notes else sure)

    def end(self, targets: Sequence[Target], named: Collection[int] = ()) -> Reaping:
        """Ends the targets and whatever they start, and returns once all have gone or KILL failed.

        The processes that the user has `named` are ended even if they are spared or in use.
        """
        system, spare = self._census.system, self._census.spare()
        spared = _spared(targets, spare, named, system) if targets and spare.globs else set()
        targets = [_without(target, spared) for target in targets]
        daemons = [daemon for target in targets for daemon in _leave_in_use(target, named)]
        staying = {*spared, *(process for daemon in daemons for process in daemon)}
        targets = [rest for target in targets if (rest := _without(target, staying)).entries]
        judged = {entry.identity for target in targets for entry in target.entries}
        doomed, killed = _tear_down(judged, staying, spare, system)
        return Reaping(
            tuple(t for t in targets if doomed.isdisjoint(entry.identity for entry in t.entries)),
            len(killed - doomed),
            tuple(sorted(map(identity.pid_of, doomed))),
            tuple(identity.pid_of(daemon[0]) for daemon in daemons),
            tuple(sorted(map(identity.pid_of, spared))),
        )

    def leftovers(self, is_chosen: Callable[[Leftover], bool]) -> list[ChosenLeftover]:
        """Returns the chosen leftovers of closed agent sessions, as a new scan sees them."""
        snapshot = self._census.snapshot()
        chosen = []
        for leftover in filter(is_chosen, self._census.describe(snapshot).leftovers):
            members = {snapshot.entries[process.pid].identity for process in leftover.processes}
            below = {snapshot.entries[pid].identity for pid in snapshot.tree([leftover.pid])}
            chosen.append(ChosenLeftover(leftover, members, below - members))
        return chosen

    def end_leftovers(self, chosen: Sequence[ChosenLeftover]) -> tuple[bool, str]:
        """Ends leftovers that the user has picked. Returns whether all have gone, and a message."""
        members = {process for each in chosen for process in each.members}
        staying = {process for each in chosen for process in each.staying}
        survivors, _ = _tear_down(members, staying, self._census.spare(), self._census.system)
        if survivors:
            pids = " ".join(str(identity.pid_of(each)) for each in sorted(survivors))
            return False, f"Still there after KILL: {pids}."
        size = format_bytes(sum(each.leftover.footprint for each in chosen))
        ended = f"{count(len(chosen), 'leftover')}: {count(len(members), 'process')}"
        return True, f"Ended {ended}, {size} freed."


def _tear_down(
    judged: set[str], staying: set[str], spare: Spare, system: System
) -> tuple[set[str], set[str]]:
    """Ends the `judged` processes and their descendants, except those that are `staying`.

    Returns the processes that have outlasted KILL, and all that were sent KILL.
    """
    doomed = judged

    def remaining() -> set[str]:
        # The whole table is read: with no subreaper, a child leaves `under` when its parent
        # ends.
        return _with_descendants(doomed, ProcessTable(system, None), staying, spare)

    if sys.platform == "win32":
        # Windows has no signal that asks a process without a window to end.
        deadline = time.monotonic() + KILL_TIMEOUT
        while doomed and time.monotonic() < deadline:
            frozen: set[str] = set()
            try:
                # A child can be traced only while its parent lives, and a frozen one starts none.
                while (moving := doomed - frozen) and time.monotonic() < deadline:
                    frozen |= moving
                    for process in moving:
                        windows.freeze(process)
                    doomed = remaining()
            finally:
                for process in frozen:
                    windows.terminate(process)
            time.sleep(POLL)
            doomed = remaining()
        return doomed, set()

    teardown = Teardown(time.monotonic(), 0, TERM_GRACE)
    killed: set[str] = set()
    while doomed and (now := time.monotonic()) < teardown.kill_at + KILL_TIMEOUT:
        if now < teardown.kill_at:
            # A process that a target starts meanwhile gets no TERM, since it may be cleaning
            # up.
            teardown.step(now, list(doomed & judged))
        else:
            try:
                # A stopped process cannot start a child between the last look and KILL.
                for process in doomed:
                    send_signal(process, signal.SIGSTOP)
                doomed = remaining()
            finally:
                teardown.step(now, list(doomed))
            killed |= doomed
        time.sleep(POLL)
        doomed = remaining()
    return doomed, killed


def _spared(
    targets: Sequence[Target], spare: Spare, named: Collection[int], system: System
) -> set[str]:
    """Returns the targets' processes that a `spare` glob matches, with their descendants.

    A copy that is itself spared is a target only because the user named it, so it is skipped here.
    """
    snapshot = ProcessTable(system, None)
    matches = [
        entry.pid
        for target in targets
        if target.copy.doubt != SPARED
        for entry in target.entries
        if entry.pid in snapshot.entries
        and entry.pid not in named
        and spare.matches(snapshot.argv(entry.pid))
    ]
    return {snapshot.entries[pid].identity for pid in snapshot.tree(matches)}


def _leave_in_use(target: Target, named: Collection[int]) -> list[list[str]]:
    """Hands the target's daemons in use to wardens, and returns each daemon's processes."""
    if sys.platform == "win32":
        # There is no warden, and a copy that may be in use is doubtful as a whole.
        return []
    members = [entry.identity for entry in target.entries]
    first = identity.stat_of(members[0]) if members else None
    if first is None or first.zombie:
        return []
    try:
        group = os.getpgid(first.pid)
    except OSError:
        return []
    in_use = InUse(first.session, group)
    in_use.find(members, set())
    in_use.without(members)
    for daemon in [each for each in in_use.daemons if identity.pid_of(each[0]) in named]:
        in_use.give_up(daemon)
    # A daemon that gets no warden is left all the same.
    daemons = list(in_use.daemons)
    family = Family(None, os.urandom(8).hex().encode(), [])
    while not in_use.hand_over(family, TERM_GRACE):
        continue
    return daemons


def _without(target: Target, staying: set[str]) -> Target:
    """Returns the target without the processes that stay."""
    entries = tuple(entry for entry in target.entries if entry.identity not in staying)
    if len(entries) == len(target.entries):
        return target
    pids = {entry.pid for entry in entries}
    processes = tuple(process for process in target.copy.processes if process.pid in pids)
    copy = replace(target.copy, processes=processes, reclaimable=None)
    return replace(target, copy=copy, entries=entries)


def _with_descendants(
    doomed: set[str], snapshot: ProcessTable, staying: set[str], spare: Spare
) -> set[str]:
    """Returns the `doomed` processes that still run, and their descendants that may be ended."""
    entries = (snapshot.entries.get(identity.pid_of(process)) for process in doomed)
    alive = [e.pid for e in entries if e and not e.zombie and e.identity in doomed]

    def may_end(pid: int) -> bool:
        if snapshot.entries[pid].identity in staying:
            return False
        argv = snapshot.argv(pid)
        # A fork still shows its parent's command line.
        if spare.matches(argv) and argv != snapshot.argv(snapshot.entries[pid].ppid):
            return False
        role = snapshot.role(pid)
        return pid in snapshot.scope and not role.host and not role.is_mcptop

    return {snapshot.entries[pid].identity for pid in snapshot.tree(alive, may_end)}
