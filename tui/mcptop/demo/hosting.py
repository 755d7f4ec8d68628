"""Defines the demo's scenarios about hosts: three that use mcptop's shim, and one that does not.

A host is a program that launches MCP servers. The shim, `mcptop run`, is what a host launches in
place of a server to have that server supervised.
"""

import asyncio
import shlex
import sys
from contextlib import aclosing

from mcptop.control import messages
from mcptop.control.machine import FindingKind
from mcptop.control.status import Cause, Server, ServerState
from mcptop.control.summary import Sleep, is_asleep
from mcptop.demo.scenario import Scenario, ended, newest_ready, offering
from mcptop.demo.stage import MCPTOP, POLL
from mcptop.units import count


def _wrapped(name: str, command: str) -> list[str]:
    """Returns the argv with which a host would launch `command` through mcptop."""
    return [*MCPTOP, "run", "--name", name, "--", *command.split()]


def _sleeping(server: Server) -> int:
    return sum(instance.state == ServerState.SLEEPING for instance in server.instances)


class SurvivedCrash(Scenario):
    name = "survived-crash"
    summary = "a real client's connection outlives the crash of its server"
    server = "tickets"
    pane = "a"

    def prepare(self) -> None:
        command = self.stage.program(
            "tickets_mcp.py",
            "servers.server",
            *offering(search_tickets="whoami", close_ticket="echo"),
            *("--crash-once", "tickets.crash"),
            *("--reason", "ConnectionResetError: the database closed the connection"),
        )
        wrapped = _wrapped(self.server, command)
        self.stage.program("code-agent", "client", "tickets.answers", "search_tickets", *wrapped)

    async def play(self) -> str:
        # The client needs this interpreter, since the stage's bare `python3` lacks the MCP SDK.
        self.stage.start(sys.executable, "code-agent")
        await self._answered_by(1)
        await asyncio.sleep(4)
        (self.stage.folder / "tickets.crash").touch()
        await self._answered_by(2)
        await self.stage.until(self.server, self._has_crashed)
        return f"one connection to {self.server} got answers before and after its crash"

    async def _answered_by(self, processes: int) -> None:
        """Waits until this many different server processes have answered the client."""
        answers = self.stage.folder / "tickets.answers"
        while not answers.exists() or answers.read_text().count("\n") < processes:
            await asyncio.sleep(POLL)

    def _has_crashed(self, server: Server) -> bool:
        return any(generation.cause == Cause.CRASHED for generation in server.generations)

    def hint(self, server: Server | None) -> str | None:
        if server and self._has_crashed(server):
            return "tickets crashed, yet its client's calls go on, as the Calls pane shows."
        return "A real client is calling tickets, which is about to crash."


class Abandoned(Scenario):
    name = "abandoned"
    summary = "a host abandons connections, and their servers go to sleep"
    server = "notes"
    connections = 4

    def prepare(self) -> None:
        command = self.stage.program("notes_mcp.py", "servers.server")
        self.stage.policies[self.server] = {"unused_timeout": "3s", "lazy": False}
        self._host = self.stage.program(
            "chat-app",
            "servers.host",
            *("--refreshes", self.connections, "--interval", 1.5),
            shlex.join(_wrapped(self.server, command)),
        )

    async def play(self) -> str:
        self.stage.start(*self._host.split())
        await self.stage.until(
            self.server,
            lambda server: (
                _sleeping(server) == self.connections - 1
                and len(server.generations) - len(ended(server)) == 1
            ),
        )
        return f"{self.connections} connections to {self.server} are open; only one has a process"

    def hint(self, server: Server | None) -> str | None:
        if server and (asleep := _sleeping(server)):
            connections = count(asleep, "abandoned connection")
            return f"notes has {connections} asleep, with no process."
        return "chat-app opens connections to notes and abandons them. They will sleep."


class ManyTerminals(Scenario):
    name = "many-terminals"
    summary = "five terminals open four servers each, none runs, and one call wakes one"
    server = "maps"
    servers = ("maps", "docs", "figma", "postgres")
    terminals = 5

    def prepare(self) -> None:
        commands = []
        for name in self.servers:
            tools = offering(search="echo", describe="whoami")
            command = self.stage.program(f"{name}_mcp.py", "servers.server", *tools)
            commands.append(shlex.join(_wrapped(name, command)))
            self.stage.policies[name] = {"lazy": True, "unused_timeout": "3s"}
        self._host = self.stage.program(
            "terminal-agent", "servers.host", "--refreshes", 1, "--tool", "search", *commands
        )

    async def play(self) -> str:
        # The first terminal's servers really start, and their answers fill the catalog.
        await self._open(range(1))
        starts = _starts(await self._all_asleep(1))
        await self._open(range(1, self.terminals))
        if _starts(await self._all_asleep(self.terminals)) != starts:
            raise RuntimeError("a server was started for a terminal that only listed its tools")
        await asyncio.sleep(3)
        (self.stage.folder / f"terminal-{self.terminals - 1}.call").touch()
        woken = await self.stage.until(
            self.server, lambda server: server if newest_ready(server) else None
        )
        others = [await self.stage.until(name, lambda server: server) for name in self.servers[1:]]
        sleep = Sleep.of([woken, *others])
        if sleep.awake != 1:
            raise RuntimeError(f"after one call, there are {sleep.tally}")
        return f"one call woke one {self.server}: {sleep.tally}"

    async def _open(self, terminals: range) -> None:
        """Starts a host for each terminal, and waits until all have listed their servers' tools."""
        for number in terminals:
            flags = f"--opened terminal-{number}.open --call-when terminal-{number}.call"
            self.stage.start(*self._host.split(), *flags.split())
        while not all((self.stage.folder / f"terminal-{n}.open").exists() for n in terminals):
            await asyncio.sleep(POLL)

    async def _all_asleep(self, connections: int) -> list[Server]:
        """Waits until every server has this many sleeping connections and no process."""

        def asleep(server: Server) -> Server | None:
            is_empty = len(ended(server)) == len(server.generations)
            return server if is_empty and _sleeping(server) == connections else None

        return [await self.stage.until(name, asleep) for name in self.servers]

    def hint(self, server: Server | None) -> str | None:
        if server is None or len(server.instances) < self.terminals:
            return "Five terminals open four servers each. Only the first four really start."
        if is_asleep(server):
            return "Five terminals list four servers' tools, and none of those has a process."
        return "One call woke one maps. The other 19 connections still have no process."


def _starts(servers: list[Server]) -> list[int]:
    """Returns the numbers of the servers' generations, which change whenever a server starts."""
    return [generation.number for server in servers for generation in server.generations]


class LeakyHost(Scenario):
    name = "leaky-host"
    summary = "a host that mcptop does not run leaks copies, an orphan and pipes"
    tab, pane = "Machine", "e"
    expected = frozenset({FindingKind.SUPERSEDED, FindingKind.ORPHAN, FindingKind.FD_PRESSURE})

    def prepare(self) -> None:
        stage = self.stage
        servers = [
            stage.program(name, "servers.server") for name in ("calendar-mcp", "mcp-server-sqlite")
        ]
        self._host = stage.program(
            "pair-editor",
            "servers.host",
            *("--refreshes", 5, "--interval", 1.5, "--fd-limit", 256, "--dead-pipes", 39),
            *servers,
        )
        self._orphan = stage.program("slack-mcp", "servers.server", "--on-eof", "ignore")

    async def play(self) -> str:
        self.stage.start(*self._host.split())
        self.stage.start(*self._orphan.split(), orphan=True)
        request = messages.WatchMachine(under=self.stage.under, interval=1.0)
        async with aclosing(self.stage.client.stream(request, messages.Scan)) as scans:
            while True:
                findings = (await anext(scans)).machine.findings
                if self.expected <= {finding.kind for finding in findings}:
                    return "; ".join(finding.summary.rstrip(".") for finding in findings)

    def hint(self, server: Server | None) -> str | None:
        return "pair-editor leaks servers of its own. On Machine, x reaps them."


class ClosedSession(Scenario):
    name = "closed-session"
    summary = "an agent session has closed, and its dev server still holds a port"
    tab, pane = "Machine", "e"

    def prepare(self) -> None:
        self._command = self.stage.program("shop-dev-server", "servers.dev_server")

    async def play(self) -> str:
        # The variable is how Claude Code marks what it starts, and no such host runs on the stage.
        self.stage.start("env", "CLAUDE_CODE_SESSION_ID=closed", *self._command.split())
        request = messages.WatchMachine(under=self.stage.under, interval=1.0)
        async with aclosing(self.stage.client.stream(request, messages.Scan)) as scans:
            while True:
                for left in (await anext(scans)).machine.leftovers:
                    if left.ports:
                        return f"{left.host} has left {left.name} on port {left.ports[0]}"

    def hint(self, server: Server | None) -> str | None:
        return "A closed session has left shop-dev-server. On Machine, x on it ends it."
