"""Finds, among processes that share one stdin, the server and the wrappers above it."""

from collections.abc import Collection

from msgspec import Struct

from mcptop.census.recognise.configs import ConfiguredServers
from mcptop.census.recognise.table import ProcessTable, as_run
from mcptop.census.recognise.wiring import Wire
from mcptop.cmdline import not_servers
from mcptop.cmdline.parse import CommandLine, program_name, read_launch
from mcptop.config.model import ServerSpec


class Reading(Struct, frozen=True):
    """What a command line, run in one folder, says."""

    launch: CommandLine
    specs: tuple[ServerSpec, ...]
    is_ordinary: bool
    serves_network: bool
    says_stdio: bool
    is_shell_command: bool
    is_agent_command: bool
    is_telling: bool
    """A config or its command line says that it is a server."""
    is_plain: bool = False
    """Its name leaves no doubt."""


class Chain(Struct, frozen=True, gc=False):
    """From the topmost wrapper down to the server."""

    pids: tuple[int, ...]
    readings: tuple[Reading, ...]
    specs: tuple[ServerSpec, ...]
    is_telling: bool


class ChainFinder:
    def __init__(
        self, snapshot: ProcessTable, wires: dict[int, Wire], configured: ConfiguredServers
    ) -> None:
        self._snapshot = snapshot
        self._wires = wires
        self._configured = configured
        self._readings: dict[tuple[tuple[str, ...], str | None], Reading] = {}

    def best(self, roots: Collection[int]) -> Chain:
        """`roots` are several once a wrapper has gone and left a helper beside the server."""
        if len(roots) == 1:
            return self._from(*roots)
        chains = map(self._from, sorted(roots, key=self._snapshot.age_order))
        return max(chains, key=lambda c: (c.is_telling, not c.readings[-1].is_ordinary))

    def _from(self, root: int) -> Chain:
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
        """The child that has inherited both stdin and stdout, and may be the server."""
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
        """A known launcher, or any program that was given the child's command."""
        launch = self._read(pid).launch
        program = self._read(child).launch.program
        return launch.is_wrapper or (
            program != launch.program and program in map(program_name, launch.args)
        )

    def _belongs_above(self, pid: int, child: int) -> bool:
        """A shell that reads commands, or a program with other work, is not the server's."""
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
