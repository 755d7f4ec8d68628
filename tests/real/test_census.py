"""`doctor` and `reap` on servers that real clients launched without mcptop."""

import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.real import tools
from tests.real.hosts import Codex
from tests.support.fixtures import server_argv
from tests.support.leftovers import is_live
from tests.support.waiting import until
from tests.support.wire import text_of

# Only on Linux do orphans stay under the test, where `--under` finds them.
pytestmark = [pytest.mark.real, pytest.mark.linux]

HERE = Path(__file__).parent
PACKAGES = ["mcp-server-time", "server-everything"]


def doctor(sandbox):
    done = sandbox.run("doctor", "--json", "--under", os.getpid())
    assert done.returncode in (0, 1), done.stderr
    return json.loads(done.stdout)


def pids_of(host):
    copies = [copy for server in host["servers"] for copy in server["generations"]]
    return {process["pid"] for copy in copies for process in copy["processes"]}


def lingering_servers(sandbox):
    """A pending timer keeps each alive after EOF, as a connection pool or a file watcher would."""
    folder = sandbox.path / "linger"
    folder.mkdir()
    (folder / "timer.cjs").write_text("setTimeout(process.exit, 170_000);\n")
    (folder / "sitecustomize.py").write_text(
        "import os, threading\nthreading.Timer(170, os._exit, [0]).start()\n"
    )
    env = {"NODE_OPTIONS": f"--require {folder}/timer.cjs", "PYTHONPATH": str(folder)}
    commands = map(tools.server, PACKAGES)
    return [{"command": command, "args": args, "env": env} for command, *args in commands]


@pytest.mark.parametrize("sdk", ["python", "typescript"])
def test_a_killed_clients_servers_are_orphans_and_reap_ends_their_trees(sandbox, sdk):
    if sdk == "python":
        argv, env = [sys.executable, "-I", HERE / "sdk_host.py"], {}
    else:
        argv = ["node", HERE / "sdk_host.cjs"]
        env = {"NODE_PATH": str(tools.node_modules("typescript-sdk"))}
    client = sandbox.spawn(
        [*argv, json.dumps(lingering_servers(sandbox))],
        env=tools.bare_env(sandbox, **env),
        stdout=subprocess.PIPE,
    )
    assert client.stdout.readline() == b"ready\n"
    trees = {process.pid for process in psutil.Process(client.pid).children(recursive=True)}

    healthy = doctor(sandbox)
    [host] = healthy["hosts"]
    assert host["pid"] == client.pid
    assert sorted(server["name"] for server in host["servers"]) == PACKAGES
    assert pids_of(host) == trees
    assert healthy["findings"] == []

    client.kill()
    client.wait()

    def orphans():
        findings = [each for each in doctor(sandbox)["findings"] if each["kind"] == "orphan"]
        return {pid for finding in findings for pid in finding["pids"]}

    until(lambda: orphans() == trees, "every survivor to be an orphan")
    [host] = doctor(sandbox)["hosts"]
    assert sorted(server["name"] for server in host["servers"]) == PACKAGES

    reap = sandbox.run("reap", "--yes", "--under", os.getpid())
    assert reap.returncode == 0, reap.stdout + reap.stderr
    assert not any(map(is_live, trees))


def test_five_codex_threads_are_one_host_with_five_copies_and_its_pipes(sandbox, namespace):
    codex = Codex(sandbox, namespace)
    codex.configure({"fin": server_argv("--era", "legacy")})
    codex.start()
    answers = [text_of(codex.call(codex.new_thread(), "fin", "whoami")) for _ in range(5)]
    copies = [json.loads(answer) for answer in answers]
    [pid] = {copy["ppid"] for copy in copies}

    def with_true_pipe_count():
        # Codex briefly holds more pipes while it runs commands of its own.
        report = doctor(sandbox)
        return report["hosts"][0]["fds"]["by_type"]["pipe"] == count_pipes(pid) >= 5 * 3 and report

    report = until(with_true_pipe_count, "doctor to count the pipes that /proc shows")

    [host] = report["hosts"]
    [server] = host["servers"]
    assert (host["name"], host["pid"], server["name"]) == ("codex", pid, "fin")
    assert [copy["pid"] for copy in server["generations"]] == [copy["pid"] for copy in copies]
    assert [copy["verdict"] for copy in server["generations"]] == ["superseded"] * 4 + ["live"]
    assert [finding["kind"] for finding in report["findings"]] == ["superseded"]


def count_pipes(pid):
    return sum(fd.is_fifo() for fd in Path(f"/proc/{pid}/fd").iterdir())
