"""The lower box, whose panes describe the selected row.

The box shows the open pane, or all panes as tiles on a large terminal, or one pane zoomed to fill
the screen. Each pane's content comes from a `PaneView`, and this widget draws the frames and
titles.
"""

from collections.abc import Callable

from textual import events
from textual.geometry import Region

from mcptop.ui.draw.frame import DASH, MARGINS, SIDE, boxed, key_hint, rule
from mcptop.ui.draw.glyphs import enter_key
from mcptop.ui.draw.line import GAP, WIDE_GAP, Line, Span, Style, clip, joined, width_of
from mcptop.ui.feed import Readings
from mcptop.ui.keys import Keys
from mcptop.ui.panes import subject
from mcptop.ui.panes.crash import crash_of
from mcptop.ui.panes.table import PANES, PAST_VIEWS, WHOLE_SERVER, Pane
from mcptop.ui.panes.view import PaneScreen, PaneView
from mcptop.ui.preferences import PreferenceFile
from mcptop.ui.tab import Tab
from mcptop.ui.tree.outline import Row
from mcptop.ui.widgets import tiles
from mcptop.ui.widgets.line_view import LineView


class DetailPane(LineView):
    def __init__(
        self, screen: PaneScreen, readings: Readings, tab: Tab, preferences: PreferenceFile
    ) -> None:
        super().__init__()
        self._pane_screen, self._preferences = screen, preferences
        self.zoomed = self.tiled = False
        self._places: dict[Pane, Region] = {}
        self._boxes: dict[Pane, tuple[tuple[object, ...], Readings, list[Line]]] = {}
        """Each pane's last inputs and readings, and the lines that were drawn from them."""
        self._readings, self._tab = readings, tab
        self._row: Row | None = None
        self._panes = {tab: panes[0] for tab, panes in PANES.items()}
        """The open pane of each tab."""
        self._views: dict[Callable[[PaneScreen], PaneView], PaneView] = {}
        self._panes[Tab.SERVERS] = next(iter(self._tiles()), self._panes[Tab.SERVERS])

    @property
    def pane(self) -> Pane:
        return self._panes[self._tab]

    @property
    def focused(self) -> bool:
        """True if the open pane fills the screen, and so gets the keys that move."""
        return self.zoomed or not self._tab.has_rows

    @property
    def is_hidden(self) -> bool:
        """True if the user has given the whole screen to the rows."""
        return self._preferences.current.hides_panes and not self.focused

    def hide_or_show(self) -> str:
        """Hides the open tile or the last pane, or shows all panes. Returns a notice, or ""."""
        if self.is_hidden:
            self._preferences.update(hides_panes=False, hidden_tiles=frozenset())
            return ""
        pane, others = self.pane, [each for each in self._tiles() if each != self.pane]
        if not (self.tiled and others):
            self._preferences.update(hides_panes=True)
            return "The panes are hidden. H shows them again."
        self._preferences.update(hidden_tiles=self._preferences.current.hidden_tiles | {pane.value})
        self._panes[self._tab] = others[0]
        return f"{pane} is hidden. {pane.hotkey} shows it again."

    def _tiles(self) -> list[Pane]:
        """Returns the panes of the Servers tab that the user has not hidden."""
        hidden = self._preferences.current.hidden_tiles
        return [pane for pane in PANES[Tab.SERVERS] if pane not in hidden]

    def set_tiled(self, tiled: bool) -> None:
        self.tiled = tiled

    def set_zoomed(self, zoomed: bool) -> None:
        if self.zoomed and not zoomed:
            self.view(self.pane).leave()
        self.zoomed = zoomed

    def view(self, pane: Pane) -> PaneView:
        """Returns the pane's view, made at first use and told of the current readings and row."""
        make = PAST_VIEWS.get(pane, pane.view) if self._readings.is_past else pane.view
        if make not in self._views:
            self._views[make] = make(self._pane_screen)
        view = self._views[make]
        view.show(self._readings, self._row, focused=self.focused and pane == self.pane)
        return view

    def in_view(self) -> list[tuple[Pane, PaneView]]:
        """Returns the panes that are on screen, with the open pane first."""
        if self.is_hidden or (self._row is None and self._tab.has_rows):
            return []
        others = self._tiles() if self.tiled and not self.zoomed else []
        return [(pane, self.view(pane)) for pane in dict.fromkeys((self.pane, *others))]

    def key_help(self) -> list[tuple[str, list[Keys]]]:
        """Returns a section of the help for each pane that has keys of its own when zoomed."""
        sections = []
        for pane in dict.fromkeys((*PANES[Tab.SERVERS], *PANES[self._tab])):
            if own := self.view(pane).own_keys(focused=True):
                sections.append((f"In {pane}", [Keys(key.key, key.label, {}) for key in own]))
        return sections

    def hints(self) -> list[Line]:
        """Returns the open pane's keys for the key bar."""
        return [
            key_hint(key.key, key.label, f"pane_key({pane.value!r}, {key.key!r})")
            for pane, view in self.in_view()[:1]
            for key in view.own_keys(view.focused)
            if key.in_bar
        ]

    def show(self, readings: Readings, tab: Tab, row: Row | None) -> None:
        self._readings, self._tab, self._row = readings, tab, row
        self.repaint()

    def open(self, hotkey: str, tab: Tab | None = None) -> bool:
        """True if the tab has a pane with this hotkey, which is then open and not hidden."""
        tab = tab or self._tab
        pane = next((pane for pane in PANES[tab] if pane.hotkey == hotkey), None)
        if pane:
            self._panes[tab] = pane
            hidden = self._preferences.current.hidden_tiles - {pane.value}
            self._preferences.update(hides_panes=False, hidden_tiles=hidden)
        return pane is not None

    def cycle(self, step: int) -> None:
        is_among_tiles = self.tiled and not self.zoomed and self.pane in self._tiles()
        panes = self._tiles() if is_among_tiles else PANES[self._tab]
        self.open(panes[(panes.index(self.pane) + step) % len(panes)].hotkey)

    def move(self, lines: int, pane: Pane | None = None) -> None:
        view = self.view(pane or self.pane)
        view.move(lines)
        view.changed()
        self.repaint()

    def draw(self, width: int, height: int) -> list[Line]:
        if not (shown := self.in_view()):
            return [boxed([], width)] * height
        alone = {self.pane: Region(0, 0, width, height)}
        panes = [pane for pane, _ in shown]
        self._places = tiles.tile(panes, width, height) if len(panes) > 1 else alone
        lines: list[Line] = [[] for _ in range(height)]
        for pane, place in self._places.items():
            for line, part in zip(lines[place.y :], self._box(pane, place), strict=False):
                if not place.x:
                    line += part
                elif part[0] == SIDE:
                    line += part[1:]
                else:
                    # Two top edges meet here, and a junction replaces their corners.
                    line[-1:] = [Span("─┬─", Style.FAINT), *part[1:]]
        return lines

    async def clicked(self, event: events.Click, action: str) -> None:
        if not action and (pane := self._pane_at(event)):
            self._panes[self._tab] = pane
            self.view(pane).click(event.y - self._places[pane].y - 1)
            self.view(pane).changed()
            self._pane_screen.redraw()
        await super().clicked(event, action)

    def scrolled(self, event: events.MouseEvent, lines: int) -> None:
        self.move(lines, self._pane_at(event))

    def _pane_at(self, event: events.MouseEvent) -> Pane | None:
        places = self._places.items() if self.in_view() else ()
        return next((pane for pane, place in places if place.contains(event.x, event.y)), None)

    def _box(self, pane: Pane, place: Region) -> list[Line]:
        """Returns a pane's framed lines. Most keys change one tile or none, so lines are reused."""
        view, is_open = self.view(pane), pane == self.pane
        inputs = (self._tab, self._row, place, view.version, is_open, self.zoomed, *self._places)
        old_inputs, old_readings, old_lines = self._boxes.get(pane, (None, None, []))
        if old_inputs == inputs and old_readings is self._readings:
            return old_lines
        width, height = place.size
        drawn = view.draw(width - MARGINS, height - 1)
        lines = [self._tile_edge(pane, width) if len(self._places) > 1 else self._edge(view, width)]
        lines += [
            boxed(line, width, thumb=y in drawn.thumb, selected=is_open and y == drawn.cursor)
            for y, line in enumerate(drawn.lines)
        ]
        lines = (lines + [boxed([], width)] * height)[:height]
        self._boxes[pane] = inputs, self._readings, lines
        return lines

    def _enter_hint(self) -> tuple[str, str, str]:
        """Returns the key, the label and the action of Enter on the selected row."""
        return enter_key(), "open" if crash_of(self._row, self._readings) else "zoom", "open"

    def _tile_edge(self, pane: Pane, width: int) -> Line:
        """Returns the top edge of a tile. Only the first tile names the selected row."""
        name, right = _name(pane, pane == self.pane), self.view(pane).remark()
        if self._row and self._places[pane].offset == (0, 0):
            name += [DASH, DASH, GAP, *subject.title(self._row), GAP]
        if pane == self.pane:
            right = joined([right, key_hint(*self._enter_hint())], WIDE_GAP)
        return rule("├┤", name, right, width)

    def _edge(self, view: PaneView, width: int) -> Line:
        """Returns the top edge of a pane that is shown alone, with as many titles as fit."""
        if self._row is None:
            return rule("├┤", [Span(" all servers ", Style.STRONG)], view.remark(), width)
        zoom = ("esc", "back", "back") if self.zoomed else self._enter_hint()
        right = joined([view.remark(), key_hint(*zoom)], WIDE_GAP)
        # The panes' names come first, so that they do not move when the selection changes.
        left = [span for pane in PANES[self._tab] for span in _name(pane, pane == self.pane)]
        if view.remark() and width_of(left) + width_of(right) + 7 > width:
            if self.zoomed:
                left = _name(self.pane, True)
            elif width_of(left) + width_of(view.remark()) + 7 <= width:
                right = view.remark()
            else:
                right = key_hint(*zoom)
        title_width = width - MARGINS - width_of(left) - width_of(right) - 7
        if title_width >= 4:
            title = subject.title(self._row, self.pane in WHOLE_SERVER)
            left += [DASH, DASH, GAP, *clip(title, title_width), GAP]
        return rule("╭╮" if self.zoomed else "├┤", left, right, width)


def _name(pane: Pane, is_open: bool) -> Line:
    """Returns a pane's clickable name: highlighted if open, and else with its hotkey underlined."""
    action = f"open_pane('{pane.hotkey}')"
    if is_open:
        return [Span(f" {pane} ", Style.CHIP, action)]
    at = pane.lower().index(pane.hotkey)
    return [
        Span(f" {pane[:at]}", Style.MUTED, action),
        Span(pane[at], Style.HOTKEY, action),
        Span(f"{pane[at + 1 :]} ", Style.MUTED, action),
    ]
