"""Picks from each census the figures of unsupervised servers that are worth storing.

A census is a scan for the servers that hosts, such as editors, run without mcptop. A copy is one
running process tree of such a server.

A holding is all copies of one server that one kind of host runs in one folder. It is stored when it
is new, has changed or has ended. This module does no I/O, and times are Unix seconds.
"""

from collections.abc import Iterable

from mcptop.history.rows import CensusRows, Holding

RESTING_CPU = 0.5
NOTABLE_CHANGE = 0.02
REPEAT_AFTER = 900.0
"""Unchanged figures are stored again after this many seconds, because a supervisor that is killed
cannot record for how long its last figures held.
"""


class HoldingTracker:
    """Remembers the figures that were last stored for each holding, and when."""

    def __init__(self) -> None:
        self._stored: dict[tuple[str, str, str], tuple[float, Holding]] = {}

    def update(self, now: float, seconds: float, holdings: Iterable[Holding]) -> CensusRows | None:
        """Takes the result of a census, and returns the holdings to store, or None if there are
        none.

        The holdings' CPU is the mean over the last `seconds`. A holding that has disappeared is
        returned with all figures zero.
        """
        present = {holding.key: holding for holding in holdings}
        changed = [Holding(*key) for key in self._stored if key not in present]
        self._stored = {key: stored for key, stored in self._stored.items() if key in present}
        for key, holding in present.items():
            stored_at, stored = self._stored.get(key, (now, None))
            if stored is None or _differ(stored, holding) or abs(now - stored_at) >= REPEAT_AFTER:
                self._stored[key] = (now, holding)
                changed.append(holding)
        return CensusRows(now, seconds, changed) if changed else None

    def close(self, now: float) -> list[CensusRows]:
        """Returns the rows to store when the censuses stop: the last figures, and then zeros."""
        held = CensusRows(now, 0, [holding for _, holding in self._stored.values()])
        gone = self.update(now, 0, ())
        return [held, gone] if gone else []


def _differ(old: Holding, new: Holding) -> bool:
    """True if the holding is busy, or has changed enough to be stored again."""
    return (
        new.cpu >= RESTING_CPU
        or (old.copies, old.leaked, old.processes) != (new.copies, new.leaked, new.processes)
        or abs(new.footprint - old.footprint) > NOTABLE_CHANGE * old.footprint
        or abs(new.fds - old.fds) > NOTABLE_CHANGE * old.fds
    )
