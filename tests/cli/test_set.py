import json
import stat
from subprocess import DEVNULL

from mcptop.config.loader import load
from tests.support.fixtures import mcptop_argv, server_entry
from tests.support.supervised import wrapped


def test_it_creates_the_config_and_warns_only_of_a_name_that_it_has_not_seen(sandbox):
    (sandbox.path / ".mcp.json").write_text(json.dumps({"mcpServers": {"mail": {"command": "x"}}}))
    supervisor = sandbox.serve()
    client = wrapped(sandbox, name="notes").open()
    client.close()
    client.process.wait(30)
    supervisor.terminate()
    supervisor.wait(30)
    for name, warning in (("mail", ""), ("notes", ""), ("mial", 'Did you mean "mail"?')):
        done = sandbox.run("set", name, "lazy", "false")
        assert done.returncode == 0 and "No supervisor is running" in done.stdout
        assert warning in done.stderr and bool(warning) == bool(done.stderr)
        assert load(str(sandbox.config)).wrapped_policy(name).lazy is False
    assert stat.S_IMODE(sandbox.config.stat().st_mode) == 0o600


def test_it_edits_the_running_supervisors_config_and_has_applied_it_on_return(sandbox):
    real = sandbox.write_config([server_entry("mail")]).replace(sandbox.path / "real.toml")
    real.chmod(0o640)
    (link := sandbox.path / "link.toml").symlink_to(real)
    sandbox.serve("--config", link)
    sandbox.server_in("mail", "running")
    done = sandbox.run("set", "mail", "enabled", "false")
    assert (done.returncode, done.stderr, done.stdout.splitlines()[-1]) == (0, "", "Applied.")
    assert sandbox.server("mail").state == "disabled"
    assert link.is_symlink() and stat.S_IMODE(real.stat().st_mode) == 0o640
    assert not sandbox.config.exists()
    elsewhere = sandbox.run("set", "mail", "enabled", "true", "--config", "other.toml")
    assert "Not applied: the running supervisor reads" in elsewhere.stdout


def test_a_file_that_it_refuses_is_left_as_it_was(sandbox):
    for name, text, cause in (
        ("mcp.json", '{"mcpServers": {"mail": {"command": "x"}}}', "Run `mcptop adopt` on it"),
        ("codex.toml", '[mcp_servers.mail]\ncommand = "x"', "is a client's file"),
        ("broken.toml", "[defaults]\nshar = true", 'broken.toml:2: [defaults]: unknown key "shar"'),
    ):
        (file := sandbox.path / name).write_text(text)
        done = sandbox.run("set", "mail", "lazy", "false", "--config", file)
        assert (done.returncode, cause in done.stderr, file.read_text()) == (2, True, text), done


def test_several_at_once_lose_no_key(sandbox):
    names = ["a", "b", "c", "d"]
    quiet = {"stdout": DEVNULL, "stderr": DEVNULL}
    setters = [sandbox.spawn(mcptop_argv("set", n, "pool", "project"), **quiet) for n in names]
    assert [setter.wait(60) for setter in setters] == [0] * len(names)
    assert sorted(load(str(sandbox.config)).policies) == names


def test_the_name_defaults_sets_a_key_for_all_servers(sandbox):
    sandbox.write_config([server_entry("mail")])
    sandbox.serve()
    done = sandbox.run("set", "defaults", "enabled", "false")
    assert (done.returncode, done.stderr, done.stdout.splitlines()[-1]) == (0, "", "Applied.")
    assert sandbox.server("mail").state == "disabled"
    assert load(str(sandbox.config)).policies == {}


def test_a_server_named_defaults_keeps_its_name(sandbox):
    sandbox.write_config([server_entry("defaults"), server_entry("mail")])
    assert 'the server named "defaults"' in sandbox.run("set", "defaults", "share", "false").stdout
    assert [spec.policy.share for spec in load(str(sandbox.config)).servers] == [False, True]


def test_a_key_for_a_mistyped_name_is_not_called_applied_and_can_be_removed(sandbox):
    sandbox.write_config([server_entry("mail", max_crashes=9)], policy={"mail": {"max_crashes": 8}})
    sandbox.serve()
    said = sandbox.run("set", "mial", "stateless", "true").stdout
    assert "Applied" not in said and "`mcptop set mial stateless unset` removes it" in said
    checked = sandbox.run("check").stdout
    assert "policy of mail: max_crashes = 9\npolicy of mial: stateless = true" in checked
    for name, key in (("mial", "stateless"), ("mail", "max_crashes")):
        assert sandbox.run("set", name, key, "unset").stdout.endswith("Applied.\n")
    assert "policy of" not in sandbox.run("check").stdout
    assert sandbox.server("mail").breaker.max_crashes == 5
    again = sandbox.run("set", "mial", "stateless", "unset")
    assert (again.returncode, "mial has no stateless" in again.stderr) == (1, True)


def test_a_key_that_shares_its_line_is_not_removed_with_its_neighbours(sandbox):
    text = "[policy]\nmail = { lazy = false, enabled = false }\n"
    (file := sandbox.path / "inline.toml").write_text(text)
    done = sandbox.run("set", "mail", "lazy", "unset", "--config", file)
    assert (done.returncode, "by hand" in done.stderr, file.read_text()) == (2, True, text)


def test_the_help_of_kill_and_reap_says_that_they_end_what_was_left_running(sandbox):
    for command in ("kill", "reap"):
        assert "left running" in " ".join(sandbox.run(command, "--help").stdout.split())


def test_the_name_of_a_package_is_known_from_a_server_that_is_named_after_its_url(sandbox):
    sandbox.serve()
    wrapped(sandbox, name="mcp-remote@example.com-notes").open()
    done = sandbox.run("set", "mcp-remote", "enabled", "false")
    assert (done.stderr, done.stdout.splitlines()[-1]) == ("", "Applied.")
    sandbox.server_in("mcp-remote@example.com-notes", "disabled")
