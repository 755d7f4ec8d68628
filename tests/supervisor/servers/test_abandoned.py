"""With no config, a host that abandons its connections cannot fill the machine with servers."""

import sys
import time

import pytest

from mcptop.lifecycle.policy import Policy
from tests.support.fixtures import server_argv
from tests.support.supervised import generations, survivors, wrapped
from tests.support.waiting import until
from tests.support.wire import result_of

pytestmark = pytest.mark.linux

CONNECTIONS, MAX_INSTANCES = 130, 8
BATCH = 65
"""Linux allows a user 128 inotify instances, so the tests let the cap catch up in between."""
WATCH_AND_EXEC = """import ctypes, os, sys
libc = ctypes.CDLL(None)
assert libc.inotify_add_watch(libc.inotify_init(), b".", 2) > 0
os.execv(sys.argv[1], sys.argv[1:])"""
WATCHER = [sys.executable, "-ISc", WATCH_AND_EXEC, *server_argv()]
TIMEOUT = 2.0
SHORTEN_TIMEOUT = f"""from mcptop.lifecycle import policy
policy.DEFAULT_SUPERSEDED_TIMEOUT = {TIMEOUT}"""


def awake(sandbox):
    return [each for each in generations(sandbox, "wrapped") if each.state != "ended"]


def wait_for_the_cap(sandbox):
    until(lambda: len(awake(sandbox)) <= MAX_INSTANCES, "the cap to hold", 60)


def test_unused_connections_sleep_above_the_cap_though_their_server_holds_a_file_watch(sandbox):
    sandbox.serve()
    for number in range(1, CONNECTIONS + 1):
        result_of(wrapped(sandbox, argv=WATCHER).open().request("tools/list"))
        if number % BATCH == 0:
            wait_for_the_cap(sandbox)
    assert [each.number for each in awake(sandbox)] == list(range(123, 131))
    # There are the supervisor, a shim for each connection, and a keeper for each server.
    until(lambda: len(sandbox.descendants()) == 1 + CONNECTIONS + 2 * MAX_INSTANCES)

    sandbox.write_config(defaults={"unused_timeout": 0.1})

    def reasons():
        return [each.awake_because for each in sandbox.server("wrapped").instances[-MAX_INSTANCES:]]

    until(lambda: reasons() == ["holds a file watch"] * MAX_INSTANCES, "the watch to be seen")


def test_used_connections_sleep_above_the_cap_once_idle_for_the_default_timeout(sandbox):
    assert Policy().superseded_limit == 30 * 60
    (sandbox.path / "sitecustomize.py").write_text(SHORTEN_TIMEOUT)
    sandbox.serve(env=sandbox.env | {"PYTHONPATH": str(sandbox.path)})
    clients, called_at = {}, {}
    for number in range(1, CONNECTIONS + 1):
        client = wrapped(sandbox, argv=WATCHER).open()
        called_at[number] = time.time()
        clients[client.whoami()["pid"]] = client
        if number % BATCH == 0:
            wait_for_the_cap(sandbox)

    slept = generations(sandbox, "wrapped", "ended")
    assert {each.reason for each in slept} == {
        "superseded and idle for 2 s, over max_instances (8)"
    }
    assert all(each.ended - called_at[each.number] >= TIMEOUT for each in slept)
    left = survivors(clients)
    assert len(left) == MAX_INSTANCES
    assert list(clients)[-1] in left
    assert [clients[pid].whoami()["pid"] for pid in left] == left
    asleep = next(client for pid, client in clients.items() if pid not in left)
    assert asleep.call("whoami")["error"]["code"] == -31008
