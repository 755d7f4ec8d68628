"""Connects the Python SDK's client to the servers in its JSON argument, and waits to be killed."""

import asyncio
import json
import signal
import sys
from contextlib import AsyncExitStack

from mcp import Client, StdioServerParameters

LIFETIME = 170


async def main():
    async with AsyncExitStack() as stack:
        for server in json.loads(sys.argv[1]):
            client = await stack.enter_async_context(Client(StdioServerParameters(**server)))
            await client.list_tools()
        print("ready", flush=True)
        await asyncio.sleep(LIFETIME)


if __name__ == "__main__":
    signal.alarm(LIFETIME)
    asyncio.run(main())
