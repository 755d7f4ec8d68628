"""Defines the record of a crash, which is the JSON of `crashes --json`.

A record describes one generation, which is one spawn of a server with its descendants, as it was
when it crashed. All text is masked, and no call's arguments or result is included.
"""

from msgspec import Struct

from mcptop.control.status import VERSION, Call, Process


class OpenFds(Struct, frozen=True, kw_only=True):
    """Counts the fds of a whole process tree that lead to alike things."""

    name: str
    """This is a path, a pattern such as `/tmp/export-*.csv`, or a peer's address."""
    count: int
    kind: str | None = None
    """This is a key of `Fds.by_type`."""


class CrashRecord(Struct, frozen=True, kw_only=True):
    server: str
    generation: int
    time: float
    reason: str
    started: float | None = None
    host: str | None = None
    cwd: str | None = None
    detailed: bool = False
    """True if the fields below are filled. The history has them only for the latest crashes."""
    exit_code: int | None = None
    signal: int | None = None
    measured: float | None = None
    """The processes were last measured at this time. None means that they never were."""
    processes: tuple[Process, ...] = ()
    """Parents come before their children."""
    fds_measured: float | None = None
    """The fds were last named at this time, which can be earlier than `measured`."""
    fds: tuple[OpenFds, ...] = ()
    """These are the largest groups, the largest first."""
    calls: tuple[Call, ...] = ()
    """These are the last calls, oldest first. A `pending` call was in flight at the crash."""
    stderr: tuple[str, ...] = ()


class CrashRecords(Struct, frozen=True, kw_only=True):
    version: int = VERSION
    crashes: list[CrashRecord]
