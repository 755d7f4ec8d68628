"""Draws the borders and scroll bars of the app's boxes."""

from mcptop.ui.draw.line import GAP, Backdrop, Line, Span, Style, fit, spread, tinted

MARGINS = 4
"""The two borders and their padding take this many cells from each line."""

DASH = Span("─", Style.FAINT)
SIDE = Span("│", Style.FAINT)
THUMB = Span("┃", Style.MUTED)


def rule(corners: str, left: Line, right: Line, width: int) -> Line:
    """Returns a top or bottom edge between two `corners`, with a title at each end."""
    middle = spread(left, [GAP, *right, GAP] if right else [], width - MARGINS, DASH)
    return [Span(corners[0] + "─", Style.FAINT), *middle, Span("─" + corners[1], Style.FAINT)]


def boxed(line: Line, width: int, *, selected: bool = False, thumb: bool = False) -> Line:
    """Returns `line` between two borders. `thumb` makes the right border part of the scroll bar."""
    inside = [Span("▌", Style.ACCENT) if selected else GAP, *fit(line, width - MARGINS), GAP]
    if selected:
        inside = tinted(inside, Backdrop.SELECTED)
    return [SIDE, *inside, THUMB if thumb else SIDE]


def thumb_lines(top: int, height: int, total: int) -> range:
    """Returns which of `height` lines carry the scroll bar's thumb: none if all is in view."""
    if total <= height or height <= 0:
        return range(0)
    size = max(1, height * height // total)
    first = round(top * (height - size) / (total - height))
    return range(first, first + size)


def key_hint(key: str, label: str, action: str = "") -> Line:
    """Returns a key and its label, on which a click runs `action`."""
    return [Span(key, Style.KEY, action), Span(f" {label}", Style.PLAIN, action)]
