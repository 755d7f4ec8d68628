"""The misbehaving server is valid MCP, and misbehaves as its flags say."""

import json
import signal
import subprocess

import psutil
import pytest
from mcp import Client, StdioServerParameters, types

from mcptop.demo.servers.helper import TRAITS
from tests.support.fixtures import chain_argv, install_docker, records, server_argv, wrapper_argv
from tests.support.leftovers import is_live
from tests.support.waiting import until
from tests.support.wire import WIRINGS, text_of


@pytest.mark.parametrize(
    ("era", "mode", "version"),
    [
        ("both", "legacy", "2025-11-25"),
        ("legacy", "auto", "2025-11-25"),
        ("modern", "auto", "2026-07-28"),
    ],
)
async def test_the_sdk_client_lists_calls_and_answers_it(sandbox, era, mode, version):
    async def elicit(context, params):
        return types.ElicitResult(action="accept", content={"name": "first"})

    command, *args = server_argv("--era", era)
    target = StdioServerParameters(command=command, args=args)
    async with Client(target, mode=mode, cache=None, elicitation_callback=elicit) as client:
        assert client.protocol_version == version
        assert "echo" in [tool.name for tool in (await client.list_tools()).tools]
        assert (await client.call_tool("echo", {"text": "hi"})).content[0].text == "hi"
        assert (await client.call_tool("fail")).is_error
        asked = await client.call_tool("ask", {"kind": "elicitation"})
        assert json.loads(asked.content[0].text)["content"] == {"name": "first"}
        assert (await client.read_resource("note://first")).contents[0].text == "A note."


@pytest.mark.parametrize("wiring", WIRINGS)
def test_it_serves_on_any_wiring_and_exits_at_eof(sandbox, wiring):
    wire = sandbox.wire(server_argv("--crlf", "--dribble"), wiring).open()
    assert wire.text("echo", text="y" * 2**20) == "y" * 2**20
    wire.close_stdin()
    assert wire.process.wait(30) == 0


def test_it_locks_to_the_first_era_and_wants_a_handshake(sandbox):
    assert sandbox.wire(server_argv()).open("modern").initialize()["error"]["code"] == -32022
    assert "before initialize" in sandbox.wire(server_argv()).call("echo")["error"]["message"]


def test_a_cancelled_call_gets_no_answer_and_blocks_no_other(sandbox):
    gate = sandbox.path / "gate"
    wire = sandbox.wire(server_argv()).open()
    cancelled, kept = (wire.begin_call("wait", path=str(gate)) for _ in range(2))
    wire.notify("notifications/cancelled", {"requestId": cancelled})
    assert wire.text("echo", text="meanwhile") == "meanwhile"
    gate.touch()
    assert text_of(wire.response(kept)) == "done"
    wire.close_stdin()
    with pytest.raises(EOFError):
        wire.response(cancelled)


def test_a_change_reaches_the_listen_that_asked_for_it(sandbox):
    wire = sandbox.wire(server_argv()).open("modern")
    listen = wire.begin("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
    wire.text("notify")
    meta = wire.incoming("notifications/tools/list_changed")["params"]["_meta"]
    assert meta["io.modelcontextprotocol/subscriptionId"] == listen


def test_a_crash_passes_its_code_and_reason_through_a_wrapper_chain(sandbox):
    argv = chain_argv(server_argv("--traceback", "--exit-code", 3, "--reason", "KeyError: 'id'"))
    done = subprocess.run(argv, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    lines = done.stderr.splitlines()
    assert (done.returncode, lines[-1]) == (3, "KeyError: 'id'")
    assert len(lines) > 200


def test_it_serves_on_after_a_wrapper_that_exits_first(sandbox):
    wire = sandbox.wire(wrapper_argv(server_argv(), "--exit-first"))
    assert wire.process.wait(30) == 0
    assert wire.open().whoami()["pid"] != wire.process.pid


@pytest.mark.linux
def test_every_kind_of_helper_outlives_the_server(sandbox):
    log = sandbox.path / "log"
    flags = [word for trait in TRAITS for word in ("--helper", trait)]
    wire = sandbox.wire(server_argv("--log", log, *flags)).open()
    wire.close_stdin()
    wire.process.wait(30)
    pids = [line["pid"] for line in records(log, "helper")]
    assert len(pids) == len(TRAITS) and all(map(is_live, pids))
    sandbox.end_descendants()


@pytest.mark.parametrize("flags", [["--on-eof", "spin"], ["--stop-self"], ["--helper", "stopped"]])
def test_every_process_destructs_by_itself(sandbox, flags):
    wire = sandbox.wire(server_argv("--lifetime", 3, "--on-eof", "ignore", *flags)).open()
    wire.close_stdin()
    assert wire.process.wait(30) == -signal.SIGALRM
    until(lambda: not sandbox.descendants(), "its children to go")


def test_a_leak_stops_at_its_bound(sandbox):
    flags = ["--leak", "fds", "--leak-interval", 0, "--fd-limit", 30]
    wire = sandbox.wire(server_argv(*flags))
    until(lambda: "Too many open files" in wire.stderr(), "the limit")
    assert psutil.Process(wire.process.pid).num_fds() in (29, 30)


@pytest.mark.parametrize("flag", ["--crash-while", "--crash-once"])
def test_a_file_makes_it_crash(sandbox, flag):
    trigger = sandbox.path / "trigger"
    wire = sandbox.wire(server_argv(flag, trigger, "--exit-code", 7)).open()
    trigger.touch()
    assert wire.process.wait(30) == 7
    assert trigger.exists() == (flag == "--crash-while")


def test_a_second_copy_is_locked_out(sandbox):
    argv = server_argv("--lock", "lock", "--log", "log")
    sandbox.wire(argv).open()
    second = sandbox.wire(argv).process
    assert second.wait(30) == 1
    assert [line["pid"] for line in records(sandbox.path / "log", "locked-out")] == [second.pid]


def test_it_can_close_stdout_and_live_on(sandbox):
    wire = sandbox.wire(server_argv("--close-stdout")).open()
    with pytest.raises(EOFError):
        wire.receive()
    assert wire.process.poll() is None


def test_the_stand_in_container_outlives_its_client_until_it_is_stopped(sandbox):
    docker = install_docker(sandbox.path / "bin")
    wire = sandbox.wire([docker, "run", "-i", "--cidfile", "id", "image"]).open()
    wire.process.kill()
    container = (sandbox.path / "id").read_text()
    assert (docker.parent / f"{container}.running").exists()
    subprocess.run([docker, "stop", container], check=True)
    assert not list(docker.parent.glob("*.running"))
