"""Clients of a pool use one process, see only their own traffic, and never span accounts."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.fixtures import mcptop_argv, server_argv
from tests.support.listing import Listing, leave
from tests.support.supervised import generations, messages_of, survivors, wrapped
from tests.support.waiting import until
from tests.support.wire import text_of

ROOTS = {"roots": {"listChanged": True}}
NO_NEW_PRIVILEGES = (
    "import ctypes, os, sys; ctypes.CDLL(None).prctl(38, 1, 0, 0, 0); "
    "os.execv(sys.argv[1], sys.argv[1:])"
)


@pytest.fixture
def pooled(sandbox):
    if sys.platform == "linux" and "NoNewPrivs:\t1" in Path("/proc/self/status").read_text():
        pytest.skip("the tests run in a sandbox that cannot be compared")

    def serve(pool="project", **policy):
        sandbox.write_config(defaults={"pool": pool, **policy})
        return sandbox.serve()

    return serve


@pytest.mark.parametrize("era", ["legacy", "modern"])
def test_each_client_sees_only_its_own_ids_and_progress(sandbox, pooled, era):
    pooled()
    gates = [sandbox.path / f"gate-{number}" for number in range(2)]
    clients = [wrapped(sandbox, env=sandbox.env | {"TMUX_PANE": str(g)}).open(era) for g in gates]
    assert len({client.whoami()["pid"] for client in clients}) == 1
    assert clients[0].whoami("TMUX_PANE")["env"] == {"TMUX_PANE": None}
    for client, gate in zip(clients, gates, strict=True):
        params = {"name": "wait", "arguments": {"path": str(gate)}, "_meta": {"progressToken": "p"}}
        client.begin("tools/call", params, id="same")
        assert client.incoming("notifications/progress")["params"]["progressToken"] == "p"
    gates[1].touch()
    assert text_of(clients[1].response("same")) == "done"
    assert (clients[0].text("echo", text="mine"), clients[0].inbox) == ("mine", [])
    gates[0].touch()
    assert (text_of(clients[0].response("same")), clients[1].inbox) == ("done", [])
    (instance,) = sandbox.server("wrapped").instances
    assert (instance.pooled, len(instance.clients), instance.saved > 10**6) == (True, 2, True)


def test_it_outlives_the_client_that_started_it_and_ends_with_the_last(sandbox, backend, pooled):
    supervisor = pooled()
    starter = wrapped(sandbox).open()
    other = wrapped(sandbox).open()
    pid = other.whoami()["pid"]
    shim = psutil.Process(starter.process.pid)
    for process in [*shim.children(recursive=True), shim]:
        process.kill()
    until(lambda: len(sandbox.server("wrapped").instances[0].clients) == 1)
    assert other.whoami()["pid"] == pid
    other.call("crash")
    pid = other.whoami()["pid"]

    third = wrapped(sandbox).open()
    supervisor.kill()
    until(lambda: sandbox.supervisor_pid() not in (None, supervisor.pid) and not survivors([pid]))
    pid = other.expect_loss().whoami()["pid"]
    assert pid == third.whoami()["pid"]
    leave(other), leave(third)
    until(lambda: not survivors([pid]))


def test_two_accounts_projects_or_kinds_of_client_never_share(sandbox, pooled):
    pooled()
    (elsewhere := sandbox.path / "elsewhere").mkdir()
    clients = [
        wrapped(sandbox).open(),
        wrapped(sandbox, env=sandbox.env | {"API_TOKEN": "another account"}).open(),
        wrapped(sandbox, cwd=elsewhere).open(),
        wrapped(sandbox).open(capabilities={"sampling": {}}),
        wrapped(sandbox).open("modern"),
    ]
    assert len({client.whoami()["pid"] for client in clients}) == 5


@pytest.mark.linux
@pytest.mark.parametrize(
    "prefix",
    [["unshare", "--net"], [sys.executable, "-c", NO_NEW_PRIVILEGES]],
    ids=["namespace", "landlock"],
)
def test_two_sandboxes_never_share(sandbox, pooled, prefix):
    if not shutil.which(prefix[0]) or subprocess.run([*prefix, "/bin/true"]).returncode:
        pytest.skip("namespaces are not allowed here")
    pooled()
    run = mcptop_argv("run", "--name", "wrapped", "--", *server_argv())
    clients = [sandbox.wire([*before, *run]).open() for before in ([], prefix, prefix)]
    assert len({client.whoami()["pid"] for client in clients}) == 3
    is_comparable = prefix[0] == "unshare"
    assert [i.pooled for i in sandbox.server("wrapped").instances] == [True, *[is_comparable] * 2]


def test_a_machines_pool_spans_projects_in_an_empty_folder(sandbox, pooled):
    pooled("machine")
    clients = []
    for name in ("one", "two"):
        (folder := sandbox.path / name).mkdir()
        env = sandbox.env | {"PWD": str(folder), "CLAUDE_PROJECT_DIR": str(folder)}
        clients.append(wrapped(sandbox, cwd=folder, env=env).open())
    one, two = (client.whoami("CLAUDE_PROJECT_DIR") for client in clients)
    assert (one["pid"], one["env"]) == (two["pid"], {"CLAUDE_PROJECT_DIR": None})
    (own,) = (sandbox.state / "pools").iterdir()
    assert (one["cwd"], list(own.iterdir())) == (str(own), [])

    relative = wrapped(sandbox, "--log", "./log", name="relative").open()
    assert relative.whoami()["cwd"] == str(sandbox.path)
    assert "is a relative path" in messages_of(sandbox, "warning", "relative")[0]
    leave(clients[0]), leave(clients[1])
    until(lambda: not own.exists())


def test_a_question_goes_to_the_only_caller_or_is_refused(sandbox, pooled):
    pooled()
    one, two = (wrapped(sandbox).open(capabilities={"sampling": {}}) for _ in range(2))
    call = two.begin_call("ask", kind="sampling")
    question = two.incoming("sampling/createMessage")
    one.answer(question, {"from": "the wrong client"})
    one.text("echo")
    two.answer(question, {"from": "two"})
    assert (json.loads(text_of(two.response(call))), one.inbox) == ({"from": "two"}, [])

    waiting = one.begin_call("wait", path=str(gate := sandbox.path / "gate"))
    until(lambda: sandbox.server("wrapped").traffic.in_flight)
    assert "exactly one client" in two.text("ask", kind="sampling")
    gate.touch()
    assert (text_of(one.response(waiting)), one.inbox, two.inbox) == ("done", [], [])


def answer_with_roots(client, root, tool, **arguments):
    """Answers any question for its roots that comes before the answer."""
    id = client.begin_call(tool, **arguments)
    while "method" in (message := client.receive()):
        client.answer(message, {"roots": [{"uri": root}]})
    assert message["id"] == id
    return message


def call_with_roots(client, root, tool, **arguments):
    return json.loads(text_of(answer_with_roots(client, root, tool, **arguments)))


def test_clients_with_different_roots_share_only_until_the_server_asks_for_them(sandbox, pooled):
    pooled()
    roots = ["file:///a", "file:///b", "file:///a"]
    clients = {wrapped(sandbox).open(capabilities=ROOTS): root for root in roots}

    def pids():
        return [call_with_roots(client, root, "whoami")["pid"] for client, root in clients.items()]

    first, *others = pids()
    assert others == [first, first]
    for client, root in clients.items():
        if root != roots[0]:
            # Its calls have been at the first process, which it now leaves.
            assert "roots" in answer_with_roots(client, root, "ask")["error"]["message"]
        assert call_with_roots(client, root, "ask") == {"roots": [{"uri": root}]}
    a, b, also_a = pids()
    assert first == a == also_a != b

    mover = list(clients)[2]
    clients[mover] = "file:///b"
    mover.notify("notifications/roots/list_changed")
    assert answer_with_roots(mover, "file:///b", "whoami")["error"]["code"] == -31008
    assert pids() == [a, b, b]


@pytest.mark.parametrize(
    "how", [{}, {"era": "modern"}, {"era": "modern", "ERA": "legacy"}], ids=str
)
def test_a_lazy_pool_starts_at_its_first_call_and_sleeps_if_unused(sandbox, pooled, how):
    pooled(unused_timeout=1, lazy=True)
    listing = Listing(sandbox)
    first = listing.open(**how)
    until(lambda: not generations(sandbox, "s", "ready", "stopping"), "the pool to sleep")
    starts = listing.starts
    clients = [first, listing.open(**how), listing.open(**how)]
    assert ([client.tools for client in clients], listing.starts) == ([first.tools] * 3, starts)
    assert len({client.text("pid") for client in clients}) == 1
    assert listing.starts == starts + 1
