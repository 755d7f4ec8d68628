"""Defines the JSON lines between the supervisor and the worker that scans for leaked servers.

A running supervisor may start the worker of a newer release, so no field may be renamed.
"""

from msgspec import Struct

from mcptop.control.status import EventKind
from mcptop.history.rows import Holding


class ScanRequest(Struct, frozen=True):
    """Asks for one scan, of the descendants of `under` or else of all the user's processes."""

    under: int | None
    config: str
    """This is the config file whose `spare` patterns protect processes."""
    reap_after: float | None
    """Servers that have surely been orphans for this many seconds are ended. None ends none."""


class ScanEvent(Struct, frozen=True):
    """Holds an event for the journal. An event that needs a person also raises an alert."""

    kind: EventKind
    message: str
    server: str | None = None
    needs_a_person: bool = True


class ScanSummary(Struct, frozen=True):
    """Holds the figures of one scan, for the history and the metrics."""

    holdings: list[Holding]
    findings: dict[str, int]
    """This is the number of findings of each kind."""
    reclaimable: int | None
    sessions: list[Holding] = []
    """These are the totals of whole agent sessions, which overlap with `holdings`."""


class ScanResult(Struct, frozen=True, kw_only=True):
    survey: ScanSummary | None = None
    """This is None if the scan failed."""
    problem: str | None = None
    news: list[ScanEvent] = []
    cpu_seconds: float = 0.0
