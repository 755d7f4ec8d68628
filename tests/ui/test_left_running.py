"""What a tool has left running has a row under its server, and a confirmed key ends it."""

import pytest
from msgspec.structs import replace

from mcptop.control import messages
from mcptop.control.status import LeftRunning
from mcptop.ui import commands
from mcptop.ui.draw.columns import Sort
from mcptop.ui.draw.line import text_of
from mcptop.ui.feed import Readings
from mcptop.ui.tab import Tab
from mcptop.ui.tree.outline import Outline
from mcptop.ui.tree.servers import ServerNode, server_tree
from tests.supervisor.generations.test_left_running import EDITOR, leave
from tests.support.leftovers import is_live
from tests.ui.test_rows import assert_drawable, status_of
from tests.ui.viewer import SMALL, viewing

JOB = LeftRunning(pid=4188, tool="start_process", command="npm run dev", generation=3)
IDLE = status_of(notes="idle")
STATUS = replace(IDLE, servers=(replace(IDLE.servers[0], left_running=(JOB,)),))


def test_it_is_shown_with_its_tool_although_its_server_is_idle():
    nodes, columns = tree = server_tree(STATUS, 120, Sort.NAME)
    outline = Outline()
    outline.show(nodes, 30)
    screen = "\n".join(text_of(row.line(columns)) for row in outline.rows)
    assert all(
        words in screen for words in ("left running by the tool start_process", "4188 npm run dev")
    )
    assert_drawable(Tab.SERVERS, tree, Readings(status=STATUS), 120)


def test_the_order_asks_first_and_names_only_that_process():
    order = commands.end_left_running(ServerNode(STATUS.servers[0]), JOB)
    assert order.requests == (messages.EndLeftRunning(server="notes", pid=4188),)
    assert "4188" in order.question.title


@pytest.mark.linux
async def test_x_ends_it_only_once_confirmed(sandbox):
    sandbox.serve()
    (pid,) = leave(sandbox, EDITOR)
    async with viewing(sandbox, SMALL) as viewer:
        await viewer.sees_row("left running by the tool launch", str(pid))
        await viewer.click("left running")
        await viewer.sees_selected("left running")
        await viewer.press("x")
        await viewer.sees(f"End pid {pid}")
        assert is_live(pid)
        await viewer.press("y")
        await viewer.sees(f"killed pid {pid}")
    assert not is_live(pid)
