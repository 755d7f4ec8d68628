"""Staying awake for a message that is about to come. Being woken costs more than relaying it.

Some servers answer within microseconds, and a script calls again as fast. An fd earns a credit each
time that its message is followed by another fd's within WINDOW, and pays PRICE when it is not.
While it can pay, what follows is awaited by polling, for WINDOW at most. So little is wasted on a
busy machine, where polling only takes the core from the very peer that it waits for.
"""

from collections.abc import Callable
from time import monotonic

WINDOW = 0.0002
"""Seconds. Linux polls as long before it halts a virtual CPU."""
PRICE = 64
"""Twice the wake-ups that take as long as WINDOW."""
MAX_CREDIT = 3 * PRICE

Ready = list[tuple[int, int]]
Poll = Callable[[float, int], Ready]
"""As epoll's: takes a timeout and the most fds to return."""


class EagerPoller:
    def __init__(self, poll: Poll, now: Callable[[], float] = monotonic) -> None:
        self._poll = poll
        self._now = now
        self._credits: dict[int, int] = {}

    def wait_after(self, fd: int, timeout: float) -> Ready:
        """For whatever follows the request or answer that was just read from `fd`."""
        poll, now = self._poll, self._now
        until, credit = now() + WINDOW, self._credits.get(fd, 0)
        ready: Ready = []
        while credit >= PRICE and not ready and now() < until:
            ready = poll(0, 2)
        ready = ready or poll(timeout, 2)
        # A peer that merely keeps talking must not keep a core busy.
        if not ready or ready[0][0] == fd or now() >= until:
            self._credits[fd] = max(credit - PRICE, 0)
        elif credit < MAX_CREDIT:
            self._credits[fd] = credit + 1
        return ready
