"""The history gives back each crash, and the servers as they were at any moment."""

import sqlite3
from contextlib import closing

import pytest

from mcptop.control.status import EventKind
from mcptop.history import past, reader, upkeep
from tests.history.played import MB, Play

START = 1_800_000_000
HOUR = 3600


def crashes(folder, **filters):
    return reader.read(str(folder), lambda each: past.crashes(each, **filters), is_live=True)[0]


def servers_at(folder, moment, now, live_since=0):
    def ask(history):
        return past.servers_at(history, moment, 12 * HOUR, now, live_since)

    return {server.name: server for server in reader.read(str(folder), ask, is_live=True)[0]}


@pytest.fixture
def night(tmp_path):
    """`shop` grows and crashes at each of three full hours, trips, and is reset an hour later."""
    play = Play(tmp_path, START)
    play.runs("calm", 1, 5 * MB)
    for number in (1, 2, 3):
        for step in range(1, 7):
            play.now += 600
            crash = f"exit {number}" if step == 6 else None
            play.runs("shop", number, step * 10 * MB, fds=step * number, crash=crash)
            play.save()
    play.tells(EventKind.TRIPPED, "circuit open", "shop", 3)
    play.now += HOUR
    play.tells(EventKind.RESET, "circuit reset", "shop")
    play.save()
    return play


def test_a_moment_shows_what_ran_then_and_nothing_of_what_came_later(tmp_path, night):
    assert servers_at(tmp_path, START - 1, night.now) == {}
    servers = servers_at(tmp_path, START + HOUR + 2100, night.now)
    first, second = servers["shop"].generations
    assert (first.state, first.reason) == ("ended", "exit 1")
    assert (second.state, second.reason, second.peak) == ("ready", None, None)
    assert (first.ready, second.ready) == (first.started, second.started)
    assert (second.last.footprint, second.last.fds) == (30 * MB, 6)
    assert servers["shop"].instances[0].clients[0].host == "claude"
    assert servers["calm"].generations[0].last.footprint == 5 * MB


def test_a_circuit_is_open_from_its_trip_until_its_reset(tmp_path, night):
    moments = (START + 3 * HOUR - 1, START + 3 * HOUR, START + 4 * HOUR - 1, START + 4 * HOUR)
    states = [servers_at(tmp_path, moment, night.now)["shop"].state for moment in moments]
    assert states == ["running", "tripped", "tripped", "idle"]


def test_a_server_is_tripped_from_the_very_crash_that_trips_it(tmp_path):
    play = Play(tmp_path, START)
    for number in (1, 2):
        play.now += 1
        play.runs("shop", number, MB, crash="exit 1")
    play.now += 0.002
    play.tells(EventKind.TRIPPED, "stays off", "shop", 2)
    play.save()
    shops = [servers_at(tmp_path, START + second, play.now)["shop"] for second in (1, 2)]
    assert [(each.state, each.breaker.crashes) for each in shops] == [("idle", 1), ("tripped", 2)]


def test_what_a_killed_supervisor_ran_is_not_shown_as_running_on(tmp_path, night):
    calm = servers_at(tmp_path, night.now, night.now, live_since=night.now)["calm"]
    assert (calm.state, calm.generations[0].reason) == ("idle", "its supervisor was killed")


def test_the_past_begins_where_no_generation_has_been_thinned_out(tmp_path, night):
    def earliest():
        return reader.read(str(tmp_path), past.earliest, is_live=True)[0]

    assert earliest() == START
    with closing(sqlite3.connect(tmp_path / "history.db")) as database, database:
        database.execute("DELETE FROM generations WHERE time < ?", (START + 2 * HOUR,))
    assert earliest() == START + 2 * HOUR


def test_crashes_are_chosen_by_server_time_and_number(tmp_path, night):
    def numbers(**filters):
        records, total = crashes(tmp_path, **filters)
        return [record.generation for record in records], total

    assert numbers(most=2) == ([2, 3], 3)
    assert numbers(since=START + HOUR + 1, until=START + 2 * HOUR) == ([2], 1)
    assert numbers(server="calm") == ([], 0)
    [record], _ = crashes(tmp_path, server="shop", generation=2)
    assert (record.reason, record.fds[0].count, record.host) == ("exit 2", 12, "claude")


def test_a_file_from_before_crash_records_still_lists_its_crashes(tmp_path, night):
    with closing(sqlite3.connect(tmp_path / "history.db")) as database:
        database.execute("DROP TABLE crashes")
    records, _ = crashes(tmp_path)
    assert [(each.reason, each.detailed) for each in records] == [
        (f"exit {number}", False) for number in (1, 2, 3)
    ]
    assert servers_at(tmp_path, START + 3 * HOUR, night.now)["shop"].state == "tripped"


@pytest.mark.parametrize(("most_bytes", "rare_stays"), [(10**7, True), (10**5, False)])
def test_details_are_bounded_for_each_server_and_in_all(
    tmp_path, monkeypatch, most_bytes, rare_stays
):
    monkeypatch.setattr(upkeep, "MAX_CRASH_BYTES", most_bytes)
    play = Play(tmp_path, START)
    play.runs("rare", 1, MB, crash="exit 1")
    for number in range(1, 151):
        play.now += 1
        play.runs("loop", number, MB, crash="exit 1")
    play.save()
    (rare, *loop), total = crashes(tmp_path)
    detailed = [record.generation for record in loop if record.detailed]
    assert (total, rare.detailed, detailed[-1]) == (151, rare_stays, 150)
    assert len(detailed) == 100 if rare_stays else len(detailed) < 20
