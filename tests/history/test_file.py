"""The history's file: what it answers, how large it gets, and what an accident costs."""

import json
import os
import resource
import signal
import sqlite3
import sys
import time
from contextlib import closing

import pytest

from mcptop.control import messages
from mcptop.control.history_messages import Point
from mcptop.history import reader, upkeep
from tests.history.played import DAY, MB, Play, busy_month
from tests.support.fixtures import CHECKOUT, server_entry
from tests.support.supervised import connected, messages_of
from tests.support.waiting import until

START = 1_800_000_000


def past(folder, now, period, *, is_live=True, generation=None):
    def ask(history):
        return history.history(list(history.servers), now, period, generation).servers

    return reader.read(str(folder), ask, is_live=is_live)


def test_every_resolution_has_the_same_calls_and_peak(tmp_path):
    play = Play(tmp_path, START)
    for step in range(100):
        play.now += 7
        play.runs("s", 1, (500 if step == 40 else 50) * MB)
        play.calls("s", "t", 3, errors=1)
        if step % 9 == 0:
            play.save()
    for period in (3600, 12 * 3600, 2 * DAY, 30 * DAY):
        [server], _ = past(tmp_path, play.now, period)
        assert (server.calls, server.errors, server.peak_footprint) == (300, 100, 500 * MB)


def test_a_server_is_the_sum_of_its_generations_and_nothing_once_they_end(tmp_path):
    play = Play(tmp_path, START)
    play.runs("s", 1, 30 * MB)
    play.runs("s", 2, 50 * MB)
    play.now += 60
    play.runs("s", 1, 30 * MB, crash="exit 1")
    play.runs("s", 2, 50 * MB, crash="exit 1")
    play.save()
    [server], _ = past(tmp_path, START + 600, 3600)
    assert (server.peak_footprint, server.points[-1].footprint) == (80 * MB, 0)
    [first], _ = past(tmp_path, START + 600, 3600, generation=1)
    assert (first.peak_footprint, [g.number for g in first.generations]) == (30 * MB, [1])


def test_a_server_that_has_rested_since_before_the_period_keeps_its_level(tmp_path):
    play = Play(tmp_path, START)
    play.runs("s", 1, 30 * MB)
    play.save()
    play.now += DAY
    play.save()
    [server], _ = past(tmp_path, play.now, 3600)
    assert server.points == [Point(START + DAY - 3600, 30 * MB, 10, 0, 1, 0, 0)]
    [server], _ = past(tmp_path, play.now, 3600, is_live=False)
    assert not server.points


def test_what_a_killed_supervisor_left_running_is_closed_by_the_next(tmp_path):
    killed = Play(tmp_path, START)
    killed.runs("s", 1, 30 * MB)
    killed.save()
    Play(tmp_path, START + 600).save()
    [server], _ = past(tmp_path, START + 900, 3600)
    assert server.points[-1].footprint == 0
    assert server.generations[0].reason == "its supervisor was killed"
    [server], _ = past(tmp_path, START + 900, 3600, generation=1)
    assert [point.footprint for point in server.points] == [30 * MB, 0]


def test_what_is_older_than_the_configs_history_goes(tmp_path):
    play = Play(tmp_path, START, keep=DAY)
    for name in ("old", "new"):
        play.now += 2 * DAY
        play.runs(name, 1, MB, crash="exit 1")
        play.save()
    assert [server.name for server in past(tmp_path, play.now, 30 * DAY)[0]] == ["new"]


def test_past_its_size_the_oldest_goes_first(tmp_path, monkeypatch):
    monkeypatch.setattr(upkeep, "MAX_BYTES", 300_000)
    busy_month(tmp_path, START, servers=3, days=10)
    assert (tmp_path / "history.db").stat().st_size <= 310_000
    servers, _ = past(tmp_path, START, 3600)
    assert all(server.calls and server.generations for server in servers)


def cut(path):
    os.truncate(path, path.stat().st_size // 3)


def scribble(path):
    with path.open("r+b") as file:
        file.seek(4096)
        file.write(b"\xff" * (path.stat().st_size - 4096))


@pytest.mark.parametrize(
    "damage", [cut, scribble, lambda p: p.write_bytes(b""), lambda p: p.write_text("no" * 999)]
)
def test_a_damaged_file_loses_only_what_came_after_its_spare(tmp_path, damage):
    play = Play(tmp_path, START)
    for calls in (5, 70):
        play.calls("s", "t", calls)
        play.save()
        play.now += 60
    damage(tmp_path / "history.db")
    [server], warning = past(tmp_path, play.now, 3600)
    assert server.calls == 5 and "damaged" in warning
    play.calls("s", "t", 1)
    written = play.save()
    assert written.is_saved and "damaged" in written.problem
    [server], warning = past(tmp_path, play.now, 3600)
    assert (server.calls, warning) == (6, None)


def test_a_damaged_file_with_no_spare_is_not_taken_for_an_empty_history(tmp_path):
    (tmp_path / "history.db").write_text("no" * 999)
    with pytest.raises(reader.Unreadable, match="no sound spare"):
        past(tmp_path, START, 3600)


def test_a_newer_releases_file_is_left_untouched(tmp_path):
    with closing(sqlite3.connect(tmp_path / "history.db")) as database:
        database.execute("PRAGMA user_version = 99")
    before = (tmp_path / "history.db").read_bytes()
    assert "newer mcptop" in Play(tmp_path, START).save().problem
    with pytest.raises(reader.Unreadable, match="newer mcptop"):
        past(tmp_path, START, 60)
    assert (tmp_path / "history.db").read_bytes() == before


DIES_IN_A_WRITE = f"""
import os, pathlib, signal, sys
signal.alarm(60)
from mcptop.history import upkeep
from tests.history.played import Play
play = Play(pathlib.Path(sys.argv[1]), {START})
for number in range(20000):
    play.now += 10
    play.calls("s", "t", 1)
play.now = {START}
upkeep.thin = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
play.save()
"""


def test_sigkill_during_a_write_loses_only_that_write(sandbox):
    play = Play(sandbox.state, START)
    play.calls("s", "t", 5)
    play.save()
    file = sandbox.state / "history.db"
    size = file.stat().st_size
    dying = sandbox.spawn([sys.executable, "-c", DIES_IN_A_WRITE, sandbox.state], cwd=CHECKOUT)
    assert dying.wait(60) == -signal.SIGKILL
    assert file.stat().st_size > size, "the write had reached the file"
    [server], warning = past(sandbox.state, START, 3600)
    assert (server.calls, warning) == (5, None)


@pytest.mark.linux
def test_a_full_disk_is_a_warning_that_costs_no_call_and_no_pin(sandbox):
    play = Play(sandbox.state, time.time())
    play.calls("s", "echo", 5)
    play.save()
    sandbox.write_config([server_entry("s"), server_entry("off")])
    supervisor = sandbox.serve()
    sandbox.ask(messages.Pin(server="off"))
    client = connected(sandbox, "s").open()
    limits = resource.prlimit(supervisor.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(supervisor.pid, resource.RLIMIT_FSIZE, (1, limits[1]))
    assert client.text("echo", text="hello") == "hello"
    done = sandbox.run("history", "s", "--json")
    assert "cannot save history" in done.stderr
    assert json.loads(done.stdout)["servers"][0]["calls"] == 5
    assert any("cannot save history" in text for text in sandbox.status().supervisor.warnings)
    assert client.text("echo", text="again") == "again"

    resource.prlimit(supervisor.pid, resource.RLIMIT_FSIZE, limits)
    done = sandbox.run("history", "s", "--json")
    assert (json.loads(done.stdout)["servers"][0]["calls"], done.stderr) == (7, "")
    (sandbox.state / "history.db").write_text("no" * 999)
    assert client.text("echo", text="still") == "still"
    sandbox.ask(messages.SaveHistory())
    assert any("history is damaged" in text for text in messages_of(sandbox, "warning"))
    supervisor.terminate()
    supervisor.wait(60)
    sandbox.serve()
    until(lambda: sandbox.server("off").state == "pinned")
