"""The Python SDK's client and the Inspector get through mcptop what they get directly."""

import asyncio
import json
import re
import subprocess
from contextlib import asynccontextmanager

import psutil
import pytest
from mcp import Client, MCPError, StdioServerParameters, types

from mcptop.control.messages import GetCalls
from tests.real import tools
from tests.support.fixtures import entry, mcptop_argv
from tests.support.waiting import until_async
from tests.support.wire import LEGACY, MODERN

pytestmark = pytest.mark.real

DAY = re.compile(r"\d{4}-\d\d-\d\d|[A-Z][a-z]+day")
TOKYO = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
CALLS = {
    "server-everything": ("get-sum", {"a": 20, "b": 22}, "is 42"),
    "mcp-server-time": ("convert_time", TOKYO, "T21:00:00+09:00"),
}
"""A tool, its arguments, and a part of the right answer."""


def routes(sandbox, package):
    """Starts a supervisor, and returns the command lines for direct, `run` and `connect`."""
    direct = tools.server(package)
    sandbox.write_config([entry("shared", direct)])
    sandbox.serve()
    return direct, wrapped(direct), mcptop_argv("connect", "shared")


def wrapped(argv):
    return mcptop_argv("run", "--name", "wrapped", "--", *argv)


def relayed_tools(sandbox, server):
    return [call.tool for call in sandbox.ask(GetCalls(server=server)).calls if call.tool]


def undated(result):
    """Without the day, which can change between two calls of mcp-server-time."""
    text = json.dumps(result, sort_keys=True)
    return json.loads(DAY.sub("", text))


@asynccontextmanager
async def sdk_client(sandbox, argv, **options):
    target = StdioServerParameters(command=argv[0], args=argv[1:], env=tools.bare_env(sandbox))
    async with Client(target, cache=None, **options) as client:
        yield client


@pytest.mark.parametrize(
    ("package", "mode", "protocol"),
    [
        ("server-everything", "legacy", LEGACY),
        # It has no modern era, so the client probes and falls back.
        ("server-everything", "auto", LEGACY),
        ("mcp-server-time", "legacy", LEGACY),
        ("mcp-server-time", MODERN, MODERN),
    ],
)
async def test_the_sdk_client_gets_the_same_by_every_route(sandbox, package, mode, protocol):
    tool, arguments, answer = CALLS[package]

    async def use(argv):
        async with sdk_client(sandbox, argv, mode=mode) as client:
            listed, called = await client.list_tools(), await client.call_tool(tool, arguments)
            assert client.protocol_version == protocol
            assert answer in called.content[0].text
            return listed.model_dump(), undated(called.model_dump(mode="json"))

    direct, through_run, through_connect = await asyncio.gather(*map(use, routes(sandbox, package)))

    assert through_run == direct
    assert through_connect == direct
    assert relayed_tools(sandbox, "wrapped") == relayed_tools(sandbox, "shared") == [tool]


async def test_a_wrapped_server_reaches_its_client_before_and_after_a_crash(sandbox):
    async def sample(context, params):
        content = types.TextContent(type="text", text="a sampled answer")
        return types.CreateMessageResult(role="assistant", content=content, model="none")

    async def elicit(context, params):
        return types.ElicitResult(action="accept", content={"name": "an elicited name"})

    async def list_roots(context):
        return types.ListRootsResult(roots=[types.Root(uri="file:///a/listed/root")])

    async def text(tool, **arguments):
        result = await client.call_tool(tool, arguments)
        return " ".join(part.text for part in result.content)

    async def use_every_direction():
        assert "a sampled answer" in await text("trigger-sampling-request", prompt="Hello.")
        assert "an elicited name" in await text("trigger-elicitation-request")
        assert "file:///a/listed/root" in await text("get-roots-list")
        steps = []
        await work(0.3, steps)
        await until_async(lambda: steps[:2] == [1, 2], "progress")

    async def work(seconds, steps):
        async def note(progress, total, message):
            steps.append(progress)

        arguments = {"duration": seconds, "steps": round(seconds * 10)}
        await client.call_tool("trigger-long-running-operation", arguments, progress_callback=note)

    callbacks = {
        "sampling_callback": sample,
        "elicitation_callback": elicit,
        "list_roots_callback": list_roots,
    }
    argv = wrapped(tools.server("server-everything"))
    async with sdk_client(sandbox, argv, **callbacks) as client:
        await use_every_direction()

        steps = []
        doomed = asyncio.create_task(work(60, steps))
        await until_async(lambda: steps, "the call to reach the server")
        [generation] = sandbox.server("wrapped").generations
        psutil.Process(generation.pid).children(recursive=True)[-1].kill()
        with pytest.raises(MCPError, match="crashed") as error:
            await doomed
        assert (error.value.code, error.value.data) == (-31000, {"source": "mcptop"})

        await use_every_direction()
        assert [each.cause for each in sandbox.server("wrapped").generations] == ["crashed", None]


@pytest.mark.parametrize("package", CALLS)
def test_the_inspector_gets_the_same_by_every_route(sandbox, package):
    inspector = tools.program("inspector")
    tool, arguments, answer = CALLS[package]
    # The Inspector signals only npm, and waits for the server. bash execs it; dash stays between
    # the two, and the direct route then takes the minute that the server waits for its roots.
    env = tools.bare_env(sandbox, npm_config_script_shell="/bin/bash")
    names = ("direct", "run", "connect")
    entries = {
        name: {"command": command, "args": args, "env": env}
        for name, (command, *args) in zip(names, routes(sandbox, package), strict=True)
    }
    config = sandbox.path / "mcp.json"
    config.write_text(json.dumps({"mcpServers": entries}))

    def by_every_route(*request):
        command = [inspector, "--cli", "--config", config, "--connect-timeout", 120_000, *request]
        runs = [
            sandbox.spawn([*command, "--server", name], env=env, stdout=subprocess.PIPE)
            for name in names
        ]
        outputs = [run.communicate(timeout=120)[0] for run in runs]
        assert [run.returncode for run in runs] == [0, 0, 0], outputs
        return [undated(json.loads(output)) for output in outputs]

    direct, through_run, through_connect = by_every_route("--method", "tools/list")
    assert through_run == direct
    # A shared server is told of no client capability, and offers no tool that needs one.
    assert through_connect["tools"] == [t for t in direct["tools"] if t["name"] != "get-roots-list"]

    pairs = [word for item in arguments.items() for word in ("--tool-arg", "{}={}".format(*item))]
    direct, *others = by_every_route("--method", "tools/call", "--tool-name", tool, *pairs)
    assert answer in direct["content"][0]["text"]
    assert others == [direct, direct]
    assert relayed_tools(sandbox, "wrapped") == relayed_tools(sandbox, "shared") == [tool]
