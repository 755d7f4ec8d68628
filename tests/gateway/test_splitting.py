"""A large text is read as a small one is, and loses nothing when it is changed."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.lenient_json import LARGE, MAX_MEMBERS, TooMany
from tests.support.junk import json_values

values = json_values(["a", "NaN"], ["NaN", "Infinity", "é\\ud", '",:'])
separators = st.sampled_from([(",", ":"), (" , ", " : ")])
PADDING = "x" * LARGE
WIDE = {f"name{number}": number for number in range(MAX_MEMBERS + 1)}


@given(st.lists(values, max_size=4), separators)
def test_the_parts_of_a_large_text_are_its_own_bytes_even_if_it_is_not_quite_json(parts, between):
    def spell(value):
        return json.dumps(value, separators=between).encode()

    parts = [*parts, PADDING]
    assert rpc.items(spell(parts), 5) == [spell(part) + b"\n" for part in parts]
    named = {f'"{number}': part for number, part in enumerate(parts)}
    found = rpc.members(spell(named) + b"\r\n")
    assert {k: bytes(v) for k, v in found.items()} == {k: spell(v) for k, v in named.items()}


@pytest.mark.parametrize("first", [0, float("nan"), PADDING, [PADDING, float("nan")]], ids=range(4))
def test_a_batch_may_reach_its_limit_and_not_pass_it(first):
    assert len(rpc.items(json.dumps([first, 1, 2]).encode(), 3)) == 3
    with pytest.raises(TooMany):
        rpc.items(json.dumps([first, 1, 2, 3]).encode(), 3)


@pytest.mark.parametrize("oddity", [rb'"\ud83d"', b"NaN", b'"\xff"', b"-Infinity", b'"a\tb"'])
def test_a_large_answer_that_is_not_quite_json_is_relayed(oddity):
    result = b'{"a":%s,"isError":true,"b":"%s"}' % (oddity, PADDING.encode())
    message = rpc.parse(b'{"result":%s,"id":"NaN","jsonrpc":"2.0"}\n' % result)
    assert (message.key, message.has_failed, message.is_error) == ("NaN", True, False)
    assert result in message.with_id(7).line


def test_a_message_with_too_many_members_to_list_keeps_its_id_and_its_params():
    params = WIDE | {"_meta": {"progressToken": 1}}
    fields = {"method": "m", "id": 7, "jsonrpc": "2.0", "params": params} | WIDE
    message = rpc.parse(json.dumps(fields).encode())
    changed = json.loads(message.with_id(8).with_meta("progressToken", 2).line)
    assert (changed["id"], changed["params"]) == (8, WIDE | {"_meta": {"progressToken": 2}})
