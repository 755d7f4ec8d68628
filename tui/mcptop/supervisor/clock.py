"""The time that timeouts run on: it stands still while the supervisor does.

The wall clock jumps, and even the monotonic one runs on while a VM is paused or a process is
stopped. No server could answer in that time, so none is blamed for it.
"""

import time

TICK, RESTING_TICK = 1.0, 2.0
"""The supervisor reads the clock at least this often. Waking is most of what it costs at rest."""
STALL = RESTING_TICK + 1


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
        """Add it to a time of this clock to get Unix seconds."""
        return time.time() - self.now()
