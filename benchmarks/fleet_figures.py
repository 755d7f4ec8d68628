"""Takes the fleet's figures. `fleet.py` says what they are."""

import json
import socket
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from benchmarks import fleet_rivals, usage
from benchmarks.bench import MCPTOP, scratch
from benchmarks.errors import BenchmarkError
from benchmarks.rounds import interleave
from tests.real import install, tools

HOSTS = 5
SERVERS = (*install.FLEET, "server-memory")
OPENED_AT_ONCE = 3
HOST_SCRIPT = str(Path(__file__).with_name("fleet_host.py"))
UNUSED_TIMEOUT = 60
"""The default."""
SETTLE_LIMIT = 90
"""Seconds after the last opening within which the fleet is weighed, asleep or not."""
SHORT_TIMEOUT = 10
"""The `unused_timeout` wherever the default of a minute would only add to the wait."""
REST = 15
"""Node gives memory back some seconds after it falls idle."""
REST_WITHOUT_NODE = 3
PORT = 8098
REMOTE = f"http://127.0.0.1:{PORT}"
CHROMIUM = "/usr/bin/chromium"
FASTMCP_SERVER = '''from fastmcp import FastMCP
from starlette.responses import HTMLResponse

mcp = FastMCP("sums")


@mcp.custom_route("/page", methods=["GET"])
async def page(request):
    return HTMLResponse("<title>Opening hours</title>")


@mcp.tool
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b
'''
THOUGHT = {"thought": "One.", "thoughtNumber": 1, "totalThoughts": 1, "nextThoughtNeeded": False}
CALLS = {
    "memory": ("read_graph", {}, "relations"),
    "thinking": ("sequentialthinking", THOUGHT, "thoughtHistoryLength"),
    "remote": ("add", {"a": 20, "b": 22}, "42"),
    "fastmcp": ("add", {"a": 20, "b": 22}, "42"),
    "playwright": ("browser_navigate", {"url": f"{REMOTE}/page"}, "Opening hours"),
    "devtools": ("new_page", {"url": f"{REMOTE}/page"}, "Opening hours"),
    # With no internet, these two can only answer with their own errors.
    "context7": ("resolve-library-id", {"query": "hooks", "libraryName": "react"}, "fetch failed"),
    "fetch": ("fetch", {"url": f"{REMOTE}/page"}, "not a public address"),
    "everything": ("echo", {"message": "hello"}, "hello"),
    "filesystem": ("list_directory", {"path": "."}, "sums.py"),
}
"""This gives each server's call: a tool, its arguments, and a part of the right answer."""
TIMED = "memory"
OWN_MARKS = ("mcptop-shim", "mcptop.supervisor", "mcptop/process/keeper.py", *fleet_rivals.MARKS)


def furnish(bench):
    """The command lines of the fleet, which start offline in this home."""
    tools.furnish(bench.folder)
    bench.env |= {"PATH": tools.PATH, "TMPDIR": str(bench.folder)}
    script = bench.folder / "sums.py"
    script.write_text(FASTMCP_SERVER)
    quiet = ("--no-usage-statistics", "--no-performance-crux")
    # Chromium's own sandbox cannot run as root, or in the benchmark's user namespace.
    playwright = ("--headless", "--isolated", "--executable-path", CHROMIUM, "--no-sandbox")
    devtools = (
        "--headless",
        "--isolated",
        "--executablePath",
        CHROMIUM,
        "--chromeArg=--no-sandbox",
    )
    return {
        "playwright": tools.server("playwright", *playwright),
        "devtools": tools.server("chrome-devtools", *quiet, *devtools),
        "context7": tools.server("context7"),
        "memory": tools.server("server-memory"),
        "thinking": tools.server("server-sequential-thinking"),
        "remote": tools.server("mcp-remote", f"{REMOTE}/mcp"),
        "fetch": tools.server("mcp-server-fetch"),
        "fastmcp": ["uvx", "--from", install.PINS["fastmcp"], "fastmcp", "run", str(script)],
    }


def remote_answers():
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", PORT)) == 0


def serve_remote(bench, fastmcp):
    """Starts the server that mcp-remote leads to."""
    bench.spawn_service([*fastmcp, "-t", "http", "--port", str(PORT)])
    bench.until(remote_answers, "the remote server", pause=0.1)


class Terminal:
    """A host process that has opened these servers."""

    def __init__(self, bench, commands, cwd=None):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = bench.spawn([sys.executable, "-I", HOST_SCRIPT], cwd, text=True, **pipes)
        self.open_thread(commands)

    def open_thread(self, commands):
        """Opens another copy of each server, as Codex does for each of its threads."""
        self.tools, self.opening_ms = self._order("open", commands, OPENED_AT_ONCE)

    def call(self, server, thread=0):
        """Makes the server's call in CALLS, and returns the milliseconds that it took."""
        return self._order("call", thread, server, *CALLS[server])[1]

    def list_tools(self, server):
        """Lists the server's tools again, and returns the milliseconds that it took."""
        return self._order("list_tools", server)[1]

    def close(self):
        self._process.communicate()

    def _order(self, *order):
        print(json.dumps(order), file=self._process.stdin, flush=True)
        answer = json.loads(self._process.stdout.readline() or '{"error": "a host has died"}')
        if "error" in answer:
            raise BenchmarkError(answer["error"])
        return answer["result"], answer["ms"]


def count_servers(processes):
    return sum(not any(mark in line for mark in OWN_MARKS) for line in processes.values())


class Fleet:
    def __init__(self, bench, rest):
        self.bench = bench
        self.direct = self.commands = furnish(bench)
        self._rest = rest

    def adopt(self, **defaults):
        path = self.bench.folder / ".claude.json"
        entries = {name: {"command": c, "args": args} for name, (c, *args) in self.direct.items()}
        path.write_text(json.dumps({"mcpServers": entries}))
        self.bench.mcptop("adopt", "--yes")
        entries = json.loads(path.read_text())["mcpServers"]
        self.commands = {name: [each["command"], *each["args"]] for name, each in entries.items()}
        self.bench.configure([], **defaults)

    @contextmanager
    def opened(self, listing=None):
        """Hosts with every server open. Afterwards nothing runs, not even a supervisor."""
        hosts = [Terminal(self.bench, self.commands) for _ in range(HOSTS)]
        if listing and any(host.tools != listing for host in hosts):
            raise BenchmarkError("a host was given other tools than without mcptop")
        yield hosts
        self._close(hosts)

    def fill_catalog(self):
        self._close([Terminal(self.bench, self.commands)])

    def _close(self, hosts):
        for host in hosts:
            host.close()
        self.bench.until(lambda: not self.processes(), "the fleet to end", pause=0.1)

    def processes(self):
        """The command line of each that the hosts have started, by pid."""
        return {
            pid: line for pid, line in self.bench.processes().items() if HOST_SCRIPT not in line
        }

    def weigh(self):
        processes = self.processes()
        has_node = count_servers(processes) or any("node" in line for line in processes.values())
        time.sleep(self._rest if has_node else min(self._rest, REST_WITHOUT_NODE))
        return self.weigh_now()

    def weigh_now(self):
        processes, pss = self.processes(), 0
        for pid in processes:
            with suppress(OSError, StopIteration):
                pss += usage.pss(pid)
        return {"pss": pss, "processes": len(processes), "servers": count_servers(processes)}

    def wait_until_asleep(self, seconds):
        deadline = time.monotonic() + seconds
        while count_servers(self.processes()) and time.monotonic() < deadline:
            time.sleep(1)

    def weigh_settled(self):
        """Call it as the last host has opened. `seconds` is the time from then to the figure."""
        began = time.monotonic()
        opened = self.weigh_now()
        self.wait_until_asleep(SETTLE_LIMIT - REST_WITHOUT_NODE - 2)
        time.sleep(REST_WITHOUT_NODE)
        settled = self.weigh_now() | {"seconds": time.monotonic() - began}
        if settled["servers"]:
            self.show_status()
        return opened, settled

    def weigh_after_calls(self, hosts, servers):
        self.wait_until_asleep(SETTLE_LIMIT)
        for host, server in zip(hosts, servers, strict=True):
            host.call(server)
        return self.weigh()

    def time_launch(self, commands):
        """Milliseconds to the lists and for the first call, and whether that started the server."""
        earlier = self.processes()
        host = Terminal(self.bench, {TIMED: commands[TIMED]})
        deferred = count_servers(self.processes()) <= count_servers(earlier)
        call_ms = host.call(TIMED)
        host.close()
        self.bench.until(lambda: self.processes().keys() <= earlier.keys(), "a launch to end", 0.05)
        return host.opening_ms, call_ms, deferred

    def time_launches(self, rounds):
        actions = {
            "direct": lambda: self.time_launch(self.direct),
            "run": lambda: self.time_launch(self.commands),
        }
        times = interleave(actions, rounds)
        starts = [start for start, *_ in times["direct"]]
        launches, calls, deferred = zip(*times["run"], strict=True)
        added = [call - start for call, start in zip(calls, starts, strict=True)]
        figures = {"direct": starts, "run": launches, "call": calls, "added": added}
        medians = {name: statistics.median(each) for name, each in figures.items()}
        return medians | {"deferred": all(deferred)}

    def show_status(self):
        """Prints on stderr why each server that is awake is so."""
        self.bench.spawn([MCPTOP, "status"], stdout=sys.stderr).wait()


def measure(options):
    with scratch() as bench:
        serve_remote(bench, furnish(bench)["fastmcp"])
        return _measure(options)


def _measure(options):
    figures, same = {}, [TIMED] * HOSTS

    @contextmanager
    def new_fleet():
        with scratch() as bench:
            yield Fleet(bench, rest=options.pick(REST, 2))

    with new_fleet() as fleet, fleet.opened() as hosts:
        listing = hosts[0].tools
        figures["tools"] = sum(map(len, listing.values()))
        figures["bare"] = fleet.weigh()

    with new_fleet() as fleet:
        short = {"unused_timeout": SHORT_TIMEOUT}
        fleet.adopt(**options.pick({}, short))
        with fleet.opened(listing) as hosts:
            figures["opened"], figures["idle"] = fleet.weigh_settled()
            figures["same"] = fleet.weigh_after_calls(hosts, same)
        fleet.bench.configure([], **short)
        with fleet.opened(listing) as hosts:
            varied = ["memory", "thinking", "remote", "fastmcp", TIMED]
            figures["varied"] = fleet.weigh_after_calls(hosts, varied)
        fleet.bench.configure([], pool="project", **short)
        with fleet.opened(listing) as hosts:
            figures["pooled"] = fleet.weigh_after_calls(hosts, same)

    with new_fleet() as fleet:
        fleet.adopt(lazy=True)
        fleet.fill_catalog()
        with fleet.opened(listing):
            figures["lazy"] = fleet.weigh()
            figures["times"] = fleet.time_launches(options.pick(9, 3))

    rivals = fleet_rivals.OPENERS if options.peers else {}
    for name, open_rival in rivals.items():
        with new_fleet() as fleet:
            open_rival(fleet.bench, fleet.direct, HOSTS, lean=False)
            figures[name, "default"] = fleet.weigh()

    with ExitStack() as stack:
        waiting = {}
        for name, open_rival in rivals.items():
            waiting[name, "lean"] = rival = stack.enter_context(new_fleet())
            open_rival(rival.bench, rival.direct, HOSTS, lean=True)
        for each in waiting.values():
            # The rivals look for idle servers only twice a minute.
            each.wait_until_asleep(SETTLE_LIMIT)
        figures |= {name: each.weigh() for name, each in waiting.items()}
    return figures
