"""Files and folders as users have them: oddly named, oddly saved, half edited or read-only."""

import json
import os
import shutil
import subprocess

import pytest

from mcptop.config.loader import load
from tests.support.fixtures import mcptop_argv, server_entry
from tests.support.supervised import ready
from tests.support.waiting import until

ODD = "a\x1b]0;title\x07\r\x9b'b"
ODD_SHOWN = r"a\x1b]0;title\x07\x0d\xc2\x9b'b"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return str(path)


def is_plain(result):
    return (result.stdout + result.stderr).replace("\n", "").isprintable()


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_an_env_file_reads_the_same_with_any_line_ends_and_spaces(sandbox, end):
    write(
        sandbox.home / ".env", '# note\nA=1\nB="two\nlines"\nC\xa0= 3 # note\n'.replace("\n", end)
    )
    config = sandbox.write_config([{"name": "s", "command": "sh", "env_file": "~/.env"}])
    assert load(str(config)).servers[0].definition.env == {"A": "1", "B": "two\nlines", "C": "3"}


@pytest.mark.parametrize(
    ("lines", "keys"),
    [
        ('command = "sh"\nurl = "https://a.example"', '"command" and "url"'),
        ('command = "sh"\nhttp_headers = {}', '"command" and "http_headers"'),
        ('url = "https://a.example"\nargs = []', '"url" and "args"'),
        ('command = "sh"\nurl = "https://a.example"\nenabled = false', '"command" and "url"'),
    ],
)
def test_an_entry_for_which_codex_rejects_its_file_is_a_problem(sandbox, lines, keys):
    path = write(sandbox.home / ".codex/config.toml", f"[mcp_servers.notes]\n{lines}\n")
    problem = f"it has both {keys}, so Codex rejects the whole file"
    checked = sandbox.run("check", "--config", path)
    assert checked.returncode == 1 and f'server "notes": {problem}' in checked.stdout
    assert f"left alone: notes: {problem}" in sandbox.run("adopt", path).stdout


def test_another_clients_entry_with_a_command_and_a_url_is_skipped_with_both_named(sandbox):
    entry = {"command": "sh", "url": "https://a.example"}
    path = write(sandbox.home / "mcp.json", json.dumps({"mcpServers": {"notes": entry}}))
    assert 'it has "url" beside "command"' in sandbox.run("check", "--config", path).stdout


@pytest.mark.parametrize(
    "command", ["check --config", "adopt", "service systemd --config", "service launchd --config"]
)
@pytest.mark.parametrize("text", ['{"mcpServers": {"s": {"command": "sh"}}}', "{"])
def test_control_characters_in_a_path_are_printed_as_escapes(sandbox, command, text):
    result = sandbox.run(*command.split(), write(sandbox.home / ODD / "mcp.json", text))
    assert is_plain(result) and ODD_SHOWN in result.stdout + result.stderr
    assert "internal error" not in result.stderr


def test_a_suggested_command_names_an_odd_path_as_a_shell_reads_it(sandbox, monkeypatch):
    path = write(sandbox.home / ODD / "config.toml", '[mcp_servers.s]\ncommand = "sh"\n')
    monkeypatch.setenv("CODEX_HOME", os.path.dirname(path))
    result = sandbox.run("check")
    word = result.stdout.partition("mcptop check --config ")[2]
    read = subprocess.run(["bash", "-c", f"printf %s {word}"], capture_output=True).stdout
    assert is_plain(result) and read == os.fsencode(path)


def test_qwens_files_are_found_in_a_moved_home(sandbox, monkeypatch):
    servers = json.dumps({"mcpServers": {"s": {"command": "sh"}}})
    names = ("settings.json", "extensions/a/qwen-extension.json")
    paths = [write(sandbox.home / "moved" / name, servers) for name in names]
    monkeypatch.setenv("QWEN_HOME", "~/moved")
    listed = sandbox.run("check").stdout
    assert all(path in listed for path in paths)
    assert "(Qwen Code)" in sandbox.run("check", "--config", paths[0]).stdout


@pytest.mark.parametrize("ending", ["terminate", "kill"])
def test_the_past_can_be_read_from_a_read_only_state_folder(sandbox, ending):
    # Root writes wherever it likes, until it gives up that capability.
    as_user = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    if as_user and not shutil.which("setpriv"):
        pytest.skip("root needs setpriv to be kept out of a folder")
    sandbox.write_config([server_entry("s", "--say", "good morning")])
    supervisor = sandbox.serve()
    ready(sandbox, "s")
    until(lambda: sandbox.logs("s") and sandbox.events("s"))
    sandbox.run("history")
    getattr(supervisor, ending)()
    supervisor.wait(60)
    until(lambda: not sandbox.descendants(), "everything to have gone")
    for file in sandbox.state.glob("*.db*"):
        file.chmod(0o400)
    sandbox.state.chmod(0o500)
    sandbox.cleanup.callback(sandbox.state.chmod, 0o700)

    def run(*argv):
        return subprocess.run([*as_user, *argv], capture_output=True, text=True, timeout=90)

    assert run("touch", sandbox.state / "new").returncode == 1
    assert "ready     s #1" in run(*mcptop_argv("events")).stdout
    assert "| `s` |" in run(*mcptop_argv("report")).stdout
    logs = run(*mcptop_argv("logs", "s"))
    assert logs.returncode == 0 and (ending == "kill" or "good morning" in logs.stdout)
