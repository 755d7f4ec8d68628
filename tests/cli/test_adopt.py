import json
import os
import shutil
import subprocess
import sys

import pytest
import tomli
import tomlkit
from mcp import Client, StdioServerParameters

from mcptop.cli.errors import CommandError
from mcptop.cli.setup import installation
from tests.config.clients import BY_NAME, CLIENTS, SECRET
from tests.support.fixtures import server_argv


def test_every_own_file_is_adopted_only_with_yes_and_restored_to_the_byte(sandbox):
    files = [client.write(sandbox.home) for client in CLIENTS if client.name != "mcplex"]
    project = sandbox.path / ".mcp.json"
    project.write_text(BY_NAME["Cursor"].text)

    def contents():
        return [file.read_bytes() for file in files]

    def run(*arguments):
        result = sandbox.run(*arguments)
        assert (result.returncode, result.stderr) == (0, "")
        assert SECRET not in result.stdout
        return result.stdout

    originals = contents()
    diff = run("adopt")
    assert '- command = "npx"\n- args = ["-y", "mail-mcp"]\n+ command = "/' in diff
    assert "left alone: docs: remote server" in diff
    assert "To adopt 18 servers, run: mcptop adopt --yes" in diff
    assert "`mcptop set NAME lazy false`" in diff
    assert "only when named: mcptop adopt .mcp.json" in diff
    assert contents() == originals
    assert not sandbox.state.exists()

    run("adopt", "--yes")
    adopted = contents()
    assert all(b'"run", "--name", "mail"' in data for data in adopted)
    assert project.read_text() == BY_NAME["Cursor"].text
    assert "Nothing to adopt" in run("adopt", "--yes")
    run("restore")
    assert contents() == adopted
    run("restore", "--yes")
    assert contents() == originals


def test_the_diff_shows_no_secret_and_no_env_value(sandbox):
    args = ["--token", "swordfish", "pg://ann:hunter2@db", "eu-north-9", "\x1b[2J"]
    entry = {"command": "x", "args": args, "env": {"REGION": "eu-north-9", "N": "seven"}}
    (sandbox.path / "a.json").write_text(json.dumps({"mcpServers": {"s": entry}}))
    for command in (("adopt",), ("adopt", "--yes"), ("restore",)):
        diff = sandbox.run(*command, "a.json").stdout
        assert "pg://ann:***@db" in diff
        assert not any(word in diff for word in ("swordfish", "eu-north-9", "seven", "\x1b"))


def test_a_broken_file_is_reported_and_the_others_are_still_adopted(sandbox):
    BY_NAME["Codex"].write(sandbox.home, b"[mcp_servers.a\n")
    cursor = BY_NAME["Cursor"].write(sandbox.home)
    result = sandbox.run("adopt", "--yes")
    assert result.returncode == 2
    assert "config.toml:1: not valid TOML" in result.stderr
    assert '"run"' in cursor.read_text()


def test_an_installation_that_will_vanish_is_refused(sandbox, monkeypatch):
    cache = sandbox.path / "uv"
    cache.mkdir()
    (cache / "CACHEDIR.TAG").touch()
    scratch_file = str(sandbox.home / "a.json")
    for prefix, file in [
        (cache / "archive-v0/x", scratch_file),
        (sandbox.home / ".cache/pipx/x", scratch_file),
        (sandbox.path / "venv", "/home/ann/a.json"),
    ]:
        monkeypatch.setattr(sys, "prefix", str(prefix))
        with pytest.raises(CommandError, match="throw-away"):
            installation.require_permanent_install(file)
    monkeypatch.setattr(sys, "prefix", str(cache))
    installation.require_permanent_install(scratch_file)


async def test_adopted_entries_work_under_a_minimal_path_and_are_supervised(sandbox):
    command, *args = server_argv()
    codex, claude = BY_NAME["Codex"], BY_NAME["Claude Code"]
    entry = {"command": command, "args": args}
    files = [
        codex.write(sandbox.home, tomlkit.dumps({"mcp_servers": {"one": entry}}).encode()),
        claude.write(sandbox.home, json.dumps({"mcpServers": {"two": entry}}).encode()),
    ]
    originals = [file.read_bytes() for file in files]
    assert sandbox.run("adopt", "--yes").returncode == 0
    entries = tomli.loads(files[0].read_text())["mcp_servers"]
    entries |= json.loads(files[1].read_text())["mcpServers"]

    for name, adopted in entries.items():
        # The SDK passes on HOME and a few others, but not MCPTOP_HOME.
        launch = StdioServerParameters(**adopted, env={"PATH": os.defpath})
        async with Client(launch) as client:
            assert "echo" in [tool.name for tool in (await client.list_tools()).tools]
            assert sandbox.server(name).state == "running"

    assert sandbox.run("restore", "--yes").returncode == 0
    assert [file.read_bytes() for file in files] == originals


def test_restore_finds_files_that_were_adopted_by_name_and_names_those_it_cannot(sandbox):
    text = '{"mcpServers": {"s": {"command": "x"}}}'
    names = ("named/any.json", "opened/.mcp.json", "unknown/old.json", "moved/a.json")
    named, opened, unknown, moved = files = [sandbox.path / name for name in names]
    for file in files:
        file.parent.mkdir()
        file.write_text(text)
    assert sandbox.run("adopt", "--yes", *names).returncode == 0
    # The first release noted no path.
    for note in sandbox.state.glob("backups/*/path"):
        if note.read_text().endswith((str(opened), str(unknown))):
            note.unlink()
    (sandbox.home / ".claude.json").write_text(json.dumps({"projects": {str(opened.parent): {}}}))
    moved.unlink()

    result = sandbox.run("restore", "--yes", cwd=sandbox.home)

    assert (result.returncode, named.read_text(), opened.read_text()) == (0, text, text)
    lost = {line.split()[0] for line in result.stdout.splitlines() if "cannot be found" in line}
    assert lost == {"old.json", str(moved)}


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_a_file_that_git_tracks_gets_a_warning_before_it_is_written(sandbox):
    for name in ("tracked.json", "private.json"):
        (sandbox.path / name).write_text('{"mcpServers": {"s": {"command": "x"}}}')
    for command in (["init", "--quiet"], ["add", "tracked.json"]):
        env = {"PATH": os.environ["PATH"]}
        subprocess.run(["git", *command], cwd=sandbox.path, env=env, check=True)
    (sandbox.home / "link.json").symlink_to(sandbox.path / "tracked.json")
    assert "git tracks" not in sandbox.run("adopt", "private.json").stdout
    assert "git tracks" in sandbox.run("adopt", "~/link.json").stdout
    said = sandbox.run("adopt", "--yes", "tracked.json").stdout
    assert said.index("git tracks") < said.index("Written")
