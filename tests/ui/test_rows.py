"""The rows of each tab, the cursor on them, and what the panes and commands make of them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mcptop
from mcptop.control.machine import Copy, Host, HostServer, Machine, Verdict
from mcptop.control.status import (
    Breaker,
    BreakerState,
    Fds,
    Process,
    Server,
    ServerState,
    Status,
    Supervisor,
    Traffic,
)
from mcptop.ui import commands
from mcptop.ui.draw.columns import Sort
from mcptop.ui.draw.frame import boxed
from mcptop.ui.draw.line import text_of, width_of
from mcptop.ui.feed import Readings
from mcptop.ui.panes import subject
from mcptop.ui.panes.calls import calls_page
from mcptop.ui.panes.logs import LogView
from mcptop.ui.panes.table import PANES
from mcptop.ui.tab import Tab
from mcptop.ui.tree.events import event_list
from mcptop.ui.tree.machine import machine_tree
from mcptop.ui.tree.outline import Outline
from mcptop.ui.tree.processes import process_nodes, short_command
from mcptop.ui.tree.servers import ServerNode, server_tree
from mcptop.ui.widgets.alerts import alerts
from tests.ui import samples
from tests.ui.samples import NOW

widths = st.integers(10, 220)
sorts = st.sampled_from(Sort)


def status_of(**states):
    servers = tuple(
        Server(
            name=name,
            state=ServerState(state),
            breaker=Breaker(state=BreakerState.CLOSED, crashes=0),
        )
        for name, state in states.items()
    )
    supervisor = Supervisor(pid=1, fds=Fds(), release=mcptop.__version__)
    return Status(time=NOW, supervisor=supervisor, servers=servers)


def assert_drawable(tab, tree, readings, width):
    nodes, columns = tree
    outline = Outline()
    outline.show(nodes, 10)
    outline.fold_all(True)
    assert len({row.id for row in outline.rows}) == len(outline.rows)
    lines = [row.line(columns) for row in outline.rows]
    for row in (row for row in outline.rows if row.selectable):
        lines.append(subject.title(row))
        for pane in PANES[tab]:
            view = pane.view(screen=None)
            view.show(readings, row)
            page = view.page(row, width)
            lines += [*page.head, *page.body]
            if isinstance(view, LogView):
                lines += view.draw(width, 10_000).lines
    for line in lines:
        drawn = boxed(line, width + 4)
        assert width_of(drawn) == width + 4
        assert text_of(drawn).isprintable()


@given(samples.statuses, widths, sorts)
def test_any_status_is_drawn_at_any_width_unknown_states_included(status, width, sort):
    readings = Readings(status=status)
    assert_drawable(Tab.SERVERS, server_tree(status, width, sort), readings, width)
    named = {alert.server for alert in alerts(readings, False)}
    assert named >= {s.name for s in status.servers if s.warnings or s.state == "tripped"}


@given(samples.machines, widths, sorts)
def test_any_scan_is_drawn_at_any_width(machine, width, sort):
    readings = Readings(status=status_of(), machine=machine)
    assert_drawable(Tab.MACHINE, machine_tree(machine, width, 20, sort), readings, width)


@given(samples.events, widths)
def test_any_event_is_drawn_at_any_width(events, width):
    assert_drawable(Tab.EVENTS, event_list(events, width), Readings(status=status_of()), width)


def test_an_unknown_state_is_shown_by_its_name():
    (_, node), columns = server_tree(status_of(a="dozing"), 76, Sort.TROUBLE)
    outline = Outline()
    outline.show([node], 10)
    assert "dozing" in text_of(outline.rows[0].line(columns))


def test_trouble_sorts_to_the_top_and_what_is_off_to_the_bottom():
    status = status_of(a="pinned", b="running", c="backoff", d="tripped")
    nodes, _ = server_tree(status, 76, Sort.TROUBLE)
    assert [node.server.name for node in nodes if isinstance(node, ServerNode)] == list("dcba")


moves = st.lists(
    st.one_of(
        st.tuples(st.just("move"), st.integers(-9, 9)),
        st.tuples(st.just("fold"), st.sampled_from([True, False, None])),
        st.tuples(st.just("fold_all"), st.booleans()),
        st.tuples(st.just("search"), st.sampled_from(["", "email", "#"])),
    ),
    max_size=8,
)


@settings(max_examples=40)
@given(samples.statuses, moves, sorts, st.integers(3, 12))
def test_the_cursor_stays_in_view_and_on_its_id_when_rows_are_reordered(
    status, moves, sort, height
):
    outline = Outline()
    outline.show(server_tree(status, 76, Sort.TROUBLE)[0], height)
    for name, argument in moves:
        getattr(outline, name)(argument)
    before = outline.selected
    outline.show(server_tree(status, 76, sort)[0], height)
    if before is not None:
        assert outline.selected.id == before.id
        assert outline.selected.selectable
        assert outline.selected in outline.in_view(height)


@given(samples.processes)
def test_every_process_is_listed_once_whatever_its_parent(processes):
    assert sorted(node.key for node in process_nodes(processes)) == sorted(p.pid for p in processes)


def test_a_chain_of_forks_deeper_than_the_stack_is_listed():
    chain = [Process(pid=pid, ppid=pid - 1, command="sh") for pid in range(1, 5000)]
    assert [node.key for node in process_nodes(chain)] == list(range(1, 5000))


@pytest.mark.parametrize(
    ("command", "short"),
    [
        ("/usr/bin/node /opt/x/.bin/mcp-files /srv/data", "node mcp-files /srv/data"),
        ("node /opt/lib/fin-mcp/dist/index.js", "node fin-mcp/dist/index.js"),
        ("npm exec some-mcp /srv/data", "npm exec some-mcp /srv/data"),
    ],
)
def test_a_command_loses_its_folders_but_not_its_name_or_arguments(command, short):
    assert short_command(command) == short


def test_a_thousand_copies_are_one_row_until_unfolded():
    copies = tuple(
        Copy(pid=pid, identity=str(pid), verdict=Verdict.SUPERSEDED, started=NOW - pid)
        for pid in range(1000)
    )
    host = Host(pid=1, name="codex", servers=(HostServer(name="fin", generations=copies),))
    nodes, columns = machine_tree(Machine(time=NOW, hosts=(host,)), 76, 12, Sort.TROUBLE)
    outline = Outline()
    outline.show(nodes, 12)
    assert len(outline.rows) == 4
    outline.show(nodes, 3)
    assert len(outline.rows) == 3
    outline.show(nodes, 12)
    assert len(outline.rows) == 4
    outline.move(9)
    assert "1,000 superseded copies" in text_of(outline.selected.line(columns))
    outline.fold(True)
    assert len(outline.rows) == 1004


def test_a_scan_that_fails_is_never_taken_for_a_clean_machine():
    readings = Readings(status=status_of(a="running"), scan_problem="no process 7")
    assert [alert.why for alert in alerts(readings, False)] == ["no process 7"]


@given(samples.machines)
def test_reaping_lists_what_it_sends_and_never_a_live_copy(machine):
    copies = [c for host in machine.hosts for server in host.servers for c in server.generations]
    expected = [copy for copy in copies if copy.verdict in ("orphan", "superseded")]
    if not expected:
        with pytest.raises(commands.NothingToDo):
            commands.reap(machine, None, 7)
        return
    order = commands.reap(machine, None, 7)
    (request,) = order.requests
    assert (request.identities, request.under) == (tuple(c.identity for c in expected), 7)
    assert [int(item[0].text) for item in order.question.items] == [copy.pid for copy in expected]


def test_idle_servers_come_after_running_ones_and_any_sort_reverses():
    status = status_of(srv10="running", srv2="running", a="idle")
    outline = Outline()
    for kinds, names in (((), "srv2 srv10 a"), ((ServerNode,), "a srv10 srv2")):
        outline.set_order(Sort.TROUBLE, kinds)
        outline.show(server_tree(status, 76, Sort.TROUBLE)[0], 10)
        assert [row.node.server.name for row in outline.rows[1:]] == names.split()


def test_an_empty_calls_pane_does_not_deny_the_calls_of_an_earlier_supervisor():
    assert "no recent calls" in str(calls_page([], Traffic(), 200))
