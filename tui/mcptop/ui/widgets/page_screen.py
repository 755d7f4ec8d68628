"""A page that covers the screen and describes one thing: a crash, a call or a tool."""

from collections.abc import Awaitable, Callable

from textual import events
from textual.app import ComposeResult
from textual.screen import ModalScreen

from mcptop.ui.draw.frame import MARGINS, boxed, key_hint, rule, thumb_lines
from mcptop.ui.draw.line import GAP, WIDE_GAP, Line, joined
from mcptop.ui.keys import FAR
from mcptop.ui.panes.page import Article
from mcptop.ui.widgets.dialog import SCROLL_KEYS
from mcptop.ui.widgets.line_view import LineView

Turn = Callable[[int], Awaitable[Article | None]]
"""A turn maps -1 or 1 to the previous or the next article, or to None if there is no other."""

SCROLLS = SCROLL_KEYS | {"space": 10, "g": -FAR, "home": -FAR, "G": FAR, "end": FAR}
TURNS = {"left_curly_bracket": -1, "right_curly_bracket": 1}


class PageBox(LineView):
    """The frame around an article, which scrolls inside it."""

    DEFAULT_CSS = "PageBox { width: 100%; height: 100%; }"

    def __init__(self, article: Article, hints: list[Line]) -> None:
        super().__init__()
        self._article, self._hints = article, hints
        self._top = 0

    def show(self, article: Article) -> None:
        self._article, self._top = article, 0
        self.repaint()

    def move(self, lines: int) -> None:
        self._top += lines
        self.repaint()

    def scrolled(self, event: events.MouseEvent, lines: int) -> None:
        self.move(lines)

    def draw(self, width: int, height: int) -> list[Line]:
        article, room = self._article, max(height - 2, 0)
        body = article.lines(width - MARGINS)
        self._top = top = max(0, min(self._top, len(body) - room))
        thumb = thumb_lines(top, room, len(body))
        shown = (body[top:] + [[]] * room)[:room]
        hints = [key_hint("esc", "back", "dismiss"), *self._hints]
        hints += [key_hint("↑↓", "scroll")] if thumb else []
        always = joined(
            [key_hint("?", "help", "help"), key_hint("q", "quit", "app.quit")], WIDE_GAP
        )
        return [
            rule("╭╮", [GAP, *article.title, GAP], article.remark, width),
            *(boxed(line, width, thumb=y in thumb) for y, line in enumerate(shown)),
            rule("╰╯", [GAP, *joined(hints, WIDE_GAP), GAP], always, width),
        ]


class PageScreen(ModalScreen[None]):
    """Shows an article until Esc or Enter. No key sends a command from here."""

    def __init__(self, article: Article, help: Callable[[], None], turn: Turn | None) -> None:
        super().__init__()
        self._box = PageBox(article, [key_hint("{ }", "earlier, later crash")] if turn else [])
        self._help, self._turn = help, turn

    def compose(self) -> ComposeResult:
        yield self._box

    def action_help(self) -> None:
        self._help()

    async def on_key(self, event: events.Key) -> None:
        event.stop()
        if event.key in SCROLLS:
            self._box.move(SCROLLS[event.key])
        elif event.key in TURNS and self._turn:
            if article := await self._turn(TURNS[event.key]):
                self._box.show(article)
        elif event.key in ("question_mark", "f1"):
            self.action_help()
        elif event.key == "q":
            self.app.exit()
        elif event.key in ("escape", "enter") and self.is_active:
            self.dismiss()
