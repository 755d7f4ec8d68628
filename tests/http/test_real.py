"""Real clients call real servers by URL, and go on after those have crashed."""

import json
import subprocess

import psutil
import pytest
from mcp import MCPError

from tests.http.sdk import sdk_client
from tests.http.web import LEGACY, MODERN
from tests.real import tools
from tests.real.hosts import Codex
from tests.support.fixtures import entry, mcptop_argv
from tests.support.waiting import until
from tests.support.wire import STATE_LOST, text_of

pytestmark = pytest.mark.real

TOKYO = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
CALLS = {
    "server-everything": ("get-sum", {"a": 20, "b": 22}, "is 42"),
    "mcp-server-time": ("convert_time", TOKYO, "T21:00:00+09:00"),
}
"""A tool, its arguments, and a part of the right answer."""


def configure(web, share):
    tools.furnish(web.sandbox.home)
    web.sandbox.write_config([entry(name, tools.server(name), share=share) for name in CALLS])


def serve_in_a_namespace(web, share):
    sandbox = web.sandbox
    configure(web, share)
    namespace = tools.namespace(sandbox)
    argv = namespace.argv(mcptop_argv("serve", "--http", web.port))
    sandbox.spawn(argv, env=tools.bare_env(sandbox))
    until(sandbox.supervisor_pid, "the supervisor to answer")
    until(lambda: sandbox.status().supervisor.http, "HTTP to be on")
    return namespace


def crash(sandbox, name):
    """Kill the server at the end of each ready generation's chain of launchers."""
    doomed = [g for g in sandbox.server(name).generations if g.state == "ready"]
    assert doomed
    for generation in doomed:
        launcher = psutil.Process(generation.pid)
        [launcher, *launcher.children(recursive=True)][-1].kill()

    def have_crashed():
        crashed = {g.number for g in sandbox.server(name).generations if g.cause == "crashed"}
        return crashed >= {generation.number for generation in doomed}

    until(have_crashed, "the crash to be seen")


async def test_the_sdk_client_in_both_eras(web):
    configure(web, share=False)
    web.start(env=tools.bare_env(web.sandbox))
    for name, mode, protocol in [
        # It has no modern era, so the client probes and falls back.
        ("server-everything", "auto", LEGACY),
        ("mcp-server-time", "legacy", LEGACY),
        ("mcp-server-time", MODERN, MODERN),
    ]:
        tool, arguments, answer = CALLS[name]
        async with sdk_client(web, name, mode=mode) as client:
            assert answer in (await client.call_tool(tool, arguments)).content[0].text
            crash(web.sandbox, name)
            with pytest.raises(MCPError) as refusal:
                await client.call_tool(tool, arguments)
            assert refusal.value.code == STATE_LOST
            assert answer in (await client.call_tool(tool, arguments)).content[0].text
            assert client.protocol_version == protocol


@pytest.mark.linux
def test_the_inspector(web):
    sandbox, inspector = web.sandbox, tools.program("inspector")
    namespace = serve_in_a_namespace(web, share=True)

    def call(name, tool, arguments):
        command = [inspector, "--cli", web.url(name), "--transport", "http"]
        command += ["--header", f"Authorization: Bearer {web.token}", "--connect-timeout", 120_000]
        command += ["--method", "tools/call", "--tool-name", tool]
        command += [word for k, v in arguments.items() for word in ("--tool-arg", f"{k}={v}")]
        env = tools.bare_env(sandbox)
        run = sandbox.spawn(namespace.argv(command), env=env, stdout=subprocess.PIPE)
        return json.loads(run.communicate(timeout=120)[0])["content"][0]["text"]

    for name, (tool, arguments, answer) in CALLS.items():
        assert answer in call(name, tool, arguments)
        crash(sandbox, name)
        assert answer in call(name, tool, arguments)


@pytest.mark.linux
def test_a_codex_thread(web, share):
    codex = Codex(web.sandbox, serve_in_a_namespace(web, share))
    headers = {"Authorization": f"Bearer {web.token}"}
    codex.configure({name: {"url": web.url(name), "http_headers": headers} for name in CALLS})
    codex.start()
    thread = codex.new_thread()
    for name, (tool, arguments, answer) in CALLS.items():
        assert answer in text_of(codex.call(thread, name, tool, **arguments))
        crash(web.sandbox, name)
        assert codex.call(thread, name, tool, **arguments)["error"]["code"] == STATE_LOST
        assert answer in text_of(codex.call(thread, name, tool, **arguments))
