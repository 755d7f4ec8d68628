"""The screen as a way of looking: what is shown, and the keys that move around in it."""

from collections.abc import Awaitable, Callable, Hashable
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace
from textual import events
from textual.app import ComposeResult
from textual.screen import Screen
from textual.worker import Worker

from mcptop.ui import keys
from mcptop.ui.draw.columns import Sort
from mcptop.ui.draw.frame import key_hint
from mcptop.ui.draw.line import Span, Style
from mcptop.ui.feed import Feed
from mcptop.ui.hint import Hint, HintSource
from mcptop.ui.panes.subject import origin
from mcptop.ui.panes.table import Pane
from mcptop.ui.panes.view import PaneView
from mcptop.ui.tab import Tab
from mcptop.ui.widgets import tiles
from mcptop.ui.widgets.alerts import Alert, alerts
from mcptop.ui.widgets.detail_pane import DetailPane
from mcptop.ui.widgets.dialog import Dialog, Sheet
from mcptop.ui.widgets.key_bar import KeyBar
from mcptop.ui.widgets.top_bar import Headline, TopBar
from mcptop.ui.widgets.tree_view import TreeView

if TYPE_CHECKING:
    from mcptop.ui.widgets.prompt import Prompt

MACHINE_HINT = "These are other programs' servers. Press x on a finding to reap it."


class MainScreen(Screen[None], inherit_bindings=False):
    AUTO_FOCUS = ""

    def __init__(self, feed: Feed, mode: str, hint: HintSource | None) -> None:
        super().__init__()
        self.feed = feed
        self.readings = feed.readings
        """What is on screen, which is the feed's latest unless the screen is frozen."""
        self.busy: list[str] = []
        tab = Tab.SERVERS if self.readings.status.servers else Tab.MACHINE
        self.top_bar, self.key_bar = TopBar(), KeyBar()
        self.tree_view, self.detail = TreeView(self.readings, tab), DetailPane(self.readings, tab)
        self._mode, self._hint = mode, hint
        self.key_bar.read_only = feed.client.read_only
        self.frozen = self._is_touched = False
        self._supervisor = self.readings.status.supervisor.pid
        self._steered_to: tuple[str | None, ...] = ()
        self.detail.host = self
        self._prompt: Prompt | None = None
        self._following: dict[PaneView, tuple[Hashable, Worker[None]]] = {}

    def compose(self) -> ComposeResult:
        yield from (self.top_bar, self.tree_view, self.detail, self.key_bar)

    def on_mount(self) -> None:
        self.feed.on_change = self._take_news
        self._keep(self.feed.watch, "status")
        self._keep(self.feed.backfill_samples, "samples")
        self.rescan()
        self.redraw()

    def on_unmount(self) -> None:
        self.feed.on_change = lambda: None

    def on_tree_view_changed(self) -> None:
        self.redraw()

    def on_resize(self) -> None:
        self.redraw()

    def on_mouse_down(self) -> None:
        self._is_touched = True

    def rescan(self) -> None:
        self._keep(partial(self.feed.scan, self.tree_view.tab == Tab.MACHINE), "scan")

    def redraw(self) -> None:
        """Cheap enough to follow everything: each widget repaints only what came out different."""
        readings = self.tree_view.readings = self.readings
        tip = self._take_tip()
        tab = self.tree_view.tab
        self._lay_out(tab)
        self.tree_view.show(readings)
        row = self.tree_view.outline.selected
        if row is None:
            self._set_zoom(False)
        is_empty = tab.has_rows and row is None and not self.tree_view.outline.filter
        self.detail.set_class(is_empty, "-unused")
        self.detail.show(readings, tab, row)
        self._follow()
        flags = {"STALE": self.feed.readings.lost, "FROZEN": self.frozen}
        self.top_bar.show(
            Headline(
                status=readings.status,
                mode=self._mode,
                flags=[flag for flag, applies in flags.items() if applies],
                alerts=list(map(self._usable, alerts(readings, tab == Tab.MACHINE))),
                selected_server=origin(row)[0] if tab == Tab.SERVERS else None,
                scanned=readings.machine is not None,
                hint=tip,
            )
        )
        if self._prompt and self._prompt.is_open:
            self.key_bar.show_filter(self._prompt.label, self._prompt.question)
        else:
            self.key_bar.pane_hints = self.detail.hints()
            self.key_bar.show_keys(tab, row, self.detail.focused, self.busy)

    def _lay_out(self, tab: Tab) -> None:
        """The servers take the lines that they need, and the panes get the rest."""
        width, height = self.app.size
        is_large = width >= tiles.LEAST_WIDTH and height >= tiles.LEAST_HEIGHT
        self.detail.tiled = is_large and tab == Tab.SERVERS
        left_over = max(height * 6 // 10 if is_large else min(height * 3 // 10, 16), 7)
        most = max(height - left_over - self.top_bar.lines_wanted - 1, 2)
        self.set_class(self.tree_view.fit_within(most if tab == Tab.SERVERS else None), "-fitted")
        self.set_class(not tab.has_rows, "-rowless")

    def _take_tip(self) -> str:
        if self._hint is None:
            return ""
        tip = self._hint(self.readings.status)
        tip = Hint(tip) if isinstance(tip, str) else tip
        place = (tip.server, tip.tab, tip.pane)
        if any(place) and place != self._steered_to and not self._is_touched:
            self._open_tab(Tab.named(tip.tab or Tab.SERVERS))
            if tip.server and self.tree_view.tab == Tab.SERVERS:
                self._select_server(tip.server)
                self.tree_view.outline.show_what_follows(self.tree_view.size.height - 1)
            self.detail.open(tip.pane or "", self.tree_view.tab)
            # A server may be named before it has a row.
            if tip.server in (None, origin(self.tree_view.outline.selected)[0]):
                self._steered_to = place
        # The other tips are about the Servers tab, where x means something else.
        return MACHINE_HINT if self.tree_view.tab == Tab.MACHINE != tip.tab else tip.text

    def _usable(self, alert: Alert) -> Alert:
        if not self.feed.client.read_only:
            return alert
        refused = {each.label for each in keys.COMMANDS}
        return replace(alert, keys=tuple(key for key in alert.keys if key[0] not in refused))

    async def on_key(self, event: events.Key) -> None:
        """Every key is acted on here, in the order typed, so that fast text is never a command.

        Textual would run a binding only after later keys had been handed out.
        """
        event.stop()
        self._is_touched = True
        if not self.is_active:
            return
        if self._prompt and self._prompt.is_open:
            await self._prompt.take(event)
        elif own := self._pane_key(event):
            await self.action_pane_key(*own)
        elif action := keys.ACTIONS.get(event.key):
            await self.app.run_action(action, self)

    async def on_paste(self, event: events.Paste) -> None:
        if self._prompt and self._prompt.is_open:
            await self._prompt.take(event)

    def _pane_key(self, event: events.Key) -> tuple[str, str] | None:
        """A pane that has the focus may take any key; another, those that the screen lacks."""
        names = {event.key, event.character}
        for pane, view in self.detail.in_view():
            if view.focused or event.key not in keys.ACTIONS:
                for key in view.own_keys():
                    if key.key in names:
                        return pane, key.key
        return None

    async def action_pane_key(self, pane: str, name: str) -> None:
        for each, view in self.detail.in_view():
            for key in view.own_keys() if each == pane else ():
                if key.key == name:
                    if pending := key.run():
                        await pending
                    view.changed()
        self.redraw()

    def ask(
        self,
        label: str,
        typed: Callable[[str], None],
        done: Callable[[bool], None],
        question: str = "",
    ) -> None:
        if self._prompt is None:
            # Textual's Input takes as long to load as a frame does to draw.
            from mcptop.ui.widgets.prompt import Prompt

            self._prompt = Prompt(self, self.redraw)
        self._prompt.open(label, typed, done, question)

    def say(self, text: str, style: Style = Style.GOOD) -> None:
        self.key_bar.say(text, style)

    def action_start_filter(self) -> None:
        if not self.tree_view.tab.has_rows:
            return
        outline = self.tree_view.outline
        self._set_zoom(False)
        outline.search("")
        self.ask("/", outline.search, lambda kept: None if kept else outline.search(""))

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
        self._open_tab(Tab.named(name))
        self.redraw()

    def _open_tab(self, tab: Tab) -> None:
        before, self.tree_view.tab = self.tree_view.tab, tab
        self._set_zoom(False)
        if (before == Tab.MACHINE) != (tab == Tab.MACHINE):
            self.rescan()

    def action_cycle_tab(self, step: int) -> None:
        tabs = list(Tab)
        self.action_open_tab(tabs[(tabs.index(self.tree_view.tab) + step) % len(tabs)])

    def action_sort_by(self, name: str) -> None:
        outline = self.tree_view.outline
        if outline.sort == name or outline.reversed:
            self.tree_view.reverse()
        outline.sort = Sort(name)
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
        names = list(dict.fromkeys(a.server for a in alerts(self.readings, False) if a.server))
        in_view = self.tree_view.tab == Tab.SERVERS
        current = origin(self.tree_view.outline.selected)[0] if in_view else None
        if names:
            after = names.index(current) + 1 if current in names else 0
            self.action_select_server(names[after % len(names)])

    def action_open_pane(self, hotkey: str) -> None:
        self.detail.open(hotkey)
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
        if not self.detail.zoomed:
            self.tree_view.outline.search("")
        self._set_zoom(False)
        self.redraw()

    def action_freeze(self) -> None:
        self.frozen = not self.frozen
        self._take_readings()

    def action_help(self) -> None:
        lines = keys.help_lines(self.feed.client.read_only, self.detail.key_help())
        hints = [*key_hint("↑↓", "scroll"), Span("  "), *key_hint("any other key", "close")]
        sheet = Sheet(Span("Keys", Style.KEY), lines, [], hints)
        self.app.push_screen(Dialog(sheet))

    def _take_news(self) -> None:
        if not self.feed.readings.can_wait_after(self.readings):
            self._take_readings()

    def _take_readings(self) -> None:
        latest = self.feed.readings
        if (pid := latest.status.supervisor.pid) != self._supervisor:
            self._supervisor = pid
            self.say(f"A new supervisor, pid {pid}, has taken over.", Style.WARN)
        self.readings = self.readings.filled_in_from(latest) if self.frozen else latest
        self.redraw()

    def _set_zoom(self, zoomed: bool) -> None:
        if self.detail.zoomed and not zoomed:
            self.detail.view(self.detail.pane).leave()
        self.detail.zoomed = zoomed
        self.set_class(zoomed, "-zoomed")

    def _follow(self) -> None:
        """Has each pane in view, and no other, keep its data current."""
        wanted = {view: view.wants() for _, view in self.detail.in_view()}
        for view, (what, worker) in list(self._following.items()):
            if wanted.get(view) != what:
                worker.cancel()
                del self._following[view]
        for view, what in wanted.items():
            if what is not None and view not in self._following:
                self._following[view] = what, self.run_worker(view.follow, "pane", "pane", "pane")

    def _keep(self, work: Callable[[], Awaitable[None]], group: str) -> None:
        self.run_worker(work, name=group, group=group, description=group, exclusive=True)
