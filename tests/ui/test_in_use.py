"""A process that is in use has a row under its server."""

import pytest
from msgspec.structs import replace

from mcptop.control import messages
from mcptop.control.status import InUse, Process
from mcptop.ui import commands
from mcptop.ui.draw.columns import Sort
from mcptop.ui.draw.line import text_of
from mcptop.ui.feed import Readings
from mcptop.ui.tab import Tab
from mcptop.ui.tree.outline import Outline
from mcptop.ui.tree.servers import ServerNode, server_tree
from tests.ui.test_rows import assert_drawable, status_of

DAEMON = InUse(pid=77, generation=3, processes=(Process(pid=77, ppid=1, command="indexd"),))
IDLE = status_of(notes="idle")
STATUS = replace(IDLE, servers=(replace(IDLE.servers[0], in_use=(DAEMON,)),))


def test_it_is_shown_although_its_server_is_idle():
    nodes, columns = tree = server_tree(STATUS, 120, Sort.NAME)
    outline = Outline()
    outline.show(nodes, 30)
    screen = "\n".join(text_of(row.line(columns)) for row in outline.rows)
    assert all(words in screen for words in ("in use", "pid 77 of #3", "indexd"))
    assert_drawable(Tab.SERVERS, tree, Readings(status=STATUS), 120)


def test_only_a_forced_kill_ends_it_and_spares_the_live_generations():
    server = ServerNode(STATUS.servers[0])
    (node,) = server.children()
    with pytest.raises(commands.NothingToDo, match="in use"):
        commands.end_in_use(server, node, force=False)
    order = commands.end_in_use(server, node, force=True)
    assert order.requests == (messages.Kill(server="notes", generation=3, force=True),)
    assert order.question
