"""Real hosts, each with no account and a bare env, in a namespace with nothing but loopback."""

import json
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import tomlkit

from tests.real import tools
from tests.support.leftovers import is_live
from tests.support.waiting import until
from tests.support.wire import result_of, text_of

MODEL_PORT = 8099
MODEL_URL = f"http://127.0.0.1:{MODEL_PORT}"
PATIENCE = 120


class Model:
    """Runs `model.py` in a host's namespace, gives it orders and reads what the host sent it."""

    def __init__(self, host):
        sandbox = host.sandbox
        self._log, self._order = sandbox.path / "model.log", sandbox.path / "order.json"
        script = [sys.executable, "-I", Path(__file__).with_name("model.py")]
        argv = host.namespace.argv([*script, MODEL_PORT, self._log, self._order])
        process = sandbox.spawn(argv, stdout=subprocess.PIPE)
        assert process.stdout.readline() == b"ready\n"
        host.scaffolding.add(process.pid)

    def forget(self):
        self._log.write_bytes(b"")

    def order(self, **call):
        """Makes the model answer the next prompt with this call."""
        self._order.write_text(json.dumps(call))
        self.forget()

    def requests(self):
        return map(json.loads, self._log.read_bytes().split(b"\n")[:-1])

    def last_result(self, mark):
        """Returns the last message with `mark` in it, as JSON, once the ordered call was made."""
        assert not self._order.exists(), f"the host did not offer {self._order.read_text()}"
        keys = ("messages", "contents", "input")
        said = [
            each for request in self.requests() for key in keys for each in request.get(key, ())
        ]
        results = [text for text in map(json.dumps, said) if mark in text]
        assert results, "the host reported no result"
        return results[-1]


class Host:
    """`configure` writes its user's file, `start` launches it, and `tools` lists what it found.

    After that, `use` calls a tool in the same conversation, and returns text that holds its result.
    """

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
        self.terminal = {}
        """The variables of the terminal that it is next started in."""

    def _launch(self, *arguments, **variables):
        argv = self.namespace.argv([self.program, *arguments])
        self.wire = self.sandbox.wire(argv, env=self._env(variables), cwd=self.project)

    def _env(self, variables):
        variables |= self.terminal
        return tools.bare_env(self.sandbox, TMPDIR=str(self.sandbox.path), **variables)

    def kill(self):
        """With its child, where a launcher comes first. What it has started is left alone."""
        launched = psutil.Process(self.wire.process.pid)
        own = [launched]
        for child in launched.children():
            with suppress(psutil.NoSuchProcess):
                if self.name in [Path(word).name for word in child.cmdline()[:3]]:
                    own.append(child)
        for process in own:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        until(lambda: not any(is_live(process.pid) for process in own), f"{self.name} to go")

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
            "model": "m",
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
        """Each definition by `SERVER_TOOL`. The servers stay connected."""
        self._thread = self.new_thread()
        servers = self.ask("mcpServerStatus/list", threadId=self._thread)["data"]
        return {f"{s['name']}_{name}": tool for s in servers for name, tool in s["tools"].items()}

    def use(self, server, tool, /, **arguments):
        return text_of(self.call(self._thread, server, tool, **arguments))


class PromptedCodex(Codex):
    """Codex whose `use` goes through a turn of the model, and returns what the model is told."""

    def __init__(self, sandbox, namespace):
        super().__init__(sandbox, namespace)
        self._model = Model(self)

    def _entry(self, server):
        return super()._entry(server) | {"default_tools_approval_mode": "approve"}

    def run_in_shell(self, command):
        """Starts the host, and has its model run a command with the host's own shell tool."""
        self.start()
        options = {"approvalPolicy": "never", "sandbox": "danger-full-access"}
        thread = self.ask("thread/start", cwd=str(self.project), **options)["thread"]["id"]
        self._model.order(namespace=None, name="exec_command", arguments={"cmd": command})
        self.ask("turn/start", threadId=thread, input=[{"type": "text", "text": "Hello."}])
        self.wire.receive(lambda message: message.get("method") == "turn/completed", PATIENCE)
        return self._model.last_result('"function_call_output"')

    def use(self, server, tool, /, **arguments):
        self._model.order(namespace=f"mcp__{server}", name=tool, arguments=arguments)
        self.ask("turn/start", threadId=self._thread, input=[{"type": "text", "text": "Hello."}])
        self.wire.receive(lambda message: message.get("method") == "turn/completed", PATIENCE)
        return self._model.last_result('"function_call_output"')


class PromptedHost(Host):
    """It lists and calls tools only for its model, which is a stand-in."""

    tool_name: str
    """What the model knows a server's tool by."""
    result_mark: str
    """What a message that reports a call's result holds."""

    def __init__(self, sandbox, namespace):
        super().__init__(sandbox, namespace)
        self._model = Model(self)

    def tools(self):
        """What it offers the model, by `SERVER_TOOL`. The servers stay connected."""
        self._model.forget()
        self._begin_conversation()
        self._prompt()
        offers = [tool for request in self._model.requests() for tool in request.get("tools", ())]
        return {name: tool for offer in offers for name, tool in self._named(offer).items()}

    def use(self, server, tool, /, **arguments):
        self._model.order(name=self.tool_name.format(server=server, tool=tool), arguments=arguments)
        self._prompt()
        return self._model.last_result(self.result_mark)

    def run_in_shell(self, command):
        """Starts the host, and has its model run a command with the host's own shell tool."""
        self._start_with_a_shell()
        self._model.order(name=self.shell_tool, arguments={"command": command, "description": "Go"})
        self._prompt()
        return self._model.last_result(self.result_mark)

    def _start_with_a_shell(self):
        self.start()
        self._begin_conversation()


class ClaudeCode(PromptedHost):
    """Driven with JSON lines, as its Agent SDK drives it."""

    name = "claude"
    file = ".claude.json"
    tool_name = "mcp__{server}__{tool}"
    result_mark = '"tool_result"'
    shell_tool = "Bash"
    key = "dummy-key"

    def configure(self, servers):
        settings = {
            "hasCompletedOnboarding": True,
            "customApiKeyResponses": {"approved": [self.key], "rejected": []},
            "projects": {str(self.project): {"hasTrustDialogAccepted": True}},
            "mcpServers": {
                name: {"command": command, "args": args}
                for name, (command, *args) in servers.items()
            },
        }
        self.config.write_text(json.dumps(settings, indent=2))
        self.allowed = ",".join(f"mcp__{name}" for name in servers)

    def start(self):
        self._launch(
            *("--print", "--verbose", "--allowedTools", self.allowed),
            *("--input-format", "stream-json", "--output-format", "stream-json"),
        )

    def _start_with_a_shell(self):
        self.allowed = self.shell_tool
        self.start()

    def health(self):
        """Returns what `claude mcp list` says of each server, by name."""
        argv = self.namespace.argv([self.program, "mcp", "list"])
        options = {"env": self._env({}), "cwd": self.project, "stdout": subprocess.PIPE}
        output, _ = self.sandbox.spawn(argv, text=True, **options).communicate(timeout=PATIENCE)
        return dict(re.findall(r"^(\w+): .* - (.+)$", output, re.MULTILINE))

    def _env(self, variables):
        switches = (
            *("DISABLE_AUTOUPDATER", "DISABLE_TELEMETRY"),
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
            "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL",
        )
        return super()._env(variables) | {
            "ANTHROPIC_BASE_URL": MODEL_URL,
            "ANTHROPIC_API_KEY": self.key,
            "MCP_TIMEOUT": str(PATIENCE * 1000),
            **dict.fromkeys(switches, "1"),
        }

    def _begin_conversation(self):
        def have_connected():
            request = {"request_id": "status", "request": {"subtype": "mcp_status"}}
            self.wire.send({"type": "control_request"} | request)
            servers = self._receive("control_response")["response"]["response"]["mcpServers"]
            return servers and all(server["status"] != "pending" for server in servers)

        until(have_connected, "Claude Code to connect to its servers", PATIENCE)

    def _prompt(self):
        self.wire.send({"type": "user", "message": {"role": "user", "content": "Hello."}})
        self._receive("result")

    def _receive(self, kind):
        return self.wire.receive(lambda message: message["type"] == kind, PATIENCE)

    def _named(self, offer):
        return {offer["name"].removeprefix("mcp__").replace("__", "_", 1): offer}


class AcpHost(PromptedHost):
    """Driven over the Agent Client Protocol, as an editor drives it."""

    def _start_agent(self, *arguments, **variables):
        self._launch(*arguments, **variables)
        self.ask("initialize", protocolVersion=1, clientCapabilities={})

    def _begin_conversation(self):
        self._session = self.ask("session/new", cwd=str(self.project), mcpServers=[])["sessionId"]

    def _prompt(self):
        """Returns when the turn has ended, as it does with the model's refusal."""
        params = {"sessionId": self._session, "prompt": [{"type": "text", "text": "Hello."}]}
        self.wire.request("session/prompt", params, timeout=PATIENCE)


class Gemini(AcpHost):
    name = "gemini"
    file = ".gemini/settings.json"
    tool_name = "mcp_{server}_{tool}"
    result_mark = '"functionResponse"'
    shell_tool = "run_shell_command"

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

    def _start_with_a_shell(self):
        self.start("--yolo")
        self._begin_conversation()

    def start(self, *flags):
        self._start_agent(
            "--acp", "-m", "gemini-2.5-flash", *flags, GEMINI_CLI_TRUST_WORKSPACE="true"
        )
        self.ask("authenticate", methodId="gateway", _meta={"gateway": {"baseUrl": MODEL_URL}})

    def _named(self, offer):
        declared = offer.get("functionDeclarations", ())
        return {tool["name"].removeprefix("mcp_"): tool for tool in declared}


class Opencode(AcpHost):
    name = "opencode"
    file = ".config/opencode/opencode.json"
    tool_name = "{server}_{tool}"
    shell_tool = "bash"
    result_mark = '"tool_call_id"'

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

    def _named(self, offer):
        return {offer["function"]["name"]: offer}


class Copilot(AcpHost):
    name = "copilot"
    file = ".copilot/mcp-config.json"
    tool_name = "{server}-{tool}"
    result_mark = '"tool_call_id"'

    def configure(self, servers):
        entries = {
            name: {"type": "local", "command": command, "args": args, "tools": ["*"]}
            for name, (command, *args) in servers.items()
        }
        self.config.write_text(json.dumps({"mcpServers": entries}, indent=2))

    def start(self):
        self._start_agent(
            *("--acp", "--allow-all-tools", "--no-auto-update"),
            COPILOT_OFFLINE="true",
            COPILOT_PROVIDER_BASE_URL=f"{MODEL_URL}/v1",
            COPILOT_MODEL="m",
        )
        super()._begin_conversation()

    def _begin_conversation(self):
        """There is only the one, so that asking for the tools again starts no more servers."""

    def _named(self, offer):
        return {offer["function"]["name"].replace("-", "_", 1): offer}


HOSTS = (ClaudeCode, Codex, Gemini, Opencode)
