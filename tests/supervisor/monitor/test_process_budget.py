"""By default a wide job is only a warning, and a runaway is ended."""

import resource

import pytest

from mcptop.lifecycle.policy import Policy
from mcptop.measure import process_limit
from mcptop.supervisor.generations.budgets import Totals, broken_budget
from tests.support.fixtures import entry
from tests.support.supervised import TINY, ended, messages_of, ready
from tests.support.waiting import until


def wide(width, *prefix, **policy):
    script = f"for n in $(seq {width}); do sleep 120 >/dev/null 2>&1 & done; {TINY}"
    return entry("s", [*prefix, "sh", "-c", script, "tiny", "/no"], max_crashes=1, **policy)


@pytest.mark.parametrize(
    ("budget", "processes", "user_limit", "taken", "is_ended"),
    [
        ("auto", 2047, None, 0, False),
        ("auto", 2048, None, 0, True),
        ("auto", 700, 1333, 1199, False),
        ("auto", 700, 1333, 1200, True),
        ("auto", 256, 1333, 1333, False),
        ("auto", 51, 200, 180, True),
        ("auto", 50, 200, 200, False),
        (256, 256, 260, 260, False),
        (256, 257, None, 0, True),
        (5000, 4000, 4001, 4001, False),
        (None, 9000, 9001, 9001, False),
    ],
)
def test_only_auto_looks_at_the_users_limit(
    monkeypatch, budget, processes, user_limit, taken, is_ended
):
    monkeypatch.setattr(process_limit, "taken", lambda: taken)
    totals = Totals(processes=processes, user_limit=user_limit)
    assert (broken_budget(totals, Policy(max_processes=budget)) is not None) == is_ended


def test_a_wide_job_is_a_warning_until_the_user_sets_256(sandbox):
    sandbox.write_config([wide(270)])
    sandbox.serve()
    assert until(lambda: messages_of(sandbox, "warning"))[0].startswith("forking: ")
    report = sandbox.run("report").stdout
    assert "`s` ran many processes at once." in report and "leaked" not in report
    assert "processes, still under max_processes (2,048)" in report
    assert (ready(sandbox, "s").number, messages_of(sandbox, "crashed")) == (1, [])

    sandbox.write_config([wide(270, max_processes=256)])
    assert ended(sandbox, "s").reason == "271 processes, over max_processes (256)"


@pytest.mark.linux
def test_a_generation_that_nears_its_users_limit_is_ended(sandbox):
    sandbox.write_config([wide(260)])
    sandbox.serve()
    pid = ready(sandbox, "s").pid
    taken = process_limit.taken()
    assert taken > 260
    resource.prlimit(pid, resource.RLIMIT_NPROC, (taken // 2, taken // 2))
    assert f"of your {taken // 2:,} are taken" in ended(sandbox, "s").reason
