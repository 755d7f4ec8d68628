"""Whatever bytes come, nothing raises and no buffer grows past its limit.

For a long run: pytest --hypothesis-profile thorough -k fuzz
"""

import json
from itertools import pairwise

from hypothesis import example, given
from hypothesis import strategies as st

from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.framing import Framer, Oversized
from mcptop.gateway.jsonrpc.lenient_json import EDGE
from mcptop.gateway.session import tasks
from mcptop.gateway.session.calls import CallLog
from mcptop.gateway.session.client_state import ClientState, own_client_state
from mcptop.gateway.session.own_requests import FIRST_ID
from mcptop.gateway.session.session import Session
from mcptop.gateway.sharing.switchboard import Member, Switchboard
from mcptop.supervisor.state.rows import SavedSession
from tests.gateway.lines import client_lines, server_lines
from tests.support.junk import json_values, junk_lines

METHODS = [
    *(rpc.INITIALIZE, rpc.INITIALIZED, rpc.DISCOVER, rpc.PING, rpc.CANCELLED, rpc.LISTEN),
    *(rpc.LISTENING, rpc.SET_LEVEL, rpc.SUBSCRIBE, rpc.UNSUBSCRIBE, "tools/call"),
    *("notifications/progress", "notifications/message", "notifications/resources/updated"),
    *(*tasks.SINGLE_TASK_METHODS, tasks.LIST, *tasks.NOTIFICATIONS),
]
KEYS = [
    *("_meta", "requestId", "progressToken", "uri", "level", "name", "protocolVersion"),
    *("capabilities", "isError", "resultType", rpc.META_REVISION, rpc.META_SUBSCRIPTION),
    *("task", "tasks", "taskId", "taskIds", "notifications", "ttl", tasks.META_RELATED),
]
values = json_values(KEYS, ["2025-11-25", "2024-11-05", "2026-07-28", "input_required", "debug"])
ids = st.integers(0, 3) | st.sampled_from([FIRST_ID, FIRST_ID + 1, str(FIRST_ID), "1"]) | values
common = {"jsonrpc": st.just("2.0")}
near_messages = st.fixed_dictionaries(
    common | {"method": st.sampled_from(METHODS) | values}, optional={"id": ids, "params": values}
) | st.fixed_dictionaries(common | {"id": ids}, optional={"result": values, "error": values})
lines = junk_lines(near_messages | st.lists(near_messages, max_size=3))


@given(st.lists(st.binary(max_size=40)), st.lists(st.integers(0, 400)), st.integers(1, 30))
def test_lines_come_out_whole_however_the_stream_is_cut(parts, cuts, limit):
    stream = b"\n".join(parts) + b"\n"
    framer, frames = Framer(), []
    for start, end in pairwise([0, *sorted(cuts), len(stream) + 400]):
        frames += framer.feed(stream[start:end], limit)
        assert len(framer.half_line().kept) <= max(limit, EDGE)
    expected = [line + b"\n" for line in stream.split(b"\n")[:-1]]
    sized = [frame.size if isinstance(frame, Oversized) else frame for frame in frames]
    assert sized == [line if len(line) <= limit else len(line) for line in expected]


@given(st.integers() | st.text(max_size=20), st.permutations(["jsonrpc", "id", "result"]))
def test_an_oversized_message_keeps_its_own_id_and_nothing_else(id, order):
    fields = {"jsonrpc": "2.0", "id": id, "result": {"id": 1, "a": "x" * 99_999, "b": 2, "id ": 3}}
    line = json.dumps({name: fields[name] for name in order}).encode() + b"\n"
    framer, frames = Framer(), []
    for start in range(0, len(line), 5000):
        frames += framer.feed(line[start : start + 5000], 10_000)
        assert len(framer.half_line().kept) <= 10_000
    (frame,) = frames
    assert (rpc.decode(frame.id), frame.is_response) == (id, True)


@given(st.sampled_from([rb'"\ud83d"', b"NaN", b'"\xff"', b"1e999", b'"a\tb"']))
def test_what_real_servers_send_is_relayed_though_it_is_not_quite_json(value):
    line = b'{"jsonrpc":"2.0","id":7,"result":{"text":%s}}\n' % value
    message = rpc.parse(line)
    assert (message.key, message.line) == (7, line)
    assert rpc.parse(message.replace(id="other").line).key == "other"


@given(
    st.permutations(["jsonrpc", "id", "result"]), ids, ids, st.sampled_from([",:", (", ", ": ")])
)
def test_a_new_id_replaces_the_envelopes_own_and_nothing_else(order, old, new, separators):
    fields = {"jsonrpc": "2.0", "id": old, "result": {"text": ',"id":1}', "id": old}}
    line = json.dumps({name: fields[name] for name in order}, separators=separators) + "\n"
    message = rpc.parse(line.encode())
    renamed = message.with_id(new)
    assert renamed.key == rpc.parse(renamed.line).key == rpc.key_of(rpc.encode(new))
    assert json.loads(renamed.line)["result"] == json.loads(line)["result"]
    # A line that is not quite JSON may be spelt anew.
    if not any(oddity in line for oddity in ("\\ud", "Infinity", "NaN")):
        assert json.dumps(fields["result"], separators=separators).encode() in renamed.line


def test_an_id_that_is_an_object_is_matched_however_its_echo_is_spelt():
    def key(id):
        return rpc.parse(b'{"jsonrpc":"2.0","id":%s,"result":{}}' % id).key

    assert key(b'{"a":[1,2],"b":null}') == key(b'{"b": null, "a": [1, 2]}')
    assert len({key(id) for id in (b"[1]", b'"[1]"', b"true", b"1", b'{"a":1}')}) == 5


class Peer:
    """Both ends of a session. It keeps every line that leaves."""

    backlog = 0
    is_stateless = False

    def __init__(self):
        self.lines, self.timers = [], []

    def send(self, line):
        self.lines.append(line)
        return True

    def now(self):
        return 0.0

    def from_server(self, session, message):
        self.deliver(message)

    def after_delivery(self, callback):
        callback()

    def describe(self, predicate):
        return predicate

    def holder_of(self, session, request):
        return session

    def holders(self, session):
        return [session]

    def call_later(self, seconds, callback):
        self.timers.append(callback)

    def remember(self, script):
        SavedSession.of(None, script, ()).read()

    def __getattr__(self, name):
        return lambda *arguments: None


@given(st.booleans(), st.lists(st.tuples(st.sampled_from("ccssx"), lines), max_size=30))
@example(False, [("c", b"[" * 100_000 + b"\n"), ("s", b'{"result":' * 100_000 + b"\n")])
def test_no_bytes_from_either_side_break_a_session(shared, steps):
    peer = Peer()
    if shared:
        board = Switchboard(lambda revision: session)
        session = Session(peer, board, CallLog(), own_client_state("2025-11-25"))
        board.attach_primary(session)
        board.join(member := Member(peer, ClientState(), peer.remember))
        client = client_lines(lambda message: board.from_client(member, message), peer.send)
    else:
        session = Session(peer, peer, CallLog(), ClientState())
        client = client_lines(session.from_client, peer.send)
    peer.deliver = client.deliver
    server = server_lines(session.from_server, peer.send)
    session.open(1)
    if shared:
        server.feed(rpc.result(FIRST_ID, {"protocolVersion": "2025-11-25"}).line, None)
    for side, data in steps:
        if side == "x":
            session.lost("crashed")
            session.open(2)
        else:
            (client if side == "c" else server).feed(data, 1_000_001 if len(data) > 999 else 300)
        due, peer.timers = peer.timers, []
        for callback in due:
            callback()
    session.in_flight()
    session.lost("crashed")
    session.refuse(-31000, "ended", listens_too=True)
    assert list(session.requests) == []
    for line in peer.lines:
        assert line.count(b"\n") == 1 and line.endswith(b"\n")
        assert rpc.parse(line) or rpc.items(line)
