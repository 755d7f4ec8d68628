"""The box around the tree and the detail pane: its rules, its sides and its scroll bar."""

from mcptop.ui.draw.line import GAP, Backdrop, Line, Span, Style, fit, spread, tinted

MARGINS = 4
"""Cells that the sides take from a line."""

DASH = Span("─", Style.FAINT)
SIDE = Span("│", Style.FAINT)
THUMB = Span("┃", Style.MUTED)


def rule(corners: str, left: Line, right: Line, width: int) -> Line:
    """A horizontal edge with a title at either end."""
    middle = spread(left, [GAP, *right, GAP] if right else [], width - MARGINS, DASH)
    return [Span(corners[0] + "─", Style.FAINT), *middle, Span("─" + corners[1], Style.FAINT)]


def boxed(line: Line, width: int, *, selected: bool = False, thumb: bool = False) -> Line:
    inside = [Span("▌", Style.ACCENT) if selected else GAP, *fit(line, width - MARGINS), GAP]
    if selected:
        inside = tinted(inside, Backdrop.SELECTED)
    return [SIDE, *inside, THUMB if thumb else SIDE]


def thumb_lines(top: int, height: int, total: int) -> range:
    """Which of `height` lines carry the scroll bar's thumb; none if everything is in view."""
    if total <= height or height <= 0:
        return range(0)
    size = max(1, height * height // total)
    first = round(top * (height - size) / (total - height))
    return range(first, first + size)


def key_hint(key: str, label: str, action: str = "") -> Line:
    return [Span(key, Style.KEY, action), Span(f" {label}", Style.PLAIN, action)]
