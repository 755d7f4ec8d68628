"""Gives a scratch home the published servers, their calls, and scripted hosts that open them."""

import json
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from benchmarks.bench import MCPTOP, scratch
from benchmarks.errors import BenchmarkError
from tests.real import install, tools

SERVERS = (*install.DAY, "server-memory", "server-everything", "server-filesystem")
OPENED_AT_ONCE = 3
HOST_SCRIPT = str(Path(__file__).with_name("scripted_host.py"))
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


def furnish(bench):
    """Returns the command lines of the day's eight servers, which start offline in this home."""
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


def furnish_npx(bench):
    """Returns the command lines of eight npx servers: the day's six, and two more."""
    of_the_day = {name: argv for name, argv in furnish(bench).items() if argv[0] == "npx"}
    return of_the_day | {
        "everything": tools.server("server-everything"),
        "filesystem": tools.server("server-filesystem", "."),
    }


def wrapped(commands):
    return {name: [MCPTOP, "run", "--name", name, "--", *argv] for name, argv in commands.items()}


def remote_answers():
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", PORT)) == 0


@contextmanager
def remote_server():
    """Runs the server that mcp-remote leads to, in a home of its own."""
    with scratch() as bench:
        bench.spawn_service([*furnish(bench)["fastmcp"], "-t", "http", "--port", str(PORT)])
        bench.until(remote_answers, "the remote server", pause=0.1)
        yield


class HostProcess:
    """Runs a scripted host that has opened these servers."""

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
