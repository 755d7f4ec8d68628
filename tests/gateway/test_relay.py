"""What passes through arrives intact, and each client of a shared server sees only its own."""

import json

import psutil
import pytest

from mcptop.control import messages
from tests.support.fixtures import records, server_argv, server_entry
from tests.support.supervised import connected, generations, messages_of, wrapped
from tests.support.waiting import until
from tests.support.wire import WIRINGS, result_of, text_of


def line(id, method="tools/call", **params):
    return json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params}).encode()


def echo(id, text="x"):
    return line(id, name="echo", arguments={"text": text})


def shared(sandbox, *flags, **policy):
    sandbox.write_config([server_entry("s", *flags, **policy)])
    sandbox.serve()
    return connected(sandbox, "s"), connected(sandbox, "s")


@pytest.fixture(params=["run", "connect"])
def client_of(request, sandbox):
    def client_of(*flags, **policy):
        sandbox.write_config([server_entry("s", *flags)], defaults=policy)
        sandbox.serve()
        is_run = request.param == "run"
        return (wrapped(sandbox, *flags) if is_run else connected(sandbox, "s")).open()

    return client_of


@pytest.mark.parametrize("wiring", WIRINGS)
def test_a_wrapped_servers_bytes_are_those_that_it_sends_directly(sandbox, wiring):
    sandbox.serve()
    argv, transcripts = server_argv("--crlf", "--dribble"), []
    odd = b'{ "id":"\\u00e9" , "extra":1.0E2,"method":"fixture/mirror","jsonrpc":"2.0"}\r\n'
    for client in (sandbox.wire(argv, wiring), wrapped(sandbox, argv=argv, wiring=wiring)):
        client.open()
        client.send(odd + echo(2, "é\u2028") + b"\n")
        transcripts.append([client.receive_line(), client.receive_line()])
    assert transcripts[0] == transcripts[1]
    assert transcripts[1][0].endswith(b"}\r\n")


def test_large_split_and_joined_messages_arrive_whole(client_of):
    client = client_of()
    assert client.text("big", size=30_000_000) == "x" * 30_000_000
    assert client.text("echo", text="y" * 9_000_000) == "y" * 9_000_000
    ids = ["text", "", 0, -1, 2**53 + 1, 10**30, "1", 1]
    stream = b"".join(echo(id, repr(id)) + b"\r\n" for id in ids)
    for start in range(0, len(stream), 37):
        client.send(stream[start : start + 37])
    assert [text_of(client.response(id)) for id in ids] == list(map(repr, ids))


def test_a_batch_gets_one_answer_with_everything_in_it(client_of):
    client = client_of()
    note = b'{"jsonrpc":"2.0","method":"notifications/unknown"}'
    client.send(b"[%s]\n" % b",".join([echo("a", "first"), note, b"7", echo("b", "second")]))
    answers = {answer["id"]: answer for answer in client.receive()}
    assert [text_of(answers["a"]), text_of(answers["b"])] == ["first", "second"]
    assert (len(answers), answers[None]["error"]["code"]) == (3, -32600)
    client.send(b"not json\n")
    assert client.receive()["error"]["code"] == -32700


def test_past_max_message_only_that_request_fails(sandbox, client_of):
    gate = sandbox.path / "gate"
    client = client_of(max_message="100kB")
    bystander = client.begin_call("wait", path=str(gate))
    for answer in (client.call("big", size=5_000_000), client.call("echo", text="y" * 200_000)):
        assert answer["error"]["code"] == -31005
        assert "max_message" in answer["error"]["message"]
    gate.touch()
    assert text_of(client.response(bystander)) == "done"
    assert messages_of(sandbox, "crashed") == []


@pytest.mark.parametrize("kind", ["sampling", "roots", "elicitation"])
def test_a_private_server_can_ask_its_client(sandbox, kind):
    client, _ = shared(sandbox, share=False)
    client.open(capabilities={kind: {}})
    assert client.whoami()["initialize"]["capabilities"] == {kind: {}}
    call = client.begin_call("ask", kind=kind)
    client.answer(client.receive(lambda message: "method" in message), {"mine": kind})
    assert json.loads(text_of(client.response(call))) == {"mine": kind}


def test_a_shared_server_knows_no_clients_capabilities_and_can_ask_none(sandbox):
    first, second = (client.open(capabilities={"roots": {}}) for client in shared(sandbox))
    identity = first.whoami()
    assert identity["pid"] == second.whoami()["pid"]
    assert (identity["initialize"]["capabilities"], identity["handshakes"]) == ({}, 1)
    assert "share = false" in first.text("ask", kind="roots")
    assert first.text("ask", kind="ping") == "{}"
    assert first.inbox == second.inbox == []


def test_the_same_ids_and_tokens_do_not_mix(sandbox):
    gate = sandbox.path / "gate"
    first, second = (client.open() for client in shared(sandbox))
    for client in (first, second):
        params = {"name": "wait", "arguments": {"path": str(gate)}, "_meta": {"progressToken": "t"}}
        client.begin("tools/call", params, id=77)
        assert client.incoming("notifications/progress")["params"]["progressToken"] == "t"
    first.notify("notifications/cancelled", {"requestId": 77})
    until(lambda: sandbox.server("s").traffic.in_flight == 1)
    gate.touch()
    assert text_of(second.response(77)) == "done"
    first.text("echo")
    assert first.inbox == second.inbox == []
    calls = sandbox.ask(messages.GetCalls(server="s")).calls
    assert [(c.tool, c.outcome) for c in calls] == [
        ("wait", "cancelled"),
        ("wait", "ok"),
        ("echo", "ok"),
    ]


def test_subscriptions_are_each_clients_own(sandbox):
    first, second = (client.open() for client in shared(sandbox))
    update = {"method": "notifications/resources/updated", "params": {"uri": "note://a"}}
    for client in (first, second):
        result_of(client.request("resources/subscribe", {"uri": "note://a"}))
    result_of(first.request("resources/unsubscribe", {"uri": "note://a"}))
    assert first.whoami()["subscriptions"] == ["note://a"]
    first.text("notify", **update)
    second.incoming(update["method"])
    assert first.inbox == []
    second.process.kill()
    until(lambda: first.whoami()["subscriptions"] == [])


def test_there_is_one_shared_instance_for_each_revision_in_use(sandbox):
    latest, older = shared(sandbox, "--era", "both")
    moderns = [connected(sandbox, "s").open("modern") for _ in range(2)]
    latest.open()
    assert result_of(older.initialize(version="2025-03-26"))["protocolVersion"] == "2025-03-26"
    pids = [client.whoami()["pid"] for client in (latest, older, *moderns)]
    assert len(set(pids)) == 3 and pids[2] == pids[3]
    assert [len(instance.clients) for instance in sandbox.server("s").instances] == [1, 2, 1]


@pytest.mark.parametrize("flags", [("--revision", "2025-11-25"), ("--lock", "lock")])
def test_a_revision_that_cannot_have_its_own_process_shares_the_first(sandbox, flags):
    latest, older = shared(sandbox, *flags, max_crashes=1)
    latest.open()
    assert result_of(older.initialize(version="2025-03-26"))["protocolVersion"] == "2025-11-25"
    assert older.whoami()["pid"] == latest.whoami()["pid"]
    until(lambda: len(generations(sandbox, "s", "ended")) == 1)
    assert sandbox.server("s").state == "running"


def test_a_client_that_stops_reading_costs_bounded_memory_and_delays_nobody(sandbox):
    log = sandbox.path / "log"
    deaf, other = (client.open() for client in shared(sandbox, "--log", log))
    private = wrapped(sandbox).open()
    supervisor = psutil.Process(sandbox.supervisor_pid())
    before = supervisor.memory_info().rss
    for client in (deaf, private):
        big = [line(id, name="big", arguments={"size": 1_000_000}) for id in range(100, 350)]
        client.send(b"\n".join(big) + b"\n")
    until(lambda: len(records(log, "received", tool="big")) == 250, timeout=90)
    other.text("notify", times=100, size=1_000_000, method="notifications/unknown")
    assert other.text("echo", text="served") == "served"
    assert supervisor.memory_info().rss - before < 120 * 2**20
    answers = [deaf.response(id).get("error", {}).get("code") for id in range(100, 350)]
    assert set(answers) == {None, -31006}
    assert all(len(text_of(private.response(id))) == 1_000_000 for id in range(100, 350))
