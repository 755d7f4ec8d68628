"""Lays out plain tables by the width of their text on a terminal, where CJK takes two cells."""

from collections.abc import Collection, Sequence

from rich.cells import cell_len

from mcptop.redaction import plain_text


def aligned(rows: Sequence[Sequence[str]], left: Collection[int]) -> list[str]:
    """Returns one line for each row. Columns with an index in `left` align left, others right."""
    cells = [[plain_text(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def padded(index: int, cell: str) -> str:
        gap = " " * (widths[index] - cell_len(cell))
        return cell + gap if index in left else gap + cell

    return ["  ".join(padded(*pair) for pair in enumerate(row)).rstrip() for row in cells]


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
