"""`mcptop sleep` ends what is idle, with its helpers, and costs nothing that goes untold."""

import re

import pytest

from mcptop.control import memory, messages
from tests.support.fixtures import server_entry
from tests.support.supervised import connected, ended, generations, survivors, wrapped
from tests.support.waiting import until

MB = 10**6


def slept(sandbox, *words):
    done = sandbox.run("sleep", *words)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_it_ends_a_used_server_with_its_helpers_and_the_client_is_told_once(sandbox, any_backend):
    sandbox.serve()
    client = wrapped(sandbox).open()
    pids = [client.whoami()["pid"], int(client.text("spawn", traits="plain"))]
    client.text("leak", megabytes=100)

    said = slept(sandbox)

    assert survivors(pids) == []
    freed = re.match(r"put 1 instance to sleep, which ended 2 processes and freed (\d+) MB", said)
    assert 100 <= int(freed[1]) < 200
    error = client.call("whoami")["error"]
    assert error["code"] == -31008 and "put to sleep by the user" in error["message"]
    assert client.whoami()["pid"] not in pids


def test_a_call_in_flight_and_other_servers_are_left_alone(sandbox):
    sandbox.serve()
    busy, other = wrapped(sandbox).open(), wrapped(sandbox, name="other").open()
    wrapped(sandbox).open()
    pid, gate = other.whoami()["pid"], sandbox.home / "gate"
    call = busy.begin_call("wait", path=str(gate))
    until(lambda: sandbox.server("wrapped").traffic.in_flight)

    said = slept(sandbox, "wrapped")

    assert said.startswith("put 1 instance") and "still awake: wrapped #1 (in a call)" in said
    assert [each.number for each in generations(sandbox, "wrapped", "ended")] == [2]
    gate.touch()
    assert "result" in busy.response(call)
    assert other.whoami()["pid"] == pid


def test_a_server_that_is_configured_to_stay_up_sleeps_until_its_next_request(sandbox):
    sandbox.write_config([server_entry("notes")])
    sandbox.serve()
    sandbox.server_in("notes", "running")
    slept(sandbox)
    assert slept(sandbox) == "no idle instance is awake\n"
    assert [each.cause for each in generations(sandbox, "notes")] == ["slept"]
    assert connected(sandbox, "notes").open().text("echo", text="hello") == "hello"


def test_only_the_generations_that_were_confirmed_end(sandbox):
    sandbox.serve()
    for name in ("wrapped", "wrapped", "other"):
        wrapped(sandbox, name=name).open()
    sandbox.ask(messages.Sleep(generations={"wrapped": [2]}))
    assert ended(sandbox, "wrapped", 2).cause == "slept"
    assert generations(sandbox, "wrapped", "ready") and generations(sandbox, "other", "ready")


def test_an_unknown_server_is_refused_and_nothing_ends(sandbox):
    sandbox.serve()
    wrapped(sandbox).open()
    for name in ("wraped", ""):
        assert sandbox.run("sleep", name).returncode == 2
    assert generations(sandbox, "wrapped", "ready")


@pytest.mark.linux
def test_what_a_tool_left_running_stays_and_is_not_counted_as_freed(sandbox):
    sandbox.serve()
    job = int(wrapped(sandbox).open().text("spawn", traits="daemon"))
    said = slept(sandbox)
    assert "ended 1 process " in said and "1 process left running" in said
    assert survivors([job]) == [job]
    sandbox.ask(messages.EndLeftRunning(server="wrapped", pid=job))


def test_stateless_is_offered_only_where_it_would_bring_a_sleep(sandbox):
    sandbox.serve()
    wrapped(sandbox, name="unused").open()
    wrapped(sandbox, name="browser").open().text("spawn", traits="plain")
    wrapped(sandbox, name="called").open().text("leak", megabytes=50)
    until(lambda: memory.freed_by_stateless(sandbox.status()).get("called", 0) > 50 * MB)
    status = sandbox.status()
    assert list(memory.freed_by_stateless(status)) == ["called"]
    assert {each.server for each in memory.sleepers(status)} == {"unused", "called", "browser"}
