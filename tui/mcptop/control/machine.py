"""Defines the result of a census, the scan for servers that hosts run without mcptop.

These structs are the JSON of `doctor --json`, and the app's Machine tab shows them too.
"""

from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from mcptop.control.status import VERSION, Fds, OpenEnum, Process

NO_HOST = "no host"
"""This is the name of the host under which orphans are listed."""


class Verdict(OpenEnum):
    """Says whether a copy is in use, was replaced by a newer one under its host, or lost its
    host.
    """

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
    """Describes one running process tree of a server that a host runs itself."""

    pid: int
    identity: str
    """This names the copy's first process for good, whereas its pid can be reused."""
    verdict: Verdict
    started: float | None = None
    evidence: tuple[str, ...] = ()
    reclaimable: int | None = None
    """These are the bytes that ending the copy would free."""
    processes: tuple[Process, ...] = ()
    """Parents come before their children."""
    ports: tuple[int, ...] = ()
    footprint: int | None = None
    launchers_footprint: int | None = None
    """This is the part of `footprint` that `npm exec`, `uv`, shells and the like hold."""
    doubt: str | None = None
    """This is the reason why the copy may not be a leak. Such a copy is ended only by its pid."""
    config: str | None = None
    """This is the client's config file that has the server's entry, with the home folder as `~`."""
    left_alone: bool = False
    """True if the copy has an entry in `config`, and `adopt` does not take that entry."""
    is_adopted: bool = False
    """True if the copy's entry is behind mcptop by now, so that its host only needs a restart."""
    awake_because: str | None = None
    """This is the reason why the copy would not sleep once it was adopted."""

    @property
    def is_sure_orphan(self) -> bool:
        return self.verdict is Verdict.ORPHAN and self.doubt is None


def reclaimable(copies: Iterable[Copy]) -> int | None:
    """Returns the bytes that ending the leaked copies would free, or None if any size is
    unknown.
    """
    sizes = [copy.reclaimable for copy in copies if copy.verdict in REAPABLE]
    return None if None in sizes else sum(filter(None, sizes))


def surely_reclaimable(copies: Iterable[Copy]) -> int | None:
    """Returns what a reap of the copies would free, which leaves the doubtful ones alone."""
    return reclaimable(copy for copy in copies if not copy.doubt)


class EndedCopy(Struct, frozen=True, kw_only=True):
    """Describes a copy that ended between two scans."""

    pid: int
    started: float
    ended: float


class HostServer(Struct, frozen=True, kw_only=True):
    name: str
    generations: tuple[Copy, ...] = ()
    """These are the live copies, oldest first."""
    ended: tuple[EndedCopy, ...] = ()


class Host(Struct, frozen=True, kw_only=True):
    pid: int | None
    """This is None for the entry that gathers servers whose host is gone or unknown."""
    name: str
    fds: Fds = Fds()
    servers: tuple[HostServer, ...] = ()
    cwd: str | None = None
    """This is the host's working folder, with the home folder as `~`."""
    terminal: str | None = None
    """This is a terminal's name, such as `pts/3`."""


class PartKind(OpenEnum):
    """Says what a part of an agent session is."""

    HOST = "host"
    SERVER = "server"
    WRAPPED = "wrapped"
    SHARED = "shared"
    REMOTE = "remote"
    JOB = "job"


_PART_NOTES = {
    PartKind.HOST: " itself",
    PartKind.WRAPPED: " (via mcptop)",
    PartKind.SHARED: " (via mcptop, shared)",
    PartKind.REMOTE: " (remote, no process)",
}


class Part(Struct, frozen=True, kw_only=True, gc=False):
    """Describes a session's host, one of its servers, or another tree that the host has started."""

    kind: PartKind
    name: str
    pids: tuple[int, ...] = ()
    footprint: int = 0
    cpu: float = 0.0
    fds: int = 0
    ports: tuple[int, ...] = ()
    processes: tuple[Process, ...] = ()
    """This is empty for a server that the host runs itself, whose `Copy` has the processes."""

    @classmethod
    def of(
        cls, kind: PartKind, name: str, processes: Sequence[Process], ports: tuple[int, ...] = ()
    ) -> "Part":
        return cls(
            kind=kind,
            name=name,
            pids=tuple([process.pid for process in processes]),
            footprint=sum([process.size or 0 for process in processes]),
            cpu=sum([process.cpu or 0.0 for process in processes], 0.0),
            fds=sum([process.fds.open or 0 for process in processes]),
            ports=ports,
            processes=() if kind is PartKind.SERVER else tuple(processes),
        )

    @property
    def label(self) -> str:
        return self.name + _PART_NOTES.get(self.kind, "")


class Session(Struct, frozen=True, kw_only=True):
    """Describes one running agent host with all that it has started. No process is in two parts."""

    pid: int
    host: str
    terminal: str | None = None
    cwd: str | None = None
    footprint: int = 0
    parts: tuple[Part, ...] = ()
    """The host's own processes are the first part."""

    def with_parts(self, parts: Sequence[Part]) -> "Session":
        return replace(self, parts=tuple(parts), footprint=sum(part.footprint for part in parts))

    @property
    def pids(self) -> list[int]:
        return [pid for part in self.parts for pid in part.pids]


class Leftover(Struct, frozen=True, kw_only=True):
    """Describes a process tree that has outlived its host. It may be wanted, and is no finding."""

    pid: int
    identity: str
    name: str
    """This is the tree's main program, which is safe to show where a command line is not."""
    command: str
    host: str
    """This names the host that has gone, or the wrapped server whose tool started the process."""
    cwd: str | None = None
    ports: tuple[int, ...] = ()
    started: float
    footprint: int = 0
    evidence: str = ""
    processes: tuple[Process, ...] = ()
    """Parents come before their children."""


class Finding(Struct, frozen=True, kw_only=True):
    kind: FindingKind
    pids: tuple[int, ...]
    summary: str
    advice: str
    host: int | None = None
    server: str | None = None
    reclaimable: int | None = None
    doubtful: bool = False
    """True if this may be no leak at all. The summary then says why."""


class Totals(Struct, frozen=True, kw_only=True):
    """Sums over all copies. A host counts if it has a copy, and its own process is in no figure."""

    hosts: int = 0
    generations: int = 0
    processes: int = 0
    footprint: int = 0
    launchers_footprint: int = 0
    machine_memory: int | None = None


class Unadopted(Struct, frozen=True):
    """Names a server that was added to a client's config after `adopt`, and so runs unwrapped."""

    name: str
    file: str | None = None
    """This is the server's file, if `adopt` takes that file only when it is named."""


class Machine(Struct, frozen=True, kw_only=True):
    version: int = VERSION
    time: float
    hosts: tuple[Host, ...] = ()
    findings: tuple[Finding, ...] = ()
    """The worst finding comes first."""
    reclaimable: int | None = None
    scanned: int = 0
    under: int | None = None
    notes: tuple[str, ...] = ()
    """These are the reasons why the census could not see everything."""
    totals: Totals = Totals()
    adopted: float | None = None
    """This is the time when `adopt` last changed a file that has not been restored since."""
    adoptable: tuple[str, ...] = ()
    """These are the config files of the copies that `adopt` takes."""
    unadopted: tuple[Unadopted, ...] = ()
    sessions: tuple[Session, ...] = ()
    leftovers: tuple[Leftover, ...] = ()
