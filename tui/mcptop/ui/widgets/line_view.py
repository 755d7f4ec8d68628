"""The base class of the app's widgets: a subclass draws lines, and only changed lines repaint."""

from typing import Protocol, cast

from rich.segment import Segment
from textual import events
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from mcptop.ui.draw.line import Line, action_at, fit
from mcptop.ui.palette import Palette

WHEEL_LINES = 3


class HasPalette(Protocol):
    @property
    def palette(self) -> Palette: ...


class LineView(Widget):
    ALLOW_SELECT = False

    def __init__(self) -> None:
        super().__init__()
        self.auto_links = False
        self.lines: list[Line] = []
        self._strips: dict[int, Strip] = {}
        self._painted_for: tuple[object, ...] = ()

    def draw(self, width: int, height: int) -> list[Line]:
        """Returns the widget's content at this size, from top to bottom."""
        raise NotImplementedError

    def repaint(self) -> None:
        """Draws the lines again, and has Textual refresh the lines that differ from last time."""
        width, height = self.size
        if not width:
            return
        before, self.lines = self.lines, self.draw(width, height)
        changed = [
            Region(0, y, width, 1)
            for y in range(height)
            if before[y : y + 1] != self.lines[y : y + 1]
        ]
        for region in changed:
            self._strips.pop(region.y, None)
        if changed:
            self.refresh(*changed)

    def render_lines(self, crop: Region) -> list[Strip]:
        """Returns the lines for Textual, bypassing its borders, padding and colour filters."""
        palette, size = cast(HasPalette, self.app).palette, self.size
        if (palette, size) != self._painted_for:
            self._painted_for, self._strips = (palette, size), {}
        for y in crop.line_range:
            if y not in self._strips:
                self._strips[y] = self._strip(y, size.width, palette)
        strips = [self._strips[y] for y in crop.line_range]
        is_whole = crop.width == size.width
        return strips if is_whole else [strip.crop(crop.x, crop.right) for strip in strips]

    def _strip(self, y: int, width: int, palette: Palette) -> Strip:
        line = fit(self.lines[y] if y < len(self.lines) else [], width)
        segments = [Segment(s.text, palette[s.style, s.backdrop]) for s in line if s.text]
        return Strip(segments, width)

    def on_resize(self) -> None:
        self.repaint()

    async def on_click(self, event: events.Click) -> None:
        if event.y < len(self.lines):
            await self.clicked(event, action_at(self.lines[event.y], event.x))

    def on_mouse_scroll_down(self, event: events.MouseEvent) -> None:
        self.scrolled(event, WHEEL_LINES)

    def on_mouse_scroll_up(self, event: events.MouseEvent) -> None:
        self.scrolled(event, -WHEEL_LINES)

    def scrolled(self, event: events.MouseEvent, lines: int) -> None:
        """Handles the mouse wheel, if the widget scrolls. Positive `lines` are downwards."""

    async def clicked(self, event: events.Click, action: str) -> None:
        """Handles a click. `action` belongs to the span under the mouse, and may be empty."""
        if action:
            await self.app.run_action(action, self.screen)
