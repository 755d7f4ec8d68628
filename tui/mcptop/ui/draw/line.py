"""A line of the screen is a list of spans. Text is never parsed, so it cannot be markup."""

import re
from enum import IntEnum, auto

from msgspec import Struct
from rich.cells import cell_len, chop_cells, set_cell_size

from mcptop.redaction import plain_text


class Style(IntEnum):
    """What a piece of text means. The palette decides how that looks."""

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
    NONE = auto()
    SELECTED = auto()
    WARN = auto()
    BAD = auto()
    GOOD = auto()


class Span(Struct, frozen=True, gc=False):
    text: str
    style: Style = Style.PLAIN
    action: str = ""
    """The screen's action that a click runs."""
    backdrop: Backdrop = Backdrop.NONE


Line = list[Span]

GAP = Span(" ")
WIDE_GAP = Span("  ")
DOT = Span(" · ", Style.MUTED)

# ASCII and the glyphs that the screen is drawn with: measuring those is most of a frame's cost.
_NARROW = re.compile("[ -~·×–‖…←-↻⏎─-◯✓-✖]*").fullmatch


def text_of(line: Line) -> str:
    return "".join([span.text for span in line])


def width_of(line: Line) -> int:
    return _cells(text_of(line))


def clip(line: Line, width: int) -> Line:
    """At most `width` cells, ending in an ellipsis if any were lost, and nothing unprintable."""
    if not text_of(line).isprintable():
        line = [span if span.text.isprintable() else _printable(span) for span in line]
    if width_of(line) <= width:
        return line
    clipped: Line = []
    room = width - 1
    for span in line if width > 0 else ():
        cells = _cells(span.text)
        if cells > room:
            text = set_cell_size(span.text[: 4 * room], room) + "…"
            return [*clipped, Span(text, span.style, span.action, span.backdrop)]
        clipped.append(span)
        room -= cells
    return clipped


def fit(line: Line, width: int) -> Line:
    """Exactly `width` cells, aligned left."""
    text = text_of(line)
    if (missing := width - _cells(text)) < 0 or not text.isprintable():
        line = clip(line, width)
        missing = width - width_of(line)
    return [*line, Span(" " * missing)] if missing > 0 else line


def spread(left: Line, right: Line, width: int, fill: Span = GAP) -> Line:
    """`left` and `right` at either end of `width` cells. The left one gives way."""
    right = clip(right, width)
    room = width - width_of(right)
    left = clip(left, room - 1 if right else room)
    return [*left, Span(fill.text * (room - width_of(left)), fill.style), *right]


def joined(parts: list[Line], separator: Span = DOT) -> Line:
    """The parts that are not empty, with `separator` between them."""
    line: Line = []
    for part in filter(None, parts):
        line += [separator, *part] if line else part
    return line


def tinted(line: Line, backdrop: Backdrop, action: str = "") -> Line:
    return [Span(span.text, span.style, span.action or action, backdrop) for span in line]


def wrap(text: str, width: int, style: Style = Style.PLAIN) -> list[Line]:
    """Break between words, or inside one that is longer than a line."""
    width = max(width, 2)
    lines = [""]
    for word in _printable(Span(text)).text.split():
        if lines[-1] and _cells(lines[-1]) + 1 + _cells(word) <= width:
            lines[-1] += " " + word
        elif lines[-1]:
            lines += chop_cells(word, width)
        else:
            lines[-1:] = chop_cells(word, width)
    return [[Span(line, style)] for line in lines]


def flow(line: Line, width: int, indent: int) -> list[Line]:
    """Like `wrap`, for a line of several styles. Lines after the first are indented."""
    if width_of(line) <= width or width < indent + 8:
        return [line]
    lines: list[Line] = [[]]
    for span in line:
        for word in re.findall(r"\S+ *| +", span.text):
            for piece in chop_cells(word, width - indent):
                if piece.strip() and width_of(lines[-1]) + _cells(piece.rstrip()) >= width:
                    lines.append([Span(" " * indent)])
                lines[-1].append(Span(piece, span.style))
    return [[*line[:-1], Span(line[-1].text.rstrip(), line[-1].style)] for line in lines if line]


def action_at(line: Line, x: int) -> str:
    for span in line:
        x -= _cells(span.text)
        if x < 0:
            return span.action
    return ""


def _cells(text: str) -> int:
    return len(text) if text.isascii() or _NARROW(text) else cell_len(text)


def _printable(span: Span) -> Span:
    text = "".join(char if char.isprintable() else " " for char in plain_text(span.text))
    return Span(text, span.style, span.action, span.backdrop)
