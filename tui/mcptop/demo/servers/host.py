"""Imitates a leaking host: at each refresh it starts its servers again and keeps the old set.

A host is a program that launches MCP servers, such as an editor.
"""

import argparse
import json
import os
import shlex
import sys
import time
from collections.abc import Mapping
from subprocess import PIPE, Popen

sys.path.append(os.path.normpath(os.path.join(os.path.realpath(__file__), "../../../..")))

from mcptop.demo.servers import basics

CLIENT = {"name": "stand-in", "version": "1.0.0"}
OPENING = (
    {
        "id": 1,
        "method": "initialize",
        "params": {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": CLIENT},
    },
    {"method": "notifications/initialized"},
    {"id": 2, "method": "tools/list"},
)


def connect(command: str) -> Popen[bytes]:
    """Starts a server, shakes hands with it and lists its tools."""
    server = Popen(shlex.split(command), stdin=PIPE, stdout=PIPE, stderr=PIPE)
    for message in OPENING:
        send(server, message)
    return server


def send(server: Popen[bytes], message: Mapping[str, object]) -> None:
    """Sends a message and, if that is a request, waits for one line in reply."""
    assert server.stdin and server.stdout
    line = json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n"
    basics.write_all(server.stdin.fileno(), line)
    if "id" in message:
        server.stdout.readline()


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("servers", nargs="+", metavar="COMMAND", help="a server's command line")
    parser.add_argument("--refreshes", type=int, default=5, metavar="N", help="sets to start")
    parser.add_argument("--interval", type=float, default=0, metavar="SECONDS")
    parser.add_argument("--fd-limit", type=int, metavar="N", help="its own soft RLIMIT_NOFILE")
    parser.add_argument(
        "--dead-pipes", type=int, default=0, metavar="N", help="pipes to lose at each refresh"
    )
    parser.add_argument(
        "--opened", metavar="FILE", help="make this once all have listed their tools"
    )
    parser.add_argument(
        "--call-when", metavar="FILE", help="call the first server once this exists"
    )
    parser.add_argument("--tool", default="whoami", help="the tool of that call")
    parser.add_argument("--lifetime", type=int, default=basics.LIFETIME, metavar="SECONDS")
    options = parser.parse_args(arguments)
    basics.self_destruct(options.lifetime)
    if options.fd_limit:
        basics.limit_fds(options.fd_limit)
    servers = []
    for _ in range(options.refreshes):
        servers += [connect(command) for command in options.servers]
        for _ in range(options.dead_pipes):
            os.close(os.pipe()[1])
        time.sleep(options.interval)
    if options.opened:
        open(options.opened, "w").close()
    while True:
        if options.call_when and os.path.exists(options.call_when):
            options.call_when = None
            call = {"name": options.tool, "arguments": {}}
            send(servers[0], {"id": 3, "method": "tools/call", "params": call})
        # Servers that have ended are reaped, but their pipes stay open, as in a leaking host.
        for server in servers:
            server.poll()
        time.sleep(0.5)


if __name__ == "__main__":
    main(sys.argv[1:])
