"""The Fds pane: a gauge for each selected process, and under it the names of its open fds."""

import time
from collections.abc import Hashable, Sequence

from mcptop.control import messages
from mcptop.control.details import ProcessFds
from mcptop.ui.draw.badges import clock
from mcptop.ui.draw.line import Line, Span, Style, wrap
from mcptop.ui.panes import subject
from mcptop.ui.panes.fd_groups import Bundle, Mark, bundle_lines, bundles_of, mark_of
from mcptop.ui.panes.fds import Owner, owners_page
from mcptop.ui.panes.page import Page
from mcptop.ui.panes.view import PaneKey, PaneScreen, PaneView
from mcptop.ui.tree.outline import Row

MAX_NAMED, MAX_MARKS = 12, 256
PAUSE = 1.0


class FdsView(PaneView):
    """Highlights the fds that were opened since a mark, which records what was open.

    Each process is marked when it is first seen, so a leak shows without a key press.
    """

    def __init__(self, screen: PaneScreen) -> None:
        super().__init__(screen)
        self._named: dict[int, ProcessFds] = {}
        self._bundles: dict[int, list[Bundle]] = {}
        self._marks: dict[str, tuple[float, Mark]] = {}
        """Each process's mark and its time, by the process's identity, least recent first."""

    def page(self, row: Row, width: int) -> Page:
        if (owners := subject.fd_owners(row)) is None:
            return subject.fds(row, self.readings, width)
        names = {
            owner.pid: bundle_lines(self._bundles[owner.pid], width, whole=self.focused)
            for owner in owners
            if owner.pid in self._bundles
        }
        problem = wrap(f"No names: {self.problem}", width, Style.WARN) if self.problem else []
        return Page(owners_page(owners, width, names).body, problem)

    def remark(self) -> Line:
        shown = [self._named[owner.pid] for owner in self._owners() if owner.pid in self._named]
        if not shown:
            return []
        new = sum(bundle.new for each in shown for bundle in self._bundles[each.pid])
        since = clock(min(self._marks[each.identity][0] for each in shown))
        style = Style.WARN if new else Style.MUTED
        return [Span(f"+{new:,}", style), Span(f" since {since}", Style.MUTED)]

    def own_keys(self, focused: bool) -> Sequence[PaneKey]:
        return [PaneKey("m", "mark fds", self._mark)]

    def follow_target(self) -> Hashable:
        pids = frozenset(owner.pid for owner in self._owners())
        return (self.server, pids) if pids else None

    async def follow(self) -> None:
        def stamp() -> object:
            # A peer can hang up without changing any count, so a zoomed pane also polls every 3 s.
            counts = [(owner.fds.open, owner.fds.by_type) for owner in self._owners()]
            return counts, self.focused and self.readings.status.time // 3

        await self.poll(self._request, messages.NamedFds, self._take, stamp, PAUSE)

    def _owners(self) -> list[Owner]:
        return ((self.row and subject.fd_owners(self.row)) or [])[:MAX_NAMED]

    def _request(self) -> messages.GetFds:
        return messages.GetFds(pids=tuple(o.pid for o in self._owners()), server=self.server)

    def _take(self, reply: messages.NamedFds) -> None:
        self._named = {process.pid: process for process in reply.processes}
        self._bundles = {}
        for process in reply.processes:
            marked = self._marks.pop(process.identity, None)
            marked = marked or (time.time(), mark_of(process.groups))
            self._marks[process.identity] = marked
            self._bundles[process.pid] = bundles_of(process.groups, marked[1])
        for identity in list(self._marks)[:-MAX_MARKS]:
            del self._marks[identity]

    def _mark(self) -> None:
        """Replaces the marks of the processes in view with what they have open now."""
        for process in self._named.values():
            del self._marks[process.identity]
        self._take(messages.NamedFds(processes=tuple(self._named.values())))
        if self._named:
            self.screen.say("Marked. Fds that are opened from now on show with a +.")
