"""The fleet behind mcporter and slm-mcp-hub, with nothing called. `fleet.py` has the method.

Five clients list the tools over HTTP, which needs no process for each. By default both rivals keep
one copy of every server running. At their leanest they do not: mcporter's daemon ends with its
servers when it is idle, and the hub's lazy servers are evicted, behind its meta-tools.
"""

from benchmarks import installs, rivals
from benchmarks.bench import free_port
from benchmarks.clients import HANDSHAKE, HttpClient
from benchmarks.errors import BenchmarkError

IDLE = 5


def _listing(bench, process, port):
    client = HttpClient(bench, process, port, "/mcp")
    client.ask("initialize", HANDSHAKE)
    return client, client.ask("tools/list", {})[0]["tools"]


def open_mcporter(bench, servers, hosts, lean):
    port = free_port()
    argv = rivals.mcporter_bridge(bench, servers, IDLE if lean else rivals.DAEMON_LIFETIME)
    bridge = bench.spawn_service([*argv, "--http", str(port)])
    for _ in range(hosts):
        _, tools = _listing(bench, bridge, port)
        if missing := set(servers) - {tool["name"].partition("__")[0] for tool in tools}:
            raise BenchmarkError(f"mcporter lists no tool of {', '.join(sorted(missing))}")


def open_hub(bench, servers, hosts, lean):
    hub, port = rivals.start_hub(bench, servers, IDLE if lean else None)
    for _ in range(hosts):
        client, _ = _listing(bench, hub, port)
    bench.until(lambda: rivals.hub_servers(client) == set(servers), "the hub's servers", pause=0.5)


OPENERS = {"mcporter": open_mcporter, "slm-mcp-hub": open_hub}
MARKS = (f"{installs.program('mcporter')} serve", installs.program("slm-mcp-hub"))
"""In the command lines of the two processes that stay when all else has ended."""
