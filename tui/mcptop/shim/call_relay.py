"""Passes a client's lines to a server that runs without a supervisor, and records its calls.

The server runs under a keeper, the small process that ends all of the server's descendants.

The keeper needs the times of calls, to tell a process that a tool has launched for the user from a
helper that the server started by itself.
"""

import json
from contextlib import suppress

from mcptop.process.calls import MAX_TOOL, Calls
from mcptop.process.containment import jobs
from mcptop.process.containment.family import Family
from mcptop.process.spawning.lifeline import Orders
from mcptop.process.system.channels import kernel

MAX_LINE = 64 * 2**20
"""A longer line is passed on in parts, and is not read."""


class CallRelay:
    """Copies the shim's stdin to the server, and tells the keeper which tool is at work."""

    def __init__(self, calls: Calls, family: Family, orders: Orders, to_server: int) -> None:
        self._calls = calls
        self._family = family
        self._orders = orders
        self._to_server = to_server

    def run(self) -> None:
        """Copies lines until stdin or the server's pipe is closed, and then closes that pipe."""
        with (
            suppress(OSError),
            open(0, "rb", closefd=False) as client,
            open(self._to_server, "wb") as server,
        ):
            while line := client.readline(MAX_LINE):
                with suppress(OSError):
                    self._record(line)
                server.write(line)
                server.flush()
            self._look()

    def _record(self, line: bytes) -> None:
        """Tells the keeper if the line calls a different tool than the previous call did."""
        calls, tool = self._calls, _tool_in(line)
        if tool is None or (calls.recent and calls.recent[-1][2] == tool):
            return
        if calls.first is None:
            jobs.record_before_calls(calls, self._family)
            self._orders.calls(calls.encode())
        moment = kernel.moment()
        calls.add(*moment, tool)
        self._orders.call(*moment, tool)

    def _look(self) -> None:
        """Sends the keeper a last scan of the server, which lives until its stdin is closed."""
        jobs.look(self._calls, self._family)
        self._orders.calls(self._calls.encode())


def _tool_in(line: bytes) -> str | None:
    """Returns the tool that the line calls, or the last of them if it is a batch."""
    try:
        parsed = json.loads(line)
    except (ValueError, RecursionError):
        return None
    messages = parsed if isinstance(parsed, list) else [parsed]
    for message in reversed(messages):
        match message:
            case {"method": "tools/call", "params": {"name": str(tool)}}:
                return tool.encode(errors="replace").decode()[:MAX_TOOL]
    return None
