"""Finds, among processes that share one stdin, the server and the launchers above it.

From the topmost process the search follows the children that inherited both stdin and stdout. The
server is the last of those that a launcher started, or that its command line shows to be a server.
"""

from collections.abc import Collection

from msgspec import Struct

from mcptop.census.recognise.configs import ConfiguredServers
from mcptop.census.recognise.table import ProcessTable, as_run
from mcptop.census.recognise.wiring import Wire
from mcptop.cmdline import not_servers
from mcptop.cmdline.parse import CommandLine, program_name, read_launch
from mcptop.config.model import ServerSpec


class Reading(Struct, frozen=True):
    """Holds what a command line, run in one folder, says about its process."""

    launch: CommandLine
    specs: tuple[ServerSpec, ...]
    is_ordinary: bool
    serves_network: bool
    says_stdio: bool
    is_shell_command: bool
    is_agent_command: bool
    is_telling: bool
    """True if a config or the command line itself says that the process is a server."""
    is_plain: bool = False
    """True if the program's name leaves no doubt that it is a server."""


class Chain(Struct, frozen=True, gc=False):
    """Lists a server's processes, from the topmost launcher down to the server itself."""

    pids: tuple[int, ...]
    readings: tuple[Reading, ...]
    specs: tuple[ServerSpec, ...]
    is_telling: bool


class ChainFinder:
    """Finds the chains of one scan, and caches the reading of each command line."""

    def __init__(
        self, snapshot: ProcessTable, wires: dict[int, Wire], configured: ConfiguredServers
    ) -> None:
        self._snapshot = snapshot
        self._wires = wires
        self._configured = configured
        self._readings: dict[tuple[tuple[str, ...], str | None], Reading] = {}

    def best(self, roots: Collection[int]) -> Chain:
        """Returns the likeliest server's chain.

        There are several `roots` once a launcher has gone and left a helper beside the server.
        """
        if len(roots) == 1:
            return self._from(*roots)
        chains = map(self._from, sorted(roots, key=self._snapshot.age_order))
        return max(chains, key=lambda c: (c.is_telling, not c.readings[-1].is_ordinary))

    def _from(self, root: int) -> Chain:
        """Returns the chain of the server at or below `root`: that process and its launchers.

        The walk goes down from heir to heir. A process becomes the server if the server so far only
        wraps it, or if its command line is telling while that of the server so far does not name
        MCP.
        """
        if root not in self._snapshot.children:
            reading = self._read(root)
            return Chain((root,), (reading,), reading.specs, reading.is_telling)
        line = [root]
        while (heir := self._heir(line[-1])) is not None:
            line.append(heir)
        server = 0
        for index in range(1, len(line)):
            is_wrapped = server == index - 1 and self._wraps(line[server], line[index])
            is_named = self._read(line[server]).launch.says_mcp
            if is_wrapped or (self._read(line[index]).is_telling and not is_named):
                server = index
        top = server
        while top and self._belongs_above(line[top - 1], line[top]):
            top -= 1
        pids = tuple(line[top : server + 1])
        readings = tuple(map(self._read, pids))
        specs = tuple([spec for reading in readings for spec in reading.specs])
        return Chain(pids, readings, specs, any(reading.is_telling for reading in readings))

    def _heir(self, pid: int) -> int | None:
        """Returns the child that has inherited both stdin and stdout, and may be the server."""
        children = self._snapshot.children.get(pid)
        if not children:
            return None
        wire = self._wires[pid]
        heirs = [
            child
            for child in children
            if (own := self._wires.get(child))
            and (own.stdin, own.stdout) == (wire.stdin, wire.stdout)
            and (not (reading := self._read(child)).is_ordinary or reading.launch.is_wrapper)
        ]
        order = self._snapshot.age_order
        return max(heirs, key=lambda c: (self._read(c).is_telling, order(c)), default=None)

    def _wraps(self, pid: int, child: int) -> bool:
        """True if the process is a known launcher, or was given the child's program to run."""
        launch = self._read(pid).launch
        program = self._read(child).launch.program
        return launch.is_wrapper or (
            program != launch.program and program in map(program_name, launch.args)
        )

    def _belongs_above(self, pid: int, child: int) -> bool:
        """True if the parent is part of the server's chain.

        A shell that reads commands is not, and neither is a program with other work.
        """
        reading = self._read(pid)
        if reading.specs or reading.launch.is_wrapper:
            return True
        return not reading.is_ordinary and (
            len(self._snapshot.children[pid]) == 1 or self._wraps(pid, child)
        )

    def _read(self, pid: int) -> Reading:
        argv, cwd = key = self._snapshot.argv(pid), self._snapshot.cwd(pid)
        if (reading := self._readings.get(key)) is None:
            launch = read_launch(as_run(argv), cwd, links=True)
            specs = self._configured.matches({self._snapshot.role(pid).launch, launch}, cwd)
            is_ordinary = not argv or not_servers.is_ordinary(launch)
            says_mcp = launch.says_mcp or not_servers.is_told_to_serve(launch)
            reading = self._readings[key] = Reading(
                launch=launch,
                specs=tuple(specs),
                is_ordinary=is_ordinary,
                serves_network=not_servers.serves_network(launch),
                says_stdio=not_servers.says_stdio(launch),
                is_shell_command=not_servers.is_shell_command(argv),
                is_agent_command=not_servers.is_agent_command(argv),
                is_telling=bool(specs) or (says_mcp and not is_ordinary),
                is_plain=not_servers.is_plainly_a_server(launch),
            )
        return reading
