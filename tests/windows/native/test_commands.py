"""`check` on files as Windows saves them, the clients' paths, and the commands that do not run."""

import json

import pytest

from mcptop.census.recognise.table import role_of
from mcptop.cmdline.not_servers import is_ordinary
from mcptop.cmdline.windows import read_process_line
from mcptop.config import discovery
from mcptop.config.loader import load

NOTES = {"command": "cmd", "args": ["/c", "notes-mcp"]}
JSON = json.dumps({"mcpServers": {"notes": NOTES}})
PACKAGED = "AppData/Local/Packages/Claude_pzs8sxrjxfjjc/LocalCache/Roaming"
CLIENT_FILES = {
    "AppData/Roaming/Claude/claude_desktop_config.json": ("Claude Desktop", JSON),
    f"{PACKAGED}/Claude/claude_desktop_config.json": ("Claude Desktop", JSON),
    "AppData/Roaming/Code/User/mcp.json": ("VS Code", json.dumps({"servers": {"notes": NOTES}})),
    "AppData/Roaming/Code/User/globalStorage/saoudrizwan.claude-dev/settings/"
    "cline_mcp_settings.json": ("Cline", JSON),
    "AppData/Roaming/Zed/settings.json": ("Zed", json.dumps({"context_servers": {"notes": NOTES}})),
    "AppData/Roaming/Block/goose/config/config.yaml": ("Goose", "extensions:\n notes:\n  cmd: x"),
    "AppData/Roaming/devin/mcp_config.json": ("Devin", JSON),
    "AppData/Roaming/Trae/User/mcp.json": ("Trae", JSON),
    "ProgramData/OpenAI/Codex/config.toml": ("Codex system config", "[mcp_servers.x]\ncommand='x'"),
    ".codex/config.toml": ("Codex", "[mcp_servers.notes]\ncommand = 'x'"),
    ".claude.json": ("Claude Code", JSON),
    ".cursor/mcp.json": ("Cursor", JSON),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_check_reads_windows_paths_in_each_encoding_with_crlf(machine, mcptop, encoding):
    program = machine.write("My Tools/notes server.exe", "")
    script = machine.write("My Tools/run.cmd", "")
    data = "D:\\Données\\new notes"
    servers = {
        "whole": {"command": str(program), "args": [data], "env": {"DATA": data}},
        "line": {"command": f'"{program}" --root C:\\temp\\new'},
        "relative": {"command": ".\\My Tools\\run.cmd"},
        "suffix": {"command": "run", "env": {"Path": str(script.parent)}, "cwd": "C:\\"},
        "missing": {"command": "C:\\Program Files\\gone\\server.exe"},
    }
    text = json.dumps({"mcpServers": servers}, indent=2, ensure_ascii=False)
    code, out, _ = mcptop("check", "--json", "--config", machine.write("my.json", text, encoding))
    assert code == 0
    missing = servers["missing"]["command"]
    assert [(s["command"], s["args"], s["warning"]) for s in json.loads(out)["servers"]] == [
        (str(program), [data], None),
        (str(program), ["--root", "C:\\temp\\new"], None),
        (str(script), [], None),
        ("run", [], None),
        (missing, [], f'command "{missing}" not found: there is no such file.'),
    ]


def test_check_is_readable_when_redirected_under_code_page_1252(machine):
    servers = {"café": {"command": "cmd", "args": ["/c", "C:\\Program Files\\日本語\\é.cmd"]}}
    path = machine.write("my servers.json", json.dumps({"mcpServers": servers}))
    done = machine.run("check", "--config", path, PYTHONIOENCODING="cp1252")
    assert (done.returncode, done.stderr) == (0, "")
    assert [" ".join(line.split()) for line in done.stdout.splitlines()] == [
        "~/my servers.json (mcpServers): 1 server",
        "",
        "SERVER STATE COMMAND ENV",
        'café ok cmd /c "C:\\Program Files\\???\\é.cmd" -',
    ]


def test_an_error_under_code_page_1252_has_no_escapes(machine):
    done = machine.run("check", "--config", "日本é.json", PYTHONIOENCODING="cp1252")
    assert done.returncode == 2
    assert "??é.json" in done.stderr


def test_check_explains_single_backslashes_and_percent_variables(machine, mcptop):
    servers = {
        "command": {"command": "C:\tools\node.exe"},
        "cwd": {"command": "cmd", "cwd": "C:\temp"},
        "variable": {"command": "%SystemRoot%\\system32\\cmd.exe"},
    }
    path = machine.write("my.json", json.dumps({"mcpServers": servers}))
    out = mcptop("check", "--config", path)[1]
    assert out.count("Write a backslash in a string as two.") == 2
    assert "%SystemRoot% is not expanded" in out


def test_check_names_the_line_of_a_backslash_that_json_does_not_take(machine, mcptop):
    path = machine.write("bad.json", '{"mcpServers": {"a": {\n"command": "C:\\Users\\a.exe"}}}')
    code, _, error = mcptop("check", "--config", path)
    assert code == 2
    assert "bad.json:2" in error
    assert "backslash" in error
    assert "this is a folder" in mcptop("check", "--config", machine.home)[2]


def test_each_clients_file_is_found_and_known_by_its_path(machine, mcptop):
    paths = {machine.write(name, text): client for name, (client, text) in CLIENT_FILES.items()}
    assert {path: load(str(path)).client for path in paths} == paths
    assert {spec.origin for spec in discovery.known_servers()} == {p.as_posix() for p in paths}
    offered = mcptop("check")[1]
    assert all(f'--config "{path.as_posix()}"' in offered for path in paths)


@pytest.mark.parametrize(
    "words",
    ["", "--under 8", "status", "logs", "serve", "adopt", "demo", "run -- x", "check --probe"],
)
def test_any_other_command_says_in_one_line_what_it_needs(mcptop, words):
    code, out, error = mcptop(*words.split())
    assert (code, out, error.count("\n")) == (2, "", 1)
    assert "needs WSL, Linux or macOS" in error


CMD = "C:\\WINDOWS\\system32\\cmd.exe"
NODE = '"C:\\Program Files\\nodejs\\\\node.exe"'


@pytest.mark.parametrize(
    ("line", "name", "args", "is_wrapper"),
    [
        ('cmd /c npx -y notes-mcp@1.2 "C:\\my dir"', "notes-mcp", ("C:\\my dir",), True),
        (f'{CMD} /d /s /c "npx ^"-y^" ^"@a/mcp^" ^"x^ y^""', "a-mcp", ("x y",), True),
        (f'{CMD} /e:ON /v:OFF /d /c ""C:\\Program Files\\npx.cmd" -y a-mcp"', "a-mcp", (), True),
        (f'{CMD} /s/c "C:\\node\\npx.cmd -y a-mcp"', "a-mcp", (), True),
        (f'{CMD} /C "C:\\Program Files\\NPX.CMD" -y a-mcp 2>nul', "a-mcp", (), True),
        ('cmd /c "cd /d D:\\notes && set A=1 && call node dist\\index.js"', "notes", (), True),
        ("powershell -NoProfile -Command \"& 'C:\\a b\\uvx.exe' a-mcp\"", "a-mcp", (), True),
        (f"{NODE} C:\\nodejs\\node_modules\\npm\\bin\\npx-cli.js -y a-mcp", "a-mcp", (), True),
        (f"{NODE} C:\\x\\node_modules\\.bin\\\\..\\a-mcp\\dist\\index.js", "a-mcp", (), False),
        ("C:\\Users\\me\\.local\\bin\\UVX.EXE mcp-server-time", "mcp-server-time", (), True),
        (
            "C:\\py\\python.exe C:\\py\\Scripts\\mcp-server-git.exe -v",
            "mcp-server-git",
            ("-v",),
            False,
        ),
        ("node D:\\weather\\build\\index.js", "weather", (), False),
    ],
)
def test_a_command_line_is_read_for_the_server_that_it_starts(line, name, args, is_wrapper):
    launch = role_of(tuple(read_process_line(line))).launch
    assert (launch.name, launch.args, launch.is_wrapper) == (name, args, is_wrapper)


@pytest.mark.parametrize("line", ["git.exe log mcp", CMD, "pwsh -NoLogo", NODE, "conhost.exe"])
def test_a_common_tool_is_no_server(line):
    assert is_ordinary(role_of(tuple(read_process_line(line))).launch)


@pytest.mark.parametrize(
    ("line", "host"),
    [
        ("C:\\Users\\me\\.local\\bin\\claude.exe", "claude"),
        ("C:\\Users\\me\\AppData\\Local\\AnthropicClaude\\app-1.0.3\\claude.exe", "claude-desktop"),
        ('"C:\\Program Files\\WindowsApps\\Claude_1.2_x64__p\\app\\Claude.exe"', "claude-desktop"),
        ("C:\\x\\codex.exe app-server", "codex"),
        ('"C:\\Microsoft VS Code\\Code.exe" --type=utility', "vscode"),
        (f"{NODE} C:\\npm/node_modules/@google/gemini-cli/dist/index.js", "gemini"),
    ],
)
def test_a_host_is_known_by_its_exe(line, host):
    assert role_of(tuple(read_process_line(line))).host.name == host
