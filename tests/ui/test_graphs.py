"""The Graphs pane's braille, its latency, its sum of all servers and its time cursor."""

from itertools import product

from msgspec.structs import replace

from mcptop.control.history_messages import Point, Trend
from mcptop.ui.draw.chart import BRAILLE
from mcptop.ui.draw.glyphs import showable
from mcptop.ui.draw.line import text_of
from mcptop.ui.panes import graphs
from mcptop.ui.recent_samples import RecentSamples
from tests.support.fleet import NOW, fleet
from tests.support.supervised import connected
from tests.ui.viewer import SMALL, serve, viewing


def test_each_cell_has_its_dots_and_an_ascii_form_as_high_as_its_higher_bar():
    for left, right in product(range(5), repeat=2):
        dots = sum((0x40, 4, 2, 1)[:left]) + sum((0x80, 0x20, 0x10, 8)[:right])
        assert BRAILLE[left][right] == (chr(0x2800 + dots) if dots else " ")
        assert showable(BRAILLE[left][right], "ascii") == " _:*#"[max(left, right)]


def test_all_servers_are_summed_part_by_part():
    trends = [Trend((1, 2), (3, 4), (5, 6)), Trend((0, 20), (0, 40), (0, 60))]
    points = graphs.summed(trends, 1000, 60)
    assert [(p.time, p.footprint, p.fds, p.cpu) for p in points] == [
        (940, 1, 3, 5),
        (970, 22, 44, 66),
    ]
    assert graphs.summed([], 1000, 60) == []


def test_latency_is_drawn_only_from_the_samples_that_have_it():
    status, samples = fleet(), RecentSamples()
    server = next(each for each in status.servers if each.processes)
    server = replace(server, traffic=replace(server.traffic, latency_p50=0.25, per_minute=3))
    samples.add(replace(status, time=NOW, servers=(server,)))
    points = [Point(int(NOW) - 50, 1, 1, 1, 1, 1, 0), *samples.seen(server.name, NOW)]
    series = graphs.Series(points, [], 10, NOW + 10, 60, figures=(graphs.LATENCY,))
    line = text_of(graphs._stacked(series, server, 80, 2)[0])
    assert line.startswith("Latency   250 ms") and 8 <= line.count("▇") <= 11


def test_in_the_past_each_chart_ends_at_the_cursor_with_the_value_of_that_moment():
    points = [Point(int(NOW) - ago, 0, fds, 0, 1, 0, 0) for ago, fds in ((40, 90), (20, 7))]
    series = graphs.Series(points, [], 10, NOW, 60, is_past=True)
    *lines, _ = map(text_of, graphs._stacked(series, None, 80, 13))
    assert lines[3].startswith("Open fds       7")
    assert [line[-1] for line in lines] == [*"│││││⣀││││││"]


def test_the_rate_of_calls_at_the_cursor_is_the_last_bars_in_a_long_window():
    points = [Point(int(NOW) - ago, 0, 0, 0, 1, 1, 0) for ago in range(600, 0, -1)]
    series = graphs.Series(points, [], 10, NOW, 3600, is_past=True)
    assert text_of(graphs._stacked(series, None, 85, 5)[3]).split()[:2] == ["Calls/min", "60"]


def test_the_past_counts_no_error_of_a_step_that_had_not_ended():
    start = int(NOW) // 10 * 10
    points = [Point(start - 10, 0, 0, 0, 1, 5, 2), Point(start, 0, 0, 0, 1, 5, 4)]
    series = graphs.Series(points, [], 10, start + 1, 60, is_past=True)
    assert graphs._errors(series) == "2+ errors"
    assert text_of(graphs._stacked(series, None, 85, 5)[3]).split()[:2] == ["Calls/min", "30"]
    assert graphs._errors(replace(series, now=start + 10)) == "6 errors"
    assert graphs._errors(replace(series, is_past=False)) == "6 errors"


async def test_a_key_switches_to_the_sum_of_all_servers_and_back(sandbox):
    serve(sandbox, "mine")
    connected(sandbox, "mine").open().call("echo")
    async with viewing(sandbox, SMALL) as viewer:
        await viewer.sees("mine")
        await viewer.press("h", "enter")
        await viewer.sees("Calls/min", "Latency", "* all")
        await viewer.press("*")
        await viewer.until(lambda: "Calls/min" not in viewer.text, "the sum")
        await viewer.sees_row("peak", " MB")
        await viewer.press("*")
        await viewer.sees("Calls/min")
