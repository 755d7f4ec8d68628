"""Ends a set of processes against one deadline: it waits, sends TERM, and then sends KILL."""

from mcptop.process.system.primitives import signal
from mcptop.process.system.signals import send_signal

STUCK_AFTER = 3.0
"""A process may outlast KILL for this many seconds before it is reported."""


class Teardown:
    """Holds the schedule of one teardown.

    The caller lists the processes again and calls `step`, until the list is empty.
    """

    def __init__(self, now: float, term_after: float, kill_after: float) -> None:
        self.term_at = now + term_after
        self.kill_at = now + kill_after
        self.signalled: set[str] = set()
        self.stubborn: set[str] = set()
        """These processes got TERM and still needed KILL."""
        self._termed: set[str] = set()

    def hasten(self, now: float, term_after: float, kill_after: float) -> None:
        """Brings the deadlines forward. A deadline is never put off."""
        self.term_at = min(self.term_at, now + term_after)
        self.kill_at = min(self.kill_at, now + kill_after)

    def step(self, now: float, members: list[str]) -> None:
        """Sends each member the signal that is due: TERM once, and KILL at every step."""
        for member in members:
            if now >= self.kill_at:
                send_signal(member, signal.SIGKILL)
                if member in self._termed:
                    self.stubborn.add(member)
            elif now >= self.term_at and member not in self.signalled:
                send_signal(member, signal.SIGTERM)
                # CONT follows, because a stopped process never sees TERM.
                send_signal(member, signal.SIGCONT)
                self._termed.add(member)
            else:
                continue
            self.signalled.add(member)

    def is_stuck(self, now: float) -> bool:
        """True if KILL has been due for so long that a surviving process should be reported."""
        return now >= self.kill_at + STUCK_AFTER

    def pause(self, now: float) -> float:
        """Returns the seconds until the next step."""
        if self.is_stuck(now):
            return 0.5
        if now >= self.kill_at:
            return 0.01
        return min(0.05, (self.term_at if now < self.term_at else self.kill_at) - now)
