"""How long to wait before the next start."""

FIRST = 0.25
LONGEST = 30.0
JITTER = 0.2


def backoff(failures: int, chance: float) -> float:
    """Doubles with each failure. `chance`, from 0 to 1, keeps servers from restarting in step."""
    doubled: float = FIRST * 2 ** min(max(failures - 1, 0), 16)
    return min(doubled, LONGEST) * (1 - JITTER * chance)
