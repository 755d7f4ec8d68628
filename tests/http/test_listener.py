"""TCP connections are prompt, bounded in number, and cut when they say nothing."""

import asyncio
import socket
import time
from contextlib import ExitStack

import pytest

from mcptop.gateway.http import listener as module
from mcptop.gateway.http.listener import REQUEST_TIMEOUT, Listener
from tests.support.waiting import until_async


@pytest.fixture
async def listener(sandbox):
    async def app(scope, receive, send):
        raise AssertionError("no request is sent")

    listener, listening = Listener(app), socket.create_server(("127.0.0.1", 0))
    await listener.listen(listening)
    with ExitStack() as stack:

        async def connect():
            known = set(listener.peers)
            client = stack.enter_context(socket.create_connection(listening.getsockname()))
            client.setblocking(False)
            (peer,) = await until_async(lambda: listener.peers - known, "it to be accepted")
            return client, peer

        listener.connect = connect
        yield listener
    await listener.close(5)


async def is_cut(client):
    async with asyncio.timeout(30):
        return await asyncio.get_running_loop().sock_recv(client, 1) == b""


async def test_no_write_waits_for_an_acknowledgement(listener):
    _, peer = await listener.connect()
    accepted = peer._transport.get_extra_info("socket")
    assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


async def test_a_connection_that_sends_no_request_is_cut(listener):
    client, peer = await listener.connect()
    listener.tick(time.monotonic())
    assert listener.peers == {peer}
    listener.tick(time.monotonic() + REQUEST_TIMEOUT)
    assert await is_cut(client)


async def test_at_the_cap_the_oldest_idle_connection_makes_room(listener, monkeypatch):
    monkeypatch.setattr(module, "MAX_PEERS", 3)
    _, busy = await listener.connect()
    busy.begin_request()
    oldest, _ = await listener.connect()
    kept = {(await listener.connect())[1] for _ in range(2)}
    assert await is_cut(oldest)
    assert listener.peers == {busy, *kept}
