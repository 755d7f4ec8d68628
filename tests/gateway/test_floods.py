"""A flood is slowed and loses nothing, and a huge line is refused without being taken apart."""

import json
import sys

import pytest

from tests.http.web import Web
from tests.support.fixtures import CHECKOUT, server_entry
from tests.support.supervised import wrapped
from tests.support.wire import result_of

NOISY_SERVER = [sys.executable, CHECKOUT / "tests/gateway/noisy_server.py"]


def huge_lines():
    zeros = b",0" * 5_000_000 + b"]\n"
    return {
        "array": b"[0" + zeros,
        "not quite JSON": b"[NaN" + zeros,
        "object": b"{%s}\n" % b",".join(b'"%d":0' % n for n in range(1_000_000)),
        "unfinished": b'{"a":[' + b"[]," * 3_000_000 + b"\n",
    }


def noisy(sandbox, data):
    """A client, and the id of the request for which its server prints `data` once."""
    (path := sandbox.path / "noise").write_bytes(data)
    client = wrapped(sandbox, name="noisy", argv=NOISY_SERVER).open()
    return client, client.begin("flood", {"path": str(path), "fd": 1, "seconds": 0})


def peak_memory(pid):
    with open(f"/proc/{pid}/status") as status:
        return 1024 * next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))


def test_a_flood_of_notifications_and_log_lines_arrives_whole_and_in_order(sandbox):
    sandbox.serve()
    note = b'{"jsonrpc":"2.0","method":"n","params":%d}\n'
    client, id = noisy(sandbox, b"".join(note % n + b"log %d\ny\n" % n for n in range(10_000)))
    result_of(client.response(id))
    assert [message["params"] for message in client.inbox] == list(range(10_000))
    assert client.stderr() == "".join(f"log {n}\ny\n" for n in range(10_000))


def test_each_of_thousands_of_tiny_requests_is_answered_though_the_client_has_closed(sandbox):
    sandbox.serve()
    client = wrapped(sandbox).open()
    tiny = b'{"jsonrpc":"2.0","id":%d,"method":"x"}\n'
    client.send(b"".join(tiny % id + b"y\n" for id in range(100, 4100)))
    client.close_stdin()
    answers = [json.loads(client.receive_line())["id"] for _ in range(8000)]
    assert [id for id in answers if id] == list(range(100, 4100))


def test_what_a_server_said_before_its_exit_is_delivered_though_it_waited_for_its_turn(sandbox):
    sandbox.serve()
    answer = '{"jsonrpc":"2.0","id":1,"result":{}}'
    script = f"read -r line; yes '{{                     ' | head -n 20000; echo '{answer}'"
    assert wrapped(sandbox, argv=["/bin/sh", "-c", script]).request("tools/list")["result"] == {}


@pytest.mark.linux
def test_no_huge_line_from_any_side_becomes_millions_of_objects(sandbox):
    web = Web(sandbox).serve(server_entry("s"))
    client, session = wrapped(sandbox).open(), web.client("legacy", "s")
    before = peak_memory(web.supervisor.pid)
    codes, lines = {}, huge_lines()
    for name, line in lines.items():
        client.send(line)
        codes[name] = client.receive()["error"]["code"], session.post(line).refusal()
    assert codes == {
        "array": (-31006, (413, -31005)),
        "not quite JSON": (-31006, (413, -31005)),
        "object": (-32600, (400, -32600)),
        "unfinished": (-32700, (400, -32700)),
    }
    listener, id = noisy(sandbox, b"".join(lines.values()))
    result_of(listener.response(id))
    assert listener.inbox == []
    assert "an array of more than 4096 items" in sandbox.logs("noisy")[0]
    assert peak_memory(web.supervisor.pid) - before < 100 * 2**20
    assert client.text("echo", text="still") == session.call("echo", text="still") == "still"
