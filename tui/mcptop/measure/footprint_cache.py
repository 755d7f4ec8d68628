"""Spares a scan from reading the footprint of each of a thousand identical processes.

Linux walks every page of a process to tell its footprint, which takes milliseconds for a real
server. Once several processes with one command line have been read and agree, another process with
about the same resident memory gets their mean. A larger or smaller process is read itself.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable

WEIGHED = 8
AGREEMENT, SMALL = 0.03, 100_000
"""Sizes agree if they differ by at most this share, or by this many bytes."""


class _Samples:
    """Holds the latest readings of the processes with one command line."""

    def __init__(self) -> None:
        self.residents: list[int] = []
        self.footprints: list[int] = []
        self.alike = range(0)
        """`mean` holds for these resident sizes."""
        self.mean = 0

    def add(self, resident: int, footprint: int) -> None:
        self.residents.append(resident)
        self.footprints.append(footprint)
        if len(self.footprints) < WEIGHED:
            return
        mean = sum(self.footprints) // WEIGHED
        slack = max(int(AGREEMENT * mean), SMALL)
        if all(abs(each - mean) <= slack for each in self.footprints):
            self.alike = range(min(self.residents) - slack, max(self.residents) + slack)
            self.mean = mean
        else:
            del self.residents[0], self.footprints[0]


class FootprintCache:
    """Gives footprints during one scan. `weigh` reads the real footprint of a pid."""

    def __init__(self, weigh: Callable[[int], int | None]) -> None:
        self._weigh = weigh
        self._by_command = defaultdict[Hashable, _Samples](_Samples)

    def footprint(self, pid: int, resident: int, command: Hashable) -> int | None:
        samples = self._by_command[command]
        if resident in samples.alike:
            return samples.mean
        if (footprint := self._weigh(pid)) is not None and not samples.alike:
            samples.add(resident, footprint)
        return footprint
