"""Failing calls, silent calls, blame and peaks, on real servers."""

import json
import random
import re
import sys
from itertools import pairwise

import pytest

from mcptop.control import messages
from mcptop.control.status import Outcome
from mcptop.gateway.session.calls import CallRecord
from mcptop.supervisor.monitor.server_monitor import RECENT_SECONDS, Failures
from tests.support.fixtures import records, server_entry
from tests.support.supervised import connected, ended, messages_of, ready, wrapped
from tests.support.waiting import until

KEEP_ALERT = "import sys; open(sys.argv[1], 'a').write(sys.stdin.read())"


def test_failing_calls_are_a_warning_and_an_alert_until_they_work_again(sandbox):
    alerts = sandbox.path / "alerts"
    on_alert = [sys.executable, "-c", KEEP_ALERT, str(alerts)]
    sandbox.write_config([server_entry("s")], supervisor={"on_alert": on_alert})
    sandbox.serve()
    client = connected(sandbox, "s").open()
    for tool in ["echo", "fail", "fail"] * 3:
        client.call(tool)
    server = sandbox.server("s")
    assert server.warnings == ("6 of its last 9 calls failed: fail",)
    assert server.troubles == ("failing",)
    [alert] = until(lambda: records(alerts, server="s"))
    assert "calls failed: fail" in alert["message"]
    for _ in range(5):
        client.call("echo")
    assert not sandbox.server("s").warnings


@pytest.mark.parametrize("is_shared", [False, True])
def test_calls_that_their_host_gives_up_unanswered_are_failures(sandbox, is_shared):
    sandbox.write_config([server_entry("s")] if is_shared else [])
    sandbox.serve()
    client = (connected(sandbox, "s") if is_shared else wrapped(sandbox, name="s")).open()
    for _ in range(6):
        call = client.begin_call("wait", path=str(sandbox.path / "never"))
        until(lambda: sandbox.server("s").traffic.in_flight)
        client.notify("notifications/cancelled", {"requestId": call})
        until(lambda: not sandbox.server("s").traffic.in_flight)
    server = sandbox.server("s")
    assert server.warnings == ("6 of its last 6 calls failed: wait (6 given up unanswered)",)
    assert (server.troubles, server.traffic.errors) == (("failing",), 6)
    report = sandbox.run("report").stdout
    assert "`wait` failed 6 of its 6 calls" in report and "for why `wait` failed." in report


def test_a_few_cancelled_calls_and_any_number_of_cancelled_completions_are_no_warning():
    def calls(method, outcome, number):
        return [CallRecord(0, 1, method, None, None, 1, outcome)] * number

    for log in (
        calls("completion/complete", Outcome.CANCELLED, 20),
        calls("tools/list", Outcome.CANCELLED, 20),
        calls("tools/call", Outcome.OK, 10) + calls("tools/call", Outcome.CANCELLED, 6),
    ):
        assert not Failures().update(2, log, str)
    assert Failures().update(2, calls("resources/read", Outcome.CANCELLED, 5), str)


def test_the_warning_about_a_server_that_fails_half_of_its_calls_does_not_flicker():
    failures, log, chance, warned = Failures(), [], random.Random(1), []
    for _ in range(500):
        outcome = chance.choice([Outcome.OK, Outcome.ERROR])
        log.append(CallRecord(0, 1, "tools/call", "t", None, 1, outcome))
        warned.append(bool(failures.update(2, log, str)))
    assert 1 <= sum(now and not before for before, now in pairwise(warned)) <= 3
    log += [CallRecord(0, 1, "tools/call", "t", None, 1, Outcome.OK)] * 20
    assert failures.update(2, log, str) is None


def test_old_failures_fade_and_mcptops_own_refusals_are_none():
    def calls(outcome):
        return [CallRecord(0, 1, "tools/call", "t", None, 1, outcome)] * 9

    failures = Failures()
    assert not failures.update(2, calls(Outcome.FAILED), str)
    assert failures.update(2, calls(Outcome.ERROR), str)
    assert failures.expires_at == 1 + RECENT_SECONDS
    assert failures.update(failures.expires_at, calls(Outcome.ERROR), str) is None


def test_a_silent_call_is_named_while_others_answer_and_progress_is_not_silence(sandbox):
    sandbox.write_config(defaults={"slow_call": "3s"})
    sandbox.serve()
    client, gate = wrapped(sandbox, name="s").open(), sandbox.path / "gate"
    arguments = {"seconds": 100, "steps": 500}
    client.begin(
        "tools/call", {"name": "slow", "arguments": arguments, "_meta": {"progressToken": 1}}
    )
    hung = client.begin_call("wait", path=str(gate))
    [warning] = until(lambda: client.call("echo") and sandbox.server("s").warnings)
    assert warning.startswith("wait has been silent for ")
    assert ready(sandbox, "s").unresponsive
    assert "silent" in sandbox.server("s").troubles
    assert "wait has been silent" in messages_of(sandbox, "warning")[0]
    gate.touch()
    client.response(hung)
    until(lambda: not sandbox.server("s").warnings and not ready(sandbox, "s").unresponsive)


def test_a_crash_names_its_tool_and_the_generation_keeps_its_figures(sandbox):
    sandbox.serve()
    client = wrapped(sandbox, name="s").open()
    client.text("leak", sockets=30, megabytes=40)
    until(lambda: ready(sandbox, "s").peak.fds >= 33)
    client.call("crash", message="boom")
    generation = ended(sandbox, "s")
    assert generation.reason == "exit 1: boom (while running crash)"
    assert generation.peak.footprint >= 40e6
    assert (generation.last.processes, generation.processes) == (1, ())
    assert generation.last.fds >= 33


def test_an_open_circuit_does_not_tell_a_client_which_tool_another_ran(sandbox):
    sandbox.write_config([server_entry("s")], defaults={"max_crashes": 1, "cooldown": "off"})
    sandbox.serve()
    first, second = connected(sandbox, "s").open(), connected(sandbox, "s").open()
    first.call("crash", message="boom")
    assert sandbox.server("s").breaker.reason == "exit 1: boom (while running crash)"
    assert second.call("echo")["error"]["message"] == (
        'mcptop: server "s" is tripped after 1 crash (exit 1: boom). Run: mcptop reset s'
    )


def test_a_server_at_rest_adds_nothing_to_the_history(sandbox):
    sandbox.write_config([server_entry("s")])
    sandbox.serve()
    file = sandbox.state / "history.db"

    def saved():
        assert ready(sandbox, "s").processes
        sandbox.ask(messages.SaveHistory())
        return file.read_bytes()

    until(lambda: len({saved() for _ in range(30)}) == 1, "measurements that change nothing")
    before = saved()
    connected(sandbox, "s").open().text("echo")
    assert saved() != before


def test_the_one_tool_that_leaks_is_named_with_what_it_leaves(backend, sandbox):
    sandbox.serve()
    client, dice = wrapped(sandbox, name="s").open(), random.Random(1)

    def is_blamed():
        tools = dice.choices(["leak", "echo", "whoami"], k=dice.randint(1, 3))
        for id in [client.begin_call(tool) for tool in tools]:
            client.response(id)
        return [text for text in sandbox.server("s").warnings if " leaves " in text]

    [warning] = until(is_blamed, timeout=60)
    assert re.match("leak leaves 2 (sockets|fds) a call", warning)
    [server] = json.loads(sandbox.run("tools", "--json").stdout)["servers"]
    blamed = {t["name"]: t["leaves"] for t in server["tools"] if any(t["leaves"].values())}
    assert list(blamed) == ["leak"]
    assert 1.5 <= blamed["leak"]["fds"] <= 2.5
    assert (blamed["leak"]["memory"], blamed["leak"]["processes"]) == (None, None)
