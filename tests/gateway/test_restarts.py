"""A planned restart cuts nothing, and after SIGKILL no request goes unanswered."""

import json
import os
import resource
import select
import shutil
import signal
import stat

import psutil
import pytest

from tests.support.fixtures import server_entry
from tests.support.signals import kill
from tests.support.supervised import connected, survivors, wrapped
from tests.support.waiting import until
from tests.support.wire import text_of

TEXT = "unsaved" * 200_000
"""More than a pipe or a socket holds, so a write of half of it returns only once some is read."""


def call(id, tool, **arguments):
    params = {"name": tool, "arguments": arguments}
    return {"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}


def halves(message):
    line = json.dumps(message).encode() + b"\n"
    return line[: len(line) // 2], line[len(line) // 2 :]


def both_kinds(sandbox, era="legacy", **defaults):
    sandbox.write_config([server_entry("s")], defaults=defaults)
    return [connected(sandbox, "s").open(era), wrapped(sandbox, wiring="socket").open(era)]


def end_supervisor(sandbox, how):
    pid = until(sandbox.supervisor_pid)
    sandbox.serve() if how == "takeover" else kill(pid, how)
    until(lambda: not survivors([pid]), "the supervisor to go")


def leave_half_written(client):
    id = client.begin_call("big", size=2_000_000)
    assert select.select([client.read_fd], [], [], 30)[0]
    return id


def was_interrupted(answer):
    error = answer["error"]
    return error["code"] == -31000 and "supervisor ended" in error["message"]


def assert_nothing_else_comes(client):
    assert client.text("echo", text="next") == "next"
    assert [message for message in client.inbox if "method" not in message] == []


def files(sandbox):
    return [*sandbox.state.glob("connections/*"), *sandbox.state.glob("*.rest")]


def couriers(sandbox):
    def is_courier(process):
        try:
            return any(word.endswith("courier.py") for word in process.cmdline())
        except psutil.Error:
            return False

    return list(filter(is_courier, sandbox.descendants()))


@pytest.mark.parametrize("how", [signal.SIGTERM, "takeover"])
def test_a_planned_restart_cuts_no_request_and_no_answer(sandbox, how):
    # A stateless server runs the request that was cut, so its answer shows that no byte was lost.
    clients = both_kinds(sandbox, stateless=True)
    start, rest = halves(call("cut", "echo", text=TEXT))
    for client in clients:
        os.set_blocking(client.write_fd, True)
        assert leave_half_written(client) == 2
        os.write(client.write_fd, start)
        os.set_blocking(client.write_fd, False)
    end_supervisor(sandbox, how)
    end_supervisor(sandbox, signal.SIGTERM)
    for client in clients:
        client.send(rest)
        assert text_of(client.response(2)) == "x" * 2_000_000
        assert text_of(client.response("cut")) == TEXT
        assert_nothing_else_comes(client)
    until(lambda: not couriers(sandbox))


def test_what_waits_for_a_successor_is_off_the_disk_and_goes_with_its_client(sandbox):
    client = wrapped(sandbox).open()
    client.send(halves(call("cut", "echo", text=TEXT))[0])
    # Stopped, so that no successor comes.
    client.process.send_signal(signal.SIGSTOP)
    end_supervisor(sandbox, signal.SIGTERM)
    assert len(couriers(sandbox)) == 1
    assert [stat.S_IMODE(path.stat().st_mode) for path in files(sandbox)] == [0o600] * 2
    assert not any(b"unsaved" in p.read_bytes() for p in sandbox.state.rglob("*") if p.is_file())
    client.process.kill()
    until(lambda: not sandbox.descendants(), "the courier to go")
    sandbox.serve()
    assert files(sandbox) == []


def test_after_sigkill_each_open_request_gets_one_error(sandbox):
    clients, ids = both_kinds(sandbox, "modern"), [0, "0", "é\n" * 40, 10**30, *range(100, 400)]
    for client in clients:
        client.begin("subscriptions/listen", {"notifications": {"toolsListChanged": True}}, "ear")
        client.incoming("notifications/subscriptions/acknowledged")
        params = {"name": "slow", "arguments": {"seconds": 100}, "_meta": client.meta}
        for id in [*ids, "cancelled"]:
            client.begin("tools/call", params, id)
        for batch in (["a", "b", "dropped"], ["c"]):
            client.send([call(id, "") | {"params": params} for id in batch])
        for id in ("cancelled", "dropped"):
            client.notify("notifications/cancelled", {"requestId": id})
        client.text("echo")
    end_supervisor(sandbox, signal.SIGKILL)
    for client in clients:
        assert all(was_interrupted(client.response(id)) for id in ids)
        batches = [client.receive(lambda m: isinstance(m, list)) for _ in range(2)]
        assert sorted(sorted(a["id"] for a in batch) for batch in batches) == [["a", "b"], ["c"]]
        assert_nothing_else_comes(client.expect_loss())
    end_supervisor(sandbox, signal.SIGKILL)
    for client in clients:
        assert_nothing_else_comes(client.expect_loss())
        client.text("notify")
        client.incoming("notifications/tools/list_changed")
        client.close_stdin()
    until(lambda: not files(sandbox), "the connections' files to go")


def test_after_sigkill_a_broken_line_is_ended_and_its_request_fails(sandbox):
    clients = both_kinds(sandbox)
    ids = list(map(leave_half_written, clients))
    end_supervisor(sandbox, signal.SIGKILL)
    for client, id in zip(clients, ids, strict=True):
        assert client.receive_line().endswith(b"xxx\n")
        assert was_interrupted(client.response(id))
        assert_nothing_else_comes(client.expect_loss())


def test_after_sigkill_a_half_read_request_fails_wherever_its_id_is(sandbox):
    clients, request = both_kinds(sandbox), call("cut", "echo", text=TEXT)
    cuts = halves(request), halves({key: request[key] for key in sorted(request, reverse=True)})
    for client, (start, _) in zip(clients, cuts, strict=True):
        client.send(start)
    end_supervisor(sandbox, signal.SIGKILL)
    for client, (_, rest) in zip(clients, cuts, strict=True):
        client.send(rest)
        assert was_interrupted(client.response("cut"))
        assert_nothing_else_comes(client)


def test_open_requests_are_known_though_the_state_folder_was_deleted(sandbox):
    client = wrapped(sandbox).open()
    id, supervisor = client.begin_call("slow", seconds=100), sandbox.supervisor_pid()
    client.text("echo")
    shutil.rmtree(sandbox.state, ignore_errors=True)
    until(lambda: [p for p in files(sandbox) if not p.suffix], "the file to be made anew")
    kill(supervisor)
    assert was_interrupted(client.response(id))


@pytest.mark.linux
def test_a_full_disk_fails_no_call_and_the_file_comes_with_the_room(sandbox):
    supervisor = psutil.Process(sandbox.serve().pid)
    supervisor.rlimit(resource.RLIMIT_FSIZE, (100, resource.RLIM_INFINITY))
    client = wrapped(sandbox).open()
    id = client.begin_call("slow", seconds=100)
    assert client.text("echo", text="up") == "up"
    assert not [path for path in files(sandbox) if not path.suffix]
    supervisor.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    until(lambda: [path for path in files(sandbox) if not path.suffix], "the file")
    client.text("echo")
    assert not [file for file in supervisor.open_files() if "connections" in file.path]
    supervisor.kill()
    assert was_interrupted(client.response(id))
