"""Shares the event loop's time between peers, so that one flood delays nobody else. No I/O.

A peer is a client or a server at the other end of a pipe. A peer's lines are handled for one `TURN`
at a time, and then the other peers have their turns. Ordinary calls cost a peer nothing more. Noise
does: logs, notifications, junk, and requests by the hundred. For each second that its noise takes,
a peer owes ten seconds, multiplied by the number of peers in debt. Passing time pays the debt off.
A peer that owes more than `CREDIT` is not read, so its pipe fills, which slows the peer down
without losing a byte.
"""

from typing import Protocol

TURN = 0.002
SHARE = 0.1
"""The part of the loop's time that all noisy peers get together."""
BURST = 0.01
"""Seconds of noise that a peer may make without a rest."""
CREDIT = BURST / SHARE


class Work(Protocol):
    """The lines that have been read from a peer and are yet to be handled."""

    def take_noise(self) -> bool:
        """True if anything but a call has been handled since this was last asked."""

    def work(self, until: float) -> bool:
        """Handles at least one line, and stops once `time.monotonic()` has reached `until`.

        Returns True if lines are left.
        """


class Noise:
    """The work of a stream such as stderr, which is all noise and is handled as it is read."""

    def take_noise(self) -> bool:
        return True

    def work(self, until: float) -> bool:
        return False


class Debt:
    """What one peer owes for its noise."""

    def __init__(self, debtors: set["Debt"]) -> None:
        """All peers of one loop must be given the same `debtors` set."""
        self.paid_at = 0.0
        """The time at which the debt will have been paid off."""
        self._debtors = debtors

    def charge(self, cost: float, now: float) -> float:
        """Adds a noisy turn that took `cost` seconds, and returns how long the peer must rest."""
        debtors = self._debtors
        debtors -= {debt for debt in debtors if debt.paid_at <= now}
        debtors.add(self)
        self.paid_at = max(self.paid_at, now - cost) + cost / SHARE * len(debtors)
        return max(self.paid_at - now - CREDIT, 0.0)
