"""Starts mcporter and slm-mcp-hub, the closest rivals, in front of given servers.

Each is set up as its manual says, and logs only warnings. mcporter imports no host's config, and
keeps every server alive, which its bridge needs. The hub loads no plugin, since those call other
ports, and caches no result.
"""

import json
from contextlib import suppress

from benchmarks import installs
from benchmarks.bench import free_port
from benchmarks.clients import HttpClient, StdioClient
from benchmarks.errors import BenchmarkError

NAMES = ("mcporter", "slm-mcp-hub")
DAEMON_LIFETIME = 900
"""mcporter's daemon is detached. This ends it if the benchmark is killed."""


def _write_config(path, servers, each, **settings):
    entries = {name: {"command": c, "args": args, **each} for name, (c, *args) in servers.items()}
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"mcpServers": entries, **settings}))


def mcporter_bridge(bench, servers):
    """Writes mcporter's config, and returns the command line of its bridge."""
    path, each = bench.folder / ".mcporter" / "mcporter.json", {"lifecycle": "keep-alive"}
    _write_config(path, servers, each, imports=[], daemonIdleTimeoutMs=1000 * DAEMON_LIFETIME)
    return [installs.node(), installs.program("mcporter"), "serve"]


def start_hub(bench, servers, idle=None):
    """Its process and port. With `idle`, its servers are lazy, and end after those seconds."""
    port = free_port()
    each = {"no_cache": True, "spawn": "lazy" if idle else "eager"}
    settings = {"host": "127.0.0.1", "port": port, "plugins_enabled": ["none"]}
    settings |= {"log_level": "WARNING", "idle_ttl_seconds": idle or 0}
    _write_config(bench.folder / ".slm-mcp-hub" / "config.json", servers, each, **settings)
    argv = [installs.program("slm-mcp-hub"), "start", "--log-level", "WARNING"]
    return bench.spawn_service(argv), port


def mcporter(bench, argv):
    client = StdioClient(bench, [*mcporter_bridge(bench, {"only": argv}), "--stdio"])
    client.rename = lambda params: params | {"name": f"only__{params['name']}"}
    return client.open()


def hub(bench, argv):
    """By the server's own route, which shows its tools as they are."""
    client = HttpClient(bench, *start_hub(bench, {"only": argv}), "/mcp/only")

    def opened():
        # It listens before it has its servers.
        with suppress(BenchmarkError):
            return client.open()

    return bench.until(opened, "the hub's server", pause=0.02)


def hub_by_meta_tools(bench, argv):
    """By the route that starts a lazy server again, which its own route does not."""
    client = HttpClient(bench, *start_hub(bench, {"only": argv}, idle=300), "/mcp")
    client.rename = lambda params: {
        "name": "call_tool",
        "arguments": {"tool": f"only__{params['name']}", "arguments": params["arguments"]},
    }
    client.open()
    bench.until(lambda: hub_servers(client), "the hub's server", pause=0.02)
    return client


def hub_servers(client):
    """The names of those whose tools it knows, asked through its meta-tools."""
    rename, client.rename = client.rename, None
    result, _ = client.ask("tools/call", {"name": "list_servers", "arguments": {}})
    client.rename = rename
    return {each["server"] for each in json.loads(result["content"][0]["text"])["servers"]}
