"""Sessions sleep, expire and are bounded, and a client that stalls costs only itself."""

import signal

import pytest

from mcptop.gateway.http.clients import MAX_CLIENTS
from tests.http.web import hello, text_of
from tests.support.fixtures import server_entry
from tests.support.leftovers import is_live
from tests.support.supervised import generations
from tests.support.waiting import until

MIB = 2**20


def states(web):
    return [instance.state for instance in web.sandbox.server("fin").instances]


def test_delete_ends_the_session_its_calls_and_its_process(web):
    session = web.serve(server_entry("fin", share=False)).client("legacy", "fin")
    pid, stream = session.whoami()["pid"], session.bare("GET")
    call = session.begin("wait", {"progressToken": 1}, path="/nonexistent")
    call.event()
    assert session.bare("DELETE").status == 200
    assert call.answer()["error"]["code"] == -31000
    assert stream.event() is None
    assert session.request("ping").status == 404
    until(lambda: not is_live(pid), "the server to end")


def test_a_session_belongs_to_one_server(web):
    session = web.serve(server_entry("fin"), server_entry("mail")).client("legacy", "fin")
    session.server = "mail"
    assert session.request("ping").status == 404


def test_a_lazy_server_is_answered_for_until_its_first_call(web, era, share):
    def tools(client):
        return client.request("tools/list").answer()["result"]["tools"]

    web.serve(server_entry("fin", lazy=True, share=share, unused_timeout=0.1))
    listed = tools(web.client(era, "fin"))
    until(lambda: not generations(web.sandbox, "fin", "ready", "stopping"), "it to sleep")
    starts = len(generations(web.sandbox, "fin"))
    client = web.client(era, "fin")
    assert tools(client) == listed != []
    assert len(generations(web.sandbox, "fin")) == starts
    assert client.call("echo", text="awake") == "awake"
    assert len(generations(web.sandbox, "fin")) == starts + 1


def test_an_unused_session_sleeps_and_wakes_with_its_handshake(web):
    web.serve(server_entry("fin", share=False, unused_timeout=0.1))
    older, _ = web.client("legacy", "fin"), web.client("legacy", "fin")
    until(lambda: states(web) == ["sleeping"] * 2, "both to sleep")
    assert older.whoami()["initialize"] == hello()["params"]


def test_a_silent_client_loses_its_process_unless_it_holds_a_stream_and_can_return(web):
    web.serve(server_entry("fin", share=False, superseded_timeout=1.5))
    listening = web.client("legacy", "fin", "listening")
    listening.bare("GET")
    kept = listening.whoami()["pid"]
    silent, stateless = web.client("legacy", "fin", "silent"), web.client("modern", "fin", "other")
    pids = [silent.whoami()["pid"], stateless.whoami()["pid"]]
    until(lambda: not any(map(is_live, pids)), "both to be released")
    assert silent.expect_loss().whoami()["initialize"] == hello("silent")["params"]
    assert stateless.expect_loss().whoami()["pid"] not in pids
    assert listening.whoami()["pid"] == kept


@pytest.mark.parametrize(("share", "ending"), [(False, signal.SIGTERM), (True, signal.SIGKILL)])
def test_a_session_outlives_the_supervisor(web, share, ending):
    web.serve(server_entry("fin", share=share))
    session, deleted = web.client("legacy", "fin"), web.client("legacy", "fin")
    deleted.bare("DELETE")
    session.request("resources/subscribe", {"uri": "note://first"}).answer()
    before = session.whoami()
    web.supervisor.send_signal(ending)
    web.supervisor.wait()
    stored = b"".join(file.read_bytes() for file in web.sandbox.state.glob("state.db*"))
    assert session.id.encode() not in stored
    web.start()
    after = session.expect_loss().whoami()
    assert (after["initialize"], after["subscriptions"]) == (before["initialize"], ["note://first"])
    assert deleted.request("ping").status == 404


def test_a_stateless_client_is_told_once_of_what_it_lost_with_the_supervisor(web, share):
    web.serve(server_entry("fin", share=share))
    caller, lister = web.client("modern", "fin", "caller"), web.client("modern", "fin", "lister")
    caller.call("echo")
    assert "result" in lister.request("tools/list").answer()
    web.supervisor.kill()
    web.supervisor.wait()
    web.start()
    assert caller.expect_loss().call("echo", text="again") == "again"
    assert lister.call("echo", text="first") == "first"


def test_a_subscription_with_a_secret_is_not_replayed_and_its_client_is_told(web, share):
    session = web.serve(server_entry("fin", share=share)).client("legacy", "fin")
    for uri in ("note://first", "note://?token=Ab1Ab1Ab1Ab1"):
        session.request("resources/subscribe", {"uri": uri}).answer()
    web.supervisor.terminate()
    web.supervisor.wait()
    web.start()
    assert "1 of its subscriptions" in session.bare("GET").event()["params"]["data"]
    assert session.whoami()["subscriptions"] == ["note://first"]


@pytest.mark.parametrize(("era", "share"), [("legacy", False), ("modern", True)])
def test_a_call_in_flight_is_answered_when_the_supervisor_stops(web, era, share):
    client = web.serve(server_entry("fin", share=share)).client(era, "fin")
    call = client.begin("wait", {"progressToken": 1}, path="/nonexistent")
    call.event()
    web.supervisor.terminate()
    assert "SIGTERM" in call.answer()["error"]["message"]
    assert web.supervisor.wait() == 0


def test_removing_a_server_ends_its_sessions(web, share):
    session = web.serve(server_entry("fin", share=share)).client("legacy", "fin")
    stream = session.bare("GET")
    web.sandbox.write_config([server_entry("mail")])
    assert stream.event() is None
    assert web.metric("mcptop_http_sessions") == 0


def test_a_thousand_abandoned_sessions_are_bounded_and_cost_other_hosts_nothing(web, share):
    # Fewer where each handshake starts a process.
    count = 1000 if share else 24
    web.serve(server_entry("fin", share=share, max_instances=4))
    bystander = web.client("legacy", "fin", "bystander")
    pid, first = bystander.whoami()["pid"], web.client("legacy", "fin", "leaky")
    web.metrics()
    fds, memory = web.process.num_fds(), web.process.memory_info().rss
    for _ in range(count):
        assert "result" in web.post("fin", hello("leaky")).answer()
    assert web.metric("mcptop_http_sessions") == min(count + 2, MAX_CLIENTS)
    until(lambda: states(web).count("running") <= 4, "the abandoned ones to sleep")
    until(lambda: web.process.num_fds() <= fds + (0 if share else 16), "fds to return")
    assert web.process.memory_info().rss < memory + 16 * MIB
    assert first.request("ping").status == (404 if count > MAX_CLIENTS else 200)
    assert bystander.whoami()["pid"] == pid


def test_a_client_that_stalls_mid_stream_is_bounded_and_then_cut(web, era, share):
    web.serve(server_entry("fin", share=share, drain_timeout=2))
    client, other = web.client(era, "fin", "stalling"), web.client(era, "fin", "other")
    other.call("echo")
    web.metrics()
    memory = web.process.memory_info().rss
    flood = {"method": "notifications/message", "params": {"level": "error"}, "size": 2**16}
    meta = {"io.modelcontextprotocol/logLevel": "info"}
    stalled = client.begin("notify", meta, times=1536, **flood)
    assert stalled.event()["method"] == "notifications/message"
    peak = memory

    def is_cut():
        nonlocal peak
        peak = max(peak, web.process.memory_info().rss)
        return web.metric("mcptop_http_connections") == 1

    if share:
        until(lambda: not web.sandbox.server("fin").traffic.in_flight, "the flood to end")
    assert "result" in other.request("tools/list").answer()
    until(is_cut, "the stalled connection to be cut")
    assert peak < memory + 48 * MIB
    assert client.call("echo", text="back") == "back"


def test_a_body_that_never_arrives_loses_its_connection(web):
    web.serve(server_entry("fin", share=False, drain_timeout=0.1))
    reply = web.post("fin", b"{", {"Content-Length": 100})
    with pytest.raises(ConnectionError):
        reply.answer()


@pytest.mark.parametrize(("era", "share"), [("legacy", True), ("modern", False)])
def test_requests_wait_for_a_server_that_is_behind(web, era, share):
    hang = web.sandbox.path / "hang"
    client = web.serve(server_entry("fin", "--hang-while", hang, share=share)).client(era, "fin")
    client.call("echo")
    hang.touch()
    replies = [client.begin("echo", text=letter * 3 * MIB) for letter in "abcde"]
    until(lambda: web.sandbox.server("fin").traffic.in_flight >= 2, "the first calls to be sent")
    assert web.sandbox.server("fin").traffic.in_flight <= 3
    hang.unlink()
    assert [text_of(reply.answer())[-1] for reply in replies] == list("abcde")
