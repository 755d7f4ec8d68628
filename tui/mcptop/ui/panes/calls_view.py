"""The view of the Calls pane, in which Enter opens the selected call."""

from collections.abc import Sequence

from mcptop.ui.panes import subject
from mcptop.ui.panes.call_page import call_article
from mcptop.ui.panes.calls import key_of
from mcptop.ui.panes.page import Page, note
from mcptop.ui.panes.view import PaneKey, PaneView
from mcptop.ui.tree.outline import Row

NOT_STORED = (
    "No call is known for this moment. Calls are stored only at a crash: { and } go to one."
)


class CallsView(PaneView):
    def page(self, row: Row, width: int) -> Page:
        page = subject.calls(row, self.readings, width)
        if not self.readings.is_past:
            return page
        # The head is left out, since the history does not have its totals for a moment.
        return Page(page.body, keys=page.keys) if page.keys else note(NOT_STORED, width)

    def own_keys(self, focused: bool) -> Sequence[PaneKey]:
        can_open = focused and self.selected is not None
        return [PaneKey("enter", "open the call", self._open)] if can_open else []

    async def follow(self) -> None:
        if self.server:
            await self.screen.feed.follow_calls(self.server)

    def _open(self) -> None:
        server = self.server or ""
        calls = self.readings.calls.get(server, ())
        if call := next((call for call in calls if key_of(call) == self.selected), None):
            self.screen.open_page(call_article(server, call))
