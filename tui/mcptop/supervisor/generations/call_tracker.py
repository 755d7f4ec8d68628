"""Records one generation's calls, so that its teardown can tell which processes a tool launched.

A generation is one spawn of a server with its descendants. Its keeper, the small process that
parents it, performs the teardown.

The keeper is told whenever a different tool begins to work, so a run of calls to one tool costs
nothing more. After a call, or a change in the processes, the next samples also scan which processes
share a pipe or socket with the server. The record goes to the keeper, and into the ledger of live
generations in case the keeper is killed.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from mcptop.control.status import Outcome
from mcptop.gateway.jsonrpc.message import Message
from mcptop.gateway.session.calls import MAX_NAME, is_call
from mcptop.process.calls import MAX_TOOL, Calls
from mcptop.process.containment import jobs
from mcptop.process.containment.family import Family
from mcptop.process.spawning.lifeline import Orders
from mcptop.process.system.backend import is_portable
from mcptop.process.system.channels import kernel
from mcptop.process.system.snapshot import Snapshot
from mcptop.redaction import Mask
from mcptop.supervisor.isolation import isolated
from mcptop.supervisor.tasks import Tasks

LOOKS_AFTER_CHANGE = 2
"""A new process may still be making or dropping its connections at the first look."""
SAVES_BETWEEN_LOOKS = 8
"""A script that alternates between tools must not cause a write to disk for each call."""


class _Keeper(NamedTuple):
    """Holds what the tracker needs of the generation's keeper."""

    family: Family
    orders: Orders
    save: Callable[[str], None]
    """This puts the encoded record in the keeper's ledger entry."""


class CallTracker:
    """Fills a generation's `Calls` record, and keeps the keeper's copy up to date."""

    def __init__(self, calls: Calls, mask: Mask, tasks: Tasks) -> None:
        self.calls = calls
        self._mask = mask
        self._tasks = tasks
        self._looking: jobs.SharingScan | None = None
        self._keeper: _Keeper | None = None
        self._in_flight: list[str] = []
        self._tool: str | None = None
        self._members: list[str] = []
        self._looks_due = 0
        self._sent = ""

    def begin(self, family: Family, orders: Orders, save: Callable[[str], None]) -> None:
        """Starts sending the record. Call this once the keeper has been sent its first orders."""
        self._keeper = _Keeper(family, orders, save)
        with isolated():
            self._send(self._keeper)

    def close(self) -> None:
        self._keeper = self._looking = None

    def call_began(self, request: Message) -> None:
        if tool := _name(request):
            self._in_flight.append(tool)
            self._looks_due = LOOKS_AFTER_CHANGE
            if tool != self._tool:
                with isolated():
                    self._record(tool)

    def call_ended(self, request: Message, _outcome: Outcome) -> None:
        if (tool := _name(request)) in self._in_flight:
            self._in_flight.remove(tool)
            self._looks_due = LOOKS_AFTER_CHANGE
            if self._in_flight and self._in_flight[-1] != self._tool:
                with isolated():
                    self._record(self._in_flight[-1])

    def _record(self, tool: str) -> None:
        """Records that this tool is at work from now on."""
        calls, keeper = self.calls, self._keeper
        if calls.first is None and keeper is not None:
            with suppress(OSError):
                jobs.record_before_calls(calls, keeper.family)
            self._send(keeper)
        shown = self._mask(tool[:MAX_NAME])[:MAX_TOOL]
        self._tool, moment = tool, kernel.moment()
        calls.add(*moment, shown)
        if keeper is not None:
            keeper.orders.call(*moment, shown)
            if len(calls.recent) <= SAVES_BETWEEN_LOOKS:
                keeper.save(calls.encode())

    def on_sample(self, members: list[str], snapshot: Snapshot) -> None:
        """Starts a scan in the background if one is due.

        `members` are the generation's processes.
        """
        if members != self._members:
            self._members, self._looks_due = members, LOOKS_AFTER_CHANGE
        keeper, is_due = self._keeper, self._looks_due and self.calls.first is not None
        if is_due and keeper is not None and self._looking is None:
            self._looks_due -= 1
            if is_portable():
                # Without a subreaper, only the marker shows an orphan in a new session.
                members = keeper.family.members(snapshot, by_session=True, by_marker=True)
            self._looking = jobs.SharingScan(self.calls, keeper.family, members)
            self._tasks.start(self._finish_look(self._looking, keeper))

    async def _finish_look(self, look: jobs.SharingScan, keeper: _Keeper) -> None:
        try:
            with suppress(OSError):
                if look.has_others:
                    # A browser has a thousand fds, and no call should wait while they are read.
                    await asyncio.to_thread(look.read)
                else:
                    look.read()
                if self._looking is look:
                    look.store()
                    self._send(keeper)
        finally:
            self._looking = None

    def look(self) -> None:
        """Makes the last scan, just before the live server is told to stop."""
        self._looking = None
        if self._keeper is not None:
            with isolated(), suppress(OSError):
                jobs.look(self.calls, self._keeper.family)
                self._send(self._keeper)

    def _send(self, keeper: _Keeper) -> None:
        """Sends the record to the keeper, unless it has not changed."""
        if (record := self.calls.encode()) != self._sent:
            self._sent = record
            keeper.orders.calls(record)
            if self.calls.first is not None:
                keeper.save(record)


def _name(request: Message) -> str:
    """Returns the tool or else the method of a call, and "" for any other request."""
    return request.tool or (request.method if is_call(request.method) else "")
