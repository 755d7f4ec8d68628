"""Lays out the Servers tab's panes as tiles, on a terminal that has room for all of them."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

from textual.geometry import Region

from mcptop.ui.panes.table import Pane

LEAST_WIDTH, LEAST_HEIGHT = 160, 44
"""The panes are tiled only on a terminal of at least this size."""

BANDS = (
    (13, {Pane.GRAPHS: 1}),
    (10, {Pane.TOOLS: 1, Pane.CALLS: 1, Pane.FDS: 1}),
    (10, {Pane.TIMELINE: 5, Pane.STDERR: 6, Pane.INFO: 5}),
)
"""Each horizontal band has a share of the height, and gives each pane a share of the width."""
LEAST_BAND_HEIGHT = 7


def tile(panes: Sequence[Pane], width: int, height: int) -> dict[Pane, Region]:
    """Returns the regions of `panes`. Neighbours overlap by one column, their common border.

    If the height is short, the lower bands are left out, but never the band of the first pane.
    """
    bands = [(share, {p: band[p] for p in band if p in panes}) for share, band in BANDS]
    bands = [(share, band) for share, band in bands if band]
    while len(bands) > max(height // LEAST_BAND_HEIGHT, 1):
        del bands[-2 if panes[0] in bands[-1][1] else -1]
    regions = {}
    rows = _split(height, [share for share, _ in bands])
    for (top, bottom), (_, band) in zip(rows, bands, strict=True):
        sides = _split(width - 1, list(band.values()))
        for pane, (left, right) in zip(band, sides, strict=True):
            regions[pane] = Region(left, top, right - left + 1, bottom - top)
    return regions


def _split(length: int, shares: list[int]) -> list[tuple[int, int]]:
    """Divides `length` in proportion to `shares`, and returns the start and end of each part."""
    return list(pairwise(length * edge // sum(shares) for edge in accumulate(shares, initial=0)))
