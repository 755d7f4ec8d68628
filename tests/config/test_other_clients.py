"""A home with a file of every client and plugin: all are found, named, and adopted or explained."""

import json
import sys

import pytest

from mcptop.census.hosts import HOSTS
from mcptop.census.recognise.table import role_of
from mcptop.config.adopt.plan import Wrapper, plan_adopt
from mcptop.config.clients import FORMATS
from mcptop.config.discovery import known_servers, own_files, read_only_files
from mcptop.config.loader import load
from mcptop.config.source import Source, read_source
from mcptop.lifecycle.definition import Definition
from tests.census.stage import Stage, copies

WRAPPER = Wrapper(("/bin/mcptop",), "/state")
STORAGE = "Library/Application Support/Code/User/globalStorage"
PLUGINS = ".claude/plugins/cache/shop"
EXTENSION = ".config/Claude/Claude Extensions/local.x/manifest.json"


def under(key):
    return lambda name: json.dumps({key: {name: {"command": "x"}}})


USUAL, OPENCODE = under("mcpServers"), under("mcp")
OWN = {
    ".copilot/mcp-config.json": ("Copilot CLI", USUAL),
    ".config/devin/mcp_config.json": ("Devin", USUAL),
    f"{STORAGE}/saoudrizwan.claude-dev/settings/cline_mcp_settings.json": ("Cline", USUAL),
    ".cline/data/settings/cline_mcp_settings.json": (
        "Cline",
        lambda name: json.dumps({"mcpServers": {name: {"transport": {"command": "x"}}}}),
    ),
    f"{STORAGE}/rooveterinaryinc.roo-cline/settings/mcp_settings.json": ("Roo Code", USUAL),
    ".kiro/settings/mcp.json": ("Kiro", USUAL),
    ".gemini/antigravity/mcp_config.json": ("Antigravity", USUAL),
    ".lmstudio/mcp.json": ("LM Studio", USUAL),
    ".factory/mcp.json": ("Factory", USUAL),
    ".kimi/mcp.json": ("Kimi", USUAL),
    ".junie/mcp/mcp.json": ("Junie", USUAL),
    ".config/Trae/User/mcp.json": ("Trae", USUAL),
    ".qwen/settings.json": ("Qwen Code", USUAL),
    ".config/amp/settings.json": ("Amp", under("amp.mcpServers")),
    ".config/goose/config.yaml": ("Goose", "extensions:\n  {}:\n    cmd: x\n".format),
    ".continue/config.yaml": ("Continue", "mcpServers:\n- name: {}\n  command: x\n".format),
    ".continue/mcpServers/a.json": ("Continue", USUAL),
    ".vscode-server/data/User/mcp.json": ("VS Code", under("servers")),
    ".config/opencode/config.json": ("OpenCode", OPENCODE),
    ".opencode/opencode.jsonc": ("OpenCode", OPENCODE),
    ".codex/work.config.toml": ("Codex", '[mcp_servers.{}]\ncommand = "x"\n'.format),
}
READ_ONLY = {
    f"{PLUGINS}/a/1.0/.mcp.json": ("Claude Code plugin", USUAL),
    f"{PLUGINS}/b/1.0/.mcp.json": (
        "Claude Code plugin",
        lambda n: json.dumps({n: {"command": "x"}}),
    ),
    f"{PLUGINS}/c/1.0/.claude-plugin/plugin.json": ("Claude Code plugin", USUAL),
    EXTENSION: (
        "Claude Desktop extension",
        lambda name: json.dumps({"name": name, "server": {"mcp_config": {"command": "x"}}}),
    ),
    ".copilot/installed-plugins/shop/a/.mcp.json": ("Copilot CLI plugin", USUAL),
    ".gemini/extensions/a/gemini-extension.json": ("Gemini CLI extension", USUAL),
    ".qwen/extensions/a/qwen-extension.json": ("Qwen Code extension", USUAL),
}


def write(home, path, content):
    (file := home / path).parent.mkdir(parents=True, exist_ok=True)
    file.write_text(content if isinstance(content, str) else json.dumps(content))
    return str(file)


def furnish(home):
    """Each file's only server is named after its place in the tables."""
    rows = enumerate((OWN | READ_ONLY).items())
    return {
        write(home, path, text(f"s{n}")): (client, f"s{n}") for n, (path, (client, text)) in rows
    }


def test_every_file_is_found_and_read_as_its_clients(home):
    files = furnish(home)
    assert set(own_files()) == {str(home / path) for path in OWN}
    assert set(read_only_files()) >= {str(home / path) for path in READ_ONLY}
    found = {spec.origin: spec.name for spec in known_servers()}
    for path, (client, name) in files.items():
        config = load(path)
        assert (config.client, found[path]) == (client, name)
        assert [(spec.name, spec.definition) for spec in config.servers] == [
            (name, Definition("x"))
        ]


def test_adopt_takes_the_users_files_says_what_to_do_of_plugins_and_restore_undoes_it(sandbox):
    files = furnish(sandbox.home)
    write(sandbox.home, f"{PLUGINS}/broken/1.0/.mcp.json", "{")

    def changed():
        return {path for path in files if read_source(path) != before[path]}

    before = {path: read_source(path) for path in files}
    adopted = sandbox.run("adopt", "--yes")
    assert (adopted.returncode, adopted.stderr) == (0, "")
    assert changed() == {str(sandbox.home / path) for path in OWN}
    assert f"{len(OWN)} servers now behind mcptop" in adopted.stdout
    names = ", ".join(name for client, name in files.values() if client == "Claude Code plugin")
    line = next(each for each in adopted.stdout.splitlines() if "to ~/.claude.json" in each)
    assert sorted(line.split(": ")[1].split(", ")) == names.split(", ")
    assert adopted.stdout.count("an update would overwrite its file") == 4
    assert adopted.stdout.count("Claude Code does not read this copy of it") == 1
    assert sandbox.run("restore", "--yes").returncode == 0
    assert changed() == set()


@pytest.mark.parametrize("path", [*READ_ONLY, "/etc/codex/config.toml"])
def test_a_plugins_or_the_systems_file_is_left_alone_even_when_named(home, path):
    _, text = READ_ONLY.get(path, OWN[".codex/work.config.toml"])
    plan = plan_adopt(Source(str(home / path), text("s")), WRAPPER)
    assert (plan.changes, [each.name for each in plan.left_alone]) == ([], ["s"])
    assert "To supervise such a server" in plan.left_alone[0].reason


def test_a_plugins_variables_are_its_folder_in_whichever_file_its_manifest_names(home):
    root = f"{PLUGINS}/a/1.0"
    manifest = {"author": {"url": "https://a.example"}, "mcpServers": ["./conf/servers.json"]}
    write(home, f"{root}/.claude-plugin/plugin.json", manifest)
    write(home, f"{root}/conf/servers.json", {"db": {"command": "${CLAUDE_PLUGIN_ROOT}/db"}})
    write(home, f"{PLUGINS}/b/1.0/.claude-plugin/plugin.json", {"author": manifest["author"]})
    entry = {"command": "x", "args": ["${extensionPath}${/}a.js"], "cwd": "${extensionPath}"}
    write(home, ".gemini/extensions/g/gemini-extension.json", {"mcpServers": {"g": entry}})
    own = {sys.platform: {"command": "here", "env": {"B": "2"}}, "win32": {"command": "there"}}
    entry = {"command": "x", "args": ["${__dirname}"], "env": {"A": "1"}, "platform_overrides": own}
    write(home, EXTENSION, {"name": "e", "server": {"mcp_config": entry}})

    gemini, extension = f"{home}/.gemini/extensions/g", str((home / EXTENSION).parent)
    assert {spec.name: (spec.definition, spec.problem) for spec in known_servers()} == {
        "db": (Definition(f"{home}/{root}/db"), None),
        "g": (Definition("x", (f"{gemini}/a.js",), {}, gemini), None),
        "e": (Definition("here", (extension,), {"A": "1", "B": "2"}), None),
    }


@pytest.mark.parametrize("kind", ["directory", "github"])
def test_a_plugin_of_a_local_marketplace_runs_where_its_source_is(home, kind):
    write(home, f"{PLUGINS}/a/1.0/.mcp.json", {"db": {"command": "${CLAUDE_PLUGIN_ROOT}/db"}})
    known = {"source": {"source": kind}, "installLocation": f"{home}/shop"}
    write(home, ".claude/plugins/known_marketplaces.json", {"shop": known})
    listing = {"name": "a", "source": "./src"}
    write(home, "shop/.claude-plugin/marketplace.json", {"plugins": [listing]})
    root = "shop/src" if kind == "directory" else f"{PLUGINS}/a/1.0"
    assert [spec.definition.command for spec in known_servers()] == [f"{home}/{root}/db"]


def test_a_plugins_server_has_its_entrys_name_and_not_its_plugins(sandbox, any_backend):
    stage, root = Stage(sandbox), f"{PLUGINS}/toolbox/1.0"
    *python, script = stage.program(f"../{root}/dist/index.py")
    args = [*python[1:], "${CLAUDE_PLUGIN_ROOT}/dist/index.py", "--in", "${user_config.folder}"]
    write(sandbox.home, f"{root}/.mcp.json", {"notes": {"command": python[0], "args": args}})
    host = stage.host("claude")
    named, other = host.start([*python, script, "--in", "/a"]), host.start([*python, script, "-x"])
    assert copies(stage.scan()) == {
        ("claude", "notes"): [(named, "live")],
        ("claude", "toolbox"): [(other, "live")],
    }


@pytest.mark.parametrize("name", [".continue/mcpServers/a.yml", ".opencode/opencode.json"])
def test_a_projects_servers_run_in_its_folder(home, name):
    _, text = OWN[".continue/config.yaml" if "yml" in name else ".opencode/opencode.jsonc"]
    write(home, f"a[1]/{name}", text("s"))
    assert [spec.definition.cwd for spec in known_servers([f"{home}/a[1]"])] == [f"{home}/a[1]"]


BY_COMMAND = {"amp.mcpPermissions": [{"matches": {"command": "npx *"}, "action": "allow"}]}
BY_URL = {"amp.mcpPermissions": [{"matches": {"url": "*"}, "action": "reject"}]}
DENIED = {"deniedMcpServers": [{"serverCommand": ["x"]}]}
COPILOT, SETTINGS = ".copilot/mcp-config.json", ".copilot/settings.json"


@pytest.mark.parametrize(
    ("path", "other", "rules", "reason"),
    [
        (".config/amp/settings.json", "root/etc/ampcode/managed-settings.json", BY_COMMAND, "amp."),
        (".config/amp/settings.json", "root/etc/ampcode/managed-settings.json", BY_URL, None),
        (COPILOT, "root/etc/github-copilot/managed-settings.json", DENIED, "blocks its command"),
        (COPILOT, SETTINGS, {"sandbox": {"enabled": True}}, "Copilot's sandbox"),
        (COPILOT, SETTINGS, {"sandbox": {"enabled": True, "sandboxMcpServers": False}}, None),
        (".qwen/settings.json", "root/etc/qwen-code/settings.json", {"sandbox": True}, "Qwen's"),
    ],
)
def test_an_entry_under_a_rule_or_in_a_sandbox_is_left_alone(home, path, other, rules, reason):
    write(home, other, rules)
    source = read_source(write(home, path, OWN[path][1]("s")))
    plan = plan_adopt(source, WRAPPER, root=f"{home}/root")
    assert [reason in each.reason for each in plan.left_alone] == [True] * bool(reason)
    assert len(plan.changes) == (not reason)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("extensions: {s: {cmd: /bin/npx}}", "Goose checks its package for malware"),
        ("GOOSE_ALLOWLIST: u\nextensions: {s: {cmd: x}}", "allows servers only by their commands"),
    ],
)
def test_goose_keeps_the_checks_that_go_by_the_command(text, reason):
    (left,) = plan_adopt(Source("/a.yaml", text), WRAPPER).left_alone
    assert reason in left.reason


@pytest.mark.parametrize(
    ("argv", "host"),
    [
        (["/x/node_modules/@github/copilot-linux-x64/copilot", "--acp"], "copilot"),
        (["node", "/x/node_modules/@github/copilot-language-server/dist/agent.js"], None),
        (["node", "/x/node_modules/@qwen-code/qwen-code/cli.js"], "qwen"),
        (["/A/Goose.app/Contents/Resources/bin/goosed", "agent"], "goose"),
        (["/opt/a/extensions/antigravity/bin/language_server_linux_x64"], "antigravity"),
        (["/opt/w/extensions/windsurf/bin/language_server_linux_x64"], "windsurf"),
        (["node", "/h/.cursor-server/bin/1/out/bootstrap-fork"], "cursor"),
        (["/A/Kiro Helper (Plugin).app/Contents/MacOS/Kiro Helper (Plugin)"], "kiro"),
    ],
)
def test_the_census_knows_hosts_from_the_same_table(argv, host):
    kind = role_of(tuple(argv)).host
    assert (kind and kind.name) == host


def test_each_row_with_files_has_a_host_and_no_two_hosts_share_a_sign():
    assert all(row.hosts for row in FORMATS if row.user_files)
    for signs in ([kind.name for kind in HOSTS], [s for k in HOSTS for s in k.programs + k.marks]):
        assert len(signs) == len(set(signs))
