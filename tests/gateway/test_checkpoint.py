"""What a successor reads is true, wherever its predecessor stopped."""

import json
import os
import tempfile

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.framing import Cut, HalfLine
from mcptop.gateway.stdio.checkpoint import Checkpoint
from mcptop.gateway.stdio.handover import Unfinished
from tests.gateway.lines import client_lines

ids = st.integers(0, 5) | st.text(max_size=80)


@given(st.lists(st.tuples(st.booleans(), ids, st.integers(0, 3)), max_size=100))
async def test_the_file_holds_exactly_the_open_requests(steps):
    with tempfile.TemporaryDirectory() as folder:
        checkpoint, expected = Checkpoint(path := os.path.join(folder, "file")), {}
        checkpoint.go_live()
        for opens, id, batch in steps:
            if opens:
                checkpoint.open(id, *expected.setdefault(id, (json.dumps(id).encode(), batch)))
            else:
                assert checkpoint.id_of(id) == expected.pop(id, [None])[0]
                checkpoint.close(id)
        assert sorted(Checkpoint(path).load()) == sorted(expected.values())
        checkpoint.detach(keep_file=False)
        assert os.listdir(folder) == []


@given(st.permutations(["jsonrpc", "id", "method", "params"]), st.data())
def test_a_line_cut_anywhere_is_served_whole_or_costs_only_itself(order, data):
    fields = {"jsonrpc": "2.0", "id": 12, "method": "m", "params": {"a": 1, "id": 3}}
    line = json.dumps({name: fields[name] for name in order}).encode() + b"\n"
    at, is_planned = data.draw(st.integers(1, len(line) - 1)), data.draw(st.booleans())
    sent, written, checkpoint = [], [], Checkpoint()
    before = client_lines(sent.append, written.append, checkpoint=checkpoint)
    before.feed(line[:at], None)
    after = client_lines(sent.append, written.append, checkpoint=checkpoint)
    after.resume(before.half_line() if is_planned else None)
    after.feed(line[at:] + rpc.request(13, "m").line, None)
    assert [message.key for message in sent] == ([12, 13] if is_planned else [13])
    assert [rpc.parse(answer).key for answer in written] in ([], [12] * (not is_planned))
    assert checkpoint.cut is Cut.NONE


def test_what_this_release_leaves_is_read_by_every_later_one(tmp_path):
    (path := tmp_path / "file").write_bytes(b'12 1:2:boot\n+0 17  \n-0 16  \n+3 "a b"\n\0\0')
    checkpoint = Checkpoint(str(path))
    assert checkpoint.load() == [(b"17", 0), (b'"a b"', 3)]
    assert (checkpoint.is_writing, checkpoint.cut) == (True, Cut.MAY_HOLD_ID)
    read = {"size": 1, "kept": b"{", "oversized_head": None}
    parcel = {"read": read, "unwritten": [[b"}\n", [b"7"]]], "is_mid_line": True}
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(parcel), type=Unfinished) == Unfinished(
        read=HalfLine(1, b"{"), unwritten=[(b"}\n", [b"7"])], is_mid_line=True
    )
