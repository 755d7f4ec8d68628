"""A server's first start may install it, so it goes alone, but not for long."""

from types import SimpleNamespace

import pytest

from mcptop.lifecycle.admission import FIRST_START_ALONE
from mcptop.lifecycle.effects import Spawn
from mcptop.lifecycle.policy import Policy
from mcptop.lifecycle.records import InstanceRecord
from mcptop.lifecycle.server import ServerLifecycle


@pytest.fixture
def clock():
    return SimpleNamespace(now=100.0)


@pytest.fixture
def server(clock):
    """Three clients wait, each in a folder of its own."""
    server = ServerLifecycle("s", Policy(), lambda: clock.now, lambda: 0.5, lambda: None)
    for id in (1, 2, 3):
        demand = SimpleNamespace(waiting=True, busy=False, subscribed=False)
        server.add(InstanceRecord(id=id, demand=demand, fingerprint="", scope=f"/{id}"))
    return server


def spawned(server):
    return [effect.instance for effect in server.advance(8) if isinstance(effect, Spawn)]


def test_the_others_start_together_once_the_first_is_ready(server):
    assert spawned(server) == [1]
    server.ready(server.instances[1], "it answers")
    assert spawned(server) == [2, 3]


def test_a_first_start_that_waits_for_a_login_holds_nobody_up_for_long(server, clock):
    assert spawned(server) == [1]
    assert server.next_deadline() == clock.now + FIRST_START_ALONE
    clock.now = server.next_deadline()
    assert spawned(server) == [2, 3]
    assert server.next_deadline() > clock.now


def test_a_server_that_an_earlier_supervisor_has_run_starts_all_at_once(server):
    server.restore(pinned=False, last_number=1, breakers={})
    assert spawned(server) == [1, 2, 3]
