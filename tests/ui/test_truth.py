"""The words and figures on the screen agree with each other, and with what is so now."""

import pytest
from msgspec.structs import replace

from mcptop.control.history_messages import Mark, Point
from mcptop.control.status import (
    TROUBLES,
    BreakerState,
    Cause,
    GenerationState,
    Problem,
    ProblemKind,
    ServerState,
)
from mcptop.ui.draw.columns import Sort
from mcptop.ui.draw.line import Span, text_of
from mcptop.ui.draw.timeline import Axis
from mcptop.ui.feed import REFRESH, Readings
from mcptop.ui.panes import graphs
from mcptop.ui.panes.timeline import generation_lanes
from mcptop.ui.tree.outline import FOLDED
from mcptop.ui.tree.servers import server_tree
from mcptop.ui.widgets.alerts import alerts
from tests.ui.scene import NOW, STATUS, alive, over, server


@pytest.mark.parametrize(
    ("lived", "ready_for", "has_recovered"),
    [(0.2, 8, True), (0.2, 1, False), (6, 8, False)],
    ids=["mended", "too early to say", "no older than those that crashed"],
)
@pytest.mark.parametrize("state", [BreakerState.CLOSED, BreakerState.HALF_OPEN])
def test_the_banner_drops_an_error_that_has_been_outlived(state, lived, ready_for, has_recovered):
    crashes = over(1, 30, lived), over(2, 20, lived)
    mine = server("mine", ServerState.RUNNING, *crashes, alive(3, ready_for + 1), crashes=2)
    mine = replace(mine, breaker=replace(mine.breaker, state=state, reason="SyntaxError"))
    [alert] = alerts(Readings(status=replace(STATUS, servers=(mine,))), False)
    assert alert.what.startswith("running again") == has_recovered
    assert alert.why == ("" if has_recovered else "SyntaxError")


@pytest.mark.parametrize(
    ("state", "since", "named"),
    [(ServerState.IDLE, (), ["mine"]), (ServerState.RUNNING, (alive(2, 5),), [])],
    ids=["not tried again", "healed"],
)
def test_the_banner_names_one_failed_start_until_another_has_worked(state, since, named):
    mine = server("mine", state, replace(over(1, 10, 0), ready=None), *since, crashes=1)
    found = alerts(Readings(status=replace(STATUS, servers=(mine,))), False)
    assert [alert.subject for alert in found] == named


@pytest.mark.parametrize("span", graphs.WINDOWS)
@pytest.mark.parametrize("figure", graphs.FIGURES, ids=lambda figure: figure.field)
def test_a_steady_server_is_drawn_level_to_the_present_with_no_hole(figure, span):
    now, step = NOW + 3, max(span // 2000, 1)
    times = range(int(now) - 2 * span, int(now), step)
    points = [Point(time, 7 * 10**6, 7, 7, 1, calls=step, errors=0) for time in times]
    for width in (34, 71, 170):
        series = graphs.Series(points[:: 1 if figure.field == "calls" else 10], [], 10, now, span)
        [line], _ = graphs._chart(figure, series, Axis.up_to(now, span, width), 1)
        assert set(text_of(line)[-width:]) <= set("▆▇█")


def test_the_peak_of_a_week_is_no_less_than_the_present_rate():
    span, point = 7 * 86400, Point(int(NOW), 0, 0, 0, 1, calls=30, errors=0)
    series = graphs.Series([point], [], 10, NOW, span, per_minute=30)
    assert graphs._chart(graphs.FIGURES[-1], series, Axis.up_to(NOW, span, 40), 4)[1] == "30"


def test_a_folded_row_shows_its_timeline_at_any_width():
    why = {"awake_because": "used just now"}
    mine = server("mine", ServerState.RUNNING, alive(1, 900), instance=why)
    status = replace(STATUS, servers=(replace(mine, wrapped=True),))
    for width in (76, 196):
        [_, node], columns = server_tree(status, width, Sort.NAME)
        row = text_of(node.line(Span(FOLDED), columns))
        assert "━" * columns.axis.width in row


def test_a_lane_says_once_that_its_generation_is_starting():
    starting = replace(alive(1, 2), state=GenerationState.STARTING, ready=None)
    mine = server("mine", ServerState.STARTING, starting, instance={"awake_because": "starting"})
    assert text_of(generation_lanes(mine, None, NOW, 76).body[0]).count("starting") == 1


def test_each_warning_is_said_once_beside_the_keys_that_mend_it():
    keys = {
        "export has been silent for 60 s": "Cr",
        "query leaves 2 sockets a call": "ro",
        "leaking fds: +36/min, 81 open": "ro",
        "9 of its last 10 calls failed: query": "lr",
    }
    mine = server("mine", ServerState.RUNNING, alive(1, 90), warnings=(*keys, *keys))
    kinds = map(ProblemKind, ("silent", "leaking", "leaking", "failing"))
    problems = tuple(Problem(kind=kind, text=text) for kind, text in zip(kinds, keys, strict=True))
    status = replace(STATUS, servers=(replace(mine, troubles=TROUBLES, problems=problems),))
    found = alerts(Readings(status=status), False)
    assert [(each.what, "".join(key for key, _ in each.keys)) for each in found] == [*keys.items()]
    assert len(generation_lanes(mine, None, NOW, 76).body) == 1 + len(keys)


def test_a_warning_from_a_supervisor_that_sends_no_problems_gets_its_troubles_keys():
    mine = server("mine", ServerState.RUNNING, alive(1, 90), warnings=("any words",))
    status = replace(STATUS, servers=(replace(mine, troubles=("silent",)),))
    [alert] = alerts(Readings(status=status), False)
    assert (alert.what, [key for key, _ in alert.keys]) == ("any words", ["C", "r"])


def test_a_crash_loop_on_a_graphs_axis_does_not_read_as_a_time():
    marks = [Mark(NOW - 3, Cause.CRASHED, number) for number in range(6)]
    series = graphs.Series([], marks, 10, NOW, 300)
    end = text_of(graphs._time_line(series, Axis.up_to(NOW, 300, 51)))[-4:]
    assert set(end) == {"╌", "✕"}


CALM = server("calm", ServerState.RUNNING, alive(1, 100))


def readings_at(seconds, *servers, **fields):
    return Readings(status=replace(STATUS, time=NOW + seconds, servers=servers), **fields)


@pytest.mark.parametrize(("age", "skipped"), [(30, 1), (100, 3)])
def test_time_alone_is_drawn_seldom_and_more_often_while_an_age_is_in_seconds(age, skipped):
    calm = server("calm", ServerState.RUNNING, alive(1, age))
    shown = readings_at(0, calm)
    later = [readings_at(n * REFRESH, calm, samples=shown.samples) for n in range(1, skipped + 2)]
    assert [each.can_wait_after(shown) for each in later] == [True] * skipped + [False]


@pytest.mark.parametrize(
    ("before", "now", "fields"),
    [
        (CALM, replace(CALM, traffic=replace(CALM.traffic, calls=CALM.traffic.calls + 1)), {}),
        (CALM, CALM, {"lost": "it has gone"}),
        (*[replace(CALM, state=ServerState.BACKOFF)] * 2, {}),
        (*[replace(CALM, traffic=replace(CALM.traffic, in_flight=1))] * 2, {}),
    ],
    ids=["a call", "a lost supervisor", "a countdown", "the age of a call"],
)
def test_any_news_is_drawn_at_once(before, now, fields):
    shown = readings_at(0, before)
    assert not readings_at(REFRESH, now, samples=shown.samples, **fields).can_wait_after(shown)
