"""Looking at the past in the app, by its keys alone, once every process has gone."""

import sys
import time

import pytest

from mcptop.control import messages
from mcptop.control.crashes import CrashRecord
from mcptop.ui.draw.line import text_of
from mcptop.ui.panes.table import Pane
from mcptop.ui.past.news import News
from tests.support.fixtures import server_entry
from tests.support.supervised import connected, ended, ready, wrapped
from tests.support.waiting import until
from tests.ui.viewer import SMALL, TILED, serve, viewing

HOUR = 3600
SECRET = "hunter2-9f8e7d6c5b4a"
REASONS = ("first: disk full", "second: [bold]heap[/] limit", "third: gave up")
FAST_CLOCK = """
import os, sys, time
from mcptop.__main__ import main
real, offset = time.time, sys.argv.pop(1)
time.time = lambda: real() + float(os.readlink(offset))
sys.exit(main())
"""


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    monkeypatch.setattr("mcptop.ui.feed.REFRESH", 0.2)


def play_night(sandbox):
    """A wrapped server leaks, crashes 8, 6 and 4 hours ago, and trips. Then everything exits.

    Returns the pids of the second generation.
    """
    offset = sandbox.path / "offset"

    def set_clock(hours_ago):
        (draft := sandbox.path / "draft").symlink_to(str(-hours_ago * HOUR))
        draft.replace(offset)

    set_clock(8)
    sandbox.write_config(policy={"shop": {"max_crashes": 3, "cooldown": "1h"}})
    supervisor = sandbox.spawn([sys.executable, "-c", FAST_CLOCK, offset, "serve"])
    until(sandbox.supervisor_pid)
    bystander = wrapped(sandbox, "--say", "notes is up", name="notes").open()
    client = wrapped(sandbox, "--helper", "plain", name="shop").open()
    for number, reason in enumerate(REASONS, 1):
        set_clock(10 - 2 * number)
        client.text("echo", text=SECRET)
        if number == 2:
            client.text("leak", sockets=60)
            client.call("fail", code=-32602)
            pids = until(lambda: leaking_tree(sandbox), "the leak to be measured")
        assert "error" in client.call("crash", message=reason)
        ended(sandbox, "shop", number)
    sandbox.server_in("shop", "tripped")
    for each in (client, bystander):
        each.close_stdin()
        each.process.wait(30)
    supervisor.terminate()
    supervisor.wait(30)
    until(lambda: not sandbox.descendants(), "every process to go")
    return pids


def leaking_tree(sandbox):
    processes = ready(sandbox, "shop", after=1).processes
    is_measured = len(processes) == 2 and (processes[0].fds.open or 0) > 60
    return is_measured and [process.pid for process in processes]


async def test_keys_alone_explain_the_second_crash_of_a_night(sandbox):
    server, helper = play_night(sandbox)
    sandbox.serve()
    for size in (SMALL, TILED):
        News(sandbox.socket, time.time()).save_look(time.time() - 9 * HOUR)
        async with viewing(sandbox, size) as viewer:
            await viewer.sees("9 h ago: shop crashed 3 times, 1 trip", "{ go to it")
            await viewer.sees_row("notes", "━", "not running")
            if size == TILED:
                await viewer.sees_row(" week ", "✕ 3 crashes")
            await viewer.press("{")
            await viewer.sees("PAST", "4 h ago", "crash 3 of 3", "{ } crashes")
            await viewer.sees_row("shop", "tripped")
            await viewer.press("{")
            await viewer.sees("6 h ago", "crash 2 of 3", " open")
            await viewer.sees_row(f"└ {helper} ")
            assert viewer.row("shop", "failed") is None
            await viewer.press("enter")
            await viewer.sees("shop #2 crashed on")
            await viewer.sees_row("why", REASONS[1])
            await viewer.sees_row("fds", "60 socket")
            await viewer.sees_row("calls", "crash ✕ unanswered · fail ▲ error · leak ✓ ok")
            assert viewer.row(f" └ {server} ") + 1 == viewer.row(f"   └ {helper} ")
            assert SECRET not in viewer.text
            await viewer.press("{")
            await viewer.sees("shop #1 crashed on", REASONS[0])
            await viewer.press("escape", "}", "f")
            await viewer.sees("crash 2 of 3", "60 socket")
            await viewer.press("s")
            await viewer.sees_row(":", REASONS[1])
            await viewer.press(".")
            await viewer.sees("2 crashes before this moment, 1 after")
            await viewer.press("N", "4")
            await viewer.sees_no("PAST")
            await viewer.sees_row("shop", REASONS[2])
            await viewer.sees_row("notes is up")
    async with viewing(sandbox, read_only=True) as viewer:
        await viewer.sees("not running", "{ crashes")
        assert "go to it" not in viewer.text
        await viewer.press("j", "enter")
        await viewer.sees("shop #3 crashed on", REASONS[2])


async def test_no_command_is_sent_from_the_past(sandbox):
    serve(sandbox, "alpha")
    connected(sandbox, "alpha").open().call("crash")
    pid = ready(sandbox, "alpha", after=1).pid
    async with viewing(sandbox) as viewer:
        await viewer.sees("{ crashes")
        for key in "xXSCrcpzLRAU":
            await viewer.press("N", "{")
            await viewer.sees_no("Nothing was done")
            await viewer.press(key)
            await viewer.sees("PAST", "Nothing was done: this is the past")
        await viewer.press("i")
        assert "restart on save" not in viewer.text
        await viewer.press("N")
        await viewer.sees("x kill")
    server = sandbox.server("alpha")
    assert [each.pid for each in server.live] == [pid] and server.breaker.crashes == 1


async def test_the_panes_at_a_crash_agree_with_the_banner_and_with_enter(sandbox):
    supervisor = serve(sandbox, "alpha")
    client = connected(sandbox, "alpha").open()
    for number in (1, 2, 3):
        client.text("echo")
        client.call("crash")
        ready(sandbox, "alpha", after=number)
    client.close()
    supervisor.terminate()
    supervisor.wait(30)
    serve(sandbox, "alpha")
    async with viewing(sandbox) as viewer:
        await viewer.sees("{ crashes")
        await viewer.press("a")
        await viewer.sees("There are no recent calls. Press { for those before a crash.")
        await viewer.press("{", "{", "h")
        await viewer.sees("crash 2 of 3")
        graphs = viewer.app.screen.detail.view(Pane.GRAPHS)
        await viewer.until(lambda: graphs._past, "the history's marks")
        assert "✕ 2 crashes" in text_of(graphs.draw(120, 12).lines[0])
        await viewer.press("a")
        await viewer.sees_row("tools/call", "echo")
        calls = viewer.app.screen.detail.view(Pane.CALLS)
        assert calls.draw(78, 8).cursor is None
        await viewer.press("enter")
        await viewer.sees("alpha #2 crashed on")
        await viewer.press("escape", "J")
        assert calls.draw(78, 8).cursor is not None
        await viewer.press("enter")
        await viewer.sees("esc back", "OUTCOME")
        await viewer.press("enter")
        await viewer.sees("alpha · echo")


async def test_enter_opens_a_call_with_its_code_and_a_tool_with_its_definition(sandbox):
    serve(sandbox, server_entry("mine", "--alias", f"{SECRET}=echo", env={"API_KEY": SECRET}))
    client = connected(sandbox, "mine").open()
    client.request("tools/list")
    client.call("fail", code=-32602, message="the-error-text")
    client.call("fail")
    request = messages.GetDefinition(server="mine", tool="fail")
    until(lambda: sandbox.ask(request).fields, "the list to be read")
    for tool in sandbox.ask(messages.GetTools(server="mine")).tools.tools:
        definition = sandbox.ask(messages.GetDefinition(server="mine", tool=tool.name))
        assert definition.fields and SECRET not in repr(definition)
    async with viewing(sandbox) as viewer:
        await viewer.press("a", "enter")
        await viewer.sees("enter open the call")
        await viewer.press("enter")
        await viewer.sees("mine · fail", "▲ error", "none: a tool that reports its own error")
        await viewer.press("escape", "j", "enter")
        await viewer.sees("-32602 · the parameters were not valid")
        assert "the-error-text" not in viewer.text
        await viewer.press("escape", "o")
        await viewer.sees("enter open the tool")
        await viewer.press("enter")
        await viewer.sees("2 calls, 2 errors", "Report a tool error", '"inputSchema"')


@pytest.mark.parametrize("stored", [b"", b"\xff", b"nan", b"-1", b"1e18"])
def test_a_damaged_time_of_the_last_look_counts_as_no_look(tmp_path, stored):
    (tmp_path / "last-look").write_bytes(stored)
    crashes = [
        CrashRecord(server="s", generation=1, time=1e9 - h * HOUR, reason="") for h in (25, 1)
    ]
    assert News(str(tmp_path / "control.sock"), 1e9).missed(crashes) == crashes[1:]
