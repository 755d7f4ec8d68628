"""Claude Code, Codex, Gemini CLI and opencode, with their servers behind `mcptop run`."""

import json
import signal

import psutil
import pytest

from tests.real import tools
from tests.real.hosts import HOSTS, ClaudeCode, Codex
from tests.support.fixtures import mcptop_argv, server_argv
from tests.support.leftovers import is_live
from tests.support.waiting import until
from tests.support.wire import text_of

pytestmark = [pytest.mark.real, pytest.mark.linux]


@pytest.fixture(params=HOSTS, ids=lambda host: host.name)
def host(request, sandbox, namespace):
    return request.param(sandbox, namespace)


@pytest.fixture
def codex(sandbox, namespace):
    return Codex(sandbox, namespace)


def wrapped(sandbox, *flags):
    return mcptop_argv("run", "--name", "fin", "--home", sandbox.state, "--", *server_argv(*flags))


def whoami(codex, thread):
    return json.loads(text_of(codex.call(thread, "fin", "whoami")))


def clients(server):
    return [client for instance in server.instances for client in instance.clients]


@pytest.mark.parametrize("era", ["legacy", "modern"])
def test_a_codex_thread_keeps_its_server_across_a_crash(sandbox, codex, era):
    codex.configure({"fin": wrapped(sandbox, "--era", era)})
    codex.start()
    thread = codex.new_thread()
    before = whoami(codex, thread)

    crash = codex.call(thread, "fin", "crash", message="out of cheese")
    after = whoami(codex, thread)

    assert "out of cheese" in crash["error"]["message"]
    assert after["pid"] != before["pid"]
    assert not is_live(before["pid"])
    assert (after["era"], after["initialize"]) == (era, before["initialize"])
    assert sandbox.server("fin").breaker.crashes == 1


@pytest.mark.parametrize("era", ["legacy", "modern"])
def test_claude_code_keeps_its_server_across_a_crash(sandbox, namespace, era):
    claude = ClaudeCode(sandbox, namespace)
    claude.configure({"fin": wrapped(sandbox, "--era", era)})
    claude.start()
    assert "fin_crash" in claude.tools()

    assert "out of cheese" in claude.use("fin", "crash", message="out of cheese")
    assert "still here" in claude.use("fin", "echo", text="still here")
    assert sandbox.server("fin").breaker.crashes == 1


def test_the_four_older_copies_of_five_codex_threads_sleep_and_wake(sandbox, codex):
    sandbox.write_config(policy={"fin": {"superseded_timeout": "1s"}})
    codex.configure({"fin": wrapped(sandbox, "--era", "legacy")})
    codex.start()
    threads, pids = [], []
    for _ in range(5):
        threads.append(codex.new_thread())
        pids.append(whoami(codex, threads[-1])["pid"])
    assert len(set(pids)) == 5

    def states():
        return [instance.state for instance in sandbox.server("fin").instances]

    until(lambda: sorted(states()) == ["running"] + ["sleeping"] * 4, "four copies to sleep")
    until(lambda: list(filter(is_live, pids)) == pids[-1:], "only the newest copy to be left")

    for thread in threads[:-1]:
        assert "This call was not run" in codex.call(thread, "fin", "whoami")["error"]["message"]
    *woken, newest = [whoami(codex, thread) for thread in threads]
    assert newest["pid"] == pids[-1]
    assert len({copy["pid"] for copy in woken} - set(pids)) == 4
    assert all(copy["initialize"] == newest["initialize"] for copy in woken)
    assert sandbox.server("fin").breaker.crashes == 0


@pytest.mark.parametrize(
    ("host", "signum"),
    [(Codex, signal.SIGTERM), *((host, signal.SIGKILL) for host in HOSTS)],
    indirect=["host"],
    ids=lambda value: value.name,
)
def test_a_killed_host_leaves_no_process(sandbox, host, signum):
    sandbox.write_config(defaults={"stop_timeout": "0.5s"})
    stubborn = ("--on-eof", "ignore", "--ignore-term", "--helper", "setsid,ignore-term")
    host.configure({"fin": wrapped(sandbox, "--era", "legacy", *stubborn)})
    host.start()
    assert {"fin_echo", "fin_whoami"} <= host.tools().keys()
    [(name, pid)] = {(client.host, client.pid) for client in clients(sandbox.server("fin"))}
    assert host.name in name.lower()
    launched = psutil.Process(host.wire.process.pid)
    [target] = [process for process in (launched, *launched.children()) if process.pid == pid]

    target.send_signal(signum)

    def left():
        return {process.pid for process in sandbox.descendants()} - host.scaffolding

    until(lambda: not left() and not left(), "the host, its servers and the supervisor to go", 60)


def test_a_host_accepts_its_adopted_file_and_restore_gives_the_bytes_back(sandbox, host):
    servers = {"all": tools.server("server-everything"), "fin": server_argv()}
    host.configure(servers)
    original = host.config.read_bytes()

    adopt = sandbox.run("adopt", "--yes")
    assert adopt.returncode == 0, adopt.stderr
    host.start()

    assert {"all_echo", "fin_whoami"} <= host.tools().keys()
    for name in servers:
        server = sandbox.server_in(name, "running")
        assert server.wrapped
        assert clients(server)
        assert server.breaker.crashes == 0
    assert "is 42" in host.use("all", "get-sum", a=20, b=22)

    restore = sandbox.run("restore", "--yes")
    assert restore.returncode == 0, restore.stderr
    if isinstance(host, ClaudeCode):
        # It keeps its own state in this file, and has rewritten it meanwhile.
        restored, before = json.loads(host.config.read_bytes()), json.loads(original)
        assert restored["mcpServers"] == before["mcpServers"]
        assert restored.keys() > before.keys()
    else:
        assert host.config.read_bytes() == original
