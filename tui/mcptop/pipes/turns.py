"""Sharing the loop's time between peers. No I/O; time is an argument.

A peer's lines are handled for one TURN at a time, and then the others have theirs. Ordinary calls
cost a peer nothing more. Noise does: logs, notifications, junk, and requests by the hundred. For
each second that noise takes, its peer owes ten, times the number of peers in debt, and passing time
pays that off. While it owes more than its CREDIT it is not read. Its pipe then fills, and that
slows it down without losing a byte.
"""

from typing import Protocol

TURN = 0.002
SHARE = 0.1
"""Of the loop's time, for all noisy peers together."""
BURST = 0.01
"""Seconds of noise that a peer may make without a rest."""
CREDIT = BURST / SHARE


class Work(Protocol):
    """What has been read from a peer and is yet to be handled."""

    was_noisy: bool
    """Set when something other than a call has been handled. Whoever charges for it clears it."""

    def work(self, until: float) -> bool:
        """Handle at least one thing, and stop at that `time.monotonic()`. True if more is left."""


class Noise:
    """For a stream such as stderr, which holds no calls and is handled as it is read."""

    was_noisy = False

    def work(self, until: float) -> bool:
        self.was_noisy = True
        return False


class Debt:
    def __init__(self, debtors: set["Debt"]) -> None:
        """`debtors` is one set for all the peers of a loop."""
        self.paid_at = 0.0
        self._debtors = debtors

    def charge(self, cost: float, now: float) -> float:
        """For a turn that took `cost` seconds. Returns how long to rest."""
        debtors = self._debtors
        debtors -= {debt for debt in debtors if debt.paid_at <= now}
        debtors.add(self)
        self.paid_at = max(self.paid_at, now - cost) + cost / SHARE * len(debtors)
        return max(self.paid_at - now - CREDIT, 0.0)
