"""`serve` records whole agent sessions, and tells of leftovers without ever ending one."""

import json

import pytest

from mcptop.control.machine import Leftover, Machine
from mcptop.supervisor.guard.tracking import LeftoverTracker
from tests.census.stage import Stage, alive
from tests.census.test_sessions import CLOSED, loose
from tests.supervisor.guard.test_guard import OFTEN, Served
from tests.support.waiting import until


def test_a_leftover_is_reported_once_after_it_has_stayed_for_an_hour():
    vite = Leftover(
        pid=7, identity="7:1", name="vite", command="vite", host="claude", ports=(5173,), started=0
    )
    machine, tracker = Machine(time=0, leftovers=(vite,)), LeftoverTracker()
    *early, [event], late = (tracker.update(machine, now) for now in (9000, 12600, 12601, 20000))
    assert (early, late, event.needs_a_person) == ([[], []], [], False)
    assert "vite (pid 7, port 5173" in event.message and "claude" in event.message


@pytest.mark.linux
def test_the_guard_records_a_sessions_total_and_leaves_leftovers_alone(sandbox):
    stage = Stage(sandbox)
    loose(stage, "codex", {}, ballast=50_000_000)
    pid = loose(stage, "vite", CLOSED)
    Served(sandbox, scan=OFTEN, reap_orphans="1ms").wait_for_scans(4)
    assert alive([pid])
    assert sandbox.run("shutdown").returncode == 0
    until(lambda: "| `codex` in " in sandbox.run("report").stdout, "the session in the report")
    [session] = json.loads(sandbox.run("history", "(sessions)", "--json").stdout)["servers"]
    assert session["host"] == "codex" and session["peak_footprint"] > 50_000_000
    assert json.loads(sandbox.run("history", "--json").stdout)["servers"] == []
    stored = b"".join(file.read_bytes() for file in sandbox.state.rglob("*") if file.is_file())
    assert b"codex" in stored and CLOSED["CLAUDE_CODE_SESSION_ID"].encode() not in stored


def test_with_no_session_recorded_history_says_what_records_them(sandbox):
    done = sandbox.run("history", "(sessions)")
    assert done.returncode == 2 and "`mcptop serve` records" in done.stderr
