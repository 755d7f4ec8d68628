"""Published servers in mcptop's own config, launched through npx and uvx."""

import shutil
import subprocess

import psutil
import pytest

from tests.real import tools
from tests.support.fixtures import entry
from tests.support.leftovers import is_live
from tests.support.waiting import until

pytestmark = pytest.mark.real


def test_each_is_ready_with_its_whole_tree_and_none_outlives_the_supervisor(sandbox):
    if not shutil.which("git"):
        tools.lack("mcp-server-git needs git")
    subprocess.run(["git", "init", "--quiet", sandbox.path / "repo"], check=True)
    commands = {
        "mcp-server-everything": tools.server("server-everything"),
        "mcp-server-filesystem": tools.server("server-filesystem", sandbox.path),
        "mcp-server-time": tools.server("mcp-server-time"),
        "mcp-server-git": tools.server("mcp-server-git", "--repository", sandbox.path / "repo"),
    }
    sandbox.write_config([entry(name, argv) for name, argv in commands.items()])
    supervisor = sandbox.serve()

    def true_tree(name):
        """Its only generation, once it is ready and lists what the system does."""
        [generation] = sandbox.server(name).generations
        if generation.state != "ready":
            return None
        first = psutil.Process(generation.pid)
        actual = {(p.pid, p.ppid()) for p in (first, *first.children(recursive=True))}
        return actual == {(p.pid, p.ppid) for p in generation.processes} and generation.processes

    until(lambda: all(s.generations for s in sandbox.status().servers), "every server to start")
    pids = []
    for name, argv in commands.items():
        processes = until(lambda name=name: true_tree(name), f"{name} and its tree", 120)
        first, server = processes[0], processes[-1]
        assert ("uv tool uvx" in first.command) == (argv[0] == "uvx")
        assert not any("npm exec" in process.command for process in processes)
        assert f"bin/{name}" in server.command
        assert server.memory > 0
        assert server.fds.open >= 3
        pids += [process.pid for process in processes]

    supervisor.terminate()
    assert supervisor.wait(60) == 0
    assert not any(map(is_live, pids))


@pytest.mark.linux
def test_a_server_without_its_credentials_trips_and_says_why(sandbox, namespace):
    argv = namespace.argv(tools.server("mcp-telegram", "start"))
    sandbox.write_config([entry("telegram", argv, max_crashes=2)])
    sandbox.serve(env=tools.bare_env(sandbox))

    until(lambda: sandbox.server("telegram").state == "tripped", "the circuit to open", 120)

    server = sandbox.server("telegram")
    assert (server.breaker.state, server.breaker.crashes) == ("open", 2)
    assert [generation.cause for generation in server.generations] == ["crashed"] * 2
    assert "RuntimeError: Client not created!" in server.breaker.reason
    assert "RuntimeError: Client not created!" in sandbox.run("status").stdout
