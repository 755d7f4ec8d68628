"""Runs a real MCP SDK client for the demo, which keeps calling one tool over one connection."""

import asyncio
import json
import os

from mcp import Client, MCPError, StdioServerParameters
from mcp.types import TextContent

from mcptop.demo.servers import basics

PAUSE = 0.7


def main(arguments: list[str]) -> None:
    """Takes `--lifetime SECONDS ANSWERS_FILE TOOL COMMAND...`."""
    _, lifetime, answers, tool, *argv = arguments
    basics.self_destruct(int(lifetime))
    asyncio.run(_keep_calling(argv, tool, answers))


async def _keep_calling(argv: list[str], tool: str, answers: str) -> None:
    """Appends to the file `answers` the pid of each server process that has answered."""
    server = StdioServerParameters(command=argv[0], args=argv[1:], env=dict(os.environ))
    latest = None
    async with Client(server, mode="legacy") as client:
        while True:
            await asyncio.sleep(PAUSE)
            try:
                content = (await client.call_tool(tool)).content[0]
            except MCPError:
                continue
            if isinstance(content, TextContent):
                pid = json.loads(content.text)["pid"]
                if pid != latest:
                    basics.record(answers, "answered", pid=pid)
                latest = pid
