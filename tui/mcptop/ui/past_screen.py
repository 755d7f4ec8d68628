"""Adds to the main screen the keys that look at the past, and Enter, which opens a crash's page.

A key that moves the time cursor waits for the supervisor's answer, so later keys act on the moment
that the user asked for, however fast they are typed.
"""

import asyncio
from collections import Counter
from collections.abc import Sequence
from typing import TypeVar

from mcptop.control import messages
from mcptop.control.client import NoSupervisor, RefusedError
from mcptop.control.crashes import CrashRecord
from mcptop.ui.draw.line import Line, Style
from mcptop.ui.feed import Readings
from mcptop.ui.main_screen import MainScreen
from mcptop.ui.panes.crash import crash_article, crash_of
from mcptop.ui.panes.page import Article
from mcptop.ui.past.banner import past_banner, place_among
from mcptop.ui.past.cursor import FIRST_STEP, Cursor, crash_within, next_crash
from mcptop.ui.past.news import News
from mcptop.ui.tab import Tab
from mcptop.ui.widgets.alerts import Alert, alerts

R = TypeVar("R", bound=messages.Reply)

REPLY_TIMEOUT = 3.0


class PastScreen(MainScreen, inherit_bindings=False):
    _cursor: Cursor | None = None
    _news: News | None = None
    """This is None until the supervisor has listed the crashes."""
    _unread: Sequence[CrashRecord] = ()
    """These are the crashes in the news, until the user goes to them or dismisses them."""
    _unread_tally: Counter[str]
    """This counts them by server, once, since there may be thousands."""

    def on_mount(self) -> None:
        self._start_worker(self._follow_past, "past")

    def on_unmount(self) -> None:
        self._save_look()

    async def _follow_past(self) -> None:
        opening = self.readings
        async for _ in self.feed.follow_past():
            if self._news is None:
                self._news = News(self.feed.client.path, opening.status.time)
                self._unread = self._missed_crashes(self._news, opening)
                self._unread_tally = Counter(crash.server for crash in self._unread)
                if self.feed.readings.stored and not self._user_has_acted and not self._hint:
                    self._open_tab(Tab.SERVERS)
                self.redraw()
            # An app that is killed cannot save at its end, and its user has seen these crashes.
            self._save_look()

    def _save_look(self) -> None:
        if self._news:
            self._news.save_look(self.feed.readings.status.time)

    def _missed_crashes(self, news: News, opening: Readings) -> list[CrashRecord]:
        """Returns the crashes since the last look.

        At the very first look, the crashes of a server with an alert in `opening` are left out.
        """
        named = () if news.last_look else {alert.server for alert in alerts(opening, False)}
        missed = news.missed(self.feed.readings.crashes)
        return [crash for crash in missed if crash.server not in named]

    def _news_alerts(self) -> list[Alert]:
        if self._news is None or not self._unread or self.readings.lost:
            return []
        return [self._news.alert(self._unread_tally, self.readings.events)]

    def _past_banner(self) -> list[Line]:
        if self._cursor is None:
            return []
        now = self.feed.readings.status.time
        return past_banner(self._cursor, self.readings.crashes, now, self.app.size.width)

    def _to_show(self, latest: Readings) -> Readings:
        return self._cursor.readings(latest) if self._cursor else super()._to_show(latest)

    def _open_tab(self, tab: Tab) -> None:
        super()._open_tab(tab)
        # The history has no past of the Machine tab's rows.
        if tab == Tab.MACHINE:
            self.action_now()

    def action_back(self) -> None:
        """Goes back, and dismisses the news if there is no zoom, filter or mark to leave."""
        if not (self.detail.zoomed or self.tree_view.outline.filter or self.tree_view.marked):
            self._unread = ()
        super().action_back()

    def action_freeze(self) -> None:
        if self._cursor is None:
            super().action_freeze()

    def action_now(self) -> None:
        if self._cursor:
            self._set_cursor(None)

    async def action_step(self, direction: int, seconds: int = 0) -> None:
        """Moves the cursor by `seconds` or else by the history's step, but never past a crash."""
        seconds = direction * (
            seconds or (self._cursor.moment.step if self._cursor else FIRST_STEP)
        )
        time, earliest = self.readings.status.time, self._cursor and self._cursor.moment.earliest
        if crash := crash_within(self.readings.crashes, time, seconds):
            await self._go_to_crash(crash)
        elif time + seconds >= self.feed.readings.status.time:
            self.action_now()
        elif direction < 0 and earliest and time <= earliest:
            self.say("The history begins here.", Style.WARN)
        else:
            await self._go_to(max(time + seconds, earliest or 0), None)

    async def action_jump(self, direction: int) -> None:
        """Moves the cursor to the previous or the next crash. The news comes first."""
        crashes = self._unread if self._unread and direction < 0 else self.readings.crashes
        if crash := next_crash(crashes, self.readings.status.time, direction):
            await self._go_to_crash(crash)
        else:
            self.say(f"No {'earlier' if direction < 0 else 'later'} crash is stored.", Style.WARN)

    async def action_open(self) -> None:
        """Opens the selected row's page, and zooms the pane if the row has no page."""
        subject = crash_of(self.tree_view.outline.selected, self.readings)
        is_for_pane = any(view.takes_enter for _, view in self.detail.in_view()[:1])
        if subject is None or is_for_pane:
            self.action_zoom()
        elif crash := await self._record(*subject):
            self._open_crash(crash)

    def _open_crash(self, shown: CrashRecord) -> None:
        async def turn(direction: int) -> Article | None:
            nonlocal shown
            other = next_crash(self.readings.crashes, shown.time, direction)
            if other is None or (record := await self._go_to_crash(other)) is None:
                return None
            shown = record
            return article()

        def article() -> Article:
            return crash_article(shown, place_among(shown, self.readings.crashes))

        self.open_page(article(), turn)

    async def _go_to_crash(self, brief: CrashRecord) -> CrashRecord | None:
        """Moves the cursor to a crash and selects it. Returns its record, or None on failure."""
        crash = await self._record(brief.server, brief.generation, brief.time)
        return crash if crash and await self._go_to(crash.time, crash) else None

    async def _go_to(self, time: float, crash: CrashRecord | None) -> bool:
        """True if the cursor has moved to `time`. Otherwise a notice says why it has not."""
        moment = await self._query(messages.GetMoment(time=time), messages.Moment)
        if moment is None:
            return False
        if self.tree_view.tab == Tab.MACHINE or (crash and self.tree_view.tab != Tab.SERVERS):
            self._open_tab(Tab.SERVERS)
        self._set_cursor(Cursor(moment, crash))
        return True

    def _set_cursor(self, cursor: Cursor | None) -> None:
        """Shows the cursor's moment with its crash selected, or with None the present."""
        self._cursor, self._unread, self.frozen = cursor, (), False
        self.key_bar.clear_notice()
        if cursor and (crash := cursor.crash):
            # The row is selected before anything is drawn, so the panes are drawn only once.
            self.tree_view.set_readings(cursor.readings(self.feed.readings))
            self._select_server(crash.server)
            self.tree_view.outline.reveal((("server", crash.server), crash.generation))
        self._show_latest()

    async def _record(
        self, server: str, generation: int, until: float | None = None
    ) -> CrashRecord | None:
        """Returns the whole record of a crash, or None after a notice that says why not."""
        request = messages.GetCrashes(server=server, generation=generation, until=until)
        reply = await self._query(request, messages.Crashes)
        if reply and not reply.crashes:
            self.say(
                reply.notice or f"The history has no record of {server} #{generation}.", Style.WARN
            )
        return reply.crashes[-1] if reply and reply.crashes else None

    async def _query(self, request: messages.Request, reply: type[R]) -> R | None:
        """Returns the supervisor's reply, or None after a notice that says why there is none."""
        try:
            return await asyncio.wait_for(self.feed.client.ask(request, reply), REPLY_TIMEOUT)
        except (RefusedError, NoSupervisor, TimeoutError) as error:
            self.say(str(error) or "the supervisor does not answer", Style.BAD)
            return None
