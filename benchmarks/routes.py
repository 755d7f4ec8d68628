"""Every way from a client to the echo server. Each returns a client that has listed the tools.

mcptop runs with its defaults, its HTTP token included. The peers run with theirs, except that they
log only warnings, which saves them a line or more for each call.
"""

from benchmarks import installs, rivals
from benchmarks.bench import ECHO, MCPTOP, free_port
from benchmarks.clients import HttpClient, StdioClient

SHARED = "echo"


def direct(bench):
    return StdioClient(bench, ECHO).open()


def run(bench, argv=ECHO):
    return StdioClient(bench, [MCPTOP, "run", "--name", "wrapped", "--", *argv]).open()


def connect(bench, name=SHARED):
    return StdioClient(bench, [MCPTOP, "connect", name]).open()


def http(bench):
    """It starts the supervisor, with the server that `connect` names."""
    port = free_port()
    supervisor = bench.serve([SHARED], "--http", str(port))
    token = bench.folder / "state" / "token"
    bench.until(token.exists, "the HTTP token")
    return HttpClient(bench, supervisor, port, f"/mcp/{SHARED}", token.read_text().strip()).open()


def mcp_proxy(bench):
    port = free_port()
    flags = ("--log-level", "WARNING", "--host", "127.0.0.1", "--port", str(port))
    argv = [installs.program("mcp-proxy"), *flags, "--", *ECHO]
    return HttpClient(bench, bench.spawn_service(argv), port, "/mcp").open()


def open_all(bench, peers):
    """Returns a client on each route, by the route's name."""
    over_http = http(bench)
    clients = {"direct": direct(bench), "`run`": run(bench), "`connect`": connect(bench)}
    clients["HTTP"] = over_http
    if peers:
        clients["mcporter"] = rivals.mcporter(bench, ECHO)
        clients["slm-mcp-hub"] = rivals.hub(bench, ECHO)
        clients["mcp-proxy"] = mcp_proxy(bench)
    return clients
