"""A reload touches only what differs, and a bad one touches nothing."""

import signal

import pytest

from mcptop.control import messages
from mcptop.control.client import RefusedError
from tests.support.fixtures import mcptop_argv, records, server_entry
from tests.support.supervised import connected, ended, generations, messages_of, ready
from tests.support.waiting import until
from tests.support.wire import text_of


@pytest.mark.parametrize("trigger", ["command", "sighup", "file"])
def test_only_the_changed_server_is_replaced_and_the_field_is_named(sandbox, trigger):
    def write(token, **policy):
        same = server_entry("same", env={"A": "1", "B": "2"}, **policy)
        sandbox.write_config([same, server_entry("edited", env={"TOKEN": token})])

    write("first-secret-1")
    supervisor = sandbox.serve()
    pid = ready(sandbox, "same").pid
    ready(sandbox, "edited")
    write("second-secret-2", max_crashes=9)
    if trigger == "command":
        sandbox.ask(messages.Reload())
        assert [g.state for g in generations(sandbox, "edited")] == ["ended", "ready"]
    elif trigger == "sighup":
        supervisor.send_signal(signal.SIGHUP)
    ready(sandbox, "edited", after=1)
    old = ended(sandbox, "edited")
    assert (old.cause, old.reason) == ("replaced", "env.TOKEN changed")
    assert ready(sandbox, "same").pid == pid
    assert sandbox.server("same").breaker.max_crashes == 9
    assert len(messages_of(sandbox, "reloaded")) == 1


@pytest.mark.parametrize("name", ["s", "renamed"])
def test_a_successor_starts_only_once_the_lock_is_free(sandbox, name):
    log = sandbox.path / "log"
    flags = ("--lock", sandbox.path / "lock", "--log", log, "--on-eof", "ignore", "--ignore-term")
    sandbox.write_config([server_entry("s", *flags, stop_timeout=1)])
    sandbox.serve()
    ready(sandbox, "s")
    env = {"NEW": "1"} if name == "s" else {}
    sandbox.write_config([server_entry(name, *flags, stop_timeout=0.2, env=env)])
    sandbox.ask(messages.Reload())
    assert sandbox.server(name).state == "running"
    assert (len(records(log, "start")), records(log, "locked-out")) == (2, [])


@pytest.mark.parametrize("how", ["reload", "restart"])
def test_calls_drain_and_new_ones_wait_for_the_successor(sandbox, how):
    gate = sandbox.path / "gate"
    sandbox.write_config([server_entry("s")])
    sandbox.serve()
    client = connected(sandbox, "s").open()
    old = client.whoami()["pid"]
    slow = client.begin_call("wait", path=str(gate))
    until(lambda: sandbox.server("s").traffic.in_flight)
    if how == "reload":
        sandbox.write_config([server_entry("s", "--name", "new")])
    command = sandbox.spawn(mcptop_argv(*(["reload"] if how == "reload" else ["restart", "s"])))
    until(lambda: generations(sandbox, "s", "draining"))
    held = client.begin_call("whoami")
    until(lambda: sandbox.server("s").traffic.in_flight == 2)
    gate.touch()
    assert text_of(client.response(slow)) == "done"
    assert client.response(held)["error"]["code"] == -31008
    assert client.whoami()["pid"] != old
    assert command.wait(30) == 0


def test_a_call_that_outlasts_drain_timeout_is_answered_with_the_cause(sandbox):
    sandbox.write_config([server_entry("s", drain_timeout=0.2)])
    sandbox.serve()
    client = connected(sandbox, "s").open()
    call = client.begin_call("wait", path="/never")
    until(lambda: sandbox.server("s").traffic.in_flight)
    sandbox.ask(messages.Restart(server="s"))
    assert "restarted by the user" in client.response(call)["error"]["message"]


def test_a_bad_config_keeps_the_last_good_one_running(sandbox):
    sandbox.write_config([server_entry("s")])
    sandbox.serve()
    pid = ready(sandbox, "s").pid
    good = sandbox.config.read_text()
    for bad, names in [
        (good + "max_crashs = 3\n", "max_crashes"),
        (good + "oops =\n", "config.toml:"),
        (good + "\n" + good, '"s"'),
    ]:
        sandbox.config.write_text(bad)
        with pytest.raises(RefusedError, match="last good config") as refusal:
            sandbox.ask(messages.Reload())
        assert names in str(refusal.value)
        assert sandbox.status().supervisor.warnings == (str(refusal.value),)
    sandbox.config.unlink()
    until(lambda: "has gone" in sandbox.status().supervisor.warnings[0])
    sandbox.config.write_text(good)
    until(lambda: not sandbox.status().supervisor.warnings)
    assert ready(sandbox, "s").pid == pid


@pytest.mark.parametrize("style", ["rename", "two-writes"])
def test_one_save_is_one_reload(sandbox, style):
    text = sandbox.write_config([server_entry("s"), server_entry("t")]).read_text()
    sandbox.write_config([server_entry("s")])
    sandbox.serve()
    pid = ready(sandbox, "s").pid
    if style == "rename":
        sandbox.config.rename(sandbox.config.with_suffix(".bak"))
        sandbox.status()
        sandbox.config.write_text(text)
    else:
        with open(sandbox.config, "wb", buffering=0) as file:
            file.write(text[:30].encode())
            sandbox.status()
            file.write(text[30:].encode())
    ready(sandbox, "t")
    assert messages_of(sandbox, "reloaded") == ["the file changed: t added"]
    assert messages_of(sandbox, "warning") == []
    assert ready(sandbox, "s").pid == pid


def test_only_an_edit_of_the_server_itself_closes_its_circuit(sandbox):
    broken = server_entry("s", "--exit-at-start", max_crashes=1)
    sandbox.write_config([broken])
    sandbox.serve()
    sandbox.server_in("s", "tripped")
    sandbox.write_config([broken | {"cooldown": "1m"}, server_entry("other")])
    sandbox.ask(messages.Reload())
    assert [g.number for g in sandbox.server_in("s", "tripped").generations] == [1]
    sandbox.write_config([server_entry("s")])
    sandbox.ask(messages.Reload())
    assert (sandbox.server("s").state, sandbox.server("s").breaker.state) == ("running", "closed")


def test_disabling_ends_a_server_and_removing_it_ends_its_connections(sandbox):
    sandbox.write_config([server_entry("s")])
    sandbox.serve()
    client = connected(sandbox, "s").open()
    sandbox.write_config([server_entry("s", enabled=False)])
    sandbox.ask(messages.Reload())
    assert (sandbox.server("s").state, generations(sandbox, "s", "ready")) == ("disabled", [])
    assert client.call("echo")["error"]["code"] == -31003
    sandbox.write_config([])
    sandbox.ask(messages.Reload())
    assert client.process.wait(30) == 1


def test_a_reload_waits_for_no_server_that_it_did_not_touch(sandbox):
    gate = sandbox.path / "gate"
    servers = [server_entry(name, "--wait-for", gate) for name in ("starting", "queued")]
    sandbox.write_config(servers, supervisor={"max_starting": 1})
    sandbox.serve()
    assert sandbox.ask(messages.Reload(), timeout=20).message == "reloaded: no server changed"
    gate.touch()


def test_a_removed_server_does_not_come_back_as_a_ghost(sandbox):
    sandbox.write_config([server_entry("s", "--exit-at-start", max_crashes=1)])
    supervisor = sandbox.serve()
    sandbox.server_in("s", "tripped")
    sandbox.write_config([])
    sandbox.ask(messages.Reload())
    sandbox.logs("s")
    assert sandbox.status().servers == ()
    supervisor.terminate()
    supervisor.wait()
    sandbox.serve()
    assert sandbox.status().servers == ()
