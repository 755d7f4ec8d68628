"""With `lazy = true`, real hosts and SDK clients open again with no server, and cannot tell."""

import json
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from mcptop.control.messages import GetCalls
from tests.real import tools
from tests.real.hosts import HOSTS, PATIENCE, Opencode
from tests.support import leftovers
from tests.support.fixtures import mcptop_argv, records, server_argv
from tests.support.waiting import until
from tests.support.wire import LEGACY, MODERN

pytestmark = [pytest.mark.real, pytest.mark.linux, pytest.mark.timeout(280)]

HERE = Path(__file__).parent
SERVER_MARKS = ("server-everything", "server-filesystem", "servers/server.py")
ANSWERS = {
    "sampling": "a sampled answer",
    "elicitation": "an elicited name",
    "roots": "file:///a/listed/root",
}
EVERYTHING_ASKS = {
    "sampling": {"name": "trigger-sampling-request", "arguments": {"prompt": "Hello."}},
    "elicitation": {"name": "trigger-elicitation-request", "arguments": {}},
    "roots": {"name": "get-roots-list", "arguments": {}},
}


def fixture_server(sandbox, *flags):
    return server_argv("--log", sandbox.path / "server.log", *flags)


def fixture_starts(sandbox):
    """By the server's own account."""
    return len(records(sandbox.path / "server.log", "start"))


def starts(sandbox):
    """By mcptop's account. A miss says in its message what differed."""
    return [(e.server, e.message) for e in sandbox.events() if e.kind == "started"]


def server_processes(sandbox):
    found = []
    for process in sandbox.descendants():
        with suppress(psutil.NoSuchProcess):
            words = " ".join(process.cmdline())
            if any(mark in words for mark in SERVER_MARKS):
                found.append(words)
    return found


def terminal(number):
    return {
        "TMUX": f"/tmp/tmux-0/default,100,{number}",
        "TMUX_PANE": f"%{number}",
        "WINDOWID": f"{number}000",
        "SHLVL": str(number),
    }


@pytest.mark.parametrize("kind", HOSTS, ids=lambda host: host.name)
def test_a_host_opens_a_second_time_with_no_server_and_its_calls_work(sandbox, namespace, kind):
    sandbox.write_config(defaults={"lazy": True})
    host = kind(sandbox, namespace)
    if kind is Opencode:
        # It fetches every prompt as it opens, which starts a server that has any.
        published = tools.server("server-filesystem", host.project)
        tool, arguments, answer = "list_allowed_directories", {}, str(host.project)
    else:
        published = tools.server("server-everything")
        tool, arguments, answer = "get-sum", {"a": 20, "b": 22}, "is 42"
    # One speaks only the legacy era, and the other takes whichever the host prefers.
    host.configure({"npx": published, "fin": fixture_server(sandbox)})

    def open_in(variables):
        host.terminal = variables
        host.start()
        return {name: each for name, each in host.tools().items() if name[:4] in ("npx_", "fin_")}

    def left():
        return [process for process in sandbox.descendants() if process.pid not in host.scaffolding]

    direct = open_in(terminal(1))
    assert {f"npx_{tool}", "fin_echo"} <= direct.keys()
    leftovers.kill_all(left)

    assert sandbox.run("adopt", "--yes").returncode == 0
    assert open_in(terminal(2)) == direct
    # Codex lists by a connection of its own. A call waits for the thread's to have opened too.
    assert answer in host.use("npx", tool, **arguments)
    assert "hello" in host.use("fin", "echo", text="hello")
    earlier = starts(sandbox)
    host.kill()
    until(lambda: not left() and not left(), "the servers and the supervisor to go", PATIENCE)
    logged = fixture_starts(sandbox)

    assert open_in(terminal(3)) == direct
    assert starts(sandbox)[len(earlier) :] == []
    assert (server_processes(sandbox), fixture_starts(sandbox)) == ([], logged)

    assert answer in host.use("npx", tool, **arguments)
    assert fixture_starts(sandbox) == logged
    assert "woken" in host.use("fin", "echo", text="woken")
    assert [server for server, _ in starts(sandbox)[len(earlier) :]] == ["npx", "fin"]
    assert [server.breaker.crashes for server in sandbox.status().servers] == [0, 0]


def test_a_server_whose_prompts_opencode_has_fetched_still_sleeps(sandbox, namespace):
    sandbox.write_config(defaults={"unused_timeout": "1s"})
    host = Opencode(sandbox, namespace)
    host.configure({"npx": tools.server("server-everything")})
    assert sandbox.run("adopt", "--yes").returncode == 0
    host.start()
    assert "npx_get-sum" in host.tools()

    def methods():
        return {call.method for call in sandbox.ask(GetCalls(server="npx")).calls}

    until(lambda: "prompts/get" in methods(), "opencode to fetch the prompts", PATIENCE)
    until(lambda: not server_processes(sandbox), "the server to sleep", PATIENCE)
    assert "is 42" in host.use("npx", "get-sum", a=20, b=22)


class SdkClient:
    def __init__(self, sandbox, sdk, era):
        self._env = tools.bare_env(sandbox)
        if sdk == "python":
            argv, env = [sys.executable, "-I", HERE / "sdk_client.py", era], {}
        else:
            major = sdk[-1]
            package = {"1": "typescript-sdk", "2": "typescript-client"}[major]
            argv = ["node", HERE / "sdk_client.cjs", era, major]
            env = {"NODE_PATH": str(tools.node_modules(package))}
        self._wire = sandbox.wire(argv, env=self._env | env)

    def open(self, argv):
        return self._ask({"command": argv[0], "args": argv[1:], "env": self._env})

    def close(self, after_call=None):
        """The call's result, as text."""
        return json.dumps(self._ask(after_call))

    def _ask(self, order):
        self._wire.send(order)
        return self._wire.receive(timeout=PATIENCE)


@pytest.mark.parametrize(
    ("sdk", "era", "server"),
    [
        ("python", "legacy", "everything"),
        ("python", "modern", "fixture"),
        ("typescript-1", "legacy", "fixture"),
        ("typescript-2", "legacy", "fixture"),
        ("typescript-2", "modern", "fixture"),
    ],
)
def test_an_sdk_client_is_asked_for_input_after_a_deferred_start(sandbox, sdk, era, server):
    if server == "everything":
        argv, calls = tools.server("server-everything"), EVERYTHING_ASKS
    else:
        argv = fixture_server(sandbox)
        calls = {kind: {"name": "ask", "arguments": {"kind": kind}} for kind in ANSWERS}
    wrapped = mcptop_argv("run", "--name", server, "--", *argv)
    sandbox.write_config(defaults={"lazy": True})
    sandbox.serve()
    client = SdkClient(sandbox, sdk, era)

    direct = client.open(argv)
    assert direct["revision"] == {"legacy": LEGACY, "modern": MODERN}[era]
    client.close()
    assert client.open(wrapped) == direct
    client.close()

    for kind, answer in ANSWERS.items():
        until(lambda: not server_processes(sandbox), "the last connection's server to go", PATIENCE)
        earlier, logged = starts(sandbox), fixture_starts(sandbox)
        assert client.open(wrapped) == direct
        assert starts(sandbox)[len(earlier) :] == []
        assert (server_processes(sandbox), fixture_starts(sandbox)) == ([], logged)
        assert answer in client.close(after_call=calls[kind])
        assert len(starts(sandbox)) == len(earlier) + 1
