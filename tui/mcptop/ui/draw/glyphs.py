"""Replaces the app's glyphs with ASCII for a terminal that cannot show them."""

import os
import sys

from rich.cells import cell_len

from mcptop.units import ASCII_BARS

PLAIN_TERMINALS = ("linux", "vt100", "vt102", "vt220")
_STAND_INS = {
    "-": "─–╌",
    "=": "━",
    "|": "│├┤┬",
    "+": "╭╮╯╰✓",
    "`": "└",
    "#": "┃■⢸⣸⣼⣾⡇⣇⣧⣷⣿",
    "_": "⢀⡀⣀",
    ">": "▌▸►→⏎",
    "<": "←",
    "^": "↑▴",
    "v": "↓▾",
    ".": "·",
    "z": "◌",
    ":": "┄⢠⣠⡄⣄⣤",
    "*": "●◆•⢰⣰⣴⡆⣆⣦⣶",
    "o": "○◯",
    "~": "…◐◑◒∞",
    "@": "↻",
    "!": "▲",
    "x": "✕×",
    "X": "✖",
    "P": "‖",
    '"': "“”",
}
_TO_ASCII = ASCII_BARS | {
    ord(glyph): plain for plain, glyphs in _STAND_INS.items() for glyph in glyphs
}


def terminal_encoding() -> str:
    """Returns the encoding of stderr, which Textual draws to, or ASCII for a basic terminal."""
    if os.environ.get("TERM") in PLAIN_TERMINALS:
        return "ascii"
    return getattr(sys.__stderr__, "encoding", None) or "utf-8"


def has_glyphs(encoding: str) -> bool:
    return encoding.lower().startswith("utf")


def enter_key() -> str:
    return "⏎" if has_glyphs(terminal_encoding()) else "enter"


def showable(text: str, encoding: str) -> str:
    """Returns `text` with only characters that the encoding has, at the same width in cells."""
    if text.isascii() or has_glyphs(encoding):
        return text
    text = text.translate(_TO_ASCII)
    return text if text.isascii() else "".join([_or_marks(char, encoding) for char in text])


def _or_marks(char: str, encoding: str) -> str:
    """Returns `char` if it can be encoded, and otherwise a question mark for each of its cells."""
    try:
        char.encode(encoding)
    except UnicodeEncodeError:
        return "?" * cell_len(char)
    return char
