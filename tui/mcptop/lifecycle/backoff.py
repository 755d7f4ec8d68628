"""Says how long to wait before the next start."""

FIRST = 0.25
LONGEST = 30.0
JITTER = 0.2
RETRY_PAUSES = (1.0, 2.0)
"""These pauses precede the further tries of a first start, whose port may still have been held."""
RETRY_WITHIN = 5.0
"""A start that took longer to fail is not tried again: its host would not wait for that."""


def backoff(failures: int, chance: float) -> float:
    """Returns a pause that doubles with each failure. `chance`, from 0 to 1, adds jitter."""
    doubled: float = FIRST * 2 ** min(max(failures - 1, 0), 16)
    return min(doubled, LONGEST) * (1 - JITTER * chance)
