"""The base of every widget: it draws lines, and repaints only those that changed."""

from typing import Protocol, cast

from rich.segment import Segment
from textual import events
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from mcptop.ui.draw.glyphs import showable, terminal_encoding
from mcptop.ui.draw.line import Line, Span, action_at, fit
from mcptop.ui.palette import Palette

MAX_SEGMENTS = 1000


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
        self._segments: dict[Span, Segment] = {}
        self._painted_for: tuple[object, ...] = ()

    def draw(self, width: int, height: int) -> list[Line]:
        raise NotImplementedError

    def repaint(self) -> None:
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
        """Skips Textual's borders, padding and colour filters: the lines are final as they are."""
        palette, size = cast(HasPalette, self.app).palette, self.size
        if (palette, size) != self._painted_for:
            self._painted_for, self._strips, self._segments = (palette, size), {}, {}
        for y in crop.line_range:
            if y not in self._strips:
                self._strips[y] = self._strip(y, size.width, palette)
        strips = [self._strips[y] for y in crop.line_range]
        is_whole = crop.width == size.width
        return strips if is_whole else [strip.crop(crop.x, crop.right) for strip in strips]

    def _strip(self, y: int, width: int, palette: Palette) -> Strip:
        line = fit(self.lines[y] if y < len(self.lines) else [], width)
        # A line that has changed is still mostly made of the same pieces.
        if len(known := self._segments) > MAX_SEGMENTS:
            known.clear()
        for span in set(line).difference(known):
            text = showable(span.text, terminal_encoding())
            known[span] = Segment(text, palette[span.style, span.backdrop])
        return Strip([known[span] for span in line if span.text], width)

    def on_resize(self) -> None:
        self.repaint()

    async def on_click(self, event: events.Click) -> None:
        if event.y < len(self.lines):
            await self.clicked(event, action_at(self.lines[event.y], event.x))

    async def clicked(self, event: events.Click, action: str) -> None:
        if action:
            await self.app.run_action(action, self.screen)
