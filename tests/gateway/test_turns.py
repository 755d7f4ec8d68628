"""Noise gets its share of the loop and no more, and a mishandled message harms no other."""

import gc
import json
import os
import weakref

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.stdio.checkpoint import Checkpoint
from mcptop.gateway.stdio.client import StdioClient
from mcptop.pipes.streams import Reader
from mcptop.pipes.turns import BURST, SHARE, Debt
from tests.gateway.lines import client_lines, server_lines
from tests.support.waiting import until_async


@given(st.lists(st.floats(0.0005, 0.005), min_size=1, max_size=30))
def test_any_number_of_endless_floods_take_one_share_between_them(costs):
    debtors, now, spent = set(), 0.0, 0.0
    debts, wakes = [Debt(debtors) for _ in costs], [0.0] * len(costs)
    while now < 5:
        peer = wakes.index(min(wakes))
        now = max(now, wakes[peer]) + costs[peer]
        spent += costs[peer]
        wakes[peer] = now + debts[peer].charge(costs[peer], now)
    assert 0.9 * SHARE * now <= spent <= 1.1 * SHARE * now + BURST * len(costs)


def test_a_little_noise_never_rests():
    debt = Debt(set())
    assert not any(debt.charge(BURST / 2, second) for second in range(1, 100))


async def test_another_peer_is_served_in_the_middle_of_one_read():
    heard, (flood, flooder), (quiet, bystander) = [], os.pipe(), os.pipe()

    def on_message(message):
        if not heard:
            os.write(bystander, b"x")
        heard.append(sum(range(20_000)))

    lines = server_lines(on_message, print)
    readers = [
        Reader(flood, lambda data: lines.take(data, None), print, work=lines),
        Reader(quiet, heard.append, print),
    ]
    os.write(flooder, rpc.notification("n").line * 200)
    await until_async(lambda: len(heard) == 201)
    assert heard.index(b"x") < 200
    for reader, fd in zip(readers, (flooder, bystander), strict=True):
        reader.close()
        os.close(fd)


@pytest.mark.parametrize("batch", [False, True])
def test_a_request_that_raises_is_answered_once_and_the_others_go_on(batch):
    sent, written, errors = [], [], []

    def send(message):
        sent.append(message)
        if message.key == 2:
            raise KeyError("a secret")

    lines = client_lines(send, written.append, errors.append)
    requests = [rpc.request(id, "m").line.strip() for id in (1, 2, 3)]
    lines.feed((b"[%s]" % b",".join(requests) if batch else b"\n".join(requests)) + b"\n", None)
    assert [message.key or message.method for message in sent] == [1, 2, rpc.CANCELLED, 3]
    for id in (1, 2, 3):
        lines.deliver(rpc.result(id, {}))
    answers = json.loads(written[0]) if batch else list(map(json.loads, written))
    assert [(a["id"], "error" in a) for a in answers] == [(2, True), (1, False), (3, False)]
    assert len(errors) == 1 and b"secret" not in b"".join(written)


@pytest.mark.parametrize("was_delivered", [False, True])
def test_an_answer_that_raises_leaves_its_request_with_exactly_one(was_delivered):
    written, errors = [], []
    client = client_lines(lambda message: None, written.append)
    client.feed(rpc.request(1, "m").line + rpc.request(2, "m").line, None)

    def receive(message):
        is_doomed = message.key == 1 and not message.is_error
        if was_delivered or not is_doomed:
            client.deliver(message)
        if is_doomed:
            raise OSError

    server = server_lines(receive, print, report=errors.append)
    server.feed(rpc.result(1, {}).line + rpc.result(2, {}).line, None)
    answers = [(a["id"], "result" in a) for a in map(json.loads, written)]
    assert (answers, len(errors)) == ([(1, was_delivered), (2, True)], 1)


async def test_a_closed_client_is_freed_without_the_cycle_collector(sandbox):
    client = StdioClient(("host", None), 0.0, *os.pipe(), lambda: None, Checkpoint())
    alive = weakref.ref(client)
    gc.disable()
    try:
        client.close("done")
        del client
        assert alive() is None
    finally:
        gc.enable()
