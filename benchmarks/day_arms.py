"""Sets up, works and weighs each arm of the day. `day.py` describes the day."""

import json
import sys
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import tomlkit

from benchmarks import real_servers, rivals, usage
from benchmarks.bench import free_port
from benchmarks.clients import HANDSHAKE, STATE_LOST, HttpClient
from benchmarks.errors import BenchmarkError
from benchmarks.real_servers import CALLS, HOST_SCRIPT, HostProcess

REPOSITORY, WORKTREE, ELSEWHERE = "shop", "shop-fix", "notes"
CLAUDE_FOLDERS = (REPOSITORY, REPOSITORY, WORKTREE, ELSEWHERE)
CODEX_THREADS = 3
PROJECT_SERVERS = ("playwright", "memory")


@dataclass(frozen=True)
class Weight:
    """Holds what one arm's processes weigh. The sizes are MiB, and `pss` leaves browsers out."""

    pss: float
    browsers: float


def weigh(bench):
    """Returns the weight of everything that runs in the bench's home, except the scripted hosts."""
    # Chromium overwrites its environment, so its processes are found only through their parents.
    at_home = bench.processes()
    pids = {pid for pid, line in at_home.items() if HOST_SCRIPT not in line}
    for pid in at_home:
        with suppress(psutil.NoSuchProcess):
            pids.update(usage.descendants(pid))
    without_browsers = usage.pss_alone(pid for pid in pids if not _is_browser(pid))
    return Weight(without_browsers, usage.pss_alone(pids) - without_browsers)


def _is_browser(pid):
    with suppress(psutil.NoSuchProcess):
        return Path(psutil.Process(pid).exe()).name.startswith("chrom")
    return False


def planned_calls(servers):
    """Returns the (client, server) pairs of two fifths of the copies.

    The clients are numbered: first the hosts in CLAUDE_FOLDERS, and then Codex's threads.
    """
    in_repository = [n for n, folder in enumerate(CLAUDE_FOLDERS) if folder != ELSEWHERE]
    everyone = range(len(CLAUDE_FOLDERS) + CODEX_THREADS)
    copies = [
        (client, server)
        for server in servers
        for client in (in_repository if server in PROJECT_SERVERS else everyone)
    ]
    return [copy for index, copy in enumerate(copies) if index % 5 in (1, 3)]


class Hosts:
    """Runs the day's hosts, which start the servers that their own config files name."""

    def __init__(self, bench):
        self.bench = bench
        commands = real_servers.furnish(bench)
        self._calls = planned_calls(commands)
        self._write_configs(commands)
        self._prepare()
        self._clients = []
        """Each client is a host with the number of one of its threads."""
        for folder in CLAUDE_FOLDERS:
            host = HostProcess(bench, self._claude_commands(folder), bench.folder / folder)
            self._clients.append((host, 0))
        codex = HostProcess(bench, self._codex_commands(), bench.folder / REPOSITORY)
        for _ in range(1, CODEX_THREADS):
            codex.open_thread(self._codex_commands())
        self._clients += [(codex, thread) for thread in range(CODEX_THREADS)]

    def tools(self):
        """Returns the tools that each host was given, by server."""
        return [host.tools for host, _ in self._clients]

    def work(self):
        for client, server in self._calls:
            self._call(client, server)

    def _call(self, client, server):
        host, thread = self._clients[client]
        host.call(server, thread)

    def _prepare(self):
        """Runs after the configs are written, and before any host starts."""

    def _write_configs(self, commands):
        home, repository = self.bench.folder, self.bench.folder / REPOSITORY
        entries = {name: {"command": c, "args": args} for name, (c, *args) in commands.items()}
        project = {name: entries.pop(name) for name in PROJECT_SERVERS}
        for folder in (REPOSITORY, ELSEWHERE, ".codex"):
            (home / folder).mkdir()
        (repository / ".mcp.json").write_text(json.dumps({"mcpServers": project}))
        self._git("init")
        self._git("add", ".mcp.json")
        self._git("commit", "--message", "Add the team's servers")
        self._git("worktree", "add", home / WORKTREE)
        approval = {"hasTrustDialogAccepted": True, "enabledMcpjsonServers": PROJECT_SERVERS}
        claude = {"mcpServers": entries, "projects": {str(repository): approval}}
        (home / ".claude.json").write_text(json.dumps(claude))
        (home / ".codex" / "config.toml").write_text(tomlkit.dumps({"mcp_servers": entries}))

    def _git(self, *words):
        author = ("-c", "user.name=benchmark", "-c", "user.email=benchmark@localhost")
        git = self.bench.spawn(["git", "-C", REPOSITORY, *author, *words])
        if git.wait():
            raise BenchmarkError(f"`git {words[0]}` failed")

    def _claude_commands(self, folder):
        """Returns what Claude Code would start in the folder, where a private entry wins."""
        home = self.bench.folder
        config = json.loads((home / ".claude.json").read_text())
        entries = config["mcpServers"]
        if folder != ELSEWHERE:
            entries |= json.loads((home / folder / ".mcp.json").read_text())["mcpServers"]
            entries |= config["projects"][str(home / REPOSITORY)].get("mcpServers", {})
        return _command_lines(entries)

    def _codex_commands(self):
        text = (self.bench.folder / ".codex" / "config.toml").read_text()
        return _command_lines(tomllib.loads(text)["mcp_servers"])


def _command_lines(entries):
    return {name: [entry["command"], *entry["args"]] for name, entry in entries.items()}


class AdoptedHosts(Hosts):
    """Runs the same hosts after `mcptop adopt --yes`."""

    def _prepare(self):
        self.bench.mcptop("adopt", "--yes")

    def check_tools(self, bare):
        if self.tools() != bare.tools():
            raise BenchmarkError("a host was given other tools than without mcptop")

    def sleep(self):
        """Runs `mcptop sleep`, and shows on stderr what was awake and what was freed."""
        print(self.bench.mcptop("status"), self.bench.mcptop("sleep"), sep="\n", file=sys.stderr)

    def check_clients_are_told(self):
        """Fails unless a client whose server slept is told so, and is then served again."""
        client, server = next(call for call in self._calls if call[1] == "thinking")
        try:
            self._call(client, server)
        except BenchmarkError as error:
            if STATE_LOST not in str(error):
                raise
        else:
            raise BenchmarkError("a call ran on a new process, and its client had not been told")
        self._call(client, server)


class NpxHost:
    """Runs one host with eight npx servers, each of which it calls."""

    def __init__(self, bench, wrap=dict):
        self.bench = bench
        self._host = HostProcess(bench, wrap(real_servers.furnish_npx(bench)))

    def work(self):
        for server in self._host.tools:
            self._host.call(server)


class Rival:
    """Runs a rival in front of all eight servers, with one HTTP session for each client."""

    def __init__(self, bench):
        self.bench = bench
        commands = real_servers.furnish(bench)
        self._calls = planned_calls(commands)
        process, port = self._start(commands)
        self._clients = []
        for _ in range(len(CLAUDE_FOLDERS) + CODEX_THREADS):
            client = HttpClient(bench, process, port, "/mcp")
            client.ask("initialize", HANDSHAKE)
            client.ask("tools/list", {})
            self._clients.append(client)

    def work(self):
        for client, server in self._calls:
            tool, arguments, expected = CALLS[server]
            params = self._params(f"{server}__{tool}", arguments)
            result, _ = self._clients[client].ask("tools/call", params)
            if expected not in json.dumps(result):
                raise BenchmarkError(f"{tool} gave the wrong answer: {str(result)[:300]}")


class Mcporter(Rival):
    def _start(self, commands):
        port = free_port()
        argv = rivals.mcporter_bridge(self.bench, commands)
        return self.bench.spawn_service([*argv, "--http", str(port)]), port

    def _params(self, tool, arguments):
        return {"name": tool, "arguments": arguments}


class Hub(Rival):
    def _start(self, commands):
        hub, port = rivals.start_hub(self.bench, commands)
        client = HttpClient(self.bench, hub, port, "/mcp")
        client.ask("initialize", HANDSHAKE)
        # The hub listens before it has its servers.
        self.bench.until(lambda: rivals.hub_servers(client) == set(commands), "its servers", 0.5)
        return hub, port

    def _params(self, tool, arguments):
        return {"name": "call_tool", "arguments": {"tool": tool, "arguments": arguments}}


RIVALS = {"mcporter": Mcporter, "slm-mcp-hub": Hub}
