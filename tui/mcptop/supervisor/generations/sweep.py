"""Ends a generation whose keeper was killed, or that an earlier supervisor left behind.

A generation is one spawn of a server with its descendants. Its keeper is the small process that
parents it, and normally ends it.

A sweep does the keeper's job without being the parent of the processes. In each round it finds the
members by the evidence that `Family` accepts, takes out what wardens look after, sets aside the
user's jobs and the daemons in use, and sends the rest the signal that is due. When no member is
left, it gives the jobs and daemons to wardens.

A process that might be a member, but is not proven to be one, is reported and never signalled.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from mcptop.process.calls import Calls
from mcptop.process.containment.family import Family
from mcptop.process.containment.teardown import STUCK_AFTER, Teardown
from mcptop.process.containment.wardens import Assignment, Wardens
from mcptop.process.in_use import InUse
from mcptop.process.left_running import JobsToLeave
from mcptop.process.system.identity import is_alive, pid_of
from mcptop.process.system.primitives import signal
from mcptop.process.system.signals import send_signal
from mcptop.process.system.snapshot import Snapshot
from mcptop.supervisor.clock import Clock
from mcptop.supervisor.generations.children import Children
from mcptop.supervisor.state.rows import LedgerEntry

OnStuck = Callable[[list[int]], None]

SHORTAGE_PAUSE = 0.25
"""Nothing can be proven without a free fd, so the sweep waits this long and tries again."""
UNIDENTIFIED = "0:0:"
"""Release 0.2.0 wrote this in the ledger for a keeper that it could not identify."""
REST_PER_SCAN = 4
"""A scan holds up every call, so the sweep pauses this many times as long as the scan took."""


async def sweep(
    clock: Clock,
    children: Children,
    family: Family,
    teardown: Teardown,
    on_stuck: OnStuck,
    *,
    recent: bool,
    adopted: bool = False,
    on_doubt: Callable[[list[int]], None] = lambda pids: None,
    stop_timeout: float = 4.0,
    may_keep: Callable[[], bool] = lambda: True,
    calls: Callable[[], Calls | None] = lambda: None,
) -> int:
    """Ends the family's processes, and returns how many had to be ended, the server aside.

    - `recent` says that the keeper has just died, so that its session still counts as evidence.
    - `adopted` says that the keeper was this process's child, whose orphans have come here.
    - `on_doubt` gets the pids that were left because they may not be members.
    - While `may_keep()` is true, daemons that are in use are left.
    - While `calls()` gives the generation's calls, the jobs that those launched are left.
    """
    reported = has_asked = False
    wardens, in_use = Wardens(), InUse(family.keeper_session, family.first_pid)
    doubtful: list[str] = []
    leaving: JobsToLeave | None = None

    def members() -> list[str]:
        orphans, are_members = children.unmarked_orphans(family.born) if adopted else ([], False)
        if are_members:
            family.remember(orphans)
        wardens.look_again()
        snapshot, by_marker = Snapshot(), not wardens.has_left(family.marker)
        found = family.members(snapshot, by_session=recent, by_marker=by_marker)
        wardens.look_again()
        suspects = {*orphans, *(family.doubtful(snapshot) if recent else ())}
        doubtful[:] = wardens.without(list(filter(is_alive, suspects - {*found, *family.spared})))
        return wardens.without(found)

    while True:
        began = clock.now()
        try:
            # A scan can miss a process that forks and exits meanwhile. Such a process leaves a
            # zombie here if the supervisor is a subreaper. Otherwise a second look is the only
            # defence.
            alive = members() or members()
            if (record := calls()) is not None:
                leaving = leaving or JobsToLeave(record, family, alive)
                alive = leaving.without(alive)
            if may_keep():
                if not has_asked:
                    in_use.find(alive, family.spared)
                    has_asked = True
                alive = in_use.without(alive)
            if not alive and not children.has_unreaped():
                if not in_use.daemons or not may_keep():
                    break
                if await asyncio.to_thread(in_use.hand_over, family, stop_timeout):
                    break
        except OSError:
            await asyncio.sleep(SHORTAGE_PAUSE)
            continue
        now = clock.now()
        teardown.step(now, alive)
        if alive and teardown.is_stuck(now) and not reported:
            reported = True
            on_stuck([pid_of(member) for member in alive])
        await asyncio.sleep(max(teardown.pause(now), REST_PER_SCAN * (now - began)))
    if leaving is not None and leaving.staying and calls() is not None:
        with suppress(OSError):
            await asyncio.to_thread(leaving.hand_over)
    if adopted:
        children.check_for_strangers()
    if doubtful:
        on_doubt(sorted(map(pid_of, doubtful)))
    return sum(pid_of(member) != family.first_pid for member in teardown.signalled)


async def find_wardens(marker: str, add: Callable[[Assignment], None]) -> None:
    """Passes each of a generation's wardens to `add`, since no keeper reports after a sweep."""
    while True:
        with suppress(OSError):
            for assignment in sorted(Wardens().all(), key=lambda each: each.left is not None):
                if assignment.marker == marker.encode():
                    add(assignment)
            return
        await asyncio.sleep(SHORTAGE_PAUSE)


async def sweep_leftover(
    clock: Clock, children: Children, marker: str, entry: LedgerEntry, on_stuck: OnStuck
) -> int:
    """Ends a generation of an earlier supervisor, and returns how many processes had to be ended.

    If the keeper lives, it is already tearing down, so it is given time to finish first.
    """
    keeper = None if entry.keeper in ("", UNIDENTIFIED) else entry.keeper
    family = Family(keeper, marker.encode(), list(entry.spare))
    # Under that placeholder, 0.2.0 took every process of session 0 for a member.
    if entry.keeper != UNIDENTIFIED:
        family.remember(entry.seen)
    if keeper is not None:
        send_signal(keeper, signal.SIGCONT)
        deadline = clock.now() + entry.stop_timeout + STUCK_AFTER
        with suppress(OSError):
            while is_alive(keeper) and clock.now() < deadline:
                await asyncio.sleep(0.02)
    teardown, calls = Teardown(clock.now(), 0, entry.stop_timeout), Calls.decode(entry.calls)
    return await sweep(
        clock,
        children,
        family,
        teardown,
        on_stuck,
        recent=False,
        stop_timeout=entry.stop_timeout,
        calls=lambda: calls,
    )
