"""Decides, from evidence, which process trees are stdio MCP servers, and whose they are.

Processes are grouped by the pipe or socket on their stdin. A group is a server if it talks to one
process through both stdin and stdout, and something else speaks for it too: a client's config, its
name, or a known host. A server is an orphan once the kernel says that both of its ends are hung up.

The result for each running copy of a server is a `Sighting`. A false positive can end a user's
process, so a sighting on thin evidence carries a `doubt`.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable

from msgspec import Struct
from msgspec.structs import replace

from mcptop.census.recognise import configs
from mcptop.census.recognise.chains import Chain, ChainFinder
from mcptop.census.recognise.configs import ConfiguredServers
from mcptop.census.recognise.table import ProcessId, ProcessTable
from mcptop.census.recognise.wiring import Ends, Wiring
from mcptop.cmdline import not_servers
from mcptop.cmdline.parse import CommandLine
from mcptop.config.model import ServerSpec
from mcptop.measure.meter import without_home
from mcptop.process.system.backend import system
from mcptop.redaction import masked, plain_text

KnownServers = Callable[[Iterable[str]], list[ServerSpec]]

THIN_NAME = "only a word in its command line says that it is a server"
MAY_BE_A_POOL = "it runs under another server, which may keep several on purpose"
MAY_NOT_BE_STDIO = "its dead connections are on other fds than 0 and 1, and may not be its stdio"
SEEN_UNDER_A_HOST = "it was seen under a known host"


class Sighting(Struct, frozen=True, kw_only=True):
    """Describes one running copy of a server, as one scan saw it."""

    name: str
    is_configured: bool
    key: Hashable
    """This is equal for copies that do the same job, with one program, arguments and folder."""
    wanted: int
    """One host is configured to run this many copies with this key."""
    pids: tuple[int, ...]
    """The first process comes first, and parents come before their children."""
    host: int | None
    is_orphan: bool
    stdin_hung_up: bool
    evidence: tuple[str, ...]
    chain: tuple[int, ...] = ()
    """These are the pids of the copy's launchers, and last the server itself."""
    was_hosted: bool = False
    """True if the copy is or was seen under a known host."""
    doubt: str | None = None
    config: str | None = None
    launch: CommandLine | None = None
    cwd: str | None = None


class _Ownership(Struct, frozen=True):
    """Says which host a copy belongs to, or that the copy is an orphan, and on what evidence."""

    host: int | None
    evidence: str
    is_orphan: bool = False
    doubt: str | None = None


class Recogniser:
    """Finds the copies of servers in one reading of the process table."""

    def __init__(
        self,
        snapshot: ProcessTable,
        known_servers: KnownServers,
        hosted: Collection[ProcessId] = (),
    ) -> None:
        """`hosted` are the launchers and servers that earlier scans saw under a known host."""
        self._snapshot = snapshot
        self._hosted = hosted
        self._wiring = Wiring(snapshot)
        self._groups: defaultdict[str, set[int]] = defaultdict(set)
        for pid, wire in self._wiring.wires.items():
            self._groups[wire.stdin].add(pid)
        cwds = {snapshot.cwd(pid) for pid in (*self._wiring.wires, *snapshot.hosts)}
        self.configured = ConfiguredServers(known_servers(sorted(filter(None, cwds))))
        self._chains = ChainFinder(snapshot, self._wiring.wires, self.configured)

    def sightings(self) -> list[Sighting]:
        """Returns the copies, oldest first.

        A server that another server has started is part of that server, unless its copies pile up.
        """
        found = [
            sighting
            for group in self._groups.values()
            if group.isdisjoint(self._snapshot.untouchable) and (sighting := self._judge(group))
        ]
        return sorted(
            _unnest(found), key=lambda sighting: self._snapshot.age_order(sighting.pids[0])
        )

    def _judge(self, group: set[int]) -> Sighting | None:
        """Returns the copy that processes with one stdin form, or None if they are no server."""
        snapshot = self._snapshot
        roots = {pid for pid in group if snapshot.entries[pid].ppid not in group}
        chain = self._chains.best(roots) if roots else None
        if chain is None or _is_lookalike(chain):
            return None
        top = chain.pids[0]
        # What a wrapper left behind still shares the server's stdin.
        strays = sorted(roots - {top}, key=snapshot.age_order) if top in roots else []
        pids = snapshot.tree([top, *strays], snapshot.may_belong)
        first = top if top in roots else next(p for p in snapshot.ancestors(top) if p in roots)
        parent = entry.pid if (entry := snapshot.parent(first)) else None
        ends = self._wiring.ends(top, parent, {*pids, *group})
        ownership = self._ownership(chain, parent, ends)
        if ownership is None or not self._is_convincing(chain, ownership, pids):
            return None
        return self._describe(chain, ownership, tuple(pids), ends)

    def _was_hosted(self, chain: Chain) -> bool:
        ids = map(self._snapshot.id_of, chain.pids)
        return bool(self._hosted) and any(each in self._hosted for each in ids)

    def _ownership(self, chain: Chain, parent: int | None, ends: Ends) -> _Ownership | None:
        """Tells from the other ends of its stdio whose server a chain is.

        None means that it is no server.
        """
        snapshot = self._snapshot
        wire = self._wiring.wires[chain.pids[0]]
        if ends.writer in snapshot.supervised or ends.reader in snapshot.supervised:
            return None
        if ends.writer is not None and ends.writer == ends.reader:
            return _Ownership(ends.writer, f"stdin and stdout are {wire.medium} to its host")
        if ends.stdin_hung_up and chain.is_telling and self._is_host(ends.reader, parent):
            return _Ownership(ends.reader, "its host has closed its stdin, but holds its stdout")
        if ends.reader is not None or (ends.writer is not None and ends.writer == parent):
            return None
        if parent not in (None, 1) and not_servers.is_shell(snapshot.argv(parent)):
            # This is the middle of a pipeline whose other commands have ended.
            return None
        top, host = chain.pids[0], parent if parent in snapshot.hosts else None
        if ends.writer is not None:
            doubt = f"process {ends.writer} holds its stdin, and may have only inherited it"
            is_orphan = self._wiring.is_fed_by_a_stranger(top, ends.writer)
            return _Ownership(host, "nobody reads its stdout", True, doubt) if is_orphan else None
        # On moved fds, only a pipe's direction proves stdio, and macOS does not tell that.
        is_stdio = wire.stdin_fd == 0 or snapshot.files.writes(top, wire.stdout_fd)
        if ends.stdout_hung_up:
            is_sure = is_stdio or self._was_hosted(chain) or self._wiring.has_a_servers_stderr(top)
            evidence = "nobody holds the other end of its stdin or its stdout"
            return _Ownership(host, evidence, True, None if is_sure else MAY_NOT_BE_STDIO)
        if host is not None and not ends.stdin_hung_up and (is_stdio or chain.is_telling):
            return _Ownership(host, f"its host started it on {wire.medium}")
        if wire.stdin_fd != 0:
            return None
        return _Ownership(None, f"stdin and stdout are {wire.medium} whose other ends are unknown")

    def _is_host(self, reader: int | None, parent: int | None) -> bool:
        """True if the reader is a known host, or is a parent other than a shell."""
        if reader is None or reader in self._snapshot.hosts:
            return reader is not None
        return reader == parent and not not_servers.is_shell(self._snapshot.argv(reader))

    def _is_convincing(self, chain: Chain, ownership: _Ownership, pids: list[int]) -> bool:
        """True if something besides the shape of its stdio says that the chain is an MCP server."""
        if chain.specs or (ownership.is_orphan and (chain.is_telling or self._was_hosted(chain))):
            return True
        kind = None if ownership.is_orphan else self._snapshot.hosts.get(ownership.host or 0)
        says_stdio = chain.readings[-1].says_stdio
        if chain.is_telling:
            if kind or says_stdio:
                return True
        elif kind is None or any(reading.is_ordinary for reading in chain.readings):
            return False
        elif says_stdio or (kind.is_editor and not _is_fetched(chain)):
            # `--stdio` is how language servers are started.
            return False
        # A process that listens may be serving over HTTP, as a file or its env may have told it to.
        return not any(map(self._snapshot.files.listens, pids))

    def _describe(
        self, chain: Chain, ownership: _Ownership, pids: tuple[int, ...], ends: Ends
    ) -> Sighting:
        """Returns the sighting of one copy, with its name and the evidence that it is a server.

        An orphan's evidence is *thin*, which makes the orphan doubtful, if it is in no config, has
        no name that plainly is a server's, and is not known to have run under a host.
        """
        launch = chain.readings[-1].launch
        kind = self._snapshot.hosts.get(ownership.host or 0)
        specs, cwd = chain.specs, self._snapshot.cwd(chain.pids[-1])
        wanted = configs.twins(specs) if specs else 1
        name, evidence, config = launch.name, [ownership.evidence], None
        if kind:
            evidence.append(f"{kind.name} is a known host")
        if specs:
            spec = configs.likeliest(specs, kind)
            name = masked(spec.name)
            if wanted > 1:
                in_file = [each for each in specs if each.origin == spec.origin]
                name = configs.name_among_twins(in_file, self._snapshot.id_of(chain.pids[-1]), cwd)
            config = without_home(plain_text(spec.origin))
            evidence.append(f"it matches an entry in {config}")
        if any(reading.launch.says_mcp for reading in chain.readings):
            evidence.append("its package or program is named for MCP")
        elif not_servers.is_told_to_serve(launch):
            evidence.append("an argument tells it to serve")
        was_hosted = (kind is not None and not ownership.is_orphan) or self._was_hosted(chain)
        is_thin = (
            ownership.is_orphan
            and not (specs or any(each.is_plain for each in chain.readings))
            and not (kind and _is_started_by(pids[0], ownership.host))
        )
        if is_thin and was_hosted:
            is_thin = False
            evidence.append(SEEN_UNDER_A_HOST)
        script = launch.path if launch.is_script else None
        return Sighting(
            name=name,
            is_configured=bool(specs),
            key=(configs.signature(launch), script, cwd),
            wanted=wanted,
            pids=pids,
            host=ownership.host,
            is_orphan=ownership.is_orphan,
            stdin_hung_up=ends.stdin_hung_up,
            evidence=tuple(evidence),
            chain=chain.pids,
            was_hosted=was_hosted,
            config=config,
            launch=launch,
            cwd=cwd,
            doubt=ownership.doubt or (THIN_NAME if is_thin else None),
        )


def _unnest(found: list[Sighting]) -> list[Sighting]:
    """Drops each copy that lies inside another, unless more such copies run than are wanted."""
    owners: defaultdict[int, list[Sighting]] = defaultdict(list)
    for sighting in found:
        for pid in sighting.pids[1:]:
            owners[pid].append(sighting)
    inner = [s for s in found if s.pids[0] in owners and not s.is_orphan]
    copies = Counter((s.host, s.key) for s in inner)
    piled = [
        replace(s, doubt=MAY_BE_A_POOL)
        for s in inner
        if copies[s.host, s.key] > s.wanted
        and not any(owner.is_orphan or owner.name == s.name for owner in owners[s.pids[0]])
    ]
    outermost = [s for s in found if s.pids[0] not in owners]
    if not piled:
        return outermost
    # Piled copies inside a piled copy stay part of the outer copy.
    deeper = {pid for sighting in piled for pid in sighting.pids[1:]}
    taken = {pid for sighting in piled for pid in sighting.pids}
    return [
        *(replace(s, pids=tuple(pid for pid in s.pids if pid not in taken)) for s in outermost),
        *(sighting for sighting in piled if sighting.pids[0] not in deeper),
    ]


def _is_lookalike(chain: Chain) -> bool:
    """True if the chain is a known kind of program that has a server's stdio but is no server."""
    if any(reading.is_agent_command for reading in chain.readings):
        return True
    server = chain.readings[-1]
    # A `sh -c` with no child on both of its pipes runs a pipeline, or nothing of interest.
    return not chain.specs and (
        server.is_ordinary or server.serves_network or server.is_shell_command
    )


def _is_started_by(pid: int, parent: int | None) -> bool:
    """True if the process is in its parent's session.

    A host that is init, or a subreaper, is also the parent of what other processes have left.
    """
    own, parents = system.stat(pid), system.stat(parent or 1)
    return bool(own and parents and parents.pid != 1 and own.session == parents.session)


def _is_fetched(chain: Chain) -> bool:
    """True if the server was started through npx, uvx or the like, unlike an editor's helpers."""
    return any(each.launch.is_package and each.launch.is_wrapper for each in chain.readings)
