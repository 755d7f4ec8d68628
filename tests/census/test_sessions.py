"""Whole agent sessions, and the leftovers of closed ones, on real processes."""

import json
import os
import re
import shutil
import subprocess
from collections import Counter

import psutil
import pytest

from mcptop.census.census import Census
from mcptop.process.system import backend
from tests.census.stage import Stage, alive, child
from tests.supervisor.generations.test_left_running import connect, is_sleep
from tests.support.fixtures import mcptop_argv, server_argv
from tests.support.waiting import until

# Only on Linux do orphans stay under the test, where the scan is confined.
pytestmark = pytest.mark.linux

QUIET = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
CLOSED = {"CLAUDE_CODE_SESSION_ID": "a-closed-session-7f3a"}


@pytest.fixture
def stage(sandbox):
    return Stage(sandbox)


def loose(stage, name, marks, *args, **part):
    """Starts an actor with these variables, as a process whose parent has gone."""
    before = len(stage.ready(name))
    env = stage.env | marks | {"PART": json.dumps(part)}
    process = stage.sandbox.spawn(stage.program(name, *args), env=env, **QUIET)
    until(lambda: len(stage.ready(name)) > before, name)
    return process.pid


def port_of(stage, pid):
    return int((stage.sandbox.path / f"{pid}.address").read_text())


def left(machine):
    return {each.pid: {process.pid for process in each.processes} for each in machine.leftovers}


def test_a_leftover_is_no_finding_and_ends_only_by_its_pid_with_its_descendants(any_backend, stage):
    below = [child(stage.program(name), detached=True) for name in ("worker", "nvim")]
    pid = loose(stage, "vite", CLOSED, listen="tcp", children=below)
    until(lambda: stage.ready("worker") and stage.ready("nvim"), "the children")
    [worker], [editor] = stage.ready("worker"), stage.ready("nvim")
    other = loose(stage, "watcher", CLOSED)

    done = stage.run("doctor")
    [row] = [line.split() for line in done.stdout.splitlines() if line.startswith("vite")]
    assert (done.returncode, row[1:4]) == (0, [str(pid), "claude", str(port_of(stage, pid))])
    assert stage.run("reap", "--yes", "--superseded").returncode == 0
    assert "Nothing was signalled" in stage.run("reap", pid).stdout
    assert alive([pid, worker, editor, other]) == [pid, worker, editor, other]
    assert "Ended 1 leftover: 2 processes" in stage.run("reap", pid, "--yes").stdout
    assert alive([pid, worker, editor, other]) == [editor, other]


def test_in_a_crowd_of_look_alikes_only_the_true_leftovers_are_listed(any_backend, stage):
    host = stage.host("claude")
    host.order("limit_fds", 512)
    job = loose(stage, "job", {"CLAUDE_PID": str(host.pid)})
    stage.host("codex").order("limit_fds", 512)
    loose(stage, "job", {"CODEX_THREAD_ID": "of-the-live-codex"})
    loose(stage, "job", {"CLAUDECODE": "1"})
    gone = {"GEMINI_CLI": "1"}
    for name, variable in (("tmux", "TMUX"), ("nvim", "NVIM"), ("code", "VSCODE_PID")):
        loose(stage, name, gone, children=[child(stage.program("inside"), detached=True)])
        loose(stage, "detached-inside", gone | {variable: "1"})
    inner = {"CODEX_THREAD_ID": "outer", "OPENCODE_PID": "4000000"}
    loose(stage, "goose", inner, children=[child(stage.program("inside"), detached=True)])
    loose(stage, "detached-inside", inner)
    loose(stage, "amp", {"OPENCODE_PID": "4000001"})
    until(lambda: len(stage.ready("inside")) == 4, "the programs inside")
    machine = stage.scan()
    assert left(machine) == {}
    [session] = [each for each in machine.sessions if each.pid == host.pid]
    assert session.pids == [host.pid, job]

    in_users_tmux = loose(stage, "vite", {"OPENCODE_PID": "4000002", "TMUX": "1"})
    subagent = loose(stage, "droid", {"OPENCODE_PID": "4000003"}, "--print")
    assert left(stage.scan()) == {in_users_tmux: {in_users_tmux}, subagent: {subagent}}


def test_a_real_tmux_server_that_an_agent_started_holds_no_leftover(stage):
    if not shutil.which("tmux"):
        pytest.skip("tmux is not installed")
    pane = "{0} & ({0} &); wait".format(" ".join(stage.program("inside")))
    argv = ["tmux", "-S", stage.sandbox.path / "tmux", "new-session", "-d", pane]
    assert stage.sandbox.spawn(argv, env=stage.env | CLOSED, **QUIET).wait() == 0
    until(lambda: len(stage.ready("inside")) == 2, "the pane's programs")
    assert left(stage.scan()) == {}


@pytest.mark.parametrize("users_tmux", ["none", "running", "unset for the agent's", "gone"])
def test_a_job_beside_an_agents_tmux_server_is_a_leftover(stage, users_tmux):
    if not shutil.which("tmux"):
        pytest.skip("tmux is not installed")
    around = {}
    if users_tmux != "none":
        outer = 4000000 if users_tmux == "gone" else loose(stage, "tmux", {})
        around = {"TMUX": f"/run/a,1,b/default,{outer},0"}
    pane = "{0} & ({0} &); wait".format(" ".join(stage.program("inside")))
    argv = ["tmux", "-S", stage.sandbox.path / "tmux", "new-session", "-d", pane]
    env = stage.env | CLOSED | ({} if users_tmux.startswith("unset") else around)
    assert stage.sandbox.spawn(argv, env=env, **QUIET).wait() == 0
    until(lambda: len(stage.ready("inside")) == 2, "the pane's programs")
    # This one may come from a tmux server that was started in a pane, and has gone.
    loose(stage, "nested", CLOSED | {"TMUX": "/run/nested,4000001,0"})
    vite = loose(stage, "vite", CLOSED | around)
    assert left(stage.scan()) == {vite: {vite}}


def test_a_job_beside_an_agents_screen_is_a_leftover(stage):
    around = {"STY": f"{loose(stage, 'screen', {})}.pts-1.box"}
    inner = loose(stage, "screen", CLOSED | around)
    loose(stage, "inside", CLOSED | {"STY": f"{inner}.build"})
    vite = loose(stage, "vite", CLOSED | around)
    assert left(stage.scan()) == {vite: {vite}}


def test_doctor_and_reap_tell_of_sessions_and_leftovers(stage):
    pid = loose(stage, "vite", CLOSED, children=[child(stage.program("worker"), detached=True)])
    [worker] = until(lambda: stage.ready("worker"), "the child")
    loose(stage, "codex", {})
    first = stage.run("doctor").stdout.splitlines()[0]
    assert re.match(r"1 leftover holds [\d.]+ MB; 1 agent session holds [\d.]+ MB", first)

    done = stage.run("reap", "--yes")
    assert done.returncode == 0 and "`mcptop reap PID --yes` ends one" in done.stdout
    assert re.search(rf"^vite +{pid} ", done.stdout, re.MULTILINE)
    done = stage.run("reap", worker, 4_999_999, "--yes")
    assert done.returncode == 1 and "there is no process 4999999." in done.stderr
    assert f"{worker} is left alone: it is a part of leftover {pid}" in done.stderr
    assert alive([pid, worker]) == [pid, worker]


def test_a_workspace_that_hides_its_environment_holds_no_leftover(stage, monkeypatch):
    screen = loose(stage, "screen", {})
    inside = loose(stage, "inside", CLOSED | {"STY": "1.ttys000"})
    assert left(stage.scan()) == {inside: {inside}}
    real = backend.system.environment
    monkeypatch.setattr(backend.system, "environment", lambda p: [] if p == screen else real(p))
    assert left(stage.scan()) == {}


def test_a_reused_pid_is_neither_the_host_nor_the_process_that_was_seen(stage):
    census = Census(os.getpid())
    stranger = loose(stage, "stranger", {})
    birth = census.snapshot().entries[stranger].birth
    census.sessions.vouch_for((stranger, birth - 1))
    assert left(census.scan()) == {}

    # The shell takes its mark from a host that starts later, as one with a reused pid would.
    waiting = ["sh", "-c", 'read pid; export CLAUDE_PID=$pid; exec "$@" <&-', "sh"]
    options = QUIET | {"stdin": subprocess.PIPE, "env": stage.env}
    job = stage.sandbox.spawn([*waiting, *stage.program("vite")], **options)
    newer = loose(stage, "claude", {})
    job.stdin.write(b"%d\n" % newer)
    job.stdin.close()
    until(lambda: stage.ready("vite"), "the job")
    assert left(stage.scan()) == {job.pid: {job.pid}}


def test_a_watch_finds_an_unmarked_leftover_by_having_seen_it(stage):
    census = Census(os.getpid())
    host = loose(stage, "goose", {}, children=[child(stage.program("vite"), detached=True)])
    [pid] = until(lambda: stage.ready("vite"), "the job")
    assert left(census.scan()) == {}
    psutil.Process(host).kill()
    until(lambda: not alive([host]), "the host to go")
    assert [(each.pid, each.host) for each in census.scan().leftovers] == [(pid, "goose")]


def test_a_sessions_total_is_the_pss_of_its_processes_each_counted_once(any_backend, stage):
    sandbox = stage.sandbox
    supervisor = sandbox.serve()
    remote = {"mcpServers": {"linear": {"type": "http", "url": "http://127.0.0.1:9/mcp"}}}
    (sandbox.home / ".claude.json").write_text(json.dumps(remote))
    host = stage.host("claude")
    host.start(stage.program("fin-mcp"), ballast=60_000_000, forks=2)
    host.start(stage.program("vite"), ballast=60_000_000, listen="tcp")
    shim = host.start(mcptop_argv("run", "--name", "shop", "--", *server_argv()), actors=0)
    client = {"name": "test", "version": "1"}
    params = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
    opening = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params}
    host.order("write", shim, json.dumps(opening) + "\n")
    until(lambda: sandbox.status().servers, "the wrapped server")
    until(lambda: any(g.pid and g.processes for g in sandbox.server("shop").generations), "a start")
    [generation] = sandbox.server("shop").generations
    inner = host.start(stage.program("codex"), ballast=30_000_000)

    sessions = {session.pid: session for session in stage.doctor().sessions}
    assert sessions[inner].pids == [inner]
    session, top = sessions[host.pid], psutil.Process(host.pid)
    members = {top, *top.children(recursive=True), psutil.Process(generation.pid)}
    members.remove(psutil.Process(inner))
    assert sorted(session.pids) == sorted(each.pid for each in members)
    assert supervisor.pid not in session.pids

    def is_within_5_percent():
        # Shares of common pages move whenever another test starts or ends a Python.
        [total] = [each.footprint for each in stage.doctor().sessions if each.pid == host.pid]
        return total == pytest.approx(sum(p.memory_full_info().pss for p in members), rel=0.05)

    until(is_within_5_percent)
    parts = {(part.kind, part.name): part for part in session.parts}
    assert parts["job", "vite"].ports == (port_of(stage, *stage.ready("vite")),)
    assert parts["wrapped", "shop"].pids and not parts["remote", "linear"].pids


def test_an_environment_is_read_once_and_no_value_is_shown(stage, monkeypatch):
    token = "Zq81xLmv02PbT7wKe4Rd"
    values = CLOSED | {"CLAUDE_PID": "3999991", "SHOP_TOKEN": token, "NOTE": "plain-value-55"}
    pid = loose(stage, "vite", values, token)
    reads, read = Counter(), backend.system.environment
    with monkeypatch.context() as patch:
        patch.setattr(backend.system, "environment", lambda p: reads.update([p]) or read(p))
        census = Census(os.getpid())
        assert [left(census.scan()) for _ in range(3)] == [{pid: {pid}}] * 3
    assert reads[pid] == 1 == max(reads.values())
    commands = (("doctor", "--json"), ("doctor", "--verbose"), ("reap", pid))
    for done in (stage.run(*command) for command in commands):
        assert "vite" in done.stdout
        assert not [value for value in values.values() if value in done.stdout + done.stderr]


def test_what_a_wrapped_servers_tool_left_running_is_a_leftover(stage):
    stage.sandbox.serve()
    client = connect(stage.sandbox)
    job = int(client.text("launch", line="nohup sleep 100 >/dev/null 2>&1 </dev/null & echo $!"))
    until(lambda: is_sleep(job), "the job")
    client.close()
    [leftover] = until(lambda: stage.scan().leftovers, "the leftover")
    assert (leftover.pid, leftover.host, leftover.name) == (job, "s", "sleep")
