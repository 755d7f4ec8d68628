"""Defines the demo's scenarios about servers in mcptop's own config."""

import asyncio
import secrets

from mcptop.control.status import Cause, Fds, Server, ServerState
from mcptop.demo.scenario import Scenario, ended, newest_ready
from mcptop.process.system import identity
from mcptop.units import count


class Healthy(Scenario):
    name = "healthy"
    summary = "a server that starts, answers and stays"
    server = "weather"
    pane = "i"

    def prepare(self) -> None:
        command = self.stage.program(
            "weather_mcp.py", "servers.server", "--say", "INFO weather-mcp 1.4.2 ready on stdio"
        )
        self.stage.add_server(self.server, command)

    async def play(self) -> str:
        generation = await self.stage.until(self.server, newest_ready)
        return f"{self.server} is ready and speaks MCP {generation.protocol}"

    def hint(self, server: Server | None) -> str | None:
        if server and server.state == ServerState.RUNNING:
            return "weather is healthy. Select it and press x: a new generation takes over."
        return None


class CrashLoop(Scenario):
    name = "crash-loop"
    summary = "a server behind a wrapper chain crashes until it trips"
    server = "telegram"

    def prepare(self) -> None:
        stage = self.stage
        server = stage.program(
            "telegram_mcp.py",
            "servers.server",
            *("--say", "INFO connecting to Telegram", "--traceback", 12),
            *("--exit-after-handshake", 0.7),
        )
        wrapper = stage.program("with-secrets", "servers.wrapper")
        script = stage.shell_script("start-telegram.sh", f"{wrapper} -- {server}")
        stage.add_server(self.server, script)

    async def play(self) -> str:
        def tripped(server: Server) -> Server | None:
            is_empty = len(ended(server)) == len(server.generations)
            return server if server.state == ServerState.TRIPPED and is_empty else None

        breaker = (await self.stage.until(self.server, tripped)).breaker
        return f"{self.server} tripped after {count(breaker.crashes, 'crash')}: {breaker.reason}"

    def hint(self, server: Server | None) -> str | None:
        if server and server.state == ServerState.TRIPPED:
            return "telegram has tripped. Enter on one of its crashes opens the record."
        return "telegram shakes hands, then crashes. Its fifth crash trips the breaker."


class StubbornGrandchild(Scenario):
    name = "stubborn-grandchild"
    summary = "a server crashes, and its grandchild that ignores TERM is ended"
    server = "browser"

    def prepare(self) -> None:
        stage = self.stage
        browser = stage.program("headless-browser", "servers.helper", "ignore-term,setsid")
        # The server ignores TERM so that its child inherits that, even before the child has set up.
        server = stage.program(
            "browser_mcp.py",
            "servers.server",
            *("--ignore-term", "--child", browser, "--crash-once", "browser.crash"),
            *("--reason", "TimeoutError: page did not load in 30000 ms"),
        )
        script = stage.shell_script("start-browser.sh", server)
        stage.add_server(self.server, script, stop_timeout="2s")

    async def play(self) -> str:
        def grandchild(server: Server) -> tuple[int, str] | None:
            if generation := newest_ready(server):
                for process in generation.processes:
                    if "headless" in process.command and (found := identity.identify(process.pid)):
                        return generation.number, found
            return None

        number, stubborn = await self.stage.until(self.server, grandchild)
        await asyncio.sleep(2.5)
        (self.stage.folder / "browser.crash").touch()
        await self.stage.until(
            self.server,
            lambda server: (
                any(each.stragglers for each in ended(server, number))
                and not identity.is_alive(stubborn)
            ),
        )
        return f"process {identity.pid_of(stubborn)} ignored TERM, and went with its generation"

    def hint(self, server: Server | None) -> str | None:
        if server and any(each.stragglers for each in ended(server)):
            return "browser's grandchild ignored TERM and got KILL. Select browser: r replays."
        return "browser is about to crash, leaving a grandchild that ignores TERM."


class Reload(Scenario):
    name = "reload"
    summary = "a rotated token in the config replaces one server and no other"
    server = "github"

    def prepare(self) -> None:
        command = self.stage.program(
            "github_mcp.py", "servers.server", "--say", "INFO signed in", "--lock", "github.lock"
        )
        self.stage.add_server(self.server, command, env=self._new_token())

    async def play(self) -> str:
        old = (await self.stage.until(self.server, newest_ready)).number
        await asyncio.sleep(6)
        self.stage.servers[self.server]["env"] = self._new_token()
        self.stage.save_config()

        def replaced(server: Server) -> str | None:
            for generation in ended(server, old):
                if generation.cause == Cause.REPLACED and (new := newest_ready(server)):
                    return f"{self.server} #{new.number} replaced #{old}: {generation.reason}"
            return None

        return await self.stage.until(self.server, replaced)

    def hint(self, server: Server | None) -> str | None:
        if server and any(each.cause == Cause.REPLACED for each in server.generations):
            return "github's token changed, so it alone was replaced. Press 3 for the events."
        return "github's token is about to change in the config file."

    def _new_token(self) -> dict[str, str]:
        return {"GITHUB_TOKEN": secrets.token_hex(12)}


class FdLeak(Scenario):
    name = "fd-leak"
    summary = "a server leaks pipes, and its gauge fills"
    server = "indexer"
    pane = "f"

    def prepare(self) -> None:
        command = self.stage.program(
            "indexer_mcp.py",
            "servers.server",
            *("--say", "INFO watching 1,204 files", "--fd-limit", 128),
            *("--leak", "fds", "--leak-interval", 0.3, "--leak-steps", 60),
        )
        # Each generation counts as stable, so the show repeats and the circuit stays closed.
        self.stage.add_server(
            self.server, command, max_fds=120, stable_after="10s", crash_window="30s"
        )

    async def play(self) -> str:
        def half_full(server: Server) -> Fds | None:
            processes = [process for each in server.generations for process in each.processes]
            gauges = (process.fds for process in processes)
            return next((fds for fds in gauges if (fds.open or 0) >= 64), None)

        fds = await self.stage.until(self.server, half_full)
        pipes = count(fds.by_type.get("pipe", 0), "pipe")
        return f"{self.server} has {fds.open} of {fds.limit} fds open, {pipes} among them"

    def hint(self, server: Server | None) -> str | None:
        return "indexer leaks pipes until its budget ends it. In Fds, + counts the new ones."
