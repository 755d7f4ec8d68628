"""Finishing the job of a keeper that was killed, or that an earlier supervisor left."""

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
"""Without a free fd nothing can be proven, so the sweep waits for one."""
UNIDENTIFIED = "0:0:"
"""What 0.2.0 wrote in the ledger for a keeper that it could not identify."""
REST_PER_SCAN = 4
"""A scan of every process holds up the loop, and so the calls."""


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
    """Returns how many processes had to be ended, once none is left.

    The keeper's session is a sign only if the keeper died `recent`ly. The orphans of a keeper that
    was this process's child have been `adopted` here. What a warden keeps is left alone, and what
    is in use gets a warden. Processes that may or may not be members are left, and `on_doubt` gets
    their pids. While `calls` gives the generation's calls, what they launched is left running.
    """
    reported = has_asked = False
    wardens, in_use = Wardens(), InUse(family.keeper_session, family.first_pid)
    doubtful: list[str] = []
    leaving: JobsToLeave | None = None

    def members() -> list[str]:
        orphans, are_members = children.unmarked_orphans(family.born) if adopted else ([], False)
        if are_members:
            family.seen.update(orphans)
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
            # A scan can miss a process that forks and exits meanwhile. That one leaves a zombie
            # here if this process is a subreaper; otherwise a second look is all there is.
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
    """Its keeper saw its lifeline close and is tearing down, unless it was killed too."""
    keeper = None if entry.keeper in ("", UNIDENTIFIED) else entry.keeper
    family = Family(keeper, marker.encode(), list(entry.spare))
    # Under that placeholder, 0.2.0 took every process of session 0 for a member.
    if entry.keeper != UNIDENTIFIED:
        family.seen.update(entry.seen)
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
