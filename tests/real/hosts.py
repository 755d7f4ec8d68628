"""Real hosts, each with no account and a bare env, in a namespace with nothing but loopback."""

import json
import subprocess
import sys
from pathlib import Path

import tomlkit

from tests.real import tools
from tests.support.waiting import until
from tests.support.wire import result_of

MODEL_PORT = 8099
MODEL_URL = f"http://127.0.0.1:{MODEL_PORT}"
PATIENCE = 120


class Host:
    """`configure` writes its user's file, `start` launches it, and `tools` lists what it found."""

    name: str
    file: str

    def __init__(self, sandbox, namespace):
        self.sandbox = sandbox
        self.namespace = namespace
        self.program = tools.program(self.name)
        self.config = sandbox.home / self.file
        self.config.parent.mkdir(parents=True, exist_ok=True)
        self.project = sandbox.path / "project"
        self.project.mkdir(exist_ok=True)
        self.scaffolding = {namespace.holder.pid}
        """The pids that are the test's own, and neither the host's nor mcptop's."""

    def _launch(self, *arguments, **variables):
        argv = self.namespace.argv([self.program, *arguments])
        env = tools.bare_env(self.sandbox, TMPDIR=str(self.sandbox.path), **variables)
        self.wire = self.sandbox.wire(argv, env=env, cwd=self.project)

    def ask(self, method, **params):
        return result_of(self.wire.request(method, params, timeout=PATIENCE))


class Codex(Host):
    name = "codex"
    file = ".codex/config.toml"

    def configure(self, servers):
        """`servers` maps a name to a command line, or to a whole entry."""
        features = ("apps", "plugins", "daemon_updates", "daemon_auto_start")
        settings = {
            "check_for_update_on_startup": False,
            "model_provider": "mock",
            "analytics": {"enabled": False},
            "features": dict.fromkeys(features, False),
            "model_providers": {"mock": {"name": "mock", "base_url": f"{MODEL_URL}/v1"}},
            "mcp_servers": {name: self._entry(server) for name, server in servers.items()},
        }
        self.config.write_text(tomlkit.dumps(settings))

    def _entry(self, server):
        if not isinstance(server, dict):
            server = {"command": server[0], "args": server[1:]}
        return server | {"startup_timeout_sec": PATIENCE}

    def start(self):
        self._launch("app-server")
        client = {"name": "test", "version": "1"}
        self.ask("initialize", clientInfo=client, capabilities={"experimentalApi": True})
        self.wire.notify("initialized")

    def new_thread(self):
        return self.ask("thread/start", cwd=str(self.project))["thread"]["id"]

    def call(self, thread, server, tool, /, **arguments):
        """The whole response."""
        params = {"threadId": thread, "server": server, "tool": tool, "arguments": arguments}
        return self.wire.request("mcpServer/tool/call", params, timeout=PATIENCE)

    def tools(self):
        """Each as `SERVER_TOOL`. The servers stay connected."""
        servers = self.ask("mcpServerStatus/list", threadId=self.new_thread())["data"]
        return {f"{server['name']}_{tool}" for server in servers for tool in server["tools"]}


class AcpHost(Host):
    """Driven over the Agent Client Protocol, as an editor drives it."""

    def _start_agent(self, *arguments, **variables):
        self._requests = self.sandbox.path / "model.log"
        self._requests.touch()
        script = Path(__file__).with_name("model.py")
        argv = self.namespace.argv([sys.executable, "-I", script, MODEL_PORT, self._requests])
        model = self.sandbox.spawn(argv, stdout=subprocess.PIPE)
        assert model.stdout.readline() == b"ready\n"
        self.scaffolding.add(model.pid)
        self._launch(*arguments, **variables)
        self.ask("initialize", protocolVersion=1, clientCapabilities={})

    def tools(self):
        """Those that it offers the model, each as `SERVER_TOOL`. The servers stay connected."""
        session = self.ask("session/new", cwd=str(self.project), mcpServers=[])["sessionId"]
        prompt = [{"type": "text", "text": "Hello."}]
        self.wire.begin("session/prompt", {"sessionId": session, "prompt": prompt})
        return until(self._offered, f"{self.name} to offer the model its tools", PATIENCE)

    def _offered(self):
        requests = map(json.loads, self._requests.read_bytes().split(b"\n")[:-1])
        offers = [tool for request in requests for tool in request.get("tools", ())]
        return {name for offer in offers for name in self._names(offer)}


class Gemini(AcpHost):
    name = "gemini"
    file = ".gemini/settings.json"

    def configure(self, servers):
        settings = {
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
            "security": {"auth": {"selectedType": "gateway"}},
            "mcpServers": {
                name: {"command": command, "args": args, "trust": True}
                for name, (command, *args) in servers.items()
            },
        }
        self.config.write_text(json.dumps(settings, indent=2))

    def start(self):
        self._start_agent("--acp", "-m", "gemini-2.5-flash", GEMINI_CLI_TRUST_WORKSPACE="true")
        self.ask("authenticate", methodId="gateway", _meta={"gateway": {"baseUrl": MODEL_URL}})

    def _names(self, offer):
        return [tool["name"].removeprefix("mcp_") for tool in offer.get("functionDeclarations", ())]


class Opencode(AcpHost):
    name = "opencode"
    file = ".config/opencode/opencode.json"

    def configure(self, servers):
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{MODEL_URL}/v1"},
            "models": {"m": {}},
        }
        settings = {
            # It would add this line itself.
            "$schema": "https://opencode.ai/config.json",
            "autoupdate": False,
            "share": "disabled",
            "model": "mock/m",
            "provider": {"mock": provider},
            "mcp": {
                name: {"type": "local", "command": argv, "timeout": PATIENCE * 1000}
                for name, argv in servers.items()
            },
        }
        self.config.write_text(json.dumps(settings, indent=2))

    def start(self):
        switches = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
        self._start_agent("acp", **{f"OPENCODE_DISABLE_{switch}": "1" for switch in switches})

    def _names(self, offer):
        return [offer["function"]["name"]]


HOSTS = (Codex, Gemini, Opencode)
