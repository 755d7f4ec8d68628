"""What is turned away, with which status, and that it never reaches a server."""

import base64
import json
import stat

import pytest

from tests.http.conformance import SERVER
from tests.http.web import META, MODERN, hello, message, text_of
from tests.support.fixtures import entry, server_entry


@pytest.fixture
def fin(web):
    """A server that starts only if a request gets through, which none may."""
    yield web.serve(server_entry("fin", share=False, max_message="64KiB"))
    server = web.sandbox.server("fin")
    assert (server.instances, server.generations) == ((), ())


def wrapped(text):
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="


def test_a_web_page_is_refused_before_anything_spawns(fin):
    own = f"127.0.0.1:{fin.port}"
    for headers, status in [
        ({"Origin": "https://page.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": ""}, 403),
        ({"Origin": "http://localhost:1"}, 403),
        ({"Origin": f"http://{own}.page.example"}, 403),
        ({"Origin": [f"http://{own}", "https://page.example"]}, 403),
        ({"Host": f"page.example:{fin.port}"}, 421),
        ({"Host": f"localhost.page.example:{fin.port}"}, 421),
        ({"Authorization": None}, 401),
        ({"Authorization": "Bearer "}, 401),
        ({"Authorization": f"Bearer {fin.token[:-1]}"}, 401),
        ({"Authorization": "Bearer é"}, 401),
        ({"Authorization": f"Basic {fin.token}"}, 401),
    ]:
        assert fin.post("fin", hello(), headers).status == status, headers
        assert fin.client("modern", "fin").request("tools/list", None, headers).status == status
        assert fin.request("GET", "/metrics", None, headers).status == status, headers
    assert fin.token not in fin.sandbox.serve_log()


def test_without_a_token_a_web_page_is_still_refused(web):
    web.serve(server_entry("fin", share=False), flags=["--no-auth"])
    assert web.post("fin", hello(), {"Origin": "https://page.example"}).status == 403
    assert web.post("fin", hello(), {"Host": "page.example"}).status == 421
    assert web.post("fin", hello(), {"Content-Type": "text/plain"}).status == 415
    assert web.sandbox.server("fin").generations == ()
    assert web.token is None
    assert web.client("legacy", "fin").call("echo", text="hi") == "hi"


def test_a_tunnel_may_have_a_port_of_its_own(fin):
    headers = {"Host": "localhost:9", "Origin": "http://localhost:9"}
    assert fin.request("GET", "/metrics", None, headers).status == 200


def test_the_token_is_private_outlives_a_restart_and_can_be_replaced(web):
    token, path = web.serve().token, web.sandbox.state / "token"
    assert len(token) >= 32 and stat.S_IMODE(path.stat().st_mode) == 0o600
    web.supervisor.terminate()
    web.supervisor.wait()
    path.chmod(0o644)
    assert web.start().token == token
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    path.unlink()
    web.sandbox.run("reload", check=True)
    assert web.request("GET", "/metrics", None, {"Authorization": f"Bearer {token}"}).status == 401
    assert web.request("GET", "/metrics").status == 200


def test_an_unknown_server_is_named_only_to_the_holder_of_the_token(fin):
    reply = fin.post("finn", hello())
    assert reply.status == 404
    assert 'Did you mean "fin"?' in reply.answer()["error"]["message"]
    assert fin.post("finn", hello(), {"Authorization": None}).status == 401
    probe = fin.request(
        "GET", "/.well-known/oauth-authorization-server", None, {"Authorization": None}
    )
    assert probe.status == 404


def test_an_oversized_body_is_refused_whether_or_not_its_size_is_announced(fin):
    body = json.dumps(hello("x" * 2**24)).encode()
    assert fin.post("fin", body).refusal() == (413, -31005)
    assert fin.post("fin", b"", {"Content-Length": 2**40}).refusal() == (413, -31005)
    chunked = {"Content-Length": None, "Transfer-Encoding": "chunked"}
    reply = fin.post("fin", b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body), chunked)
    assert reply.refusal() == (413, -31005)


def test_a_header_without_end_loses_its_connection(fin):
    with pytest.raises(ConnectionError):
        fin.post("fin", hello(), {"Padding": "x" * 2**24}).answer()


def test_a_malformed_request_gets_an_error_that_says_so(fin):
    for body, code in [
        (b"", -32700),
        (b"{", -32700),
        (b"\xff\n\xfe", -32700),
        (b"[" * 60_000, -32700),
        (b'{"jsonrpc":"2.0","id":1,"method":"a\nb"}', -32700),
        (b'{"jsonrpc":"2.0","method":"a"}\n{"jsonrpc":"2.0","method":"b"}', -32700),
        (b"[]", -32600),
        (b"7", -32600),
        (b'{"jsonrpc":"2.0","id":1,"method":7}', -32600),
        (message("tools/list", id=1), -32600),
    ]:
        assert fin.post("fin", body).refusal() == (400, code), body
    assert fin.post("fin", hello(), {"Accept": "text/html"}).status == 406
    assert fin.post("fin", message("ping", id=1), {"Mcp-Session-Id": "unheard-of"}).status == 404
    modern = {"MCP-Protocol-Version": MODERN, "Mcp-Session-Id": "ignored"}
    for method in ("GET", "DELETE", "PUT", "OPTIONS"):
        assert fin.request(method, "/mcp/fin", None, modern).status == 405


def test_modern_headers_must_repeat_the_body(fin):
    client = fin.client("modern", "fin")
    for headers in [
        {"MCP-Protocol-Version": None},
        {"MCP-Protocol-Version": "2025-11-25"},
        {"MCP-Protocol-Version": "2099-01-01"},
        {"MCP-Protocol-Version": [MODERN, MODERN]},
        {"Mcp-Method": None},
        {"Mcp-Method": "tools/list"},
        {"Mcp-Method": "Tools/Call"},
        {"Mcp-Method": ["tools/call", "tools/call"]},
        {"Mcp-Name": None},
        {"Mcp-Name": "crash"},
        {"Mcp-Name": ["echo", "crash"]},
        {"Mcp-Name": wrapped("crash")},
        {"Mcp-Name": wrapped("echo").replace("==?=", "?=")},
        {"Mcp-Name": "=?base64?/w==?="},
    ]:
        reply = client.request("tools/call", {"name": "echo"}, headers)
        assert reply.refusal() == (400, -32020), headers
    for method, key in [
        ("resources/read", "uri"),
        ("prompts/get", "name"),
        ("tasks/get", "taskId"),
    ]:
        assert client.request(method, {key: "a"}, {"Mcp-Name": "b"}).refusal() == (400, -32020)


def test_a_modern_request_needs_its_meta_and_a_known_version(fin):
    client = fin.client("modern", "fin")
    headers = {"MCP-Protocol-Version": MODERN, "Mcp-Method": "tools/list"}
    reply = fin.post("fin", message("tools/list", id="mine"), headers)
    answer = reply.answer()
    assert (reply.status, answer["id"], answer["error"]["code"]) == (400, "mine", -32602)
    params = {"_meta": {META + "protocolVersion": "2099-01-01"}}
    reply = client.request("tools/list", params, {"MCP-Protocol-Version": "2099-01-01"})
    assert reply.answer()["error"]["data"]["supported"] == [MODERN]
    assert client.request("initialize").refusal() == (404, -32601)
    assert fin.post("fin", {"jsonrpc": "2.0", "id": 1, "result": {}}, headers).status == 400
    assert fin.post("fin", [message("tools/list", id=1)], headers).status == 400


def test_a_name_that_is_not_ascii_travels_in_base64(web):
    client = web.serve(server_entry("fin", share=False)).client("modern", "fin")
    reply = client.request("resources/read", {"uri": "note://é"}, {"Mcp-Name": wrapped("note://é")})
    assert reply.answer()["result"]["contents"][0]["uri"] == "note://é"
    assert client.request("no/such").refusal() == (404, -32601)


def test_a_session_takes_only_a_version_that_there_is(web):
    session = web.serve(server_entry("fin")).client("legacy", "fin")
    assert session.request("ping", None, {"MCP-Protocol-Version": "1999-01-01"}).status == 400
    assert session.request("ping", None, {"MCP-Protocol-Version": None}).status == 200


def test_marked_arguments_must_agree_with_their_headers(web):
    client = web.serve(entry("fin", SERVER, share=False)).client("modern", "fin")
    client.request("tools/list").answer()

    def call(arguments, **mirrored):
        headers = {f"Mcp-Param-{name}": value for name, value in mirrored.items()}
        params = {"name": "test_mirrored_arguments", "arguments": arguments}
        return client.request("tools/call", params, headers)

    every = {"region": " é", "limits": {"rows": 42}, "dry": True}
    reply = call(every, Region=wrapped(" é"), Rows="42.0", Dry="true", Other="ignored")
    assert json.loads(text_of(reply.answer())) == every
    assert call({"region": None}).status == 200
    for reply in [
        call({"region": "eu"}),
        call({"region": "eu"}, Region="us"),
        call({"region": "eu"}, Region=["eu", "eu"]),
        call({}, Region="eu"),
        call({"limits": {"rows": 42}}, Rows="43"),
        call({"limits": {"rows": 42}}, Rows="4.2e1"),
        call({"dry": True}, Dry="True"),
    ]:
        assert reply.refusal() == (400, -32020)
