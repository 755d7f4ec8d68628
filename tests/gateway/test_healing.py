"""A client's connection outlives its server's crashes, and its supervisor's."""

import json
import signal
import subprocess

import pytest
from mcp import Client, StdioServerParameters

from mcptop.control import messages
from tests.support.fixtures import mcptop_argv, records, server_argv, server_entry
from tests.support.signals import kill
from tests.support.supervised import (
    connected,
    ended,
    generations,
    messages_of,
    ready,
    survivors,
    wrapped,
)
from tests.support.waiting import until
from tests.support.wire import STATE_LOST, result_of, text_of

ERAS = pytest.mark.parametrize("era", ["legacy", "modern"])
LISTEN = {"notifications": {"toolsListChanged": True}}
SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"


@pytest.fixture(params=["run", "connect"])
def open_server(request, sandbox):
    """Starts a supervisor, and returns a way to make connections to one server `s`."""

    def open_server(*flags, **policy):
        if request.param == "run":
            sandbox.write_config(policy={"s": policy})
        else:
            sandbox.write_config([server_entry("s", *flags, **policy)])
        sandbox.serve()
        if request.param == "run":
            return lambda: wrapped(sandbox, *flags, name="s")
        return lambda: connected(sandbox, "s")

    return open_server


@ERAS
def test_a_call_in_flight_fails_once_with_the_cause_and_the_next_works(sandbox, open_server, era):
    log = sandbox.path / "log"
    client = open_server("--log", log, "--era", era)().open(era)
    waiting = client.begin_call("wait", path="/never")
    error = client.call("crash", message="OSError: disk on fire", code=3)["error"]
    assert error == {
        "code": -31000,
        "message": 'mcptop: server "s" crashed: exit 3: OSError: disk on fire. Whatever earlier '
        "calls had set up in it, such as a selected project, an open page or a login, is gone. "
        "This call may have run in part. The next one starts the server again.",
        "data": {"source": "mcptop"},
    }
    assert client.response(waiting)["error"] == error
    kill(client.whoami()["pid"])
    ended(sandbox, "s", 2)
    assert client.expect_loss().text("echo", text="healed") == "healed"
    tools = [line["tool"] for line in records(log, "received", method="tools/call")]
    assert tools == ["wait", "crash", "whoami", "echo"]


def test_a_legacy_session_is_replayed_whole(sandbox):
    sandbox.serve()
    client = wrapped(sandbox).open(capabilities={"roots": {"listChanged": True}})
    client.request("logging/setLevel", {"level": "debug"})
    for method, uri in [("subscribe", "a"), ("subscribe", "b"), ("unsubscribe", "a")]:
        client.request(f"resources/{method}", {"uri": f"note://{uri}"})
    before = client.whoami()
    client.call("crash")
    # It has a subscription, so it does not wait for the next request.
    ready(sandbox, "wrapped", after=1)
    after = client.whoami()
    for field in ("initialize", "handshakes", "initialized", "log_level", "subscriptions"):
        assert after[field] == before[field]
    assert after["subscriptions"] == ["note://b"]
    assert client.inbox == []


def test_a_listen_outlives_a_crash_and_is_acknowledged_once(sandbox, open_server):
    client = open_server("--era", "modern")().open("modern")
    client.begin("subscriptions/listen", LISTEN, id="watch")
    acknowledged = client.incoming("notifications/subscriptions/acknowledged")
    assert acknowledged["params"]["_meta"][SUBSCRIPTION] == "watch"
    client.call("crash")
    client.text("notify")
    event = client.incoming("notifications/tools/list_changed")
    assert event["params"]["_meta"][SUBSCRIPTION] == "watch"
    assert client.inbox == []
    client.notify("notifications/cancelled", {"requestId": "watch"})
    assert client.whoami()["listens"] == []


def test_a_dead_servers_questions_are_cancelled_and_their_ids_never_repeat(sandbox):
    sandbox.serve()
    client = wrapped(sandbox).open()
    client.begin_call("ask", kind="sampling")
    first = client.incoming("sampling/createMessage")
    client.call("crash")
    assert client.incoming("notifications/cancelled")["params"]["requestId"] == first["id"]
    call = client.begin_call("ask", kind="elicitation")
    second = client.incoming("elicitation/create")
    assert second["id"] != first["id"]
    client.answer(first, {"late": True})
    client.answer(second, {"action": "decline"})
    assert json.loads(text_of(client.response(call))) == {"action": "decline"}


@pytest.mark.parametrize("flags", [("--era", "legacy"), ("--era", "legacy", "--die-on-discover")])
def test_a_client_that_probes_and_falls_back_is_healed_too(sandbox, open_server, flags):
    client = open_server(*flags, max_crashes=2)()
    client.be_modern()
    assert client.request("server/discover")["error"]["code"] == -32601
    result_of(client.initialize(version="2025-06-18"))
    assert (messages_of(sandbox, "crashed"), sandbox.server("s").breaker.crashes) == ([], 0)
    client.call("crash")
    assert client.whoami()["initialize"]["protocolVersion"] == "2025-06-18"


def test_an_open_circuit_refuses_at_once_and_heals_by_itself(sandbox, open_server):
    broken, log = sandbox.path / "broken", sandbox.path / "log"
    flags = ("--crash-while", broken, "--reason", "no database", "--log", log)
    client = open_server(*flags, max_crashes=1, cooldown="1h")().open()
    broken.touch()
    ended(sandbox, "s")
    error = client.call("echo")["error"]
    assert error["code"] == -31001
    assert all(part in error["message"] for part in ('"s"', "no database", "mcptop reset s"))
    sandbox.config.write_text(sandbox.config.read_text().replace('"1h"', '"0.5s"'))
    sandbox.ask(messages.Reload())
    until(lambda: "failed to start" in client.call("echo")["error"]["message"], "a trial")
    assert sandbox.server("s").breaker.state == "open"
    broken.unlink()
    until(lambda: "result" in client.call("echo"), "the next trial")
    assert sandbox.server("s").breaker.state == "half-open"
    assert len(records(log, "start")) == 3


def test_a_pin_refuses_at_once_and_names_the_command(sandbox, open_server):
    connect = open_server()
    client = connect().open()
    sandbox.ask(messages.Pin(server="s"))
    for error in (client.call("echo")["error"], connect().initialize()["error"]):
        assert error["code"] == -31002
        assert error["message"] == 'mcptop: server "s" is pinned off. Run: mcptop unpin s'
    sandbox.ask(messages.Unpin(server="s"))
    assert client.text("echo", text="back") == "back"


def test_a_host_that_relaunches_in_a_loop_meets_one_breaker(sandbox):
    log, project = sandbox.path / "log", sandbox.path / "project"
    project.mkdir()
    sandbox.write_config(defaults={"max_crashes": 3, "cooldown": "1h"})
    codes = []
    for attempt in range(8):
        env = sandbox.env | {"TOKEN": f"rotated-{attempt}"}
        client = wrapped(sandbox, "--crash-while", "broken", "--log", log, env=env, cwd=project)
        (project / "broken").touch()
        codes.append(client.initialize()["error"]["code"])
        client.close_stdin()
        client.process.wait(30)
        if attempt == 5:
            until(lambda: not sandbox.descendants(), "the supervisor to exit")
    assert "Try again in" in client.stderr()
    # The first launch was tried twice.
    assert codes == [-31000] * 2 + [-31001] * 6
    assert len(records(log, "start")) == 3
    assert wrapped(sandbox, "--crash-while", "broken").open().text("echo", text="a") == "a"
    assert sandbox.server("wrapped").state == "tripped"


def test_tool_errors_and_probes_that_close_at_once_are_no_crashes(sandbox, open_server):
    connect = open_server("--ignore-pings", max_crashes=1)
    client = connect().open()
    client.begin("ping")
    assert result_of(client.call("fail"))["isError"]
    assert client.call("fail", code=-32603)["error"]["code"] == -32603
    for ending in (signal.SIGTERM, signal.SIGKILL):
        probe = connect()
        probe.begin("initialize", {"protocolVersion": "2025-11-25"})
        until(lambda: sum(len(i.clients) for i in sandbox.server("s").instances) == 2)
        probe.process.send_signal(ending)
        until(lambda: sum(len(i.clients) for i in sandbox.server("s").instances) == 1)
    server = sandbox.server("s")
    assert (server.breaker.crashes, server.traffic.errors >= 2) == (0, True)
    assert client.text("echo", text="fine") == "fine"


def test_requests_during_a_slow_start_share_one_spawn(sandbox, open_server):
    gate, log = sandbox.path / "gate", sandbox.path / "log"
    gate.touch()
    client = open_server("--wait-for", gate, "--log", log)().open()
    gate.unlink()
    client.call("crash")
    calls = [client.begin_call("echo", text=str(number)) for number in range(50)]
    cancelled = client.begin_call("echo", text="cancelled")
    client.notify("notifications/cancelled", {"requestId": cancelled})
    until(
        lambda: (
            generations(sandbox, "s", "starting") and sandbox.server("s").traffic.in_flight == 50
        )
    )
    gate.touch()
    assert [text_of(client.response(call)) for call in calls] == list(map(str, range(50)))
    assert len(records(log, "start")) == 2
    assert len(records(log, "received", tool="echo")) == 50


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
@ERAS
def test_calls_work_after_one_error_when_the_supervisor_restarts(sandbox, open_server, era, how):
    client = open_server("--era", era)().open(era)
    if era == "modern":
        client.begin("subscriptions/listen", LISTEN, id="watch")
        client.incoming("notifications/subscriptions/acknowledged")
    else:
        client.request("resources/subscribe", {"uri": "note://first"})
    before, supervisor = client.whoami(), sandbox.supervisor_pid()
    kill(supervisor, how)
    until(lambda: not survivors([supervisor]))
    after = client.expect_loss().whoami()
    assert survivors([before["pid"]]) == []
    for field in ("initialize", "subscriptions", "listens"):
        assert after[field] == before[field]
    assert not [message for message in client.inbox if "acknowledged" in message["method"]]


def test_serve_takes_over_from_an_on_demand_supervisor_without_losing_a_call(sandbox):
    gate = sandbox.path / "gate"
    client = wrapped(sandbox).open()
    assert sandbox.status().supervisor.on_demand
    call = client.begin_call("wait", path=str(gate))
    until(lambda: sandbox.server("wrapped").traffic.in_flight)
    serve = sandbox.spawn(mcptop_argv("serve"), stderr=subprocess.DEVNULL)
    until(lambda: generations(sandbox, "wrapped", "draining"), "the handover to begin")
    later = client.begin_call("echo", text="later")
    gate.touch()
    assert text_of(client.response(call)) == "done"
    assert client.response(later)["error"]["code"] == STATE_LOST
    assert client.text("echo", text="later") == "later"
    assert sandbox.supervisor_pid() == serve.pid
    sandbox.ask(messages.Shutdown())
    assert (client.process.wait(30), serve.wait(30)) == (0, 0)


def test_a_second_revisions_call_is_answered_though_the_first_process_goes_before_it(sandbox):
    gate = sandbox.path / "gate"
    sandbox.write_config([server_entry("s", "--era", "both")])
    sandbox.serve()
    legacy, modern = connected(sandbox, "s").open(), connected(sandbox, "s").open("modern")
    call = modern.begin_call("wait", path=str(gate))
    until(lambda: sandbox.server("s").traffic.in_flight)
    sandbox.write_config([])
    ended(sandbox, "s", 1)
    assert "removed from the config" in legacy.call("echo")["error"]["message"]
    gate.touch()
    assert text_of(modern.response(call)) == "done"
    assert (legacy.process.wait(30), modern.process.wait(30)) == (1, 1)


@pytest.mark.parametrize("command", ["run", "connect"])
@pytest.mark.parametrize("mode", ["legacy", "auto", "2026-07-28"])
async def test_the_sdk_client_notices_one_error_and_nothing_else(sandbox, command, mode):
    sandbox.write_config([server_entry("s", "--era", "both")])
    words = ["run", "--", *server_argv("--era", "both")] if command == "run" else ["connect", "s"]
    program, *args = mcptop_argv(*words)
    target = StdioServerParameters(command=program, args=args, env=sandbox.env)
    async with Client(target, mode=mode, cache=None) as client:
        assert client.protocol_version == ("2025-11-25" if mode == "legacy" else "2026-07-28")
        with pytest.raises(Exception, match="crashed on request"):
            await client.call_tool("crash", {})
        assert (await client.call_tool("echo", {"text": "hi"})).content[0].text == "hi"
