"""Which writes count as work, and for how long. No process is started."""

import pytest

from mcptop.measure.evidence import Activity
from mcptop.supervisor.monitor.activity_log import ActivityLog

WINDOW, PAUSE = 30, 5


def works(counters, last_output=lambda now: 0, seconds=600):
    """The sign at each look after the first window. `counters` gives them for a time."""
    watch, signs = ActivityLog([]), []
    for now in range(1, seconds, PAUSE):
        activity = Activity(
            pids=frozenset({7}), cpu=0, holds=None, **{"written": 0} | counters(now)
        )
        watch.add_look(now, activity, 0, last_output(now), WINDOW, str)
        if now > WINDOW:
            signs.append(watch.evidence(now, 0, None, 1, used=False).work)
    return signs


@pytest.mark.parametrize("period", [30.1, 60.1])
def test_a_heartbeat_that_has_been_seen_never_falls_between_two_windows(period):
    signs = works(lambda now: {"written": int((now + period - 10) / period)}, seconds=6000)
    assert set(signs) == {"writes to disk"}


def test_a_single_write_is_forgotten():
    signs = works(lambda now: {"written": int(now > 10)})
    assert (signs[0], signs[-1]) == ("writes to disk", None)


def test_a_write_that_no_disk_counts_is_work_unless_it_may_be_an_answer_or_a_log():
    def counters(now):
        return {"output": (5 * (now // 30), now // 30)}

    assert set(works(counters)) == {"writes to a file, pipe or socket"}
    assert set(works(counters, last_output=lambda now: now // 30 * 30)) == {None}
