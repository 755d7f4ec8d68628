"""Graphs, tools, signals, cancelling, copies' places and the report, by keys at both sizes."""

import os
import random
import re
import sys
import time

import psutil
import pytest

from tests.history.played import DAY, MB, Play
from tests.support.fixtures import mcptop_argv, server_argv, server_entry
from tests.support.signals import kill
from tests.support.supervised import connected, ready, wrapped
from tests.support.waiting import until
from tests.ui.viewer import SMALL, TILED, live_numbers, serve, viewing

SIZES = (SMALL, TILED)
# Takes the terminal that is named for its own, and runs a command as a host would.
HOST = """import os, subprocess, sys
os.setsid(); os.open(sys.argv[1], os.O_RDWR); sys.exit(subprocess.call(sys.argv[2:]))"""


async def test_graphs_reach_back_a_week_and_mark_each_crash_and_sleep(sandbox):
    play = Play(sandbox.state, time.time())
    for number, (ago, size) in enumerate(((3 * DAY, 700), (5 * 3600, 300), (1800, 90)), 1):
        play.now = time.time() - ago
        play.runs("old", number, size * MB, fds=size, crash="exit 1")
        assert play.save().is_saved
    sandbox.write_config(policy={"old": {"unused_timeout": 0.1}})
    sandbox.serve()
    wrapped(sandbox, name="old").open()
    until(lambda: any(g.cause == "slept" for g in sandbox.server("old").generations), "its sleep")
    for size in SIZES:
        async with viewing(sandbox, size) as viewer:
            if size == SIZES[0]:
                await viewer.sees("old crashed 2 times")
            await viewer.press("escape", "h", "enter")
            await viewer.sees("Memory", "Fds", "CPU", "Calls/min", "◌ 1 sleep", "w window")
            assert "crash" not in viewer.text
            while viewer.row("hour ", "╌now") is None and viewer.row("hour ", "╌◌") is None:
                await viewer.press("w")
            for window, crashes, peak in (("hour", 1, 90), ("day", 2, 300), ("week", 3, 700)):
                await viewer.sees(f"✕ {crashes} crash")
                await viewer.sees_row("peak", f" {peak} MB")
                assert "✕" in viewer.lines[-2] and window in viewer.lines[-2]
                await viewer.press("w")


async def test_a_leak_shows_in_its_row_its_tool_and_the_saved_report(sandbox, monkeypatch):
    monkeypatch.chdir(sandbox.home)
    serve(sandbox, "quiet", "mine")
    client, dice = connected(sandbox, "mine").open(), random.Random(1)
    client.request("tools/list")
    client.call("fail", message="no")

    def is_blamed():
        tools = dice.choices(["leak", "echo", "whoami"], k=dice.randint(1, 3))
        for id in [client.begin_call(tool) for tool in tools]:
            client.response(id)
        return any(" leaves " in text for text in sandbox.server("mine").warnings)

    until(is_blamed, timeout=60)
    for saved, size in enumerate(SIZES, 1):
        async with viewing(sandbox, size) as viewer:
            await viewer.sees_selected("mine")
            mine, quiet = (viewer.lines[viewer.row(f" {n} ", "running")] for n in ("mine", "quiet"))
            assert re.search("[▁-▇] ", mine)[0] > "▁ " and "■" not in mine
            assert "■·" in quiet
            await viewer.sees("o tools")
            await viewer.press("o")
            await viewer.sees_row("leak ", "▲ 2 ")
            await viewer.sees_row("fail ", "100%")
            await viewer.sees("never called: ask, big")
            assert viewer.row("│ leak ") < viewer.row("│ fail ") < viewer.row("│ echo ")
            await viewer.sees("E report")
            await viewer.press("E")
            await viewer.sees("✓ saved the report", "mcptop-report-")
        reports = list(sandbox.home.glob("mcptop-report-*.md"))
        assert len(reports) == saved
        assert all("`leak` leaves 2" in report.read_text() for report in reports)


async def test_a_signal_reaches_the_one_process_that_was_confirmed(sandbox, monkeypatch):
    monkeypatch.setattr("mcptop.ui.widgets.key_bar.FAILURE_SHOWN", 600)
    serve(sandbox, server_entry("tree", "--helper", "plain"))
    until(lambda: len(ready(sandbox, "tree").processes) == 2, "its helper")
    server, helper = (psutil.Process(p.pid) for p in ready(sandbox, "tree").processes)
    for size in SIZES:
        async with viewing(sandbox, size) as viewer:
            await viewer.press("S")
            await viewer.sees("Select the process")
            await viewer.press("G")
            await viewer.sees("S signal")
            await viewer.press("S")
            await viewer.sees(f"Signal pid {helper.pid} of tree?", "▌TERM")
            await viewer.sees_no("Select the process")
            await viewer.press("enter")
            await viewer.sees("Nothing was done: only y confirms.")
            await viewer.press("S")
            await viewer.sees("▌TERM")
            await viewer.press("pagedown", "up", "y")
            await viewer.sees_selected(f"{helper.pid} (stopped)")
            assert server.status() != psutil.STATUS_STOPPED
            await viewer.press("S")
            await viewer.sees("▌CONT")
            await viewer.click("y send")
            await viewer.sees_no("(stopped)")
    assert helper.status() == psutil.STATUS_SLEEPING
    assert live_numbers(sandbox, "tree") == [1]


async def test_one_call_is_cancelled_alone_and_whatever_loses_calls_asks_first(sandbox):
    serve(sandbox, server_entry("busy", slow_call=0.2))
    ready(sandbox, "busy")
    client, go = connected(sandbox, "busy").open(), sandbox.path / "go"
    spared = client.begin_call("wait", path=str(go))
    for size in SIZES:
        hung = client.begin_call("slow", seconds=100)
        until(lambda: sandbox.server("busy").traffic.in_flight == 2, "both calls")
        async with viewing(sandbox, size) as viewer:
            await viewer.sees("▲ hung call", "C cancel")
            for key, question in (("p", "Pin busy off?"), ("r", "Restart busy now?")):
                await viewer.press(key)
                await viewer.sees(question, "2 calls in flight will fail")
                await viewer.press("escape")
            await viewer.press("C")
            await viewer.sees("Cancel a call to busy?", "▌wait", f"[{os.getpid()}]")
            await viewer.press("down", "y")
            await viewer.sees("│ ✓ ")
        assert "cancelled" in str(client.response(hung))
    go.touch()
    assert "result" in client.response(spared)
    assert live_numbers(sandbox, "busy") == [1]


async def test_r_starts_a_mended_server_at_once_though_its_circuit_is_open(sandbox):
    typo = sandbox.path / "typo"
    typo.touch()
    serve(sandbox, server_entry("mine", "--crash-while", typo, max_crashes=1))
    sandbox.server_in("mine", "tripped")
    typo.unlink()
    async with viewing(sandbox) as viewer:
        await viewer.press("r")
        await viewer.sees_row("#2", "ready")


@pytest.mark.linux
async def test_each_copy_names_its_terminal_and_project_and_the_filter_finds_them(sandbox):
    sandbox.serve()
    places = {}
    for project in ("shop", "blog"):
        (folder := sandbox.home / project).mkdir()
        master, slave = os.openpty()
        for fd in (master, slave):
            sandbox.cleanup.callback(os.close, fd)
        shim = mcptop_argv("run", "--name", "notes", "--", *server_argv())
        host = sandbox.wire([sys.executable, "-c", HOST, os.ttyname(slave), *shim], cwd=folder)
        host.open().call("echo", text="x")
        # What else a row has to say must not push its place out.
        host.begin_call("wait", path=str(sandbox.path / "never"))
        places[project] = f"{os.ttyname(slave).removeprefix('/dev/')} ~/{project}"
    until(lambda: sandbox.server("notes").traffic.in_flight == 2, "both calls")
    for size in SIZES:
        async with viewing(sandbox, size) as viewer:
            await viewer.sees_row("#1", places["shop"])
            await viewer.sees_row("#2", places["blog"])
            await viewer.press("slash", *"blo", "left", "end", "g", "enter")
            await viewer.until(lambda: viewer.row("#1", "~/shop") is None, "the other to go")
            await viewer.sees_row("#2", places["blog"])
            await viewer.press("2")
            await viewer.sees("via mcptop", "Its servers run behind mcptop")


async def test_info_says_of_a_zombie_who_has_not_waited_for_it(sandbox):
    serve(sandbox, server_entry("tree", "--helper", "plain"))
    until(lambda: len(ready(sandbox, "tree").processes) == 2, "its helper")
    server, helper = ready(sandbox, "tree").processes
    kill(helper.pid)
    async with viewing(sandbox) as viewer:
        await viewer.sees("(zombie)")
        await viewer.press("G", "i")
        await viewer.sees(f"{helper.pid} · zombie · it has ended, and {server.pid} has not waited")


async def test_a_read_only_app_offers_no_command_and_is_refused_a_signal(sandbox):
    serve(sandbox, "alpha")
    async with viewing(sandbox, TILED, read_only=True) as viewer:
        await viewer.press("G")
        await viewer.sees("watch    off (a read-only app cannot change it)")
        assert not re.search(r" [xrcpSC] \w", viewer.lines[-1])
        await viewer.press("S")
        await viewer.until(lambda: "read-only" in viewer.lines[-2], "the refusal")
        await viewer.press("question_mark")
        await viewer.sees("save a report")
        assert "signal one process" not in viewer.text
    assert live_numbers(sandbox, "alpha") == [1]
