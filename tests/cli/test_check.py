import contextlib
import json
import os
import pty
import signal
import subprocess

import pytest

from tests.support.fixtures import (
    chain_argv,
    entry,
    mcptop_argv,
    records,
    server_argv,
    server_entry,
)
from tests.support.waiting import until


def test_a_missing_on_alert_program_is_a_warning_in_both_forms(sandbox):
    sandbox.write_config([], supervisor={"on_alert": ["no-such-program"]})
    [warning] = json.loads(sandbox.run("check", "--json").stdout)["warnings"]
    assert '"no-such-program" not found' in warning
    assert f"! {warning}" in sandbox.run("check").stdout


def test_a_policy_for_the_name_defaults_is_a_warning_unless_a_server_has_that_name(sandbox):
    for name, warnings in (("mail", 1), ("defaults", 0)):
        sandbox.write_config([server_entry(name)], policy={"defaults": {"max_crashes": 7}})
        assert sandbox.run("check").stdout.count("! [policy.defaults] applies only") == warnings


def test_servers_are_listed_with_no_secret_and_no_env_value(sandbox, monkeypatch):
    monkeypatch.setenv("MAIL_KEY", "opensesame")
    args = ["--token", "swordfish", "--pin=${MAIL_KEY}", "[bold]"]
    mail = {"name": "mail", "command": "sh", "args": args, "env": {"REGION": "eu-north-9"}}
    off = {"name": "off", "command": "${NOT_SET_HERE}", "enabled": False}
    sandbox.write_config([mail, off, {"name": "docs", "url": "https://docs.example"}])

    text, as_json = sandbox.run("check"), sandbox.run("check", "--json")
    assert (text.returncode, as_json.returncode) == (0, 0)
    report = json.loads(as_json.stdout)
    assert report["version"] == 1
    assert report["servers"][0] == {
        "name": "mail",
        "command": "sh",
        "args": ["--token", "***", "--pin=***", "[bold]"],
        "env": ["REGION"],
        "enabled": True,
        **dict.fromkeys(("cwd", "problem", "warning")),
    }
    assert report["skipped"] == [{"name": "docs", "reason": "remote server: no process to run"}]
    assert all(word in text.stdout for word in ("[bold]", "REGION", "disabled", "docs: skipped"))
    assert not any(word in text.stdout for word in ("opensesame", "swordfish", "eu-north-9"))


def test_a_missing_command_warns_and_an_unset_variable_fails(sandbox):
    sandbox.write_config([{"name": "a", "command": "no-such-program"}])
    result = sandbox.run("check")
    assert result.returncode == 0
    assert (
        'config.toml:1: server "a": command "no-such-program" not found in PATH. ' in result.stdout
    )
    sandbox.write_config([{"name": "a", "command": "${NOT_SET_HERE}"}])
    result = sandbox.run("check")
    assert result.returncode == 1
    assert "NOT_SET_HERE is not set" in result.stdout


def test_only_a_config_that_was_named_has_to_exist(sandbox):
    assert sandbox.run("check").returncode == 0
    result = sandbox.run("check", "--config", "none.toml")
    assert (result.returncode, result.stderr) == (
        2,
        "mcptop: none.toml: no such file. Check the path.\n",
    )


def test_a_probe_starts_each_server_once_and_leaves_nothing(sandbox, backend, monkeypatch):
    monkeypatch.setenv("INHERITED_TOKEN", "swordfish")
    log = sandbox.path / "log"
    stubborn = server_argv("--log", log, "--on-eof", "ignore", "--ignore-term", "--banner", "hi")
    crash = ("--exit-at-start", "--traceback", "--reason", "ValueError: eu-north-9 swordfish")
    sandbox.write_config(
        [
            entry("chain", chain_argv(stubborn), stop_timeout=0.5),
            server_entry("modern", "--era", "modern", "--log", log),
            server_entry("legacy", "--era", "legacy", "--die-on-discover", "--log", log),
            server_entry("crash", *crash, "--log", log, env={"REGION": "eu-north-9"}),
            server_entry("mute", "--never-answer", start_timeout=0.5),
            server_entry("alien", "--revision", "1999-01-01"),
            server_entry("off", "--log", log, enabled=False),
            {"name": "missing", "command": "no-such-program"},
        ]
    )
    result = sandbox.run("check", "--probe", "--json")
    assert sandbox.descendants() == []
    assert (result.returncode, result.stderr) == (1, "")
    probes = {server["name"]: server["probe"] for server in json.loads(result.stdout)["servers"]}
    assert len(records(log, "start")) == 4
    assert (probes["chain"]["ready"], probes["chain"]["processes"]) == (True, 3)
    assert probes["chain"]["memory"] > probes["legacy"]["memory"] > 0
    assert probes["modern"]["protocol"] == "2026-07-28"
    assert probes["legacy"]["protocol"] == "2025-11-25"
    assert "echo" in probes["modern"]["tools"]
    assert probes["crash"]["reason"] == "exit 1: ValueError: *** ***"
    assert probes["mute"]["reason"] == "no answer within 500 ms (start_timeout)"
    assert "1999-01-01" in probes["alien"]["reason"]
    assert "not found in PATH" in probes["missing"]["reason"]
    assert probes["off"] is None


def test_a_probe_shows_progress_on_a_terminal_and_then_a_table(sandbox, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    gate = sandbox.path / "gate"
    sandbox.write_config([server_entry("slow", "--wait-for", gate)])
    screen, terminal = pty.openpty()
    sandbox.cleanup.callback(os.close, screen)
    check = sandbox.spawn(mcptop_argv("check", "--probe"), stdout=subprocess.PIPE, stderr=terminal)
    sandbox.cleanup.callback(os.close, terminal)
    shown = b""
    while b"slow: starting" not in shown:
        shown += os.read(screen, 4096)
    gate.touch()
    os.set_blocking(screen, False)

    def has_exited():
        with contextlib.suppress(BlockingIOError):
            os.read(screen, 65536)
        return check.poll() is not None

    until(has_exited, "the probe to end")
    header, row = check.stdout.read().decode().splitlines()[2:4]
    assert header.split() == ["SERVER", "STATE", "START", "PROTOCOL", "TOOLS", "PROCS", "MEM"]
    assert (check.returncode, row.split()[:2]) == (0, ["slow", "ready"])


@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGKILL], ids=["INT", "KILL"])
def test_an_interrupted_probe_leaves_nothing(sandbox, signum):
    log = sandbox.path / "log"
    flags = ("--never-answer", "--on-eof", "ignore", "--ignore-term", "--log", log)
    sandbox.write_config([server_entry("mute", *flags, stop_timeout=0.5)])
    check = sandbox.spawn(
        mcptop_argv("check", "--probe"),
        stderr=subprocess.PIPE,
        # A suite started in the background has SIGINT ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    until(lambda: records(log, "received"), "the handshake to be sent")
    check.send_signal(signum)
    assert check.communicate()[1] == b""
    until(lambda: not sandbox.descendants(), "the keeper to end the server")


def test_a_server_gets_its_configs_text_as_utf_8_in_an_ascii_locale(sandbox):
    seen = sandbox.path / "seen"
    argv = ["sh", "-c", f'printf %s "$0$WHO" >{seen}; exec "$@"', "Zürich", *server_argv()]
    sandbox.write_config([entry("s", argv, env={"WHO": "東京"})])
    env = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = sandbox.run("check", "--probe", env=env)
    assert done.returncode == 0, done.stderr
    assert seen.read_bytes() == "Zürich東京".encode()
