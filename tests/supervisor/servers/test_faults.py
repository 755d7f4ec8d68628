"""Servers that crash, hang, flood or leak: each is bounded, and the reason is told."""

import json
import resource
import signal
import subprocess
import sys
import time

import psutil
import pytest

from mcptop.control import messages
from tests.support.fixtures import chain_argv, entry, records, server_argv, server_entry
from tests.support.supervised import (
    TINY,
    connected,
    ended,
    generations,
    logged_pids,
    messages_of,
    others,
    ready,
    survivors,
    wrapped,
)
from tests.support.waiting import until

CAUSE = "RuntimeError: Client not created!"


def test_a_crash_loop_behind_a_wrapper_chain_ends_loudly(sandbox):
    log, alerts = sandbox.path / "log", sandbox.path / "alerts"
    flags = ("--exit-after-handshake", 0.1, "--reason", CAUSE, "--helper", "setsid", "--log", log)
    sandbox.write_config(
        [entry("telegram", chain_argv(server_argv(*flags, "--lock", sandbox.path / "lock")))],
        supervisor={"on_alert": ["sh", "-c", f"cat >> {alerts}"]},
    )
    supervisor = sandbox.serve()
    ended(sandbox, "telegram", 5)
    server = sandbox.server("telegram")
    assert (server.state, server.breaker.state, server.breaker.crashes) == ("tripped", "open", 5)
    assert server.breaker.reason == f"exit 1: {CAUSE}"
    assert len(records(log, "start")) == 5
    assert records(log, "locked-out") == []
    assert survivors(logged_pids(log)) == []
    assert f"ERROR telegram #5 tripped: stays off after 5 crashes: exit 1: {CAUSE}" in (
        sandbox.serve_log()
    )
    alert = json.loads(until(lambda: alerts.exists() and alerts.read_text()))
    assert (alert["kind"], alert["server"], alert["generation"]) == ("tripped", "telegram", 5)
    until(lambda: not others(sandbox, supervisor), "everything else to exit")


def test_an_on_alert_that_fails_is_itself_a_warning(sandbox):
    broken = server_entry("s", "--exit-at-start", max_crashes=1)
    sandbox.write_config([broken], supervisor={"on_alert": ["notify-sendd"]})
    assert "notify-sendd" in sandbox.run("check").stdout
    sandbox.serve()
    (warning,) = until(lambda: sandbox.status().supervisor.warnings)
    assert warning.startswith('on_alert: "notify-sendd" cannot be run')


def test_the_reason_is_the_last_line_and_the_traceback_is_kept(sandbox):
    sandbox.write_config([server_entry("s", "--traceback", "--reason", CAUSE, max_crashes=1)])
    sandbox.serve()
    assert ended(sandbox, "s").reason == f"exit 1: {CAUSE}"
    lines = sandbox.logs("s")
    assert len(lines) >= 200
    assert lines[0].startswith("Traceback")


def test_exit_zero_after_the_handshake_trips_the_breaker(sandbox):
    flags = ("--exit-after-handshake", "--exit-code", 0)
    sandbox.write_config([server_entry("s", *flags, max_crashes=3)])
    sandbox.serve()
    assert sandbox.server_in("s", "tripped").breaker.reason.startswith("exit 0")


def test_crashes_further_apart_than_the_window_trip_it_too(sandbox):
    flags = ("--exit-after-handshake", 0.3)
    sandbox.write_config([server_entry("s", *flags, max_crashes=3, crash_window=0.1)])
    sandbox.serve()
    assert len(sandbox.server_in("s", "tripped").generations) == 3


def test_exit_zero_after_a_stable_run_is_no_crash(sandbox):
    flags = ("--exit-after-handshake", 1, "--exit-code", 0)
    sandbox.write_config([server_entry("s", *flags, max_crashes=1, stable_after=0.01)])
    sandbox.serve()
    ready(sandbox, "s", after=1)
    assert ended(sandbox, "s").cause == "released"


def test_a_server_that_never_answers_times_out_and_a_slow_one_succeeds(sandbox):
    gate = sandbox.path / "gate"
    mute = server_entry("mute", "--never-answer", start_timeout=1, max_crashes=1)
    sandbox.write_config([mute, server_entry("slow", "--wait-for", gate)])
    sandbox.serve()
    generation = ended(sandbox, "mute")
    assert generation.reason == "no answer within start_timeout (1 s)"
    assert survivors([generation.pid]) == []
    assert sandbox.server("slow").state == "starting"
    gate.touch()
    assert ready(sandbox, "slow").number == 1


@pytest.mark.parametrize(("era", "protocol"), [("legacy", "2025-11-25"), ("modern", "2026-07-28")])
def test_readiness_is_one_process_in_either_era(sandbox, era, protocol):
    log = sandbox.path / "log"
    sandbox.write_config([server_entry("s", "--era", era, "--log", log)])
    sandbox.serve()
    assert ready(sandbox, "s").protocol == protocol
    assert len(records(log, "start")) == 1


@pytest.mark.parametrize("kind", ["flood", "endless-line"])
def test_a_flood_on_stderr_blocks_nothing_and_is_not_kept(sandbox, kind):
    supervisor = psutil.Process(sandbox.serve().pid)
    before = supervisor.memory_info().rss
    # Its host never reads stderr.
    client = wrapped(sandbox, "--stderr", kind, stderr=subprocess.PIPE).open()
    assert client.text("say", text="y" * 1000, times=30_000) == "said"
    lines = sandbox.logs("wrapped")
    assert 0 < len(lines) <= 1000
    assert max(map(len, lines)) <= 1000
    assert supervisor.memory_info().rss - before < 20 * 2**20


def test_hostile_stderr_is_shown_as_plain_text(sandbox):
    sandbox.write_config([server_entry("s", "--stderr", "hostile")])
    sandbox.serve()
    lines = until(lambda: ready(sandbox, "s") and sandbox.logs("s"))
    assert all(line.isprintable() for line in lines)
    assert any("\ufffd" in line for line in lines)


def test_a_banner_on_stdout_goes_to_the_log_and_not_to_the_client(sandbox):
    sandbox.serve()
    client = wrapped(sandbox, "--banner", 'Welcome!\n{"level": 30, "method": "GET"}').open()
    assert client.inbox == []
    assert sandbox.logs("wrapped")[0] == "Welcome!"
    (warning,) = messages_of(sandbox, "warning")
    assert "stdout" in warning and "Welcome!" in warning


def test_a_server_that_cannot_start_names_the_cause_and_the_others_run(sandbox):
    plain, orphan = sandbox.path / "plain", sandbox.path / "orphan"
    plain.write_text("#!/bin/sh\n")
    orphan.write_text("#!/no/such/python\n")
    foreign = sandbox.path / "foreign"
    foreign.write_bytes(b"\x7fELF" + bytes(99))
    bare = sandbox.path / "bare"
    bare.write_text(TINY)
    for file in (orphan, foreign, bare):
        file.chmod(0o755)
    expected = {
        "path": (
            'command "uvx" not found in PATH. Give its full path, or set env.PATH. '
            "PATH is /nowhere:/else"
        ),
        "mode": f'command "{plain}" is not executable',
        "interpreter": 'its #! interpreter "/no/such/python" is missing',
        "binary": "Exec format error",
        "folder": "is a folder",
        "cwd": 'cwd "/no/such/folder": No such file or directory',
        "variable": "NOT_SET_ANYWHERE",
    }
    servers = [
        entry("path", ["uvx"], env={"PATH": "/nowhere:/else"}),
        entry("mode", [plain]),
        entry("interpreter", [orphan]),
        entry("binary", [foreign]),
        entry("folder", [sandbox.path]),
        server_entry("cwd", cwd="/no/such/folder"),
        server_entry("variable", env={"A": "${NOT_SET_ANYWHERE}"}),
        server_entry("fine"),
        entry("bare", [bare, "/no/gate"]),
    ]
    sandbox.write_config(servers, defaults={"max_crashes": 1})
    sandbox.serve()
    for name, cause in expected.items():
        assert cause in sandbox.server_in(name, "tripped").breaker.reason
        assert cause in sandbox.logs(name)[-1]
    assert ready(sandbox, "fine").number == ready(sandbox, "bare").number == 1


@pytest.mark.parametrize(
    ("leak", "budget", "forecast"),
    [
        ("forks", {"max_processes": 30}, "forking: +"),
        ("fds", {"max_fds": 70}, "leaking fds: pipes +"),
        ("memory", {"max_memory": "140MB"}, "leaking memory: +"),
    ],
    ids=["forks", "fds", "memory"],
)
def test_a_leak_is_forecast_and_past_its_budget_is_a_crash(sandbox, leak, budget, forecast):
    flags = ("--leak", leak, "--leak-interval", 0.3, "--leak-steps", 100)
    sandbox.write_config([server_entry("s", *flags, max_crashes=1, **budget)])
    sandbox.serve()
    warning = until(lambda: sandbox.server("s").warnings, "a warning")[0]
    assert warning.startswith(forecast)
    assert f"{next(iter(budget))} in " in warning
    generation = ended(sandbox, "s")
    assert generation.cause == "crashed"
    assert f"over {next(iter(budget))}" in generation.reason


def test_a_budget_holds_while_nobody_looks(sandbox):
    flags = ("--leak", "forks", "--leak-interval", 0.05, "--leak-steps", 20)
    sandbox.write_config([server_entry("s", *flags, max_crashes=1, max_processes=5)])
    sandbox.serve()
    until(lambda: "over max_processes (5)" in sandbox.serve_log())


def test_fifty_servers_start_a_few_at_a_time_and_queueing_is_not_start_time(sandbox):
    argv = ["sh", "-c", f"sleep 0.4; {TINY}", "tiny", "/no/gate"]
    servers = [entry(f"s{number}", argv, start_timeout=4) for number in range(50)]
    sandbox.write_config(servers, supervisor={"max_starting": 4})
    sandbox.serve()
    until(lambda: len(messages_of(sandbox, "ready")) == 50, timeout=90)
    starting = most = 0
    for event in (events := sandbox.events()):
        starting += {"started": 1, "ready": -1}[event.kind]
        most = max(most, starting)
    assert most == 4
    assert events[-1].time - events[0].time > 4


def test_a_frozen_machine_causes_no_timeout(sandbox):
    gate = sandbox.path / "gate"
    sandbox.write_config([server_entry("s", "--wait-for", gate, start_timeout=4)])
    supervisor = sandbox.serve()
    supervisor.send_signal(signal.SIGSTOP)
    frozen = time.monotonic()
    until(lambda: time.monotonic() - frozen > 4.5, "start_timeout to pass")
    supervisor.send_signal(signal.SIGCONT)
    assert sandbox.server("s").state == "starting"
    gate.touch()
    assert ready(sandbox, "s").number == 1


JUMPING = """
import os, sys, time
from mcptop.__main__ import main
real, offset = time.time, sys.argv.pop(1)
time.time = lambda: real() + (float(os.readlink(offset)) if os.path.lexists(offset) else 0)
sys.exit(main())
"""


@pytest.mark.parametrize("jump", [86_400, -86_400])
def test_a_jump_of_the_wall_clock_changes_nothing(sandbox, jump):
    gate, offset = sandbox.path / "gate", sandbox.path / "offset"
    crasher = server_entry("crasher", "--exit-at-start", max_crashes=1, cooldown="1h")
    sandbox.write_config([server_entry("slow", "--wait-for", gate), crasher])
    sandbox.spawn([sys.executable, "-c", JUMPING, offset, "serve"])
    until(sandbox.supervisor_pid)
    sandbox.server_in("crasher", "tripped")
    older, _ = (wrapped(sandbox).open() for _ in range(2))
    pid = older.whoami()["pid"]
    offset.symlink_to(str(jump))
    assert abs(sandbox.status().time - time.time() - jump) < 60
    assert connected(sandbox, "crasher").initialize()["error"]["code"] == -31001
    gate.touch()
    assert ready(sandbox, "slow").number == 1
    assert older.whoami()["pid"] == pid


def test_hang_timeout_replaces_a_server_that_has_stopped_answering(sandbox):
    hung = server_entry("hung", "--hang-after-pings", 1, hang_timeout=1, stop_timeout=0.2)
    sandbox.write_config([hung, server_entry("deaf", "--ignore-pings", hang_timeout=0.5)])
    sandbox.serve()
    assert ended(sandbox, "hung").reason == "no answer within hang_timeout (1 s)"
    assert [g.state for g in generations(sandbox, "deaf")] == ["ready"]


def test_without_hang_timeout_it_is_only_shown_as_unresponsive(sandbox):
    sandbox.write_config([server_entry("s", "--hang-after-pings", 1, stop_timeout=0.2)])
    quick = (
        "from mcptop.supervisor.monitor import liveness as i\n"
        "i.PING_INTERVAL = i.UNRESPONSIVE_AFTER = 1"
    )
    sandbox.spawn([sys.executable, "-c", f"{quick}\n{JUMPING}", "/none", "serve"])
    until(sandbox.supervisor_pid)
    until(lambda: ready(sandbox, "s").unresponsive)
    assert "unresponsive" in sandbox.server("s").warnings[0]
    assert messages_of(sandbox, "crashed") == []


@pytest.mark.linux
def test_the_supervisors_own_lack_of_fds_is_no_crash(sandbox):
    sandbox.write_config([server_entry("s", max_crashes=1)])
    supervisor = psutil.Process(sandbox.serve().pid)
    sandbox.ask(messages.Pin(server="s"))
    limits = supervisor.rlimit(resource.RLIMIT_NOFILE)
    supervisor.rlimit(resource.RLIMIT_NOFILE, (supervisor.num_fds() + 3, limits[1]))
    assert "Too many open files" in sandbox.ask(messages.Unpin(server="s")).message
    until(lambda: sandbox.serve_log().count("warning: could not be started") >= 2, "a retry")
    supervisor.rlimit(resource.RLIMIT_NOFILE, limits)
    ready(sandbox, "s")
    assert messages_of(sandbox, "crashed") == []


NO_FORK = """
import errno, os, subprocess, sys
real, full = subprocess._fork_exec, sys.argv[1]
def fork_exec(*arguments):
    if os.path.exists(full):
        raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN))
    return real(*arguments)
subprocess._fork_exec, subprocess._USE_POSIX_SPAWN = fork_exec, False
from mcptop.__main__ import main
del sys.argv[1]
sys.exit(main())
"""


def test_when_fork_fails_the_supervisor_backs_off_and_lives(sandbox):
    """The failure is injected, since RLIMIT_NPROC does not bind root."""
    full = sandbox.path / "full"
    full.touch()
    sandbox.write_config([server_entry("s", max_crashes=1)])
    sandbox.spawn([sys.executable, "-c", NO_FORK, full, "serve"])
    until(sandbox.supervisor_pid)
    until(lambda: len(messages_of(sandbox, "warning")) >= 3, "three attempts")
    first, second, third = [e.time for e in sandbox.events() if e.kind == "started"][:3]
    assert second - first >= 0.19 and third - second >= 0.39
    full.unlink()
    ready(sandbox, "s")
    assert "temporarily unavailable" in messages_of(sandbox, "warning")[0]
    assert messages_of(sandbox, "crashed") == []


def test_secrets_stay_out_of_every_output_and_the_database(sandbox):
    by_env, by_flag, by_host = "env-Zq81Hx0vK2", "flag-Pw72Jd9mT4", "host-Lk55Rb3nY8"
    flags = ("--token", by_flag, "--say", f"using {by_flag}", "--exit-after-handshake")
    server = server_entry("s", *flags, "--reason", f"bad {by_env}", env={"API_KEY": by_env})
    sandbox.write_config([server], defaults={"max_crashes": 1})
    supervisor = sandbox.serve()
    client = wrapped(sandbox, env=sandbox.env | {"MY_TOKEN": by_host})
    client.open(capabilities={"experimental": {"note": {"text": by_host}}})
    error = client.call("crash", message=f"refused {by_host}")["error"]["message"]
    assert ended(sandbox, "s").reason == "exit 1: bad ***"
    commands = (["status", "--json"], ["events"], ["logs", "s"], ["logs", "wrapped"])
    shown = [error, sandbox.serve_log(), *(sandbox.run(*words).stdout for words in commands)]
    supervisor.kill()
    shown += [file.read_text("latin-1") for file in sandbox.state.glob("state.db*")]
    assert "refused ***" in error
    for text in shown:
        assert not any(secret in text for secret in (by_env, by_flag, by_host))
