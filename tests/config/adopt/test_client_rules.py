import base64
import json
import plistlib

import pytest
import tomlkit

from mcptop.config.adopt.plan import Wrapper, plan_adopt
from mcptop.config.source import read_source
from tests.config.clients import SAVED_AS

WRAPPER = Wrapper(("/bin/mcptop",), "/state", launcher="/launcher/mcptop")
MAIL = {"command": "npx", "args": ["mail"]}
SERVERS = {"mail": MAIL, "notes": {"command": "notes"}}
FILES = {
    "codex": (".codex/config.toml", "mcp_servers"),
    "claude": (".claude.json", "mcpServers"),
    "desktop": ("Library/Application Support/Claude/claude_desktop_config.json", "mcpServers"),
    "cursor": (".cursor/mcp.json", "mcpServers"),
    "code": (".config/Code/User/mcp.json", "servers"),
    "gemini": (".gemini/settings.json", "mcpServers"),
    "opencode": (".config/opencode/opencode.json", "mcp"),
}
BY_COMMAND = [{"serverName": "notes"}, {"serverCommand": ["npx", "mail"]}]
ALLOWED, DENIED = {"allowedMcpServers": BY_COMMAND}, {"deniedMcpServers": BY_COMMAND}
REQUIREMENTS = '[mcp_servers.mail]\nidentity = { command = "npx" }\n'
BUNDLE = {"requirements_toml": {"enterprise_managed": [{"contents": REQUIREMENTS}]}}
PROFILE = {"requirements_toml_base64": base64.b64encode(REQUIREMENTS.encode()).decode()}
SANDBOX = {"tools": {"sandbox": "docker"}}


@pytest.fixture
def write(home):
    """A path that starts with a slash is system-wide, under a root of the test's own."""

    def write_file(name, content):
        file = home / (f"root{name}" if name.startswith("/") else name)
        file.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            dump = {".toml": tomlkit.dumps, ".plist": plistlib.dumps}.get(file.suffix, json.dumps)
            content = dump(content)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return file

    return write_file


@pytest.fixture
def plan(home, write, monkeypatch):
    for name in ("GEMINI_SANDBOX", "CLAUDE_CODE_PLUGIN_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)

    def plan_for(client, servers=SERVERS):
        name, key = FILES[client]
        file = write(name, {key: servers, "projects": {str(home / "project"): {}}})
        return plan_adopt(read_source(str(file)), WRAPPER, root=str(home / "root"))

    return plan_for


def names(plan):
    assert len(plan.left_alone) + len(plan.changes) == len(SERVERS)
    return " ".join(entry.name for entry in plan.left_alone)


@pytest.mark.parametrize(
    ("client", "name", "content", "left"),
    [
        ("codex", "/etc/codex/requirements.toml", REQUIREMENTS, "mail notes"),
        ("codex", "/etc/codex/requirements.toml", 'allowed_sandbox_modes = ["read-only"]', ""),
        ("codex", "/Library/Managed Preferences/ann/com.openai.codex.plist", PROFILE, "mail notes"),
        (
            "codex",
            ".codex/cloud-config-bundle-cache.json",
            {"signed_payload": {"bundle": BUNDLE}},
            "mail notes",
        ),
        ("codex", "project/.codex/config.toml", {"mcp_servers": {"mail": {"args": ["x"]}}}, "mail"),
        ("codex", ".codex/work.config.toml", {"mcp_servers": {"notes": MAIL}}, "notes"),
        ("codex", "/etc/codex/config.toml", {"mcp_servers": {"mail": MAIL}}, ""),
        ("claude", ".claude/settings.json", ALLOWED, "mail notes"),
        ("claude", ".claude/settings.json", {"allowedMcpServers": BY_COMMAND[:1]}, ""),
        ("claude", ".claude/settings.json", {"allowedMcpServers": [7, None, [], "x"]}, ""),
        ("claude", ".claude/remote-settings.json", DENIED, "mail"),
        ("claude", "project/.claude/settings.local.json", DENIED, "mail"),
        ("claude", "/etc/claude-code/managed-settings.d/10-mcp.json", ALLOWED, "mail notes"),
        ("claude", "/Library/Managed Preferences/com.anthropic.claudecode.plist", DENIED, "mail"),
        ("cursor", ".claude/settings.json", ALLOWED, ""),
        ("code", "/etc/github-copilot/managed-settings.json", ALLOWED, "mail notes"),
        ("code", ".config/Code/User/settings.json", {"chat.mcp.deniedServers": BY_COMMAND}, "mail"),
        ("gemini", "/etc/gemini-cli/settings.json", SANDBOX, "mail notes"),
        ("gemini", "/etc/gemini-cli/settings.json", {"tools": {"sandbox": {"enabled": False}}}, ""),
    ],
)
def test_an_entry_under_a_rule_is_left_and_the_rules_file_is_named(
    plan, write, client, name, content, left
):
    file = write(name, content)
    made = plan(client)
    assert names(made) == left
    assert all(str(file) in entry.reason for entry in made.left_alone)


@pytest.mark.parametrize("saved_as", SAVED_AS)
def test_a_rule_counts_however_its_file_was_saved(plan, write, saved_as):
    write(".claude/settings.json", SAVED_AS[saved_as](json.dumps(DENIED, indent=2) + "\n"))
    assert names(plan("claude")) == "mail"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plugin/.mcp.json", {"m": MAIL}),
        ("plugin/.mcp.json", {"mcpServers": {"m": {"command": "npx", "args": ["${UNSET:-mail}"]}}}),
        ("plugin/.claude-plugin/plugin.json", {"mcpServers": {"m": MAIL | {"env": {"A": "1"}}}}),
        ("plugin/.claude-plugin/plugin.json", {"mcpServers": ["./more.json"]}),
        (
            "shop/.claude-plugin/marketplace.json",
            {"plugins": [{"name": "p", "mcpServers": {"m": MAIL}}]},
        ),
    ],
)
def test_an_entry_that_an_enabled_plugin_repeats_is_left(home, plan, write, name, content):
    installs = [{"installPath": str(home / "plugin")}]
    write(".claude/plugins/installed_plugins.json", {"plugins": {"p@shop": installs}})
    write(".claude/plugins/known_marketplaces.json", {"shop": {"installLocation": f"{home}/shop"}})
    write("plugin/more.json", {"m": MAIL})
    write(name, content)
    assert names(made := plan("claude")) == "mail"
    assert "the plugin p@shop" in made.left_alone[0].reason
    write(".claude/settings.json", {"enabledPlugins": {"p@shop": False}})
    assert names(plan("claude")) == ""


@pytest.mark.parametrize(
    ("client", "command", "reason"),
    [
        ("opencode", ["opencode", "x", "mail"], "BUN_BE_BUN"),
        ("codex", "/Applications/ChatGPT.app/Contents/Resources/cua_node/bin/node", "ChatGPT"),
        ("codex", "./Codex Computer Use.app/Contents/MacOS/SkyComputerUseClient", "ChatGPT"),
        ("desktop", "/Applications/Mail.app/Contents/MacOS/server", "privacy grants"),
    ],
)
def test_a_command_that_its_client_must_launch_itself_is_left(plan, client, command, reason):
    (left,) = plan(client, {"s": {"command": command}}).left_alone
    assert reason in left.reason


def test_geminis_sandbox_variable_outranks_its_files(plan, write, monkeypatch):
    monkeypatch.setenv("GEMINI_SANDBOX", "podman")
    assert names(plan("gemini")) == "mail notes"
    write("/etc/gemini-cli/settings.json", SANDBOX)
    monkeypatch.setenv("GEMINI_SANDBOX", "false")
    assert names(plan("gemini")) == ""


@pytest.mark.parametrize(
    ("client", "warning"),
    [
        ("desktop", "privacy grants"),
        ("gemini", "--sandbox"),
        ("code", "allowed commands"),
        ("codex", "requirements.toml cannot be read"),
    ],
)
def test_what_cannot_be_known_is_a_warning(plan, write, client, warning):
    write("/etc/codex/requirements.toml", "[mcp_servers")
    (given,) = plan(client).warnings
    assert warning in given
    assert plan("claude").warnings == ()


def test_an_adopted_entry_under_a_rule_keeps_its_command_and_the_rule_is_named(plan, write):
    write(".claude/settings.json", DENIED)
    entry = {"command": "/bin/mcptop", "args": ["run", "--name", "mail", "--", "npx", "mail"]}
    (left,) = plan("claude", {"mail": entry}).left_alone
    assert "already behind mcptop, but deniedMcpServers" in left.reason
