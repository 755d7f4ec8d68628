"""What the supervisor and the guard's worker tell each other, one JSON line for each scan."""

from msgspec import Struct

from mcptop.control.status import EventKind
from mcptop.history.rows import Holding


class Order(Struct, frozen=True):
    under: int | None
    config: str
    """The file whose `spare` counts."""
    reap_after: float | None


class News(Struct, frozen=True):
    """An event for the journal."""

    kind: EventKind
    message: str
    server: str | None = None
    needs_a_person: bool = True


class Survey(Struct, frozen=True):
    """The machine as one scan found it."""

    holdings: list[Holding]
    findings: dict[str, int]
    """How many there are of each kind."""
    reclaimable: int | None


class Round(Struct, frozen=True, kw_only=True):
    survey: Survey | None = None
    """None if the scan failed."""
    problem: str | None = None
    news: list[News] = []
    cpu_seconds: float = 0.0
