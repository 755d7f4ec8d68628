"""The host that happens to start the supervisor neither limits nor steers another's servers."""

import json
import os
import resource
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.support.fixtures import mcptop_argv, server_argv, server_entry
from tests.support.supervised import connected, ended, survivors, wrapped
from tests.support.waiting import until
from tests.support.wire import text_of

PID_SANDBOX = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]


def confined(sandbox, prefix, name="first"):
    if not shutil.which(prefix[0]) or subprocess.run([*prefix, "true"]).returncode:
        pytest.skip(f"{prefix[0]} is not allowed here")
    run = mcptop_argv("run", "--name", name, "--", *server_argv())
    return sandbox.wire([*prefix, "sh", "-c", '"$@"; :', "sh", *run]).open()


@pytest.mark.linux
@pytest.mark.parametrize(
    "prefix",
    [["unshare", "--net"], ["nice", "-n", "19"], ["prlimit", "--nofile=256:256"]],
    ids=lambda prefix: prefix[0],
)
def test_a_freer_host_replaces_a_supervisor_that_a_confined_one_started(sandbox, prefix):
    sandbox.write_config([server_entry("shared")])
    first = confined(sandbox, prefix)
    before = first.whoami()
    shared = connected(sandbox, "shared").open().whoami()
    supervisor = psutil.Process(sandbox.supervisor_pid())
    assert shared["namespaces"]["net"] == os.readlink("/proc/self/ns/net")
    assert psutil.Process(shared["pid"]).nice() == supervisor.nice() == os.nice(0)
    assert supervisor.rlimit(resource.RLIMIT_NOFILE)[0] > 256 and shared["fd_limit"] > 256

    after = first.expect_loss().whoami()
    assert (after["namespaces"], after["fd_limit"]) == (before["namespaces"], before["fd_limit"])
    assert after["initialize"] == before["initialize"]
    confined(sandbox, prefix, "second")
    wrapped(sandbox).open()
    assert sandbox.supervisor_pid() == supervisor.pid


@pytest.mark.linux
def test_the_end_of_the_first_hosts_pid_sandbox_costs_another_host_nothing(sandbox):
    sandbox.write_config(policy={"wrapped": {"max_processes": 2}})
    first = confined(sandbox, PID_SANDBOX)
    other, gate = wrapped(sandbox).open(), sandbox.path / "gate"
    pid = other.whoami()["pid"]
    call = other.begin_call("wait", path=str(gate))
    inside = psutil.Process(first.process.pid).children(recursive=True)
    first.process.kill()
    until(lambda: not survivors(inside))
    gate.touch()
    assert (text_of(other.response(call)), other.whoami()["pid"]) == ("done", pid)
    other.call("spawn"), other.call("spawn")
    assert "over max_processes" in ended(sandbox, "wrapped").reason


@pytest.mark.linux
def test_a_host_in_another_pid_sandbox_does_not_depend_on_the_first(sandbox):
    first, second = confined(sandbox, PID_SANDBOX), confined(sandbox, PID_SANDBOX, "second")
    pid = second.whoami()["pid"]
    assert "another host's sandbox" in second.stderr()
    first.process.kill()
    until(lambda: sandbox.supervisor_pid() is None)
    assert second.whoami()["pid"] == pid
    second.close()


def in_project(sandbox, project, name):
    (folder := sandbox.path / project).mkdir(exist_ok=True)
    client = connected(sandbox, name, cwd=folder, env=sandbox.env | {"PROJECT": project})
    return client.open()


def context_of(client):
    context = client.whoami("PROJECT", "COPY")
    return Path(context["cwd"]).name, context["env"]["PROJECT"], context["env"]["COPY"]


SERVERS = [
    server_entry("own", share=False, env={"COPY": "${PROJECT:-none}"}),
    server_entry("shared", env={"COPY": "${PROJECT:-none}"}),
]


def test_connect_gives_an_unshared_server_its_clients_context_and_a_shared_one_none(sandbox):
    sandbox.write_config(SERVERS)
    a, b = in_project(sandbox, "a", "own"), in_project(sandbox, "b", "own")
    b.call("crash")
    assert (context_of(a), context_of(b)) == (("a", "a", "a"), ("b", "b", "b"))
    assert context_of(in_project(sandbox, "b", "shared")) == ("home", None, "a")

    sandbox.write_config([server_entry("own", share=False, env={"COPY": "new-${PROJECT:-none}"})])
    sandbox.run("reload")
    assert context_of(b.expect_loss()) == ("b", "b", "new-b")


def test_under_serve_both_get_the_supervisors_context(sandbox):
    sandbox.write_config(SERVERS)
    sandbox.serve(env=sandbox.env | {"PROJECT": "served"})
    for name in ("own", "shared"):
        assert context_of(in_project(sandbox, "a", name)) == (sandbox.path.name, "served", "served")


@pytest.mark.parametrize("state", ["home/.local/state/mcptop", "state"])
def test_an_entrys_own_home_does_not_move_the_config(sandbox, monkeypatch, state):
    monkeypatch.setenv("MCPTOP_HOME", str(sandbox.path / state))
    sandbox.write_config([server_entry("notes")])
    (other := sandbox.path / "second-account").mkdir()
    command, *args = server_argv()
    file = sandbox.home / ".claude.json"
    entry = {"command": command, "args": args, "env": {"HOME": str(other)}}
    file.write_text(json.dumps({"mcpServers": {"s": entry}}))
    assert sandbox.run("adopt", "--yes").returncode == 0
    entry = json.loads(file.read_text())["mcpServers"]["s"]
    env = {"PATH": os.environ["PATH"], **entry["env"]}
    client = sandbox.wire([entry["command"], *entry["args"]], env=env).open()
    assert client.whoami("HOME")["env"] == {"HOME": str(other)}
    notes = connected(sandbox, "notes").open().whoami("HOME")
    assert (notes["env"], notes["cwd"]) == ({"HOME": str(sandbox.home)}, str(sandbox.home))
