"""A server's name, and which programs are hosts."""

import os
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcptop.census.hosts import host_of
from mcptop.census.recognise.table import role_of
from mcptop.cmdline.launchers import RUNNERS, SHELLS
from mcptop.cmdline.parse import MAX_NAME, read_launch

NAMES = {
    "server-everything": [
        "npx -y @modelcontextprotocol/server-everything",
        "/opt/homebrew/bin/npx --yes @modelcontextprotocol/server-everything@1.2.0 stdio",
        "'npm exec @modelcontextprotocol/server-everything@latest'",
        "node /usr/lib/node_modules/npm/bin/npx-cli.js @modelcontextprotocol/server-everything",
        "node /x/node_modules/@modelcontextprotocol/server-everything/dist/index.js",
        "pnpm dlx @modelcontextprotocol/server-everything@^2",
        "/A/Claude.app/Contents/Helpers/disclaimer --pgroup -- bunx @m/server-everything",
    ],
    "mcp-server-time": [
        "uvx mcp-server-time==1.2 --local-timezone UTC",
        "uvx --python 3.12 --with httpx 'mcp-server-time[cli]>=1'",
        "uv tool uvx mcp-server-time@latest",
        "uvx --from git+https://u:pw@example.com/a/b@main mcp-server-time",
        "uvx git+https://t0ken@example.com/a/mcp-server-time.git@fix/x",
        "pipx run mcp-server-time",
        "/c/archive-v0/Xy/bin/python3.12 /c/archive-v0/Xy/bin/mcp-server-time",
    ],
    "weather": [
        "node /x/weather/dist/index.js",
        "node --env-file .env -r ./hook.js /y/weather/build/server.mjs --token abc",
        "node /x/weather/.claude/worktrees/fix-1/dist/index.js",
        "node /plugins/weather/1.4.2/dist/index.js",
        "uv --directory /x/weather run main.py",
        "uv run --with mcp mcp run /x/weather.py",
        "python3 -u -m weather.server",
        "env KEY=abc timeout 60 npx tsx /x/weather/src/index.ts",
        "bash -euo pipefail -c 'cd /x/weather && A=b exec node dist/index.js 2>/tmp/log'",
        "sh -c '\"$@\"; exit $?' sh /x/weather.sh",
        "op run --env-file=.env -- /x/target/release/weather",
        "doppler run --token dp.st.abc123 -- weather",
        "java -Xmx1g -jar /x/weather-1.2.3.jar",
        "npm start --prefix /x/weather",
        "docker run -i --rm -e KEY -e TOKEN=abc -v /a:/b example.com:5000/mcp/weather:v1@sha256:ab",
        "deno run -A npm:weather@3",
    ],
    "playwright-mcp": ["npx @playwright/mcp@latest"],
    "python": ["python -c 'print(\"hunter2\")'"],
    "index": ["node /home/alice/index.js"],
}


@pytest.mark.parametrize(("name", "line"), [(n, line) for n in NAMES for line in NAMES[n]])
def test_a_name_outlives_launcher_version_token_and_worktree(name, line):
    assert read_launch(shlex.split(line)).name == name


def test_the_folder_names_a_server_only_when_nothing_else_does():
    assert read_launch(["node", "dist/index.js"], "/x/weather").name == "weather"
    assert read_launch(["node", "fin.js"], "/x/weather").name == "fin"
    assert not read_launch(["node", "index.js"], "/x/my-mcp").says_mcp


words = st.sampled_from(sorted({*SHELLS, *(word for key in RUNNERS for word in key)}))
flags = st.sampled_from(["-c", "-m", "--", "-e", "--from", "@", "/", "git", "npm:", "a/index.js"])
argvs = st.lists(words | flags | st.text(max_size=12), max_size=7)


@given(argvs)
def test_any_command_line_gets_a_short_plain_name(argv):
    name = read_launch(argv).name
    assert 0 < len(name) <= MAX_NAME
    assert name.isprintable() and " " not in name and "/" not in name


@given(argvs, argvs, st.sampled_from(["--token {}", "--api-key={}", "API_KEY={}", "x://u:{}@h"]))
def test_a_secret_never_becomes_the_name(before, after, form):
    assert "Zq7w" not in read_launch([*before, *form.format("x9Zq7wB4").split(), *after]).name


@pytest.mark.parametrize(
    ("argv", "host"),
    [
        (["/x/vendor/bin/codex", "-c", "a=b", "app-server"], "codex"),
        (["/Users/a/.local/share/claude/versions/2.1.0"], "claude"),
        (["node", "/x/node_modules/@anthropic-ai/claude-code/cli.js"], "claude"),
        (["/Applications/Claude.app/Contents/MacOS/Claude"], "claude-desktop"),
        (["node", "--max-old-space-size=9", "/usr/bin/gemini"], "gemini"),
        (["opencode.exe", "serve", "--service"], "opencode"),
        (["Cursor Helper: mcp-process"], "cursor"),
        (["/A/Code Helper (Plugin).app/Contents/MacOS/Code Helper (Plugin)"], "vscode"),
        (["/usr/share/code/code", "--type=utility"], "vscode"),
        (["/usr/share/code/code --type=utility --user-data-dir=/home/a/.config/Code"], "vscode"),
        (["vim", "codex"], None),
        (["node", "/home/a/code/index.js"], None),
        (["/Applications/Claude.app/Contents/Helpers/disclaimer", "fin-mcp"], None),
    ],
)
def test_a_host_is_known_by_the_file_that_runs(argv, host):
    kind = role_of(tuple(argv)).host
    assert (kind and kind.name) == host


@pytest.mark.parametrize(("file", "name"), [("codex", "codex"), ("my-agent.py", "my-agent")])
def test_the_host_of_a_process_lies_past_its_shells(plain_stage, any_backend, file, name):
    host = plain_stage.host(file)
    host.start(["/bin/sh", "-c", shlex.join(plain_stage.program("fin")) + "; exit"])
    (pid,) = plain_stage.ready()
    assert host_of(pid) == (name, host.pid)
    assert host_of(host.pid)[1] == os.getpid()
