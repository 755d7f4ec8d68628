"""Connections that a host has abandoned give up their process, and lose nothing else.

With `lazy = false`, a host's newest connection keeps its own. test_evidence.py has the rest.
"""

import json

from tests.support.fixtures import server_entry
from tests.support.supervised import connected, ended, generations, survivors, wrapped
from tests.support.waiting import until
from tests.support.wire import result_of, text_of

ALIVE = ("starting", "ready", "draining", "stopping")


def alive(sandbox, name="wrapped"):
    return [generation.number for generation in generations(sandbox, name, *ALIVE)]


def test_130_abandoned_connections_do_not_pile_up(sandbox):
    sandbox.write_config(defaults={"unused_timeout": "1h"})
    supervisor = sandbox.serve()
    clients = []
    for number in range(130):
        clients.append(wrapped(sandbox, env=sandbox.env | {"TOKEN": f"rotated-{number}"}).open())
        result_of(clients[-1].request("tools/list"))
        if number % 10 == 9:
            until(lambda: len(alive(sandbox)) <= 8, "the cap to hold")
    assert alive(sandbox) == list(range(123, 131))

    sandbox.write_config(defaults={"lazy": False, "unused_timeout": "0.5s"})
    until(lambda: alive(sandbox) == [130], "only the newest to stay")
    states = [instance.state for instance in sandbox.server("wrapped").instances]
    assert states == ["sleeping"] * 129 + ["running"]
    # The supervisor, a shim for each connection, one keeper and one server.
    until(lambda: len(sandbox.descendants()) == 1 + 130 + 2)

    assert result_of(clients[0].request("ping")) == {}
    assert alive(sandbox) == [130]
    assert clients[0].whoami("TOKEN")["env"] == {"TOKEN": "rotated-0"}
    assert clients[0].inbox == []
    assert supervisor.poll() is None


def test_a_used_connection_keeps_its_process_until_superseded_timeout(sandbox):
    sandbox.write_config(defaults={"lazy": False, "unused_timeout": 0.1})
    sandbox.serve()
    used = wrapped(sandbox).open()
    pid = used.whoami()["pid"]
    wrapped(sandbox).open()
    wrapped(sandbox).open()
    assert ended(sandbox, "wrapped", 2).cause == "slept"
    assert alive(sandbox) == [1, 3]
    sandbox.write_config(defaults={"superseded_timeout": 0.1})
    assert ended(sandbox, "wrapped", 1).reason == "superseded and idle for 100 ms"
    assert survivors([pid]) == []
    assert used.call("whoami")["error"]["code"] == -31008
    assert used.whoami()["pid"] != pid


def test_a_sleeping_connection_is_superseded_only_while_a_newer_one_is_open(sandbox):
    sandbox.write_config(defaults={"lazy": False, "unused_timeout": 0.1})
    sandbox.serve()
    *_, newest = [wrapped(sandbox).open() for _ in range(3)]

    def superseded():
        return [c.superseded for i in sandbox.server("wrapped").instances for c in i.clients]

    until(lambda: alive(sandbox) == [3], "the older two to sleep")
    assert superseded() == [True, True, False]
    newest.close()
    until(lambda: superseded() == [True, False], "the second to be the newest again")
    wrapped(sandbox).open()
    until(lambda: superseded() == [True, True, False], "a fourth to supersede it")


def test_nothing_sleeps_that_would_lose_something(sandbox):
    gate = sandbox.path / "gate"
    sandbox.serve()
    calling, subscribed, parent = (wrapped(sandbox).open() for _ in range(3))
    asked, listening = (wrapped(sandbox, "--era", "modern").open("modern") for _ in range(2))
    call = calling.begin_call("wait", path=str(gate))
    subscribed.request("resources/subscribe", {"uri": "note://first"})
    parent.text("spawn")
    state = result_of(asked.call("ask"))["requestState"]
    listening.begin("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
    listening.incoming("notifications/subscriptions/acknowledged")
    wrapped(sandbox, "--helper", "plain").open().text("echo")

    sandbox.write_config(defaults={"lazy": False, "idle_timeout": 0.1, "max_instances": 2})
    assert ended(sandbox, "wrapped", 6).reason == "idle for 100 ms"
    assert alive(sandbox) == [1, 2, 3, 4, 5]
    warnings = sandbox.server("wrapped").warnings
    assert warnings == ("5 instances are in use, over max_instances (2)",)
    gate.touch()
    assert text_of(calling.response(call)) == "done"
    retry = {"name": "ask", "requestState": state, "inputResponses": {"question": {"roots": []}}}
    assert json.loads(text_of(asked.request("tools/call", retry))) == {"roots": []}
    until(lambda: alive(sandbox) == [2, 3, 5])


def test_sleep_can_be_turned_off(sandbox):
    off = {"unused_timeout": "off", "superseded_timeout": "off", "max_instances": "off"}
    sandbox.write_config(defaults={"unused_timeout": 0.1, "max_instances": 1}, policy={"kept": off})
    sandbox.serve()
    for name in ("kept", "kept", "wrapped", "wrapped"):
        wrapped(sandbox, name=name).open()
    ended(sandbox, "wrapped")
    assert alive(sandbox, "kept") == [1, 2]


def test_a_second_revisions_instance_sleeps_once_its_clients_have_gone(sandbox):
    sandbox.write_config([server_entry("s", "--era", "both", unused_timeout=0.1)])
    sandbox.serve()
    modern = connected(sandbox, "s").open("modern")
    assert alive(sandbox, "s") == [1, 2]
    modern.close_stdin()
    assert ended(sandbox, "s", 2).cause == "slept"
    assert connected(sandbox, "s").open("modern").whoami()["era"] == "modern"
