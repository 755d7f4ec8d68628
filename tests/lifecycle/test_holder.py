"""Only a lone running copy is taken for the holder of a lock, and its end buys one trial."""

from types import SimpleNamespace

import pytest

from mcptop.lifecycle.effects import Spawn
from mcptop.lifecycle.holder import Holder
from mcptop.lifecycle.policy import Policy
from mcptop.lifecycle.reasons import Crash
from mcptop.lifecycle.records import InstanceRecord
from mcptop.lifecycle.server import ServerLifecycle
from mcptop.lifecycle.states import Cause


def new_server():
    policy = Policy(max_crashes=1, cooldown=None)
    return ServerLifecycle("s", policy, lambda: 100.0, lambda: 0.5, lambda: None)


def started(server, scope):
    """Adds a waiting client in the folder. Returns its instance if that got a generation."""
    demand = SimpleNamespace(waiting=True, busy=False, subscribed=False)
    instance = InstanceRecord(id=len(server.instances), demand=demand, fingerprint="", scope=scope)
    server.add(instance)
    effects = server.advance(8)
    demand.waiting = False
    return instance if any(isinstance(effect, Spawn) for effect in effects) else None


def fail_to_start(server, scope):
    instance = started(server, scope)
    server.died(instance, Crash("exit 1"))
    server.emptied(instance, 0)


def tripped_beside(*scopes):
    server = new_server()
    for scope in scopes:
        server.ready(started(server, scope), "it answers")
    fail_to_start(server, "/a")
    return server


@pytest.mark.parametrize(
    ("running", "holder"),
    [
        ((), None),
        (("/b",), Holder(1, "/b")),
        (("/b", "/a"), Holder(2, "/a")),
        (("/a", "/a"), None),
        (("/b", "/c"), None),
    ],
)
def test_copies_that_run_side_by_side_are_not_blamed(running, holder):
    assert tripped_beside(*running).breaker("/a").holder == holder


def test_the_holders_end_gives_exactly_one_trial():
    server = tripped_beside("/a")
    assert started(server, "/a") is None
    server.end(server.instances[0], Cause.RELEASED, "its client has gone")
    server.emptied(server.instances[0], 0)
    fail_to_start(server, "/a")
    assert started(server, "/a") is None


def test_a_holder_that_died_with_its_supervisor_gives_a_trial_too():
    before, after = tripped_beside("/a"), new_server()
    after.restore(pinned=False, last_number=before.last_number, breakers=before.breakers)
    assert started(after, "/a") is not None
