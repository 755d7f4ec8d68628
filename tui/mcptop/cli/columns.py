"""Lays out plain tables by the width of their text on a terminal, where CJK takes two cells."""

from collections.abc import Collection, Sequence

from rich.cells import cell_len

from mcptop.redaction import plain_text


def aligned(rows: Sequence[Sequence[str]], left: Collection[int]) -> list[str]:
    """Returns one line for each row. Columns with an index in `left` align left, others right."""
    columns = [
        _padded(list(map(plain_text, column)), to_left=index in left)
        for index, column in enumerate(zip(*rows, strict=True))
    ]
    return ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]


def _padded(cells: list[str], *, to_left: bool) -> list[str]:
    widths = list(map(cell_len, cells))
    widest, pad = max(widths), str.ljust if to_left else str.rjust
    return [
        pad(cell, len(cell) + widest - width) for cell, width in zip(cells, widths, strict=True)
    ]


def clipped(text: str, width: int, *, keep_end: bool = False) -> str:
    """Shortens text to `width` cells, with `…` in place of its end, or with `keep_end` its
    start.
    """
    if cell_len(text) <= width:
        return text
    text = text[-width:] if keep_end else text[:width]
    while cell_len(text) >= width:
        text = text[1:] if keep_end else text[:-1]
    return f"…{text}" if keep_end else f"{text}…"
