"""Messages reach the right response in both eras, and survive what happens to the server."""

import asyncio
import json

import pytest
from mcp import MCPError, types

from mcptop.control.messages import GetCalls
from tests.http.sdk import sdk_client
from tests.http.web import LEGACY, META, MODERN, Session, hello, message, text_of
from tests.support.fixtures import records, server_entry
from tests.support.waiting import until


@pytest.mark.parametrize(
    ("mode", "speaks", "protocol"),
    [("legacy", "both", LEGACY), ("auto", "both", MODERN), ("auto", "legacy", LEGACY)],
)
async def test_the_sdk_client_keeps_working_across_a_crash(web, share, mode, speaks, protocol):
    web.serve(server_entry("fin", "--era", speaks, share=share))

    async def pid(client):
        return json.loads((await client.call_tool("whoami", {})).content[0].text)["pid"]

    async with sdk_client(web, "fin", mode=mode) as client:
        assert client.protocol_version == protocol
        before = await pid(client)
        with pytest.raises(MCPError, match="out of cheese"):
            await client.call_tool("crash", {"message": "out of cheese"})
        assert await pid(client) != before
    assert web.sandbox.server("fin").breaker.crashes == 1


@pytest.mark.parametrize("mode", ["legacy", MODERN])
async def test_a_private_server_can_ask_the_sdk_client(web, mode):
    web.serve(server_entry("fin", share=False))

    async def elicit(context, params):
        return types.ElicitResult(action="accept", content={"name": "Ada"})

    async with sdk_client(web, "fin", mode=mode, elicitation_callback=elicit) as client:
        calls = (client.call_tool("ask", {"kind": "elicitation"}) for _ in range(3))
        for result in await asyncio.gather(*calls):
            assert json.loads(result.content[0].text)["content"] == {"name": "Ada"}


@pytest.mark.parametrize(("era", "share"), [("legacy", False), ("modern", True)])
def test_an_answer_that_comes_first_is_plain_json_however_large(web, era, share):
    client = web.serve(server_entry("fin", "--crlf", share=share)).client(era, "fin")
    reply = client.begin("big", size=8 * 2**20)
    assert reply.header("content-type") == "application/json"
    assert text_of(reply.answer()) == "x" * 8 * 2**20


def test_clients_whose_ids_and_tokens_collide_each_get_their_own(web, era, share):
    web.serve(server_entry("fin", "--crlf", share=share))
    gates = [web.sandbox.path / name for name in "ab"]
    replies = [
        web.client(era, "fin").begin("wait", {"progressToken": "same"}, path=str(gate))
        for gate in gates
    ]
    for reply in replies:
        assert reply.event()["params"]["progressToken"] == "same"
    for gate, reply in reversed(list(zip(gates, replies, strict=True))):
        gate.touch()
        assert (reply.event()["id"], reply.event()) == (1, None)


def test_modern_requests_share_a_process_with_their_own_host_only(web):
    web.serve(server_entry("fin", share=False))
    first, again, other = (web.client("modern", "fin", host).whoami() for host in "aab")
    assert first["pid"] == again["pid"] != other["pid"]


def test_the_handshake_after_a_refused_probe_takes_no_second_process(web):
    web.serve(server_entry("fin", "--era", "legacy", share=False))
    assert web.client("modern", "fin").request("server/discover").refusal() == (400, -32601)
    assert web.client("legacy", "fin").whoami()["era"] == "legacy"
    assert [generation.number for generation in web.sandbox.server("fin").generations] == [1]


def test_a_server_that_dies_of_the_probe_still_gets_its_handshake(web):
    web.serve(server_entry("fin", "--die-on-discover", share=False))
    assert web.client("modern", "fin").request("server/discover").status == 400
    assert web.client("legacy", "fin").call("echo", text="hi") == "hi"
    assert web.sandbox.server("fin").breaker.crashes == 0


def test_closing_the_connection_cancels_only_a_modern_request(web, era, share):
    log = web.sandbox.path / "log"
    client = web.serve(server_entry("fin", "--log", log, share=share)).client(era, "fin")
    reply = client.begin("wait", {"progressToken": 1}, path="/nonexistent")
    reply.event()
    reply.close()
    until(lambda: web.metric("mcptop_http_connections") == 1, "the close to be seen")
    client.call("echo")
    cancelled = [r["params"]["requestId"] for r in records(log, method="notifications/cancelled")]
    assert cancelled == ([records(log, tool="wait")[0]["id"]] if era == "modern" else [])


def test_a_cancelled_legacy_request_frees_its_response_and_its_id(web, share):
    session = web.serve(server_entry("fin", share=share)).client("legacy", "fin")
    reply = session.begin("wait", {"progressToken": 1}, path="/nonexistent")
    reply.event()
    assert session.post(message("tools/list", id=1)).refusal() == (400, -32600)
    session.tell(message("notifications/cancelled", {"requestId": 1}))
    assert reply.event() is None
    assert "result" in session.post(message("tools/list", id=1)).answer()


def test_a_listen_keeps_its_id_and_its_events_across_a_crash(web, share):
    client = web.serve(server_entry("fin", share=share)).client("modern", "fin")
    listen = client.request("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
    assert listen.event()["method"] == "notifications/subscriptions/acknowledged"
    assert "error" in client.begin("crash").answer()
    client.call("notify")
    event = listen.event()
    assert event["method"] == "notifications/tools/list_changed"
    assert event["params"]["_meta"] == {META + "subscriptionId": 1}


def test_a_log_line_goes_with_its_call_and_a_change_to_the_get_stream(web, share):
    session = web.serve(server_entry("fin", share=share)).client("legacy", "fin")
    stream = session.bare("GET")
    logged = session.begin("notify", method="notifications/message", params={"level": "error"})
    assert logged.event()["method"] == "notifications/message"
    assert text_of(logged.answer()) == "sent"
    assert not session.begin("notify").is_stream
    assert stream.event()["method"] == "notifications/tools/list_changed"


def test_a_modern_call_gets_log_lines_only_if_it_asked(web):
    client = web.serve(server_entry("fin", share=False)).client("modern", "fin")
    line = {"method": "notifications/message", "params": {"level": "error"}}
    assert not client.begin("notify", **line).is_stream
    assert client.begin("notify", {META + "logLevel": "info"}, **line).event()["params"]


def test_what_has_no_stream_waits_for_one(web):
    session = web.serve(server_entry("fin", share=False)).client("legacy", "fin")
    params = {"name": "ask", "arguments": {"kind": "roots"}}
    reply = session.request("tools/call", params, {"Accept": "application/json"})
    question = session.bare("GET").event()
    session.tell({"jsonrpc": "2.0", "id": question["id"], "result": {"roots": []}})
    assert not reply.is_stream
    assert json.loads(text_of(reply.answer())) == {"roots": []}


def test_a_batch_gets_its_answers_together(web):
    session = Session(web.serve(server_entry("fin", share=False)), "fin", revision="2025-03-26")
    batch = [message("ping", id="a"), message("notifications/x"), message("tools/list", id="b")]
    assert {answer["id"] for answer in session.post(batch).answer()} == {"a", "b"}


def test_a_body_on_several_lines_reaches_the_server_as_one(web):
    session = web.serve(server_entry("fin", share=False)).client("legacy", "fin")
    call = message("tools/call", {"name": "echo", "arguments": {"text": "a\nb"}}, 1)
    body = json.dumps(call, indent=2).replace("\n", "\r\n").encode()
    assert text_of(session.post(body).answer()) == "a\nb"


def test_an_open_circuit_is_named_and_leaves_no_session(web, share):
    web.serve(server_entry("fin", "--exit-at-start", share=share, max_crashes=1, cooldown="1h"))
    web.post("fin", hello()).answer()
    web.sandbox.server_in("fin", "tripped")
    reply = web.post("fin", hello())
    assert reply.header("mcp-session-id") is None
    assert "Client not created" in reply.answer()["error"]["message"]
    assert web.metric("mcptop_http_sessions") == 0
    assert len(web.sandbox.server("fin").generations) == 1


def test_a_client_is_shown_by_its_name_as_plain_text_without_secrets(web, era):
    secret = "ghp_" + "a1B2" * 9
    web.serve(server_entry("fin", share=False))
    web.client(era, "fin", f"\x1b[31meditor\n{secret}").call("echo")
    (client,) = web.sandbox.server("fin").instances[0].clients
    assert client.pid is None
    assert client.host.startswith("editor") and client.host.isprintable()
    assert secret not in client.host
    assert web.sandbox.ask(GetCalls(server="fin")).calls[-1].host == client.host
