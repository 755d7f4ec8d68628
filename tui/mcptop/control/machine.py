"""What the census reports: the shape of `doctor --json`, which the Machine tab shows too."""

from collections.abc import Iterable

from msgspec import Struct

from mcptop.control.status import VERSION, Fds, OpenEnum, Process

NO_HOST = "no host"
"""The name of the host under which orphans are listed."""


class Verdict(OpenEnum):
    LIVE = "live"
    SUPERSEDED = "superseded"
    ORPHAN = "orphan"


REAPABLE = (Verdict.ORPHAN, Verdict.SUPERSEDED)


class FindingKind(OpenEnum):
    ORPHAN = "orphan"
    SUPERSEDED = "superseded"
    CRASH_LOOP = "crash-loop"
    FD_PRESSURE = "fd-pressure"
    ZOMBIES = "zombies"
    SPINNING = "spinning"


class Copy(Struct, frozen=True, kw_only=True, gc=False):
    """One generation of a server that a host runs itself."""

    pid: int
    identity: str
    """Names the first process for good, unlike its pid."""
    verdict: Verdict
    started: float | None = None
    evidence: tuple[str, ...] = ()
    reclaimable: int | None = None
    """Bytes that ending it would free."""
    processes: tuple[Process, ...] = ()
    """Parents come before their children."""
    footprint: int | None = None
    launchers_footprint: int | None = None
    """The part of it that `npm exec`, `uv`, shells and the like hold."""
    doubt: str | None = None
    """Why this leaked copy is ended only by its pid."""
    config: str | None = None
    """The client's file that has its entry, with the home folder as `~`."""

    @property
    def is_sure_orphan(self) -> bool:
        return self.verdict is Verdict.ORPHAN and self.doubt is None


def reclaimable(copies: Iterable[Copy]) -> int | None:
    """What ending the leaked ones among them would free. None if that is not known for each."""
    sizes = [copy.reclaimable for copy in copies if copy.verdict in REAPABLE]
    return None if None in sizes else sum(filter(None, sizes))


def surely_reclaimable(copies: Iterable[Copy]) -> int | None:
    """Returns what a reap of the copies would free, which leaves the doubtful ones alone."""
    return reclaimable(copy for copy in copies if not copy.doubt)


class EndedCopy(Struct, frozen=True, kw_only=True):
    """A copy that ended while the census watched."""

    pid: int
    started: float
    ended: float


class HostServer(Struct, frozen=True, kw_only=True):
    name: str
    generations: tuple[Copy, ...] = ()
    """Oldest first."""
    ended: tuple[EndedCopy, ...] = ()


class Host(Struct, frozen=True, kw_only=True):
    pid: int | None
    """None for the entry that gathers servers whose host is gone or unknown."""
    name: str
    fds: Fds = Fds()
    servers: tuple[HostServer, ...] = ()
    cwd: str | None = None
    """With the home folder as `~`."""
    terminal: str | None = None
    """Such as `pts/3`."""


class Finding(Struct, frozen=True, kw_only=True):
    kind: FindingKind
    pids: tuple[int, ...]
    summary: str
    advice: str
    host: int | None = None
    server: str | None = None
    reclaimable: int | None = None
    doubtful: bool = False
    """It may be no leak at all, and its summary says why."""


class Totals(Struct, frozen=True, kw_only=True):
    """Of all copies. A host counts if it has one, and its own process is in no figure."""

    hosts: int = 0
    generations: int = 0
    processes: int = 0
    footprint: int = 0
    launchers_footprint: int = 0
    machine_memory: int | None = None


class Machine(Struct, frozen=True, kw_only=True):
    version: int = VERSION
    time: float
    hosts: tuple[Host, ...] = ()
    findings: tuple[Finding, ...] = ()
    """The worst first."""
    reclaimable: int | None = None
    scanned: int = 0
    under: int | None = None
    notes: tuple[str, ...] = ()
    """What kept the census from seeing everything."""
    totals: Totals = Totals()
    adopted: float | None = None
    """When `adopt` last changed a file that has not been restored."""
    adoptable: tuple[str, ...] = ()
    """Those of the copies' config files that `adopt` takes."""
