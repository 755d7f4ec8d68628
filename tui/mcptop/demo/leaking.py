"""Defines the demo's scenario in which one tool among several leaks, and mcptop names it."""

import sys

from mcptop.control.status import ProblemKind, Server
from mcptop.demo.scenario import Scenario, offering
from mcptop.demo.stage import MCPTOP


class LeakyTool(Scenario):
    name = "leaky-tool"
    summary = "one of a server's tools leaks sockets, and is named"
    server = "orders"
    pane = "o"

    def prepare(self) -> None:
        command = self.stage.program(
            "orders_mcp.py",
            "servers.server",
            *offering(search="echo", query="leak", describe="whoami", export="echo", refund="echo"),
            *("--say", "INFO orders-mcp 0.3.0", "--say", "INFO connected to the orders database"),
        )
        # The server is replaced now and then, so the leak repeats and the circuit stays closed.
        self.stage.policies[self.server] = {"max_fds": 200, "crash_window": "30s"}
        wrapped = (*MCPTOP, "run", "--name", self.server, "--", *command.split())
        self.stage.program("sales-agent", "caller", "search,query,describe", *wrapped)

    async def play(self) -> str:
        self.stage.start(sys.executable, "sales-agent")
        return f"{self.server}: {await self.stage.until(self.server, _blame)}"

    def hint(self, server: Server | None) -> str | None:
        if server and _blame(server):
            return "orders leaks through query alone. Select it and press f for its fds."
        return "A client calls three tools of orders at random. One of them leaks."


def _blame(server: Server) -> str | None:
    """Returns the server's warning that its `query` tool leaks, or None until there is one."""
    leaks = (each for each in server.problems if each.kind is ProblemKind.LEAKING)
    return next((leak.text for leak in leaks if leak.tool == "query"), None)
