"""The Machine tab, by key presses against a real supervisor and a real host that leaks."""

import os
import shlex
import sys

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from mcptop.control import messages
from mcptop.control.machine import Copy, Host, HostServer, Machine, Totals, Verdict
from mcptop.ui import feed
from mcptop.ui.draw.columns import Sort
from mcptop.ui.draw.line import text_of
from mcptop.ui.feed import Readings
from mcptop.ui.tab import Tab
from mcptop.ui.tree.machine import machine_tree
from tests.census.stage import Stage
from tests.support.fixtures import SERVERS, script_argv
from tests.support.waiting import until
from tests.ui import samples
from tests.ui.test_rows import assert_drawable, status_of
from tests.ui.viewer import LARGE, SMALL, serve, viewing


def leak(sandbox, *names, copies=4):
    """Start a host that keeps that many copies of each server."""
    commands = []
    for name in names:
        (sandbox.path / name).symlink_to(SERVERS / "server.py")
        commands.append(shlex.join([sys.executable, "-I", "-S", str(sandbox.path / name)]))
    host = sandbox.spawn(script_argv("host", "--refreshes", copies, "--interval", 0.05, *commands))
    until(lambda: all(len(running(host, name)) == copies for name in names), "the copies")
    return host


def running(host, name):
    """The pids of that server's copies, oldest first."""
    children = sorted(psutil.Process(host.pid).children(), key=psutil.Process.create_time)
    commands = [child.as_dict(["pid", "cmdline"]) for child in children]
    return [c["pid"] for c in commands if c["cmdline"] and c["cmdline"][-1].endswith(name)]


async def test_with_nothing_supervised_it_opens_on_the_machine_and_says_what_to_do(sandbox):
    sandbox.serve()
    async with viewing(sandbox) as viewer:
        await viewer.sees("No host is running an MCP server", f"under pid {os.getpid()}")
        assert "No findings" in viewer.lines[1]
        await viewer.press("x")
        await viewer.sees("Nothing to reap")
        await viewer.press("1")
        await viewer.sees("Nothing is supervised yet", "mcptop adopt", "mcptop demo")


async def test_after_adopt_it_does_not_say_that_nothing_is_supervised(sandbox):
    config = sandbox.path / "mcp.json"
    config.write_text('{"mcpServers": {"fin": {"command": "cat"}}}')
    assert sandbox.run("adopt", config, "--yes").returncode == 0
    sandbox.serve()
    async with viewing(sandbox) as viewer:
        await viewer.sees("No host is running an MCP server")
        await viewer.press("1")
        await viewer.sees("No client is using a supervised server now", "mcptop report")


@pytest.mark.parametrize("size", [SMALL, LARGE], ids=["80x24", "120x36"])
async def test_x_lists_then_reaps_exactly_the_selected_older_copies(sandbox, size):
    host = leak(sandbox, "mcp-server-fin", "mcp-server-git")
    *older, newest = running(host, "mcp-server-fin")
    sandbox.serve()
    async with viewing(sandbox, size) as viewer:
        await viewer.sees("Machine (2)", "superseded")
        await viewer.sees_selected("mcp-server-")
        await viewer.sees("runs 4 copies, and 3 older", "A host may still use one copy")
        await viewer.sees_row("mcp-server-fin", "▲ 3 superseded")
        assert "leaked" not in viewer.text.partition("Evidence")[0]
        await viewer.press("slash", *"server-fin", "enter", "x")
        await viewer.sees("Reap 3 copies?", *(f" {pid} mcp-server-fin " for pid in older))
        assert f" {newest} mcp-server-fin " not in viewer.text
        await viewer.press("enter")
        await viewer.sees_no("Reap 3 copies?")
        assert running(host, "mcp-server-fin") == [*older, newest]
        await viewer.press("x", "y")
        await viewer.sees("✓", "Machine (1)")
        assert running(host, "mcp-server-fin") == [newest]
        assert len(running(host, "mcp-server-git")) == 4


@pytest.mark.linux
async def test_the_bill_comes_first_and_a_doubtful_orphan_says_why(sandbox):
    stage = Stage(sandbox)
    for number in range(3):
        (folder := sandbox.home / f"project-{number}").mkdir()
        host = stage.host("claude", cwd=folder)
        for name in "abcde":
            host.start(stage.script(name))
        host.start(stage.program("large"), ballast=50_000_000 if number == 1 else 1)
    sandbox.serve()
    async with viewing(sandbox) as viewer:
        await viewer.sees_selected("18 copies of 6 servers hold ")
        await viewer.sees_row("large", "■", "3 copies")
        assert "Evidence" in viewer.lines[viewer.row("large", "■", "3 copies") - 1]
        first, *others = (viewer.row("claude[", f"~/project-{n}") for n in (1, 0, 2))
        assert first < min(others)

        host.order("close", host.start(stage.program("batch-mcp"), spin=True), [0, 1, 2])
        await viewer.sees_row("batch-mcp", "▲ doubtful")
        await viewer.press("slash", *"doubtful", "enter")
        await viewer.sees_row("doubtful orphan", "is working")


@pytest.mark.parametrize(
    ("doubts", "state"), [((None, "used"), "✖ 1 orphan"), (("used", "used"), "▲ 2 doubtful")]
)
def test_a_row_counts_doubtful_copies_apart_from_leaked_ones(doubts, state):
    copies = tuple(Copy(pid=9, identity="9:1", verdict=Verdict.ORPHAN, doubt=d) for d in doubts)
    host = Host(pid=None, name="no host", servers=(HostServer(name="fin", generations=copies),))
    [heading, node], columns = machine_tree(Machine(time=0, hosts=(host,)), 76, 9, Sort.TROUBLE)
    assert node.members[0].state.text == state
    assert "PORTS" not in text_of(heading.line(None, columns))


@given(samples.machines, st.integers(10, 220), st.integers(1, 60), samples.texts, samples.amounts)
def test_any_bill_is_drawn_at_any_size(machine, width, room, text, size):
    def costly(server):
        fields = {"footprint": size, "launchers_footprint": size, "config": text, "doubt": text}
        return replace(server, generations=[replace(c, **fields) for c in server.generations])

    hosts = [replace(h, cwd=text, servers=[*map(costly, h.servers)]) for h in machine.hosts]
    totals = Totals(generations=1, footprint=size or 0)
    machine = replace(machine, hosts=hosts, totals=totals, adopted=0, adoptable=(text,))
    readings = Readings(status=status_of(), machine=machine)
    assert_drawable(Tab.MACHINE, machine_tree(machine, width, room, Sort.TROUBLE), readings, width)


async def test_a_read_only_app_cannot_reap(sandbox):
    host = leak(sandbox, "mcp-server-fin", copies=2)
    sandbox.serve()
    async with viewing(sandbox, read_only=True) as viewer:
        await viewer.sees("Machine (1)")
        await viewer.press("X")
        await viewer.until(lambda: "read-only" in "".join(viewer.lines[12:]), "the refusal")
        assert len(running(host, "mcp-server-fin")) == 2


async def test_the_machine_is_scanned_often_only_while_its_tab_is_open(sandbox, monkeypatch):
    leak(sandbox, "mcp-server-fin", copies=2)
    serve(sandbox, "alpha")
    intervals, encode = [], messages.encode

    def recording(request):
        if isinstance(request, messages.WatchMachine):
            intervals.append(request.interval)
        return encode(request)

    monkeypatch.setattr(messages, "encode", recording)
    async with viewing(sandbox) as viewer:
        await viewer.sees("Machine (1)", "2 show")
        assert intervals == [feed.SCAN_OUT_OF_VIEW]
        await viewer.press("2")
        await viewer.sees_row("▲ 1 superseded copy")
        assert intervals == [feed.SCAN_OUT_OF_VIEW, feed.SCAN_IN_VIEW]
        await viewer.press("1")
        await viewer.until(lambda: intervals[2:] == [feed.SCAN_OUT_OF_VIEW], "the slower pace")
