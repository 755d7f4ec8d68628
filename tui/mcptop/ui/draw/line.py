"""Lines of styled text, and the functions that measure, cut, pad and wrap them.

A line is a list of spans, and widths are in terminal cells. A span's text is never parsed, so text
from a server cannot act as markup.
"""

import re
from enum import IntEnum, auto

from msgspec import Struct
from rich.cells import cell_len, chop_cells, set_cell_size

from mcptop.redaction import plain_text


class Style(IntEnum):
    """The role of a piece of text. The palette gives each role its colour and weight.

    KEY marks the name of a key, HOTKEY one underlined letter, and a CHIP has a filled background.
    """

    PLAIN = auto()
    STRONG = auto()
    MUTED = auto()
    FAINT = auto()
    GOOD = auto()
    WARN = auto()
    BAD = auto()
    ALARM = auto()
    INFO = auto()
    ACCENT = auto()
    KEY = auto()
    HOTKEY = auto()
    CHIP = auto()
    WARN_CHIP = auto()


class Backdrop(IntEnum):
    """The tint behind a piece of text."""

    NONE = auto()
    SELECTED = auto()
    WARN = auto()
    BAD = auto()
    GOOD = auto()


class Span(Struct, frozen=True, gc=False):
    text: str
    style: Style = Style.PLAIN
    action: str = ""
    """The name of the screen's action that a click on this text runs."""
    backdrop: Backdrop = Backdrop.NONE


Line = list[Span]

GAP = Span(" ")
WIDE_GAP = Span("  ")
DOT = Span(" · ", Style.MUTED)

# These characters, ASCII and the app's own glyphs, are one cell wide. Measuring them with Rich
# would be most of a frame's cost.
_NARROW = re.compile("[ -~·×–‖…←-↻⏎─-◯✓-✖]*").fullmatch


def text_of(line: Line) -> str:
    return "".join([span.text for span in line])


def width_of(line: Line) -> int:
    return _cells(text_of(line))


def clip(line: Line, width: int) -> Line:
    """Returns the line in at most `width` cells, with an ellipsis if cut, and all printable."""
    if not text_of(line).isprintable():
        line = [span if span.text.isprintable() else _printable(span) for span in line]
    if width_of(line) <= width:
        return line
    if width <= 0:
        return []
    clipped: Line = []
    free_cells = width - 1
    for span in line:
        cells = _cells(span.text)
        if cells > free_cells:
            text = set_cell_size(span.text[: 4 * free_cells], free_cells) + "…"
            return [*clipped, Span(text, span.style, span.action, span.backdrop)]
        clipped.append(span)
        free_cells -= cells
    return clipped


def fit(line: Line, width: int) -> Line:
    """Returns the line cut or padded on the right to exactly `width` cells."""
    text = text_of(line)
    if (missing := width - _cells(text)) < 0 or not text.isprintable():
        line = clip(line, width)
        missing = width - width_of(line)
    return [*line, Span(" " * missing)] if missing > 0 else line


def spread(left: Line, right: Line, width: int, fill: Span = GAP) -> Line:
    """Returns `left` and `right` at the two ends of `width` cells. `left` is cut first."""
    right = clip(right, width)
    free_cells = width - width_of(right)
    left = clip(left, free_cells - 1 if right else free_cells)
    return [*left, Span(fill.text * (free_cells - width_of(left)), fill.style), *right]


def joined(parts: list[Line], separator: Span = DOT) -> Line:
    """Returns the parts that are not empty, with `separator` between them."""
    line: Line = []
    for part in filter(None, parts):
        line += [separator, *part] if line else part
    return line


def tinted(line: Line, backdrop: Backdrop, action: str = "") -> Line:
    """Returns the line on `backdrop`, and gives `action` to each span that has no action."""
    return [Span(span.text, span.style, span.action or action, backdrop) for span in line]


def wrap(text: str, width: int, style: Style = Style.PLAIN) -> list[Line]:
    """Returns a paragraph as lines of one span each, with runs of whitespace collapsed."""
    width = max(width, 2)
    words = " ".join(_printable(Span(text)).text.split())
    return [[Span(text_of(line).rstrip(), style)] for line in _break([Span(words)], width, width)]


def flow(line: Line, width: int, indent: int) -> list[Line]:
    """Wraps a line of several styles, and indents the lines after the first."""
    if width_of(line) <= width or width < indent + 8:
        return [line]
    lines = _break(line, width - 1, width - indent, indent)
    return [[*each[:-1], Span(each[-1].text.rstrip(), each[-1].style)] for each in lines if each]


def _break(line: Line, width: int, longest_word: int, indent: int = 0) -> list[Line]:
    """Breaks a line between words at `width` cells, and inside words beyond `longest_word`."""
    lines: list[Line] = [[]]
    used = 0
    for span in line:
        cells = len if span.text.isascii() else _cells
        text = ""
        for word in re.findall(r"\S+ *| +", span.text):
            for piece in chop_cells(word, longest_word) if cells(word) > longest_word else (word,):
                if (visible := piece.rstrip()) and used + cells(visible) > width:
                    lines[-1] += [Span(text, span.style)] if text else []
                    lines.append([Span(" " * indent)])
                    text, used = "", indent
                text += piece
                used += cells(piece)
        lines[-1] += [Span(text, span.style)] if text else []
    return lines


def action_at(line: Line, x: int) -> str:
    """Returns the action of the span that covers cell `x`, or ""."""
    for span in line:
        x -= _cells(span.text)
        if x < 0:
            return span.action
    return ""


def _cells(text: str) -> int:
    return len(text) if text.isascii() or _NARROW(text) else cell_len(text)


def _printable(span: Span) -> Span:
    """Returns the span without escape sequences, and with spaces for other control characters."""
    text = "".join(char if char.isprintable() else " " for char in plain_text(span.text))
    return Span(text, span.style, span.action, span.backdrop)
