"""What is a leak and what is not, on a fast clock."""

import pytest

from mcptop.control.status import Fds, Process
from mcptop.lifecycle.policy import Policy
from mcptop.measure.trend import Trend
from mcptop.supervisor.generations.budgets import Forecasts, Totals, broken_budget

MB = 10**6


def process(footprint, pid=1, **fields):
    size = int(footprint)
    return Process(pid=pid, ppid=0, command="s", memory=3 * size, footprint=size, **fields)


def first_warning(processes_at, seconds, every=1, **policy):
    forecasts = Forecasts()
    for now in range(0, seconds, every):
        if warnings := forecasts.update(now, processes_at(now), Policy(**policy)):
            return now, warnings
    return None


@pytest.mark.parametrize("every", [1, 7, 14])
@pytest.mark.parametrize("level", [12 * MB, 900 * MB])
def test_13_mb_a_minute_is_a_warning_within_3_minutes(level, every):
    now, warnings = first_warning(lambda t: [process(level + 13 * MB * t / 60)], 600, every)
    assert now <= 180
    assert warnings["memory"].startswith("leaking memory: +1")


def test_a_leak_under_a_collectors_sawtooth_is_seen():
    assert first_warning(lambda t: [process((100 + t / 4 + 6 * (t % 5)) * MB)], 180)


def test_a_leak_that_takes_all_night_is_seen():
    assert first_warning(lambda t: [process((100 + t / 360) * MB)], 8 * 3600, 20)


@pytest.mark.parametrize(
    "megabytes",
    [
        lambda t: 60 + 400 * (t > 50),
        lambda t: 60 + 2 * (t % 45),
        lambda t: 60 + min(t, 40) * 5,
        lambda t: 2000 + t / 100,
    ],
    ids=["step", "sawtooth", "levels off", "slight for its size"],
)
def test_this_is_no_leak(megabytes):
    assert first_warning(lambda t: [process(megabytes(t) * MB)], 1800) is None


def test_a_browser_that_opens_is_no_leak_and_fits_a_budget_by_its_footprint():
    def browser(now):
        return [process((30 + 2 * min(now, 20)) * MB, pid) for pid in range(min(now + 1, 10))]

    assert first_warning(browser, 300, max_memory=1000 * MB) is None
    assert broken_budget(Totals.of(browser(60)), Policy(max_memory=1000 * MB)) is None
    assert "700 MB" in broken_budget(Totals.of(browser(60)), Policy(max_memory=400 * MB)).cause


def test_a_heap_that_swells_for_a_while_far_from_its_budget_is_no_leak():
    def swelling(now):
        return [process((520 + 0.6 * (now % 70)) * MB)]

    assert first_warning(swelling, 600, max_memory=1000 * MB) is None
    assert first_warning(swelling, 600, max_memory=580 * MB)


def test_fds_that_leak_together_each_get_their_own_rate():
    trend = Trend()

    def leaking(now):
        trend.add(now, {"socket": 2 * now, "file": now, "pipe": 3})
        fds = Fds(open=3 * now + 3, limit=1024, forecast=trend.forecast(now, 1024))
        return [process(MB, fds=fds)]

    _, warnings = first_warning(leaking, 40)
    assert warnings["fds"].startswith("leaking fds: sockets +120/min, files +60/min, limit in ")
