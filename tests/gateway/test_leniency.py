"""Loose ids, noise and secrets, where the comparison harness cannot see the outcome."""

import json
import shutil
import signal
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.session.client_state import ClientState
from mcptop.gateway.session.own_requests import FIRST_ID
from mcptop.gateway.stdio.stdout_repair import DOUBT_TIMEOUT, StdoutRepair, take_apart
from mcptop.supervisor.state.rows import SavedSession
from tests.comparison import sloppy_server
from tests.support.fixtures import entry, server_entry
from tests.support.supervised import connected, messages_of, ready, wrapped
from tests.support.waiting import until
from tests.support.wire import STATE_LOST, result_of

SECRET = "ghp_" + "Ab1" * 12
CHANGED = "notifications/tools/list_changed"
ANSWER = b'{"jsonrpc":"2.0","id":1,"result":{"text":"{"}}\n'


@pytest.fixture
def sloppy(sandbox, monkeypatch):
    """The command line of a server with these habits."""
    (notes := sandbox.path / "notes").mkdir()
    monkeypatch.setenv("NOTES", str(notes))
    script = shutil.copy(sloppy_server.__file__, sandbox.home)
    usual = {"era": "legacy", "spelling": {}, "ending": "\n"}
    return lambda **habits: [sys.executable, "-ISB", script, json.dumps(usual | habits)]


def call(client, id, name, **arguments):
    client.begin("tools/call", {"name": name, "arguments": arguments}, id=id)
    return client.receive(lambda message: "method" not in message)


def test_an_answer_whose_id_is_a_numeral_is_the_only_one_even_after_sigkill(sandbox, sloppy):
    supervisor = sandbox.serve()
    client = wrapped(sandbox, argv=sloppy(ids="text"))
    client.begin("initialize", {"protocolVersion": "2025-11-25"}, id=1)
    assert client.receive()["id"] == call(client, 1, "echo")["id"] == "1"
    ready(sandbox, "wrapped")
    assert sandbox.server("wrapped").traffic.in_flight == 0
    supervisor.kill()
    supervisor.wait()
    refusal = call(client, 2, "echo")
    assert (refusal["id"], refusal["error"]["code"]) == (2, STATE_LOST)
    assert call(client, 3, "echo")["id"] == "3"


@pytest.mark.parametrize("ids", ["number", "text", "float"])
def test_a_server_that_respells_ids_is_shared_and_healed(sandbox, sloppy, ids):
    sandbox.write_config([entry("s", sloppy(ids=ids))])
    sandbox.serve()
    client = connected(sandbox, "s").open()
    assert call(client, "first", "crash")["error"]["code"] == -31000
    assert call(client, "second", "count") == {
        "jsonrpc": "2.0",
        "id": "second",
        "result": {"content": [], "echo": {}, "calls": 1},
    }


def test_a_client_may_use_the_id_of_mcptops_unanswered_request(sandbox):
    sandbox.write_config(defaults={"hang_timeout": "1h"})
    sandbox.serve()
    log = sandbox.path / "log"
    client = wrapped(sandbox, "--ignore-pings", "--log", log).open()
    until(lambda: '"ping"' in log.read_text(), "a ping")
    for id in (FIRST_ID, str(FIRST_ID), FIRST_ID + 1):
        params = {"name": "echo", "arguments": {"text": repr(id)}}
        assert result_of(client.request("tools/call", params, id))["content"][0]["text"] == repr(id)
    params = {"name": "wait", "arguments": {"path": str(sandbox.path / "never")}}
    client.begin("tools/call", params, id=FIRST_ID)
    until(lambda: sandbox.server("wrapped").traffic.in_flight == 1)
    client.notify("notifications/cancelled", {"requestId": FIRST_ID})
    until(lambda: sandbox.server("wrapped").traffic.in_flight == 0)
    assert client.inbox == []


@pytest.mark.parametrize(
    ("kind", "shown"), [("title", r"'\x1b]0;title\x07'"), ("words", "Loading...")]
)
def test_a_warning_shows_the_noise_and_never_the_answer_behind_it(sandbox, sloppy, kind, shown):
    sandbox.serve()
    client = wrapped(sandbox, argv=sloppy()).open()
    assert call(client, 5, "prefix", kind=kind, private="payroll")["id"] == 5
    (warning,) = until(lambda: messages_of(sandbox, "warning"))
    assert warning.strip().endswith(f"log: {shown}")
    assert "payroll" not in client.stderr() + "".join(sandbox.logs("wrapped"))


def test_an_answer_past_max_message_gets_one_error_whatever_stands_before_it(sandbox, sloppy):
    sandbox.write_config(defaults={"max_message": "100kB"})
    sandbox.serve()
    argv = sloppy(envelope="extra", id_last=True, logs_copies=True)
    client = wrapped(sandbox, argv=argv).open()
    assert call(client, 5, "big", size=200_000)["error"]["code"] == -31005
    assert call(client, 6, "echo")["id"] == 6


def test_messages_are_found_on_either_side_of_noise_and_of_each_other():
    messages, noise = take_apart(b'{"a":1} {' + ANSWER.rstrip() * 2 + b"done\n")
    assert ([message.line for message in messages], noise) == ([ANSWER] * 2, b'{"a":1} {done\n')


def test_a_logged_copy_is_never_taken_for_the_answer():
    received, noise, awaited = [], [], {1}
    repair = StdoutRepair(received.append, noise.extend, lambda answer: answer.key in awaited)
    lines = [b"sent: " + ANSWER, b'got: {"jsonrpc":"2.0","id":1,"method":"ping"}\n']
    repair.take(lines, 0)
    awaited.clear()
    repair.settle(DOUBT_TIMEOUT)
    # This time the plain answer is slow.
    awaited.add(1)
    repair.take(lines, 2)
    repair.settle(100)
    assert (received, sorted(noise)) == ([], sorted(lines * 2))


@given(
    st.permutations(["jsonrpc", "id", "result", "took"]),
    st.sampled_from([b"[", b'{"a":', b'[1,"]\\"",']),
    st.sampled_from([900, 990, 1100, 20_000]),
    st.sampled_from([b"0", b"NaN"]),
)
def test_a_deep_answer_keeps_its_id_and_its_bytes(order, opening, depth, core):
    deep = opening * depth + core + (b"}" if b"{" in opening else b"]") * depth
    values = {"jsonrpc": b'"2.0"', "id": b"7", "result": b'{"a":%s}' % deep, "took": b'{"id":1}'}
    line = b"{%s}\n" % b",".join(b'"%s":%s' % (name.encode(), values[name]) for name in order)
    message = rpc.parse(line)
    assert (message.key, message.is_error) == (7, False)
    renamed = message.with_id("other").line
    assert rpc.parse(renamed).key == "other"
    assert deep in renamed.replace(b" ", b"")


def test_a_deep_answer_too_large_to_walk_is_known_by_its_ends():
    payload = b"[%s%s]" % (b"[1]," * 100_000, b"[" * 1100 + b"]" * 1100)
    message = rpc.parse(b'{"result":%s,"jsonrpc":"2.0","id":7}\n' % payload)
    assert (message.key, bytes(message.envelope["result"])) == (7, payload)


@pytest.mark.parametrize("is_planned", [True, False])
def test_a_secret_is_replayed_exactly_or_not_at_all_and_is_never_stored(sandbox, is_planned):
    client = wrapped(sandbox).open(capabilities={"experimental": {"token": SECRET, "a": "b"}})
    for uri in (f"note://{SECRET}", "note://plain"):
        result_of(client.request("resources/subscribe", {"uri": uri}))
    before = client.whoami()
    for _ in range(2):
        supervisor = sandbox.supervisor_pid()
        next(p for p in sandbox.descendants() if p.pid == supervisor).send_signal(
            signal.SIGTERM if is_planned else signal.SIGKILL
        )
        until(lambda gone=supervisor: sandbox.supervisor_pid() not in (None, gone), "a successor")
        after = client.expect_loss().whoami()
    told = [m["params"]["data"] for m in client.inbox if m["method"] == "notifications/message"]
    if is_planned:
        assert after["initialize"] == before["initialize"]
        assert (after["subscriptions"], told) == (before["subscriptions"], [])
    else:
        assert after["initialize"]["capabilities"] == {"experimental": {"a": "b"}}
        assert after["subscriptions"] == ["note://plain"]
        (text,) = told
        assert "a part of the handshake, 1 of its subscriptions" in text
        assert text in client.stderr()
    files = [file for file in sandbox.state.rglob("*") if file.is_file()]
    assert files and not any(SECRET.encode() in file.read_bytes() for file in files)


def test_a_listen_with_a_secret_ends_with_an_error_after_sigkill(sandbox):
    supervisor = sandbox.serve()
    client = wrapped(sandbox, "--era", "modern").open("modern")
    wanted = {"resourceSubscriptions": [f"note://{SECRET}"]}
    client.begin("subscriptions/listen", {"notifications": wanted}, id="watch")
    client.incoming("notifications/subscriptions/acknowledged")
    supervisor.kill()
    assert client.response("watch")["error"]["code"] == -31000
    assert client.whoami()["listens"] == []


def test_a_mask_in_a_released_row_is_not_replayed_and_the_clients_own_stars_are():
    script = {"initialize": {"a": "***", "b": 1}, "subscriptions": ["x://?key=***", "x://y"]}
    read = SavedSession(shim=None, script=json.dumps(script)).read()
    assert (read.initialize, read.subscriptions, len(read.withheld)) == ({"b": 1}, ("x://y",), 2)
    starred = ClientState(initialize={}, subscriptions=("glob://***",))
    assert SavedSession.of(None, starred, ()).read() == starred


@pytest.mark.parametrize("how", ["shared", "eager", "lazy"])
def test_a_modern_listener_hears_nothing_of_a_crash_that_leaves_its_lists_the_same(sandbox, how):
    flags = ("--era", "modern")
    sandbox.write_config([server_entry("s", *flags)], policy={"wrapped": {"lazy": how == "lazy"}})
    sandbox.serve()
    client = (connected(sandbox, "s") if how == "shared" else wrapped(sandbox, *flags)).open(
        "modern"
    )
    client.begin("subscriptions/listen", {"notifications": {"toolsListChanged": True}}, id="watch")
    client.incoming("notifications/subscriptions/acknowledged")
    result_of(client.request("tools/list"))
    client.call("crash")
    client.text("echo")
    client.text("echo")
    assert client.inbox == []
    client.text("notify")
    assert client.incoming(CHANGED)["params"]["_meta"][rpc.META_SUBSCRIPTION] == "watch"
