"""Lines, gauges and timelines."""

from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from mcptop.control.status import Fds, Forecast
from mcptop.ui.draw import gauge, timeline
from mcptop.ui.draw.line import Span, fit, flow, spread, text_of, width_of, wrap
from mcptop.ui.draw.timeline import Axis, Life

NOW = 1_800_000_000.0
lines = st.lists(st.builds(Span, st.text("ab 日\x1b[\n\x00\u202e", max_size=12)), max_size=4)
widths = st.integers(1, 60)
moments = st.floats(NOW - 600, NOW)
lives = st.lists(
    st.builds(
        lambda times, over, crashed: Life(*sorted(times)[: 2 + over], crashed=crashed and over),
        st.tuples(moments, moments, moments),
        st.booleans(),
        st.booleans(),
    ),
    max_size=9,
)


def crashes_in(text):
    return text.count(timeline.CRASH)


@given(lines, lines, widths)
def test_a_fitted_line_has_its_width_and_no_control_character(left, right, width):
    for line in (fit(left, width), spread(left, right, width)):
        assert cell_len(text_of(line)) == width
        assert text_of(line).isprintable()


def test_the_quick_measure_of_width_agrees_with_the_full_one():
    printable = filter(str.isprintable, map(chr, range(0x3100)))
    assert [char for char in printable if width_of([Span(char)]) != cell_len(char)] == []


@given(st.text("ab 日", max_size=80), st.integers(10, 30))
def test_wrapping_loses_no_word_and_overruns_no_line(text, width):
    for lines in (wrap(text, width), flow([Span(text[:9]), Span(text[9:])], width, 2)):
        wrapped = [text_of(line).rstrip() for line in lines]
        assert all(cell_len(line) <= width for line in wrapped)
        assert "".join(wrapped).replace(" ", "") == text.replace(" ", "")


def test_a_word_of_no_width_does_not_break_wrapping():
    assert text_of(wrap("\u0301 and more", 20)[-1]).endswith("and more")


@given(st.floats(0, 2), st.floats(0, 2), st.integers(2, 40))
def test_a_gauge_is_empty_only_at_zero_full_only_at_the_limit_and_never_falls(one, other, width):
    low, high = sorted((one, other))
    bars = [text_of(gauge.bar(share, width)) for share in (low, high)]
    filled = [bar.count(gauge.FILLED) for bar in bars]
    assert [len(bar) for bar in bars] == [width, width]
    assert filled[0] <= filled[1]
    assert (filled[0] == 0) == (low == 0)
    assert (filled[1] == width) == (high >= 1)


@given(st.integers(0, 2**64))
def test_any_count_fits_its_column(number):
    assert len(gauge.compact(number)) <= 4


def test_an_assumed_limit_is_marked_and_an_unknown_count_is_not_zero():
    rise = Forecast(fd_type="pipe", per_minute=3.0, seconds_to_limit=840)
    assumed = Fds(open=214, limit=256, limit_assumed=True, forecast=rise)
    assert gauge.fd_limit(assumed).text == "/~256"
    assert gauge.forecast(assumed) == "pipes +3/min: assumed limit in 14 min"
    assert gauge.fd_count(Fds()).text == "-"
    assert text_of(gauge.fd_gauge(Fds(), 5)).isspace()


@given(lives, widths, st.sampled_from(timeline.WINDOWS), st.none() | moments)
def test_a_lane_shows_every_crash_in_its_window(lives, width, window, blocked):
    axis = Axis.up_to(NOW, window, width)
    text = text_of(timeline.lane(lives, axis, blocked))
    assert len(text) == len(text_of(timeline.count_chart(lives, axis))) == width
    crashes = {axis.cell(life.ended) for life in lives if life.crashed and life.ended >= axis.start}
    assert {at for at, char in enumerate(text) if char == timeline.CRASH} == crashes
    assert not any(map(str.isdigit, text))


@given(lives, st.integers(5, 60))
def test_the_detail_axis_holds_the_end_of_every_generation(lives, width):
    axis = Axis.covering(lives, NOW, width)
    for life in lives:
        text = text_of(timeline.lane([life], axis))
        assert text.strip()
        assert crashes_in(text) == life.crashed


@given(st.lists(st.floats(0, 250), min_size=1), st.floats(0, 1e6))
def test_the_window_holds_recent_crashes_and_little_more(ages, uptime):
    window = timeline.choose_window(NOW, [NOW - age for age in ages], NOW - uptime, 300)
    assert max(ages) <= window <= max(15, 3 * max(ages) + 6)


def test_a_young_crash_loop_is_legible_on_an_old_supervisor():
    loop = [Life(NOW - age - 1, NOW - age - 0.8, NOW - age, True) for age in (11, 9, 7, 4, 0)]
    window = timeline.choose_window(NOW, [life.ended for life in loop], NOW - 86_400, 300)
    assert text_of(timeline.lane(loop, Axis.up_to(NOW, window, 16))).count(timeline.CRASH) == 5
