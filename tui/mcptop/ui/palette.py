"""Maps each text style and backdrop to colours, for any Textual theme and for NO_COLOR."""

import os
import sys

from rich.console import Console
from rich.style import Style as RichStyle
from textual.color import Color
from textual.theme import Theme

from mcptop.ui.draw.line import Backdrop, Style

DARK = Theme(
    name="mcptop-dark",
    primary="#82aaff",
    secondary="#6fd3e0",
    accent="#82aaff",
    success="#7fd88f",
    warning="#f5c26b",
    error="#ff7585",
    foreground="#d5dae5",
    background="#12151c",
    surface="#1a1e28",
    panel="#252b3a",
)
LIGHT = Theme(
    name="mcptop-light",
    primary="#2456c4",
    secondary="#08707f",
    accent="#2456c4",
    success="#17753a",
    warning="#a85d00",
    error="#c21f3a",
    foreground="#1f2430",
    background="#fbfbfd",
    surface="#eff1f6",
    panel="#dfe3ec",
    dark=False,
)
TERMINAL_COLORS = "ansi-dark"
# The light theme's warning colour is brown to be legible, and a tint of brown looks muddy.
AMBER = Color(255, 190, 40)

Palette = dict[tuple[Style, Backdrop], RichStyle]


def opening_theme(remembered: str | None) -> str:
    """Returns the name of the theme to start with.

    NO_COLOR wins, then TEXTUAL_THEME, and then the theme that the user last chose. Otherwise
    COLORFGBG tells whether the terminal is light.
    """
    if "NO_COLOR" in os.environ:
        return TERMINAL_COLORS
    light = os.environ.get("COLORFGBG", "").rpartition(";")[2] in ("7", "15")
    if remembered in (DARK.name, LIGHT.name):
        # This terminal may have fewer colours than the terminal in which the theme was chosen.
        remembered = own_theme(remembered == LIGHT.name)
    return os.environ.get("TEXTUAL_THEME") or remembered or own_theme(light)


def own_theme(light: bool) -> str:
    """Returns the name of mcptop's light or dark theme, or of an ANSI theme on 16 colours.

    Rounded to 16 colours, most of mcptop's own colours would come out grey.
    """
    if Console(file=sys.__stderr__).color_system == "standard":
        return "ansi-light" if light else TERMINAL_COLORS
    return (LIGHT if light else DARK).name


def palette_of(theme: Theme, no_color: bool) -> Palette:
    """Returns the Rich style for each pair of a text style and a backdrop, in this theme.

    Muted text and backdrops are blends, whose numbers are the share of colour over the background.
    """
    if no_color or theme.ansi:
        return _terminal_palette(no_color)
    variables = theme.to_color_system().generate()
    names = ("background", "foreground", "success", "warning", "error", "secondary", "primary")
    base, text, good, warn, bad, info, accent = (
        Color.parse(variables[name]).with_alpha(1) for name in names
    )
    colors = {
        Style.MUTED: base.blend(text, 0.6 if theme.dark else 0.68),
        Style.HOTKEY: text,
        Style.FAINT: base.blend(text, 0.28),
        Style.GOOD: good,
        Style.WARN: warn,
        Style.BAD: bad,
        Style.ALARM: bad,
        Style.INFO: info,
        Style.ACCENT: accent,
        Style.KEY: accent,
    }
    backdrops = {
        Backdrop.NONE: base,
        Backdrop.SELECTED: base.blend(accent, 0.18 if theme.dark else 0.13),
        Backdrop.WARN: base.blend(warn, 0.11) if theme.dark else base.blend(AMBER, 0.16),
        Backdrop.GOOD: base.blend(good, 0.12),
        Backdrop.BAD: base.blend(bad, 0.14 if theme.dark else 0.1),
    }
    chips = {Style.CHIP: accent, Style.WARN_CHIP: warn}
    return {
        (style, backdrop): RichStyle(
            color=(base if style in chips else colors.get(style, text)).rich_color,
            bgcolor=chips.get(style, behind).rich_color,
            bold=style in _BOLD,
            underline=style == Style.HOTKEY,
        )
        for style in Style
        for backdrop, behind in backdrops.items()
    }


_BOLD = (Style.STRONG, Style.ALARM, Style.KEY, Style.CHIP, Style.WARN_CHIP)
_TERMINAL_STYLES = {
    "green": (Style.GOOD,),
    "yellow": (Style.WARN, Style.WARN_CHIP),
    "red": (Style.BAD, Style.ALARM),
    "cyan": (Style.INFO,),
    "blue": (Style.ACCENT, Style.KEY, Style.CHIP),
}


def _terminal_palette(no_color: bool) -> Palette:
    """Returns a palette of ANSI colours. Those cannot be blended, so it uses dim and reverse."""
    colors = {
        style: name for name, styles in _TERMINAL_STYLES.items() for style in styles if not no_color
    }
    palette = {}
    for style in Style:
        for backdrop in Backdrop:
            selected = backdrop == Backdrop.SELECTED
            palette[style, backdrop] = RichStyle(
                color="default" if selected else colors.get(style, "default"),
                bgcolor="default",
                bold=style in _BOLD,
                dim=style in (Style.MUTED, Style.FAINT) and not selected,
                underline=style == Style.HOTKEY,
                reverse=selected or style in (Style.CHIP, Style.WARN_CHIP),
            )
    return palette
