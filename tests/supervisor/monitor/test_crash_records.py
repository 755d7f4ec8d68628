"""A real crash leaves a record that outlives every process, and holds no secret or payload."""

import json
import os
import sys
import time

import pytest

from mcptop.control import messages
from mcptop.control.client import RefusedError
from mcptop.history import past, reader
from tests.support.fixtures import server_argv, server_entry
from tests.support.supervised import connected, ended, ready, wrapped
from tests.support.waiting import until

SECRET = "wholly-private-value"
OPENS_EXPORTS = """
import os, sys
for number in range(40):
    os.set_inheritable(os.open(f"{sys.argv[1]}/export-{number}.csv", os.O_CREAT), True)
os.execv(sys.argv[2], sys.argv[2:])
"""
FORKS_A_WORKER = """
import os, signal, sys, time
if os.fork():
    os.execv(sys.argv[2], sys.argv[2:])
signal.alarm(120)
while not os.path.islink(sys.argv[1]):
    time.sleep(0.02)
order = os.readlink(sys.argv[1])
os.execl(sys.executable, sys.executable, "-c", "import time; time.sleep(120)", order)
"""


def stored_crashes(sandbox):
    """Reads the file itself, which does not make the supervisor save."""
    return reader.read(str(sandbox.state), past.crashes, is_live=True)[0][0]


def test_a_crash_is_explained_after_its_supervisor_was_killed(sandbox):
    supervisor = sandbox.serve()
    env = {**sandbox.env, "API_TOKEN": SECRET}
    client = wrapped(sandbox, "--helper", "plain", name="shop", env=env).open()
    sibling = wrapped(sandbox, "--helper", "plain", name="shop", env=env).open()
    for _ in range(25):
        client.text("echo", text="an-argument")
    client.call("fail")
    for _ in range(210):
        sibling.text("whoami")
    until(lambda: len(sandbox.server("shop").generations[0].processes) == 2)
    client.call("crash", code=3, message=f"RuntimeError: {SECRET} was refused")
    until(lambda: stored_crashes(sandbox))
    supervisor.kill()
    supervisor.wait()
    for each in (client, sibling):
        each.close_stdin()
        each.process.wait(60)

    document = sandbox.run("crashes", "shop", "--json").stdout
    [crash] = json.loads(document)["crashes"]
    assert (crash["server"], crash["generation"], crash["exit_code"]) == ("shop", 1, 3)
    assert "was refused (while running crash)" in crash["reason"]
    assert crash["stderr"][-1].endswith("was refused")
    server, helper = crash["processes"]
    assert helper["ppid"] == server["pid"] and server["footprint"] > 0 and crash["fds"]
    calls = [(call["tool"], call["outcome"]) for call in crash["calls"]]
    assert calls == [*[("echo", "ok")] * 19, ("fail", "error"), ("crash", "pending")]
    text = sandbox.run("crashes").stdout
    assert "shop #1 crashed" in text and "unanswered" in text and str(helper["pid"]) in text
    stored = (sandbox.state / "history.db").read_bytes().decode(errors="replace")
    assert [word for word in (SECRET, "an-argument") if word in document + text + stored] == []


def test_a_record_names_the_largest_group_of_fds(sandbox):
    command, *args = sys.executable, "-c", OPENS_EXPORTS, str(sandbox.path), *server_argv()
    entry = {**server_entry("shop", max_crashes=1000), "command": command, "args": args}
    sandbox.write_config([entry])
    sandbox.serve()
    client = connected(sandbox, "shop").open()

    def largest_named_group():
        # Nothing shows when the fds have been named, so an early crash is simply repeated.
        client.text("echo")
        until(lambda: ready(sandbox, "shop").processes)
        number = ready(sandbox, "shop").number
        client.text("slow", seconds=0.3)
        client.call("crash")
        ended(sandbox, "shop", number)
        [record] = sandbox.ask(messages.GetCrashes(server="shop", generation=number)).crashes
        return next((group for group in record.fds[:1] if group.name != group.kind), None)

    group = until(largest_named_group)
    assert (group.name, group.count) == (f"{os.path.realpath(sandbox.path)}/export-*.csv", 40)


def test_a_later_supervisor_shows_the_past_to_a_read_only_app(sandbox):
    first = sandbox.serve()
    client = wrapped(sandbox, "--say", "shop is up", name="shop").open()
    until(lambda: ready(sandbox, "shop").processes)
    alive_at = time.time()
    client.call("crash", signal=9)
    client.close_stdin()
    client.process.wait(60)
    sandbox.ask(messages.Reset(server="shop"))
    first.terminate()
    first.wait(60)
    sandbox.serve()

    def ask(request):
        return sandbox.ask(request, read_only=True)

    assert ask(messages.GetStatus()).status.servers == ()
    [shop] = ask(messages.GetStoredServers(span=3600)).servers
    assert (shop.name, shop.state, shop.generations[0].cause) == ("shop", "idle", "crashed")
    assert ask(messages.GetAllLogs()).lines["shop"][0].text == "shop is up"
    [crash] = ask(messages.GetCrashes()).crashes
    assert crash.reason == "killed by SIGKILL (while running crash)"
    [before] = ask(messages.GetMoment(time=alive_at)).status.servers
    assert before.state == "running" and before.generations[0].last.footprint > 0
    [after] = ask(messages.GetMoment(time=crash.time)).status.servers
    assert (after.state, after.breaker.crashes) == ("idle", 1)
    assert ask(messages.GetHistory(server="shop", span=60, until=alive_at)).marks == ()
    assert ask(messages.GetTrends(span=60, width=4, until=alive_at - 60)).trends == {}
    for bad in (messages.GetMoment(time=-1), messages.GetCrashes(generation=2**63)):
        with pytest.raises(RefusedError):
            ask(bad)


def test_a_record_has_no_argument_that_a_tool_put_into_a_command_line(sandbox, backend):
    sandbox.serve()
    client = wrapped(sandbox, "--helper", "plain", name="shop").open()
    spawned = int(client.text("spawn", traits="hold-stderr"))
    until(lambda: len(sandbox.server("shop").generations[0].processes) == 3)
    client.call("crash")
    [crash] = until(lambda: stored_crashes(sandbox))
    commands = {process.pid: process.command for process in crash.processes}
    assert commands.pop(spawned) == f"{os.path.basename(sys.executable)} …"
    assert any("helper.py plain" in command for command in commands.values())
    assert b"hold-stderr" not in (sandbox.state / "history.db").read_bytes()


def test_a_record_has_no_argument_that_a_waiting_worker_took_on(sandbox, tmp_path):
    sandbox.serve()
    order = tmp_path / "order"
    argv = [sys.executable, "-c", FORKS_A_WORKER, str(order), *server_argv()]
    client = wrapped(sandbox, argv=argv, name="shop").open()

    def commands():
        return [each.command for each in sandbox.server("shop").generations[0].processes]

    until(lambda: len(commands()) == 2)
    client.call("echo", text="for-the-worker")
    order.symlink_to("for-the-worker")
    until(lambda: any(command.endswith("for-the-worker") for command in commands()))
    client.call("crash")
    [crash] = until(lambda: stored_crashes(sandbox))
    assert crash.processes[-1].command == f"{os.path.basename(sys.executable)} …"
    assert b"for-the-worker" not in (sandbox.state / "history.db").read_bytes()
