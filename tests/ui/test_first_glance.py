"""What the screen says at first glance, and the keys that act on many servers or come quickly."""

import pytest
from msgspec.structs import replace

from mcptop.control.history_messages import Point
from mcptop.control.status import BreakerState, Fds, Forecast, Traffic
from mcptop.control.summary import state_word
from mcptop.ui import commands
from mcptop.ui.draw.badges import breaker_badge, describe
from mcptop.ui.draw.chart import bars
from mcptop.ui.draw.columns import Sort
from mcptop.ui.draw.line import Span, Style, text_of
from mcptop.ui.draw.names import shortened
from mcptop.ui.draw.timeline import Axis
from mcptop.ui.panes import graphs
from mcptop.ui.tree.servers import server_tree
from tests.support.fixtures import server_entry
from tests.ui.scene import NOW, STATUS
from tests.ui.test_fleet import showing
from tests.ui.viewer import LARGE, SMALL, TILED, serve, viewing

SERVERS = {server.name: server for server in STATUS.servers}
HEALTHY, TRIPPED = SERVERS["srv2"], SERVERS["trace"]


def rows_of(*servers, width=196):
    nodes, columns = server_tree(replace(STATUS, servers=servers), width, Sort.TROUBLE)
    return [text_of(node.line(Span("  "), columns)) for node in nodes]


@pytest.mark.parametrize("size", [SMALL, LARGE, TILED])
async def test_the_breaker_the_crashes_a_gauge_and_x_c_and_p_show_at_every_size(size):
    async with showing(STATUS, size) as viewer:
        await viewer.sees_row("trace", "✖ tripped", "✕ 5/5", "┄")
        await viewer.sees_row("srv2", " ok ", "━", "■····")
        await viewer.sees_row("#5", "crashed")
        for name, pane in (("trace", "s"), ("srv2", "i"), ("memory", "h")):
            viewer.app.screen.action_select_server(name)
            await viewer.press(pane)
            assert "x kill  c reset  p pin" in viewer.lines[-1]
        assert "circuit" not in viewer.text


def test_a_healthy_row_has_no_limit_and_no_empty_column():
    heading, row = rows_of(replace(HEALTHY, traffic=Traffic()))
    assert "CALLS/MIN" not in heading and "/" not in row
    assert "CALLS/MIN" in rows_of(SERVERS["mine"])[0]


def test_a_trial_has_one_word_and_never_counts_past_the_limit():
    breaker = replace(TRIPPED.breaker, state=BreakerState.HALF_OPEN, crashes=6)
    server = replace(HEALTHY, breaker=breaker)
    assert (state_word(server), breaker_badge(server).text) == ("on trial", "✕ 5/5")
    assert breaker_badge(replace(HEALTHY, breaker=TRIPPED.breaker)).text == "tripped"


def test_a_server_whose_fds_rise_sorts_above_the_healthy_before_any_warning():
    [generation] = HEALTHY.generations
    fds = Fds(
        open=40,
        limit=20_000,
        forecast=Forecast(fd_type="socket", per_minute=31.0, seconds_to_limit=38_000),
    )
    generation = replace(generation, processes=(replace(generation.processes[0], fds=fds),))
    _, first, _ = rows_of(HEALTHY, replace(HEALTHY, name="zulu", generations=(generation,)))
    assert "zulu" in first and "40/20k" in first


def test_one_hung_call_does_not_make_a_generation_unresponsive():
    silent = replace(HEALTHY.generations[0], unresponsive=True, silent_since=NOW - 70)
    assert "unresponsive" in text_of(describe(silent, NOW))
    assert text_of(describe(replace(silent, only_call_is_hung=True), NOW)) == "▲ hung call 1 min"


def test_a_long_name_is_cut_once_where_that_tells_it_apart():
    names = ("kubernetes-prod-eu-west-1", "kubernetes-prod-us-east-1", "kubernetes-test-eu-west-1")
    short = shortened(names, 18).values()
    assert len(set(short)) == 3 and all(name.count("…") == 1 for name in short)


def test_the_rate_beside_the_bars_is_the_last_bars_and_one_error_is_only_a_mark():
    start = int(NOW) // 10 * 10 - 20
    points = [Point(start + at, 0, 0, 0, 1, calls=8, errors=int(not at)) for at in (0, 10)]
    series = graphs.Series(points, [], 10, start + 20, 60, per_minute=16)
    figure, axis = graphs.FIGURES[-1], Axis.up_to(series.now, 60, 30)
    assert graphs._latest(figure, series, HEALTHY, axis) == "48"
    lines, _ = graphs._chart(figure, series, axis, 3)
    assert all(span.style != Style.WARN for line in lines for span in line)
    assert text_of(graphs._time_line(series, axis)).count(graphs.ERROR) == 1


def test_a_full_bar_does_not_touch_the_chart_above():
    assert [text_of(line) for line in bars([5, 5], 5, 2, [Style.PLAIN])] == ["⣶", "⣿"]


async def test_the_palette_finds_a_server_and_the_help_opens_with_its_words():
    async with showing(STATUS, SMALL) as viewer:
        await viewer.press("ctrl+p", *"srv10")
        await viewer.sees("Go to srv10")
        await viewer.sees_no("Go to srv2")
        await viewer.press("enter")
        await viewer.sees_selected("srv10")
        await viewer.press("?")
        await viewer.sees("one run of a server", "counts crashes")


async def test_d_opens_its_prompt_before_the_supervisor_has_answered():
    async with showing(STATUS, SMALL) as viewer:
        viewer.app.screen.action_open_pane("i")
        viewer.app.screen.action_pane_key("Info", "d")
        await viewer.sees("Which files restart trace?")


def test_resetting_all_names_only_the_tripped_servers():
    assert [request.server for request in commands.reset_all(STATUS).requests] == ["trace"]
    with pytest.raises(commands.NothingToDo):
        commands.reset_all(replace(STATUS, servers=(HEALTHY,)))


async def test_one_key_resets_all_and_a_start_that_fails_gets_no_tick(sandbox):
    broken = sandbox.path / "broken"
    broken.touch()
    mended = server_entry("a", "--crash-while", broken, max_crashes=1)
    serve(sandbox, mended, server_entry("b", "--exit-at-start", max_crashes=1))
    for name in "ab":
        sandbox.server_in(name, "tripped")
    broken.unlink()
    async with viewing(sandbox, LARGE) as viewer:
        await viewer.press("U")
        await viewer.sees_row("▲ b: breaker reset; #2 failed")
        await viewer.sees_row(" a ", "● running")
