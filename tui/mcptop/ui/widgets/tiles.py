"""Where the panes go on a terminal that has room for all of them at once."""

from itertools import accumulate, pairwise

from textual.geometry import Region

from mcptop.ui.panes.table import PANES, Pane
from mcptop.ui.tab import Tab

LEAST_WIDTH, LEAST_HEIGHT = 160, 44
"""Of the terminal."""

BANDS: tuple[tuple[int, dict[str, int]], ...] = (
    (13, {"Graphs": 1}),
    (10, {"Tools": 1, "Calls": 1, "Fds": 1}),
    (10, {"Timeline": 5, "Stderr": 6, "Info": 5}),
)
"""Each one's share of the height, and each of its panes' share of the width."""


def tile(width: int, height: int) -> dict[Pane, Region]:
    """Neighbours share the column of their common side."""
    panes = {pane.value: pane for pane in PANES[Tab.SERVERS]}
    regions = {}
    rows = _split(height, [share for share, _ in BANDS])
    for (top, bottom), (_, band) in zip(rows, BANDS, strict=True):
        names = [name for name in band if name in panes]
        sides = _split(width - 1, [band[name] for name in names])
        for name, (left, right) in zip(names, sides, strict=True):
            regions[panes[name]] = Region(left, top, right - left + 1, bottom - top)
    return regions


def _split(length: int, shares: list[int]) -> list[tuple[int, int]]:
    return list(pairwise(length * edge // sum(shares) for edge in accumulate(shares, initial=0)))
