"""Provides the time that timeouts run on, which stands still while the supervisor does.

The wall clock jumps, and even the monotonic one runs on while a VM is paused or a process is
stopped. No server could be heard in that time, so none may be blamed for it.
"""

import time

TICK = 1.0
"""So many seconds pass between ticks. Each tick reads the clock."""
STALL = 3 * TICK
"""A longer gap between two readings means that the supervisor did not run, and is left out."""


class Clock:
    def __init__(self) -> None:
        self._read_at = time.monotonic()
        self._lost = 0.0

    def now(self) -> float:
        reading = time.monotonic()
        if reading - self._read_at > STALL:
            self._lost += reading - self._read_at
        self._read_at = reading
        return reading - self._lost

    def wall_offset(self) -> float:
        """Returns the number to add to a time of this clock to get Unix seconds."""
        return time.time() - self.now()
