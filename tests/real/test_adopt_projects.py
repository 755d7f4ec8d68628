"""Real Claude Code runs a project's and a plugin's servers through mcptop, as it would without."""

import json
import shutil

import pytest

from tests.cli.test_launcher import Installation
from tests.real.hosts import ClaudeCode
from tests.real.test_adopt import run
from tests.support.fixtures import mcptop_argv
from tests.support.project import commit, decide, define, entry, git, write_json

pytestmark = [pytest.mark.real, pytest.mark.linux]

REFERENCES = "${SET} ${UNSET} ${UNSET:-d} ${EMPTY:-d} $SET ~ ${OWN} ${CLAUDE_PROJECT_DIR:-.}"


@pytest.fixture
def claude(sandbox, namespace):
    claude = ClaudeCode(sandbox, namespace)
    claude.configure({})
    claude.allowed = "mcp__db"
    claude.terminal = {"SET": "set", "EMPTY": ""}
    (claude.project / ".gitignore").write_text("settings.local.json\n")
    return claude


def ask_db(claude):
    """Returns what the server `db` says of itself in a new session, and whether mcptop runs it."""
    claude.start()
    claude.tools()
    (result,) = json.loads(claude.use("db", "whoami", env=["OWN", "OLD"]))["content"][:1]
    seen = json.loads(result["content"][0]["text"])
    claude.kill()
    is_supervised = "MCPTOP_GENERATION" in seen["env_names"]
    return {key: seen[key] for key in ("name", "cwd", "env")}, is_supervised


def test_a_projects_server_is_supervised_and_follows_each_checkouts_file(sandbox, claude):
    main, worktree = claude.project, sandbox.path / "worktree"
    define(main, db=entry(REFERENCES, env={"OWN": REFERENCES, "OLD": "1"}))
    decide(main, approved=["db"])
    commit(main)
    git(main, "worktree", "add", worktree)
    bare, is_supervised = ask_db(claude)
    assert not is_supervised

    assert "1 server now behind mcptop" in run(claude, *mcptop_argv("adopt", "--yes"))
    assert git(main, "status", "--porcelain") == git(worktree, "status", "--porcelain") == ""
    assert ask_db(claude) == (bare, True)
    # The manual tells users that this notice is harmless.
    listing = run(claude, claude.program, "mcp", "list")
    assert "Conflicting scopes" in listing and "Connected" in listing

    define(worktree, db=entry("changed", env={"OWN": "${SET}"}))
    claude.project = worktree
    changed = {"name": "changed", "cwd": str(worktree), "env": {"OWN": "set", "OLD": None}}
    assert ask_db(claude) == (changed, True)


def test_a_server_that_has_gone_or_lacks_approval_does_not_run(sandbox, claude):
    def leaving_a_mark(name):
        command, args = entry(name).values()
        script = f'touch {sandbox.path}/ran-{name} && exec "$@"'
        return {"command": "sh", "args": ["-c", script, "-", command, *args]}

    names = ("good", "gone", "revoked", "disabled", "never")
    servers = {name: leaving_a_mark(name) for name in names}
    define(claude.project, **servers)
    decide(claude.project, approved=names[:-1])
    said = run(claude, *mcptop_argv("adopt", "--yes"))
    assert "4 servers now behind mcptop" in said
    assert f"left alone: never in {claude.project}: you have not approved it" in said

    del servers["gone"]
    define(claude.project, **servers)
    decide(claude.project, approved=["good", "gone", "disabled"], disabled=["disabled"])
    health = claude.health()
    assert [file.name for file in sandbox.path.glob("ran-*")] == ["ran-good"]
    assert "Connected" in health["good"]
    assert "no valid .mcp.json of this checkout defines it" in health["gone"]


def test_a_projects_server_still_follows_its_file_after_an_uninstall(sandbox, claude):
    define(claude.project, db=entry("old"))
    decide(claude.project, approved=["db"])
    installed = Installation(sandbox, "venv")
    assert "1 server now behind mcptop" in installed.adopt()
    shutil.rmtree(installed.folder)

    define(claude.project, db=entry("new", env={"OWN": "${SET}"}))
    seen, is_supervised = ask_db(claude)
    assert (seen["name"], seen["env"]["OWN"], is_supervised) == ("new", "set", False)
    # Without mcptop, a killed host's servers may stay.
    sandbox.end_descendants()


def test_a_plugins_server_is_supervised_and_works_after_an_update(sandbox, claude):
    def publish(version):
        write_json(shop / "p/.claude-plugin/plugin.json", {"name": "p", "version": version})
        write_json(shop / "p/.mcp.json", {"db": entry("${CLAUDE_PLUGIN_ROOT}")})
        commit(shop)

    def plugin_command(*arguments):
        run(claude, claude.program, "plugin", *arguments)

    def ask_plugin():
        seen, is_supervised = ask_db(claude)
        return seen["name"].removeprefix(f"{cache}/"), is_supervised

    shop, url = sandbox.path / "shop", "https://localhost/shop.git"
    cache = sandbox.home / ".claude/plugins/cache/shop/p"
    (sandbox.home / ".gitconfig").write_text(f'[url "file://{shop}"]\ninsteadOf = {url}\n')
    listing = {"name": "shop", "owner": {"name": "-"}, "plugins": [{"name": "p", "source": "./p"}]}
    write_json(shop / ".claude-plugin/marketplace.json", listing)
    publish("1.0.0")
    plugin_command("marketplace", "add", url)
    plugin_command("install", "p@shop")
    claude.allowed, claude.tool_name = "mcp__plugin_p_db", "mcp__plugin_p_{server}__{tool}"
    assert "1 server now behind mcptop" in run(claude, *mcptop_argv("adopt", "--yes"))
    assert ask_plugin() == ("1.0.0", True)

    publish("2.0.0")
    plugin_command("marketplace", "update", "shop")
    plugin_command("update", "p@shop")
    assert ask_plugin() == ("2.0.0", False)
    shutil.rmtree(cache / "1.0.0")
    assert "cannot be found" not in run(claude, *mcptop_argv("restore", "--yes"))
    sandbox.end_descendants()
