"""Explains a series of changes by as few causes as will do, with no negative amounts.

The method is least squares with stepwise selection. It works on the sums of products, so each row
is read once, and taking a cause in or out is one pass of the sweep operator over a small matrix.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

Matrix = list[list[float]]

MAX_CHOSEN = 8
WORTH_A_CAUSE = 9.0
"""A cause has to explain this many variances of the remaining error: three standard errors."""


class Row(NamedTuple):
    """Holds how much of each cause there was, by its index, and the change that followed."""

    causes: Mapping[int, float]
    change: float


class Fit(Struct, frozen=True):
    """Holds the amount that one unit of each chosen cause adds, and how well that fits the rows."""

    amounts: dict[int, float]
    unexplained: float
    """This is the sum of the squared errors."""
    variance: float

    def error(self, row: Row) -> float:
        causes, change = row
        return change - sum(self.amounts.get(cause, 0) * n for cause, n in causes.items())


class Problem:
    """Holds the sums of products of a set of rows, from which several fits can be made."""

    def __init__(self, rows: Sequence[Row], cause_count: int, least_noise: float) -> None:
        self._rows, self._causes, self._least_variance = len(rows), cause_count, least_noise**2
        self._sums = [[0.0] * (cause_count + 1) for _ in range(cause_count + 1)]
        for present, change in rows:
            terms = [*present.items(), (cause_count, change)]
            for i, a in terms:
                line = self._sums[i]
                for j, b in terms:
                    line[j] += a * b

    def solve(self, without: int | None = None) -> Fit:
        """Returns the best fit, leaving out the cause `without`."""
        matrix, last = [line[:] for line in self._sums], self._causes
        chosen: list[int] = []
        untried = set(range(last)) - {without}

        def gain(cause: int) -> float:
            own = matrix[cause][cause]
            is_distinct = abs(own) > 1e-9 * self._sums[cause][cause] or cause in chosen
            return matrix[cause][last] ** 2 / abs(own) if own and is_distinct else 0.0

        # Causes are taken in generously at first, since one cause looks like noise until the others
        # are accounted for. The second loop drops the weak causes again.
        while len(chosen) < min(MAX_CHOSEN, self._rows - 3):
            best = max((c for c in untried if matrix[c][last] > 0), key=gain, default=None)
            if best is None or gain(best) <= self._least_variance:
                break
            _sweep(matrix, best)
            chosen.append(best)
            untried.remove(best)
        while True:
            unexplained = max(matrix[last][last], 0.0)
            variance = max(unexplained / max(self._rows - len(chosen), 1), self._least_variance)
            worth = {cause: gain(cause) * (matrix[cause][last] > 0) for cause in chosen}
            weakest = min(worth, key=worth.__getitem__, default=None)
            if weakest is None or worth[weakest] >= WORTH_A_CAUSE * variance:
                return Fit({cause: matrix[cause][last] for cause in chosen}, unexplained, variance)
            _sweep(matrix, weakest)
            chosen.remove(weakest)


def _sweep(matrix: Matrix, cause: int) -> None:
    """Takes a cause into the fit, or out again. A chosen cause's line ends with its amount."""
    pivot = matrix[cause][cause]
    own = matrix[cause] = [value / pivot for value in matrix[cause]]
    for index, line in enumerate(matrix):
        if index != cause and (factor := line[cause]):
            matrix[index] = [value - factor * mine for value, mine in zip(line, own, strict=True)]
            matrix[index][cause] = -factor / pivot
    own[cause] = 1 / pivot
