"""Sessions and leftovers on the Machine tab, by key presses against real processes."""

import re

import pytest

from tests.census.stage import Stage, alive, child
from tests.census.test_sessions import CLOSED, loose, port_of
from tests.support.fixtures import mcptop_argv, server_argv
from tests.support.signals import kill
from tests.support.waiting import until
from tests.ui.viewer import LARGE, viewing

pytestmark = pytest.mark.linux


async def test_a_leftover_is_found_by_its_port_and_ends_only_when_confirmed(sandbox):
    stage = Stage(sandbox)
    vite, other = (loose(stage, name, CLOSED, listen="tcp") for name in ("vite", "storybook"))
    loose(stage, "codex", {}, children=[child(stage.program("builder"), detached=True)])
    sandbox.serve()
    async with viewing(sandbox) as viewer:
        await viewer.sees("leftovers of claude", "codex itself", "builder", "storybook")
        await viewer.sees("Machine (2 leftovers)", "2 leftovers hold ", "1 agent session holds ")
        await viewer.sees_row("vite", "up ", f":{port_of(stage, vite)}", " MB")
        await viewer.press("slash", *f":{port_of(stage, vite)}", "enter")
        await viewer.sees_no("storybook")
        await viewer.sees(f" /:{port_of(stage, vite)} ")
        await viewer.press("X")
        await viewer.sees("Nothing to reap")
        await viewer.press("x")
        await viewer.sees("End vite, which claude left running?")
        await viewer.press("enter")
        await viewer.sees_no("End vite")
        assert alive([vite, other]) == [vite, other]
        await viewer.press("x", "y")
        await viewer.sees("Ended 1 leftover")
        assert alive([vite, other]) == [other]


async def test_a_job_that_was_seen_under_its_host_is_remembered_across_tabs(sandbox):
    stage = Stage(sandbox)
    host = loose(stage, "goose", {}, children=[child(stage.program("vite"), detached=True)])
    sandbox.serve()
    async with viewing(sandbox) as viewer:
        await viewer.sees_row("vite", "job")
        await viewer.press("1")
        kill(host)
        until(lambda: not alive([host]), "the host to go")
        await viewer.press("2")
        await viewer.sees("leftover of goose")


async def test_a_sessions_tree_has_its_servers_with_their_ports_in_either_order(sandbox):
    sandbox.serve()
    stage = Stage(sandbox)
    host = stage.host("claude")
    fin = host.start(stage.program("fin-mcp"), listen="tcp")
    argv = mcptop_argv("run", "--name", "shop", "--", *server_argv())
    host.start(argv, actors=0)
    async with viewing(sandbox, LARGE) as viewer:
        await viewer.sees("shop")
        await viewer.press("2")
        await viewer.sees_row(" shop ", "via mcptop")
        await viewer.sees_row("fin-mcp", "● live", f":{port_of(stage, fin)}")
        viewer.app.screen.action_sort_by("name")
        names = (" claude itself ", " fin-mcp ", " shop ")
        await viewer.until(lambda: sorted(names, key=viewer.row) == [*names], "the order")
        viewer.app.screen.action_sort_by("name")
        await viewer.until(lambda: sorted(names, key=viewer.row) == [*names][::-1], "its reverse")
    [row] = [line for line in stage.run("doctor").stdout.splitlines() if "- fin-mcp" in line]
    assert row.endswith(f" {port_of(stage, fin)}")


@pytest.mark.parametrize("name", ["claude", "code"])
async def test_a_hosts_row_is_about_the_host_and_agrees_with_doctor(sandbox, name):
    sandbox.serve()
    stage = Stage(sandbox)
    host = stage.host(name)
    fin = host.start(stage.program("fin-mcp"), listen="tcp")
    label, port = f"[{host.pid}]", port_of(stage, fin)
    [row] = [line for line in stage.run("doctor").stdout.splitlines() if label in line]
    fds = re.search(rf"% +(\d+) +{port}$", row)[1]
    async with viewing(sandbox, LARGE) as viewer:
        await viewer.sees_row("fin-mcp", f":{port}")
        await viewer.sees_row(label, f" {fds} ", " MB")
        await viewer.sees_selected("1 server holds ")
        await viewer.press("i")
        await viewer.sees("This row is a sum")
        await viewer.press("escape", "down")
        await viewer.sees_selected(label)
        await viewer.sees(f"process  {host.pid} ", "app-server")
        await viewer.press("x")
        await viewer.sees("Nothing to reap", "leftovers")


async def test_a_sessions_fds_include_those_of_its_jobs(sandbox):
    stage = Stage(sandbox)
    host = loose(stage, "goose", {}, children=[child(stage.program("vite"), detached=True)])
    sandbox.serve()
    async with viewing(sandbox, LARGE) as viewer:
        await viewer.sees_row("vite", "job")
        await viewer.click(f"goose[{host}]")
        await viewer.press("f")
        [job] = stage.ready("vite")
        await viewer.until(lambda: re.search(rf"{job} \S*python.*vite", viewer.text), "its fds")
