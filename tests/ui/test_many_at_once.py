"""Marking several servers for one command, and finding several with one filter."""

import signal

import pytest

from mcptop.ui import commands
from mcptop.ui.draw.columns import Sort
from mcptop.ui.tree import row_filter
from mcptop.ui.tree.outline import Outline
from mcptop.ui.tree.servers import ServerNode, server_tree
from tests.support.supervised import ready
from tests.ui.scene import NOW, STATUS
from tests.ui.test_fleet import showing
from tests.ui.viewer import SMALL, live_numbers, serve, viewing

NODES = {server.name: ServerNode(server) for server in STATUS.servers}


def filtered(text):
    outline = Outline()
    outline.show(server_tree(STATUS, 76, Sort.NAME)[0], 3)
    outline.search(text)
    return outline


def names(outline):
    return [row.id[0][1] for row in outline.rows[1:] if len(row.id) == 1]


def marked(viewer):
    return [line.replace("▌", " ").split()[2] for line in viewer.lines if line.startswith("◆")]


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("srv10|memory", ["memory", "srv10"]),
        ("srv10|", ["srv10"]),
        (r"^SRV\d$", ["srv2"]),
        ("^(mine|e|trace)$", ["mine", "trace"]),
        ("claude[812] pts/3", ["memory", "mine", "srv2", "srv10", "trace"]),
    ],
)
def test_a_filter_matches_as_text_and_as_a_regular_expression(text, found):
    assert names(filtered(text)) == found


def test_a_filter_that_hides_the_selection_selects_its_first_match():
    outline = filtered("")
    outline.move(100)
    outline.search("^srv")
    assert outline.selected.id == (("server", "srv2"),)


@pytest.mark.parametrize("text", ["claude[8", "(" * 500, "a{99999999999}", "(?a)(?u)x", "*", "\\"])
def test_a_filter_that_is_no_valid_pattern_is_text(text):
    outline = filtered(text)
    assert outline.row_filter.is_only_text
    assert bool(names(outline)) == (text == "claude[8")


def test_a_pattern_that_would_never_finish_is_given_up(monkeypatch):
    monkeypatch.setattr(row_filter, "MOST_CPU", 0.05)
    handler = signal.getsignal(signal.SIGVTALRM)
    outline = filtered("(.*.*)*@@")
    assert outline.row_filter.is_only_text and not names(outline)
    assert signal.getsignal(signal.SIGVTALRM) == handler
    assert signal.getitimer(signal.ITIMER_VIRTUAL) == (0, 0)


def test_a_command_for_several_servers_asks_once_and_skips_those_with_nothing_to_kill():
    nodes = [NODES[name] for name in ("trace", "mine", "srv2")]
    plan = commands.kill(nodes, None, False, NOW)
    assert [(r.server, r.generation) for r in plan.requests] == [("mine", 7), ("srv2", 1)]
    assert "1 call in flight will fail." in plan.question.notes
    assert commands.toggle_pin(nodes).question.title == "Pin 3 servers off?"
    with pytest.raises(commands.NothingToDo, match="No marked server"):
        commands.kill([NODES["trace"], NODES["memory"]], None, False, NOW)


async def test_marks_outlast_a_sort_and_a_filter_and_esc_clears_them_last():
    async with showing(STATUS, SMALL) as viewer:
        await viewer.press("M", "M", "M", "g", "M", ">")
        await viewer.sees("2 marked", "esc unmark")
        assert marked(viewer) == ["mine", "srv2"]
        await viewer.press(*"/trace", "enter")
        await viewer.sees("2 marked · /trace")
        await viewer.press("escape")
        await viewer.until(lambda: marked(viewer) == ["mine", "srv2"], "both marks")
        await viewer.press("escape")
        await viewer.sees_no("◆")


async def test_commands_reach_the_marked_servers_and_not_the_selected_one(sandbox):
    serve(sandbox, "a", "b", "c")
    async with viewing(sandbox) as viewer:
        await viewer.press("M", "M")
        await viewer.sees_selected(" c ")
        await viewer.press("x")
        await viewer.sees("Kill 2 generations of 2 servers?", "a #1", "b #1")
        await viewer.press("y")
        for name in "ab":
            await viewer.until(lambda n=name: live_numbers(sandbox, n) == [2], "a new generation")
        await viewer.press("p")
        await viewer.sees("a: pinned off", "b: pinned off", "p unpin")
        await viewer.until(lambda: viewer.text.count("‖ pinned") >= 2, "both pins")
        await viewer.press("p")
        await viewer.sees("a: unpinned", "b: unpinned")
    assert [ready(sandbox, name, after=2).number for name in "ab"] == [3, 3]
    assert live_numbers(sandbox, "c") == [1]
