"""Runs a small MCP client for the demo, which calls tools in a random order until it is ended."""

import itertools
import json
import random
import time
from subprocess import PIPE, Popen

from mcptop.demo.servers import basics

QUICK_CALLS, QUICK_PAUSE, PAUSE = 90, 0.1, 0.5


def main(arguments: list[str]) -> None:
    """Takes `--lifetime SECONDS TOOL,TOOL COMMAND...`.

    The first calls are quick, to show a leak soon.
    """
    _, lifetime, tools, *argv = arguments
    basics.self_destruct(int(lifetime))
    ids = itertools.count()
    with Popen(argv, stdin=PIPE, stdout=PIPE, text=True) as server:

        def send(method: str, params: object, id: int | None) -> None:
            assert server.stdin and server.stdout
            message = {"jsonrpc": "2.0", "method": method, "params": params}
            print(json.dumps(message | ({} if id is None else {"id": id})), file=server.stdin)
            server.stdin.flush()
            while id is not None and json.loads(server.stdout.readline()).get("id") != id:
                pass

        client = {"name": "sales-agent", "version": "1"}
        greeting = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}
        send("initialize", greeting, next(ids))
        send("notifications/initialized", {}, None)
        send("tools/list", {}, next(ids))
        for id in ids:
            send("tools/call", {"name": random.choice(tools.split(",")), "arguments": {}}, id)
            time.sleep(QUICK_PAUSE if id < QUICK_CALLS else PAUSE)
