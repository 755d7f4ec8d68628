"""Other hosts' servers in the history."""

import random
import sqlite3
from contextlib import closing

from mcptop.history import reader, upkeep
from mcptop.history.rows import Holding
from tests.history.played import DAY, MB, Play

START = 1_800_000_000


def fin(copies, footprint=50 * MB, folder="~/shop", cpu=0.0):
    return Holding("fin", "codex", folder, copies, copies - 1, copies, footprint, 9, cpu)


def past(folder, now, period, *, is_live=True):
    def ask(history):
        return history.history(list(history.servers), now, period, None, history.unsupervised)

    return reader.read(str(folder), ask, is_live=is_live)[0].servers


def levels(server):
    return [(point.time - START, point.copies) for point in server.points]


def test_only_a_change_is_written_and_a_server_that_has_gone_is_zero(tmp_path):
    play = Play(tmp_path, START)
    for holdings in ([fin(1)], [fin(1, 50.5 * MB)], [fin(3)], [], []):
        play.scans(*holdings)
        play.now += 60
    assert len(play.censuses) == 3
    play.save()
    [server] = past(tmp_path, play.now, 3600)
    assert levels(server) == [(0, 1), (120, 3), (180, 0)]


def test_growth_within_one_step_is_kept_at_every_resolution(tmp_path):
    play = Play(tmp_path, START)
    for copies in (1, 9, 4):
        play.scans(fin(copies, copies * MB))
        play.now += 1
    play.save()
    for period in (3600, 12 * 3600, 2 * DAY, 30 * DAY):
        [server] = past(tmp_path, play.now, period)
        assert (server.first_copies, server.peak_copies, server.peak_leaked) == (1, 9, 8)
        assert (server.first_footprint, server.peak_footprint) == (MB, 9 * MB)


def test_its_cpu_is_the_mean_at_every_resolution(tmp_path):
    play = Play(tmp_path, START)
    for _ in range(30):
        play.scans(fin(1, cpu=80))
        play.now += 60
    play.save()
    for period in (3600, 12 * 3600, 2 * DAY):
        assert max(point.cpu for point in past(tmp_path, play.now, period)[0].points) == 80


def test_figures_end_with_the_guard_that_took_them_even_if_it_was_killed(tmp_path):
    stopped, killed = Play(tmp_path / "stopped", START), Play(tmp_path / "killed", START)
    for play in (stopped, killed):
        play.scans(fin(2))
        play.now += 600
    stopped.censuses += stopped.holdings.close(stopped.now)
    for play, name, end in ((stopped, "stopped", 610), (killed, "killed", 10)):
        play.save()
        Play(tmp_path / name, START + 1200).save()
        assert levels(past(tmp_path / name, START + 1800, 3600)[0])[-1] == (end, 0)


def test_a_file_from_before_the_guard_is_read_and_then_completed(tmp_path):
    play = Play(tmp_path, START)
    play.calls("s", "t", 1)
    play.save()
    with closing(sqlite3.connect(tmp_path / "history.db")) as database:
        database.executescript(
            "DROP TABLE holdings; DROP TABLE holding_points; ALTER TABLE tools DROP COLUMN fd_type"
        )
    tools, warning = reader.read(str(tmp_path), lambda history: history.tools(["s"]), is_live=True)
    assert (tools.servers[0].tools[0].calls, warning) == (1, None)
    play = Play(tmp_path, START + 60)
    play.scans(fin(1))
    assert play.save().problem is None
    assert [server.name for server in past(tmp_path, play.now, 3600)] == ["s", "fin"]


def test_ever_new_folders_neither_outgrow_the_file_nor_push_out_a_supervised_server(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(upkeep, "MAX_BYTES", 600_000)
    play, dice = Play(tmp_path, START), random.Random(1)
    for scan in range(120):
        play.now += 600
        play.runs("mine", 1, (scan + 1) * MB)
        folders = [f"~/{'deep/' * 38}{scan // 4}-{number}" for number in range(100)]
        play.scans(*(fin(dice.randint(1, 99), dice.randint(1, 999) * MB, each) for each in folders))
        assert play.save().is_saved
        assert (tmp_path / "history.db").stat().st_size <= 610_000
    mine, *others = past(tmp_path, play.now, 3600)
    assert mine.peak_footprint == 120 * MB and len(others) >= 100
