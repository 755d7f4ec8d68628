"""The app's one screen: its layout, its drawing, and the keys that change what is shown.

From top to bottom the screen has the top bar, the tree of rows, the detail pane and the key bar.
Every key and every new reading ends in `redraw`, which hands the current state down to those four
widgets. The `action_*` methods are bound in `keys.py`, and the subclasses in `past_screen.py`
and `command_screen.py` add the actions that look at the past and that send commands.
"""

from collections.abc import Awaitable, Callable, Hashable
from typing import TYPE_CHECKING

from msgspec.structs import replace
from textual import events
from textual.app import ComposeResult
from textual.screen import Screen
from textual.worker import Worker

from mcptop.ui import keys
from mcptop.ui.draw.columns import Sort
from mcptop.ui.draw.frame import key_hint
from mcptop.ui.draw.line import Line, Span, Style
from mcptop.ui.feed import Feed, Readings
from mcptop.ui.hint import HintSource
from mcptop.ui.panes.page import Article
from mcptop.ui.panes.subject import origin
from mcptop.ui.panes.table import PANE_NAMED, Pane
from mcptop.ui.panes.view import PaneView, TextRequest
from mcptop.ui.preferences import PreferenceFile
from mcptop.ui.sleep_plans import offers
from mcptop.ui.tab import Tab
from mcptop.ui.widgets import tiles
from mcptop.ui.widgets.alerts import Alert, alerts
from mcptop.ui.widgets.detail_pane import DetailPane
from mcptop.ui.widgets.dialog import Dialog, DialogBox
from mcptop.ui.widgets.key_bar import KeyBar
from mcptop.ui.widgets.page_screen import PageScreen, Turn
from mcptop.ui.widgets.top_bar import Headline, TopBar
from mcptop.ui.widgets.tree_view import TreeView

if TYPE_CHECKING:
    from mcptop.ui.widgets.prompt import Prompt

MACHINE_HINT = "These are other programs' servers. Press x on a leaked one to reap it."
LEAST_PANE_HEIGHT, LEAST_TILES_HEIGHT = 7, 12


class MainScreen(Screen[None], inherit_bindings=False):
    AUTO_FOCUS = ""

    def __init__(
        self, feed: Feed, mode: str, hint: HintSource | None, preferences: PreferenceFile
    ) -> None:
        super().__init__()
        self.feed, self.preferences = feed, preferences
        self.readings = feed.readings
        """The readings on screen, which are the feed's latest unless the screen is frozen."""
        self.busy: list[str] = []
        """A description of each command that is under way, for the key bar."""
        tab = Tab.SERVERS if self.readings.status.servers else Tab.MACHINE
        self.top_bar, self.key_bar = TopBar(), KeyBar(feed.client.read_only)
        self.tree_view = TreeView(self.readings, tab, preferences)
        self.detail = DetailPane(self, self.readings, tab, preferences)
        self._mode, self._hint = mode, hint
        self.frozen = self._user_has_acted = False
        self._supervisor = self.readings.status.supervisor.pid
        self._steered_to: tuple[str | None, ...] = ()
        """The server, tab and pane to which a hint last moved the screen."""
        self._preferences_problem: str | None = None
        """The latest problem with the preferences file of which the user has been told."""
        self._prompt: Prompt | None = None
        self._following: dict[PaneView, tuple[Hashable, Worker[None]]] = {}

    def compose(self) -> ComposeResult:
        yield from (self.top_bar, self.tree_view, self.detail, self.key_bar)

    def on_mount(self) -> None:
        self.feed.subscribe(self._on_new_readings)
        self._start_worker(self.feed.follow_status, "status")
        self._start_worker(self.feed.backfill_samples, "samples")
        self._start_worker(self.feed.follow_scans, "scan")
        if self.tree_view.tab == Tab.MACHINE:
            self.rescan()
        self.redraw()

    def on_unmount(self) -> None:
        self.feed.subscribe(lambda: None)

    def on_tree_view_changed(self) -> None:
        self.redraw()

    def on_resize(self) -> None:
        self.redraw()

    def on_mouse_down(self) -> None:
        self._user_has_acted = True

    def rescan(self) -> None:
        self.feed.rescan(in_view=self.tree_view.tab == Tab.MACHINE)

    def redraw(self) -> None:
        """Updates every widget. This is cheap, since a widget repaints only its changed lines."""
        readings = self.readings
        self.tree_view.set_readings(readings)
        hint = self._apply_hint()
        tab = self.tree_view.tab
        self._lay_out(tab)
        self.tree_view.repaint()
        row = self.tree_view.outline.selected
        if row is None:
            self._set_zoom(False)
        is_empty = tab.has_rows and row is None and not self.tree_view.outline.filter
        self.detail.set_class(is_empty, "-unused")
        self.detail.show(readings, tab, row)
        self._update_pane_workers()
        flags = {"STALE": self.feed.readings.lost, "FROZEN": self.frozen}
        present = [] if readings.is_past else alerts(readings, tab == Tab.MACHINE)
        self.top_bar.show(
            Headline(
                status=readings.status,
                mode=self._mode,
                flags=[flag for flag, applies in flags.items() if applies],
                alerts=[*self._news_alerts(), *map(self._usable, present)],
                selected_server=origin(row)[0] if tab == Tab.SERVERS else None,
                unsupervised=readings.machine.totals.footprint if readings.machine else None,
                offers=() if self.feed.client.read_only else offers(readings.status),
                hint=hint,
                past=self._past_banner(),
            )
        )
        if self.preferences.problem not in (None, self._preferences_problem):
            self._preferences_problem = self.preferences.problem
            self.say(self.preferences.problem, Style.WARN)
        if self._prompt and self._prompt.is_open:
            self.key_bar.show_filter(self._prompt.request.label, self._prompt.request.question)
        else:
            self.key_bar.show_keys(
                self.tree_view, self.detail.focused, self.busy, self.detail.hints()
            )

    def _news_alerts(self) -> list[Alert]:
        """Lets a subclass put alerts before those about the present."""
        return []

    def _past_banner(self) -> list[Line]:
        """Lets a subclass replace the header and the alerts."""
        return []

    def _lay_out(self, tab: Tab) -> None:
        """Divides the height: the servers take the lines that they need, and the panes the rest.

        Rows unfold by themselves only into their usual share of the height. Rows that cannot fold
        any further take lines from the panes, so that every server stays in view.
        """
        width, height = self.app.size
        is_large = width >= tiles.LEAST_WIDTH and height >= tiles.LEAST_HEIGHT
        self.detail.set_tiled(is_large and tab == Tab.SERVERS)
        room = height - self.top_bar.lines_wanted - 1
        least = LEAST_TILES_HEIGHT if is_large else LEAST_PANE_HEIGHT
        usual = max(height * 6 // 10 if is_large else min(height * 3 // 10, 16), least)
        share = max(room - usual, 2) if tab == Tab.SERVERS and not self.detail.is_hidden else None
        self.set_class(self.tree_view.fit_within(share, max(room - least, 2)), "-fitted")
        self.set_class(self.detail.is_hidden, "-paneless")
        self.set_class(not tab.has_rows, "-rowless")

    def _apply_hint(self) -> str:
        """Returns the demo's hint, and moves to its subject unless the user has taken over."""
        if self._hint is None:
            return ""
        hint = self._hint(self.readings.status)
        place = (hint.server, hint.tab, hint.pane)
        if any(place) and place != self._steered_to and not self._user_has_acted:
            self._open_tab(Tab(hint.tab or Tab.SERVERS))
            if hint.server and self.tree_view.tab == Tab.SERVERS:
                self._select_server(hint.server)
                self.tree_view.outline.show_what_follows(self.tree_view.size.height - 1)
            self.detail.open(hint.pane or "", self.tree_view.tab)
            # A hint may name a server that has no row yet. The next redraw then tries again.
            if hint.server in (None, origin(self.tree_view.outline.selected)[0]):
                self._steered_to = place
        # The demo's hints are mostly about the Servers tab, where x means something else.
        is_elsewhere = self.tree_view.tab == Tab.MACHINE and hint.tab != Tab.MACHINE
        return MACHINE_HINT if is_elsewhere else hint.text

    def _usable(self, alert: Alert) -> Alert:
        """Returns the alert without the keys that a read-only app cannot use."""
        if not self.feed.client.read_only:
            return alert
        refused = {each.label for each in keys.COMMANDS}
        return replace(alert, keys=tuple(key for key in alert.keys if key[0] not in refused))

    async def on_key(self, event: events.Key) -> None:
        """Handles every key in the order typed, so that text typed fast is never a command.

        Textual would run a binding only after it had handed out later keys, and so the letters that
        follow `/` could act as commands before the prompt opened.
        """
        event.stop()
        self._user_has_acted = True
        if not self.is_active:
            return
        if self._prompt and self._prompt.is_open:
            await self._prompt.take(event)
        elif own := self._pane_key(event):
            self.action_pane_key(*own)
        elif action := keys.ACTIONS.get(event.key):
            await self.app.run_action(action, self)

    async def on_paste(self, event: events.Paste) -> None:
        if self._prompt and self._prompt.is_open:
            await self._prompt.take(event)

    def _pane_key(self, event: events.Key) -> tuple[str, str] | None:
        """Returns the pane that takes this key and its name for the key, or None.

        A focused pane may take any key. Any other pane may take only keys that the screen does not
        use.
        """
        names = {event.key, event.character}
        for pane, view in self.detail.in_view():
            if view.focused or event.key not in keys.ACTIONS:
                for key in view.own_keys(view.focused):
                    if key.key in names:
                        return pane, key.key
        return None

    def action_pane_key(self, pane: str, name: str) -> None:
        if view := dict(self.detail.in_view()).get(PANE_NAMED[pane]):
            for key in view.own_keys(view.focused):
                if key.key == name:
                    key.run()
                    view.changed()
        self.redraw()

    def ask(self, request: TextRequest) -> None:
        """Opens the prompt on the bottom edge."""
        if self._prompt is None:
            # The import is late because Textual's Input takes as long to load as a frame to draw.
            from mcptop.ui.widgets.prompt import Prompt

            self._prompt = Prompt(self, self.redraw)
        self._prompt.open(request)

    def open_page(self, article: Article, turn: Turn | None = None) -> None:
        self.app.push_screen(PageScreen(article, self.action_help, turn))

    def say(self, text: str, style: Style = Style.GOOD) -> None:
        self.key_bar.say(text, style)

    def action_start_filter(self) -> None:
        if not self.tree_view.tab.has_rows:
            return
        self._set_zoom(False)
        self.tree_view.search("")
        self.ask(TextRequest.search(self.tree_view.search))

    def action_move(self, lines: int) -> None:
        (self.detail if self.detail.focused else self.tree_view.outline).move(lines)
        self.redraw()

    def action_page(self, pages: int) -> None:
        view = self.detail if self.detail.focused else self.tree_view
        self.action_move(pages * max(view.size.height - 3, 1))

    def action_fold(self, unfolded: bool) -> None:
        if self.detail.zoomed:
            self.detail.cycle(1 if unfolded else -1)
        else:
            self.tree_view.outline.fold(unfolded)
        self.redraw()

    def action_toggle_fold(self) -> None:
        self.tree_view.outline.fold()
        self.redraw()

    def action_fold_all(self, unfolded: bool) -> None:
        self.tree_view.outline.fold_all(unfolded)
        self.redraw()

    def action_open_tab(self, name: str) -> None:
        self._open_tab(Tab(name))
        self.redraw()

    def _open_tab(self, tab: Tab) -> None:
        before = self.tree_view.tab
        self.tree_view.open_tab(tab)
        self._set_zoom(False)
        if (before == Tab.MACHINE) != (tab == Tab.MACHINE):
            self.rescan()

    def action_cycle_tab(self, step: int) -> None:
        tabs = list(Tab)
        self.action_open_tab(tabs[(tabs.index(self.tree_view.tab) + step) % len(tabs)])

    def action_sort_by(self, name: str) -> None:
        self.tree_view.sort_by(Sort(name))
        self.redraw()

    def action_reverse_sort(self) -> None:
        self.tree_view.reverse()
        self.redraw()

    def action_cycle_sort(self, step: int) -> None:
        sorts = list(Sort)
        self.action_sort_by(sorts[(sorts.index(self.tree_view.outline.sort) + step) % len(sorts)])

    def action_select_server(self, name: str) -> None:
        self._open_tab(Tab.SERVERS)
        self._select_server(name)
        self.redraw()

    def _select_server(self, name: str) -> None:
        self._lay_out(Tab.SERVERS)
        self.tree_view.outline.search("")
        self.tree_view.outline.select_id((("server", name),))

    def action_next_trouble(self) -> None:
        """Selects the next server that has an alert, and wraps around after the last."""
        names = list(dict.fromkeys(a.server for a in alerts(self.readings, False) if a.server))
        in_view = self.tree_view.tab == Tab.SERVERS
        current = origin(self.tree_view.outline.selected)[0] if in_view else None
        if names:
            after = names.index(current) + 1 if current in names else 0
            self.action_select_server(names[after % len(names)])

    def action_open_pane(self, hotkey: str) -> None:
        self.detail.open(hotkey)
        self.redraw()

    def action_hide_pane(self) -> None:
        if self.tree_view.tab.has_rows:
            self._set_zoom(False)
            if notice := self.detail.hide_or_show():
                self.say(notice)
            self.redraw()

    def action_cycle_pane(self, step: int) -> None:
        self.detail.cycle(step)
        self.redraw()

    def action_scroll_pane(self, lines: int) -> None:
        self.detail.move(lines)

    def action_stderr(self) -> None:
        if self.detail.open(Pane.STDERR.hotkey):
            self._set_zoom(True)
            self.redraw()

    def action_zoom(self) -> None:
        self._set_zoom(not self.detail.zoomed)
        self.redraw()

    def action_back(self) -> None:
        """Leaves the zoom, or else clears the filter, or else the marks."""
        outline = self.tree_view.outline
        if self.detail.zoomed:
            self._set_zoom(False)
        elif outline.filter:
            outline.search("")
        else:
            outline.marks.clear()
        self.redraw()

    def action_freeze(self) -> None:
        self.frozen = not self.frozen
        self._show_latest()

    def action_help(self) -> None:
        lines = keys.help_lines(self.feed.client.read_only, self.detail.key_help())
        hints = [*key_hint("↑↓", "scroll"), Span("  "), *key_hint("any other key", "close")]
        self.app.push_screen(Dialog(DialogBox(Span("Keys", Style.KEY), lines, [], hints)))

    def _on_new_readings(self) -> None:
        if not self.feed.readings.can_wait_after(self.readings):
            self._show_latest()

    def _show_latest(self) -> None:
        latest = self.feed.readings
        if (pid := latest.status.supervisor.pid) != self._supervisor:
            self._supervisor = pid
            self.say(f"A new supervisor, pid {pid}, has taken over.", Style.WARN)
        self.readings = self._to_show(latest)
        self.redraw()

    def _to_show(self, latest: Readings) -> Readings:
        """Returns the readings to draw, now that the feed has `latest`."""
        return self.readings.filled_in_from(latest) if self.frozen else latest

    def _set_zoom(self, zoomed: bool) -> None:
        self.detail.set_zoomed(zoomed)
        self.set_class(zoomed, "-zoomed")

    def _update_pane_workers(self) -> None:
        """Runs a worker that fetches data for each pane in view, and cancels the other workers."""
        wanted = {view: view.follow_target() for _, view in self.detail.in_view()}
        for view, (what, worker) in list(self._following.items()):
            if wanted.get(view) != what:
                worker.cancel()
                del self._following[view]
        for view, what in wanted.items():
            if what is not None and view not in self._following:
                self._following[view] = what, self.run_worker(view.follow, "pane", "pane", "pane")

    def _start_worker(self, work: Callable[[], Awaitable[None]], group: str) -> None:
        """Runs `work` in the background, and cancels any earlier worker of the same group."""
        self.run_worker(work, name=group, group=group, description=group, exclusive=True)
