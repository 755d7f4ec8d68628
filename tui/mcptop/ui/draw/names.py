"""Sorts names the way people expect, and abbreviates them so that they can be told apart."""

import re
from functools import lru_cache
from itertools import pairwise
from os.path import commonprefix

from rich.cells import cell_len, set_cell_size

LEAST_HEAD = 3
_NUMBER = re.compile(r"([0-9]{1,18})")


def natural(name: str) -> tuple[str | int, ...]:
    """Returns a sort key by which `srv2` comes before `srv10`."""
    parts = _NUMBER.split(name.casefold())
    return tuple(int(part) if index % 2 else part for index, part in enumerate(parts))


# The names seldom change, and abbreviating 50 long ones takes about 3 ms of each frame.
@lru_cache(maxsize=8)
def shortened(names: tuple[str, ...], width: int) -> dict[str, str]:
    """Returns an abbreviation for each name that is wider than `width`.

    An abbreviation is the name's start and end around one ellipsis. Only if no such cut tells the
    names apart does it keep the characters around each position at which the name first differs
    from another name, with an ellipsis for each gap.
    """
    long = {name for name in names if cell_len(name) > width}
    for head in sorted(range(LEAST_HEAD, width), key=lambda head: abs(head - width // 2)):
        cut = {name: _cut_once(name, head, width) for name in long}
        if len(set(cut.values())) == len(long):
            return cut
    ordered, short = sorted(names), {}
    shared = [len(commonprefix(pair)) for pair in pairwise(ordered)]  # noqa: RUF071 (not paths)
    for index, name in enumerate(ordered):
        if cell_len(name) > width:
            forks = {0, *_running_minima(shared[index:]), *_running_minima(shared[:index][::-1])}
            short[name] = _around(name, {min(fork, len(name) - 1) for fork in forks}, width)
    return short


def _cut_once(name: str, head: int, width: int) -> str:
    """Returns `head` cells of the name's start, an ellipsis, and as much of its end as fits."""
    tail = set_cell_size(name[::-1], width - head - 1)[::-1]
    return f"{set_cell_size(name, head)}…{tail}"


def _running_minima(shared: list[int]) -> list[int]:
    """Returns each value that is lower than all before it.

    In a sorted list, the prefix that two names share is the shortest prefix that any neighbours
    between them share. So these values are the positions at which one name differs from the others.
    """
    minima: list[int] = []
    for length in shared:
        if not minima or length < minima[-1]:
            minima.append(length)
    return minima


def _around(name: str, positions: set[int], width: int) -> str:
    """Returns as many characters of `name` as fit, preferring those nearest to `positions`."""
    by_need = sorted(range(len(name)), key=lambda at: min(abs(at - each) for each in positions))
    best = name
    for number in range(1, min(width, len(name))):
        shown = set(by_need[:number])
        marked = "".join(char if at in shown else "\0" for at, char in enumerate(name))
        if cell_len(text := re.sub("\0+", "…", marked)) <= width:
            best = text
    return best
