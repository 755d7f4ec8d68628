"""`adopt` covers a project's servers by private overrides, and plugins' servers in place."""

import json
import sys

import pytest

from mcptop.cli.errors import CommandError
from mcptop.cli.setup import trial
from mcptop.config.adopt.removed import removed_servers
from tests.support.project import commit, decide, define, entry, write_json


@pytest.fixture
def project(sandbox):
    project = sandbox.path / "project"
    define(project, db=entry("team", timeout=5000))
    decide(project, approved=["db"])
    projects = {str(project): {"hasTrustDialogAccepted": True}}
    write_json(sandbox.home / ".claude.json", {"projects": projects})
    return project


def private_servers(sandbox, project):
    data = json.loads((sandbox.home / ".claude.json").read_text())
    return data["projects"][str(project)].get("mcpServers")


def launch(sandbox, project):
    override = private_servers(sandbox, project)["db"]
    return sandbox.wire([override["command"], *override["args"]], cwd=project)


def test_an_override_runs_only_what_claude_code_would_run(sandbox, project):
    def refusal():
        return launch(sandbox, project).initialize()["error"]["message"]

    def name():
        client = launch(sandbox, project).open()
        seen = client.whoami()
        client.close()
        return seen["name"]

    sandbox.run("adopt", "--yes")
    assert private_servers(sandbox, project)["db"]["timeout"] == 5000
    assert name() == "team"

    settings, denied = sandbox.home / ".claude/settings.json", entry("denied")
    define(project, db=denied)
    rule = {"serverCommand": [denied["command"], *denied["args"]]}
    write_json(settings, {"deniedMcpServers": [rule]})
    assert "deniedMcpServers" in refusal()
    define(project, db={"type": "http", "url": "http://127.0.0.1:9"})
    assert "claude mcp remove -s local db" in refusal()

    define(project, db=entry("team"))
    user_file = sandbox.home / ".claude.json"
    data = json.loads(user_file.read_text())
    data["projects"][str(project)]["hasTrustDialogAccepted"] = False
    write_json(user_file, data)
    assert "you have not approved it" in refusal()
    write_json(user_file, data | {"mcpServers": {"db": entry("user")}})
    assert name() == "user"


def test_adopt_removes_the_override_of_a_server_that_has_gone(sandbox, project):
    before = (sandbox.home / ".claude.json").read_bytes()
    sandbox.run("adopt", "--yes")
    define(project)
    assert sandbox.run("adopt").stdout.endswith("1 override would be removed with --yes.\n")
    said = sandbox.run("adopt", "--yes").stdout
    assert said.endswith("1 override removed.\n") and "now behind mcptop" not in said
    assert (sandbox.home / ".claude.json").read_bytes() == before


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        (".mcp.json", '{\n<<<<<<< HEAD\n"mcpServers": {}', "has a merge conflict at line 2"),
        (".claude/settings.local.json", "", "is not valid JSON at line 1"),
    ],
)
def test_an_override_outlasts_an_error_in_a_projects_file(sandbox, project, file, text, cause):
    assert "Conflicting scopes" in sandbox.run("adopt", "--yes").stdout
    before, whole = private_servers(sandbox, project), (project / file).read_text()
    (project / file).write_text(text)

    said = sandbox.run("adopt", "--yes").stdout
    assert private_servers(sandbox, project) == before
    assert f"{project / file} {cause}" in said and "Its override is kept" in said
    error = launch(sandbox, project).initialize()["error"]
    assert (error["code"], error["data"]) == (-31000, {"source": "mcptop"})
    refusal = error["message"]
    assert f"{project / file} {cause}" in refusal and "claude mcp remove" not in refusal
    assert not removed_servers()

    (project / file).write_text(whole)
    assert launch(sandbox, project).open().whoami()["name"] == "team"


def test_restart_says_that_a_changed_entry_needs_a_new_session(sandbox, project):
    sandbox.run("adopt", "--yes")
    client = launch(sandbox, project).open()
    define(project, db=entry("changed"))
    assert "edit its entry, open a new client session" in sandbox.run("restart", "db").stdout
    assert client.whoami()["name"] == "team"
    assert launch(sandbox, project).open().whoami()["name"] == "changed"


@pytest.mark.parametrize("command", ["adopt", "restore"])
def test_a_servers_name_is_told_from_a_file(sandbox, project, command):
    done = sandbox.run(command, "db", "--yes")
    assert done.returncode == 2 and private_servers(sandbox, project) is None
    assert f'"db" is a server in {project}/.mcp.json, but {command} takes files' in done.stderr


def test_a_plugin_is_adopted_only_if_it_is_fetched_and_has_no_hooks_or_twin(sandbox):
    plugins = sandbox.home / ".claude/plugins"
    names = ("plain@far", "hooked@far", "twin@far", "local@near")
    roots = {name: plugins.joinpath("cache", *name.split("@")[::-1], "1") for name in names}
    for name, root in roots.items():
        write_json(root / ".mcp.json", {name.partition("@")[0]: entry(name)})
        commit(root)
    write_json(roots["hooked@far"] / "hooks/hooks.json", {"hooks": {}})
    write_json(sandbox.home / ".claude.json", {"mcpServers": {"mine": entry("twin@far")}})
    installs = {name: [{"installPath": str(root)}] for name, root in roots.items()}
    write_json(plugins / "installed_plugins.json", {"plugins": installs})
    sources = {"far": {"source": {"source": "github"}}, "near": {"source": {"source": "directory"}}}
    write_json(plugins / "known_marketplaces.json", sources)

    def contents():
        return {name: (root / ".mcp.json").read_bytes() for name, root in roots.items()}

    before = contents()
    said = sandbox.run("adopt", "--yes").stdout
    assert [name for name in names if contents()[name] != before[name]] == ["plain@far"]
    assert "left alone: hooked, local: its plugin has hooks" in said
    assert "git tracks" not in said
    sandbox.run("restore", "--yes")
    assert contents() == before


def test_adopt_writes_nothing_if_a_wrapped_server_does_not_work(sandbox, project):
    before = (sandbox.home / ".claude.json").read_bytes()
    broken = sandbox.path / "mcptop"
    broken.write_text("#!/bin/sh\necho 'no such library' >&2\n")
    broken.chmod(0o755)
    as_broken = f"import sys, mcptop.__main__ as m; sys.argv[0] = '{broken}'; sys.exit(m.main())"
    with open(sandbox.path / "said", "w") as said:
        process = sandbox.spawn([sys.executable, "-c", as_broken, "adopt", "--yes"], stderr=said)
    assert process.wait() == 1
    assert "Its last message was: no such library" in (sandbox.path / "said").read_text()
    assert (sandbox.home / ".claude.json").read_bytes() == before
    assert not (sandbox.home / ".local").exists()


def test_the_trial_fails_if_the_server_answers_only_without_mcptop(sandbox):
    with pytest.raises(CommandError, match="ran without a supervisor"):
        trial.require_working([str(sandbox.path / "gone/mcptop")])
