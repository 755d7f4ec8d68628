import sys
from pathlib import Path

import pytest

from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.session import tasks
from tests.support.fixtures import entry
from tests.support.supervised import connected, ended, wrapped
from tests.support.waiting import until
from tests.support.wire import result_of

CALL = rpc.request(1, "tools/call", {"name": "start"})


@pytest.fixture(params=["shared", "pooled"])
def sharing(request):
    return request.param


def task_server(era):
    return [sys.executable, "-I", "-S", str(Path(__file__).with_name("task_server.py")), era]


def two_clients_with_a_task_each(sandbox, era, sharing):
    if sharing == "shared":
        sandbox.write_config([entry("s", task_server(era))])
        sandbox.serve()
        clients = [connected(sandbox, "s").open(era) for _ in range(2)]
    else:
        sandbox.write_config(defaults={"pool": "project"})
        sandbox.serve()
        clients = [wrapped(sandbox, argv=task_server(era)).open(era) for _ in range(2)]
    for client in clients:
        params = {"name": "start", "task": {}, "_meta": {"progressToken": "same"}}
        result_of(client.request("tools/call", params))
    return clients


def heard(client):
    """Each notification so far, as its method and its task."""
    client.call("nothing")
    found = [(m["method"].removeprefix("notifications/"), m["params"]) for m in client.inbox]
    client.inbox.clear()
    assert all(params.get("progressToken", "same") == "same" for _, params in found)
    return [(method, p.get("taskId") or p.get("data") or p["message"]) for method, p in found]


def statuses(client):
    everyones = result_of(client.call("poke"))["structuredContent"]
    return [task["status"] for task in everyones.values()]


def test_a_legacy_task_is_its_clients_alone_and_ends_with_it(sandbox, sharing):
    first, second = two_clients_with_a_task_each(sandbox, "legacy", sharing)
    for method in tasks.SINGLE_TASK_METHODS:
        assert second.request(method, {"taskId": "task-1"})["error"]["code"] == -32602
    assert statuses(second) == ["working", "working"]
    for client, id in ((first, "task-1"), (second, "task-2")):
        assert heard(client) == [("progress", id), ("tasks/status", id), ("message", id)]
        assert [task["taskId"] for task in result_of(client.request("tasks/list"))["tasks"]] == [id]
        assert result_of(client.request("tasks/get", {"taskId": id}))["status"] == "working"
    first.close()
    until(lambda: statuses(second) == ["cancelled", "working"])
    assert {id for _, id in heard(second)} == {"task-2"}
    assert "error" in second.request("tasks/get", {"taskId": "task-1"})


def test_a_modern_task_is_its_clients_alone_and_outlives_it(sandbox, sharing):
    first, second = two_clients_with_a_task_each(sandbox, "modern", sharing)
    for method in tasks.SINGLE_TASK_METHODS:
        assert second.request(method, {"taskId": "task-1"})["error"]["code"] == -32602
    second.begin(rpc.LISTEN, {"notifications": {"taskIds": ["task-1", "task-2"]}})
    assert second.incoming(rpc.LISTENING)["params"]["notifications"] == {"taskIds": ["task-2"]}
    assert statuses(second) == ["working", "working"]
    assert heard(first) == [("progress", "task-1")]
    assert heard(second) == [("progress", "task-2"), ("tasks", "task-2")]
    early = second.begin(rpc.LISTEN, {"notifications": {"taskIds": ["task-3"]}})
    assert second.incoming(rpc.LISTENING)["params"]["_meta"][rpc.META_SUBSCRIPTION] == early
    first.call("start")
    statuses(second)
    assert {id for _, id in heard(second)} == {"task-2"}
    first.close()
    resumed = until(lambda: second.request("tasks/get", {"taskId": "task-1"}).get("result"))
    assert resumed["status"] == "working"


@pytest.mark.parametrize("era", ["legacy", "modern"])
def test_a_server_with_an_open_task_does_not_sleep(sandbox, era):
    sandbox.write_config(defaults={"unused_timeout": 0.1, "idle_timeout": 0.1})
    sandbox.serve()
    working = wrapped(sandbox, name="working", argv=task_server(era)).open(era)
    result_of(working.request("tools/call", {"name": "start", "task": {}}))
    wrapped(sandbox, name="idle", argv=task_server(era)).open(era).call("nothing")
    assert ended(sandbox, "idle").cause == "slept"
    assert sandbox.server("working").instances[0].awake_because == "has a task open"
    assert statuses(working) == ["working"]


def opened(handle):
    open_tasks = tasks.OpenTasks()
    open_tasks.record_answer(CALL, rpc.result(1, handle), 100.0)
    return open_tasks


@pytest.mark.parametrize(
    ("handle", "life"),
    [
        ({"task": {"taskId": "t", "status": "working", "ttl": 5000}}, 5),
        ({"_meta": {"a": "x" * 99_999}, "task": {"taskId": "t", "ttl": 5000}}, 5),
        ({"resultType": "task", "taskId": "t", "status": "working", "ttlMs": 5000}, 5),
        ({"resultType": "task", "taskId": "t", "ttlMs": None}, tasks.UNLIMITED_LIFE),
    ],
    ids=["legacy", "long", "modern", "unlimited"],
)
def test_a_task_is_open_for_its_ttl(handle, life):
    open_tasks = opened(handle)
    assert open_tasks.any_open(99 + life)
    assert not open_tasks.any_open(100 + life)


@pytest.mark.parametrize(
    ("method", "outcome", "stays_open"),
    [
        (tasks.GET, {"status": "working"}, True),
        (tasks.GET, {"status": "completed"}, True),
        (tasks.GET, {"status": "completed", "result": {}}, False),
        (tasks.GET, {"status": "failed"}, False),
        (tasks.GET, -32602, False),
        (tasks.GET, -32603, True),
        (tasks.RESULT, {"content": []}, False),
        (tasks.UPDATE, {}, True),
        (tasks.CANCEL, {}, False),
        (tasks.CANCEL, -32603, True),
        ("notifications/tasks/status", {"status": "completed"}, True),
        ("notifications/tasks/status", {"status": "cancelled"}, False),
        ("notifications/tasks", {"status": "completed", "result": {}}, False),
    ],
)
def test_a_task_is_open_until_its_client_has_the_outcome(method, outcome, stays_open):
    open_tasks, about = opened({"task": {"taskId": "t"}}), {"taskId": "t"}
    if method in tasks.NOTIFICATIONS:
        open_tasks.record_notification(rpc.notification(method, about | outcome))
    else:
        failed = isinstance(outcome, int)
        answer = rpc.error(2, outcome, "no") if failed else rpc.result(2, about | outcome)
        open_tasks.record_answer(rpc.request(2, method, about), answer, 101.0)
    assert open_tasks.any_open(102.0) == stays_open


def test_an_ordinary_answer_is_no_task_and_is_not_read_again(monkeypatch):
    assert not opened({"structuredContent": {"task": {"taskId": "t"}}}).any_open(100.0)
    answer = rpc.parse(rpc.result(1, {"content": [{"text": '{"taskId": "t"}'}]}).line)
    monkeypatch.delattr(rpc, "members")
    assert tasks.created_by(answer) is None


def test_only_the_latest_tasks_are_remembered(monkeypatch):
    monkeypatch.setattr(tasks, "MAX_TASKS", 2)
    open_tasks = opened({"task": {"taskId": "forever"}})
    for id in "ab":
        open_tasks.record_answer(CALL, rpc.result(1, {"task": {"taskId": id, "ttl": 1000}}), 100.0)
    assert open_tasks.any_open(100.5) and not open_tasks.any_open(101.0)
