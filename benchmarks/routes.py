"""Every way from a client to the echo server. Each returns a client that has listed the tools.

mcptop runs with its defaults, its HTTP token included. The peers run with theirs, except that they
log only warnings, which saves them a line or more for each call.
"""

import json
from functools import partial

from benchmarks import installs, rivals
from benchmarks.bench import ECHO, MCPTOP, free_port
from benchmarks.clients import HttpClient, StdioClient

SHARED = "echo"
QUIET = ("--log-level", "WARNING")


def direct(bench):
    return StdioClient(bench, ECHO).open()


def run(bench, name="wrapped", argv=ECHO):
    return StdioClient(bench, [MCPTOP, "run", "--name", name, "--", *argv]).open()


def connect(bench):
    return StdioClient(bench, [MCPTOP, "connect", SHARED]).open()


def http(bench):
    """It starts the supervisor, with the server that `connect` names."""
    port = free_port()
    supervisor = bench.serve([SHARED], "--http", str(port))
    token = bench.folder / "state" / "token"
    bench.until(token.exists, "the HTTP token")
    return HttpClient(bench, supervisor, port, f"/mcp/{SHARED}", token.read_text().strip()).open()


def mcp_proxy(bench):
    port = free_port()
    argv = [installs.program("mcp-proxy"), *QUIET, *_address(port), "--", *ECHO]
    return HttpClient(bench, bench.spawn_service(argv), port, "/mcp").open()


def fastmcp_stdio(bench):
    return StdioClient(bench, _fastmcp(bench)).open()


def fastmcp_http(bench):
    port = free_port()
    argv = [*_fastmcp(bench), "-t", "http", *_address(port)]
    return HttpClient(bench, bench.spawn_service(argv), port, "/mcp").open()


def _fastmcp(bench):
    config = bench.folder / "mcp.json"
    config.write_text(json.dumps({"mcpServers": {SHARED: {"command": ECHO[0], "args": ECHO[1:]}}}))
    return [installs.program("fastmcp"), "run", str(config), "--no-banner", *QUIET]


def _address(port):
    return ("--host", "127.0.0.1", "--port", str(port))


STDIO = {"direct": direct, "`run`": run, "`connect`": connect}
PEERS = {
    "mcp-proxy (HTTP)": mcp_proxy,
    "fastmcp (stdio)": fastmcp_stdio,
    "fastmcp (HTTP)": fastmcp_http,
}
RIVALS = {
    "mcporter (stdio)": partial(rivals.mcporter, argv=ECHO),
    "slm-mcp-hub (HTTP)": partial(rivals.hub, argv=ECHO),
}
"""Peers too, but only for the small call and for memory."""
HTTP_PEERS = [name for name in PEERS if "HTTP" in name]


def open_all(bench, peers):
    over_http = http(bench)
    clients = {name: route(bench) for name, route in STDIO.items()} | {"HTTP": over_http}
    return clients | {name: route(bench) for name, route in PEERS.items() if peers}
