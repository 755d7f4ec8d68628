"""What happened can be read afterwards, with nothing running."""

import json
import re
import time
from subprocess import PIPE

import pytest
from markdown_it import MarkdownIt

from mcptop.cli import dispatch
from mcptop.control import messages
from mcptop.control.status import EventKind, Generation
from mcptop.history.rows import GenerationRow, Holding
from tests.history.played import MB, Play
from tests.support.fixtures import mcptop_argv, server_entry
from tests.support.supervised import connected, ended, messages_of, ready, wrapped
from tests.support.waiting import until

SECRET = "correct-horse-battery-9"
TOKEN = "ghp_" + "A1b2C3d4" * 5
HOSTILE = "``<img src=x>`|\\| ![a](http://e.example) @all **b**\n# c\x1b[31m"


@pytest.fixture
def say(sandbox, capsys):
    def run(*words, code=0):
        assert dispatch.main(list(words)) == code
        captured = capsys.readouterr()
        return captured.err if code else captured.out

    return run


def section(report, title):
    return report.split(f"## {title}\n")[1].split("\n## ")[0]


@pytest.fixture
def night(sandbox):
    play, shop = Play(sandbox.state, time.time() - 9 * 3600), f"{sandbox.home}/shop"
    play.lists("mine", "query", "search", "export")
    play.lists("unused", *"abcdefghij", size=1160)
    play.lists(HOSTILE, HOSTILE, "other")
    for step in range(96):
        play.now += 300
        play.runs("mine", 7, (20 + 10 * step) * MB, 10 + 2 * step, folder=shop)
        play.calls("mine", "query", 1)
        play.calls("mine", "search", 3)
        if step in (30, 31):
            crash = f"exit 1: no {sandbox.home}/db with {TOKEN} (while running sync)"
            play.runs(
                "flaky", step, 40 * MB, host="codex", folder=f"{sandbox.home}/api", crash=crash
            )
            play.runs(HOSTILE, step, MB, host=HOSTILE, folder=HOSTILE, crash=HOSTILE)
            play.calls(HOSTILE, "other", 1)
            play.calls("flaky", "sync", 1, errors=1)
            play.tells(EventKind.WARNING, HOSTILE, HOSTILE)
        if step == 40:
            play.book("mine").set_leaks({"query": {"fds": 2, "memory": 10 * MB}, "search": {}})
            play.tells(EventKind.WARNING, "leaking memory: +2.0 MB/min, 420 MB now", "mine", 7)
            play.tells(EventKind.TRIPPED, "5 crashes", "flaky")
        if step % 8 == 7:
            play.save()


def test_the_report_answers_the_next_mornings_questions(sandbox, night, say):
    report = say("report")
    crashed, grew = section(report, "What crashed"), section(report, "What grew")
    assert "`flaky` crashed 2 times, and tripped" in crashed
    assert "(while running sync)`" in crashed and "held by `codex` in `~/api`" in crashed
    assert "`mine` grew by at least 950 MB (to 970 MB)" in grew
    assert "`query` leaves 2 fds and 10 MB a call" in grew and "search" not in grew
    assert "held by `claude` in `~/shop`" in grew
    assert "| `mine` | 970 MB | about 300 tokens | 384 | 0 |" in report
    assert "`unused`: the whole server, with 10 tools" in section(report, "Never called")
    assert "`mine`: 1 of 3 tools: `export`" in section(report, "Never called")
    assert "`mcptop set mine max_memory 1000MB`" in section(report, "What to do")
    quoting = say("report", "--with-logs")
    assert "no ~/db with ***" in quoting
    assert TOKEN not in report + quoting and str(sandbox.home) not in report + quoting
    assert "Nothing crashed" in say("report", "--since", "2h")
    assert "flaky" not in say("report", "mine")
    assert not sandbox.descendants()


def test_a_servers_text_stays_text(night, say):
    report = say("report", "--with-logs")
    html = MarkdownIt("commonmark").enable("table").render(report)
    outside_code = re.sub("<code>.*?</code>", "", html)
    assert "e.example" in html
    assert not any(mark in outside_code for mark in ("img", "e.example", "@all", "<strong", "`"))
    assert html.count("<h1>") == 1
    assert {row.count("<td") for row in html.split("<tr>")[2:]} == {7}
    assert "\x1b" not in report + say("history") + say("tools")


def test_a_short_run_is_told_from_its_start_with_the_tools_that_failed_or_hung(sandbox, say):
    play = Play(sandbox.state, time.time() - 300)
    play.lists("shop", "query", "broken", "export", "spare")
    for step in range(20):
        play.now += 10
        play.runs("shop", 1, 8 * MB, 3 + 20 * step)
        play.calls("shop", "query", 10)
        play.calls("shop", "broken", 1, errors=1)
    play.book("shop").set_leaks({"query": {"fds": 2}}, "socket")
    play.tells(EventKind.WARNING, "unresponsive: export has been silent for 60 s", "shop", 1)
    play.save()
    report = say("report")
    assert "- `shop` grew by at least 380 fds (to 383).\n" in report
    assert "`query` leaves 2 sockets a call" in report and "2 sockets" in say("tools")
    assert "`broken` failed 20 of its 20 calls" in section(report, "What failed")
    assert "1 of 4 tools: `spare`" in section(report, "Never called")
    assert "why `broken` failed and `export` hung." in section(report, "What to do")
    assert len(set(re.findall("fds +([▁-█]+)", say("history", "shop"))[0])) == 8


def test_every_holder_is_named_and_a_limit_that_has_struck_is_not_advised(sandbox, say):
    play = Play(sandbox.state, time.time() - 300)
    play.book("shop").set_leaks({"query": {"fds": 2}})
    for number, host in enumerate(("codex", "claude", "claude"), 1):
        play.now += 10
        play.calls("shop", "query", 50)
        play.runs("shop", number, MB, 103, host=host, crash="103 fds, over max_fds (100)")
    play.save()
    report = say("report")
    for title in ("What crashed", "What each server costs"):
        assert sorted(re.findall("claude|codex", section(report, title))) == ["claude", "codex"]
    assert "left behind by `query`" in report and "mcptop set" not in report


def test_a_refused_call_counts_against_its_server_and_not_its_tool(sandbox, say):
    client = wrapped(sandbox, name="s").open()
    client.text("echo")
    sandbox.ask(messages.Pin(server="s"))
    assert "pinned" in client.call("echo")["error"]["message"]
    [server] = json.loads(say("history", "--json"))["servers"]
    [[tool]] = (listed["tools"] for listed in json.loads(say("tools", "--json"))["servers"])
    assert [(each["calls"], each["errors"]) for each in (server, tool)] == [(2, 1), (1, 0)]
    assert "refused ones" in say("report")


def test_a_life_too_short_to_be_measured_has_no_peak_of_zero(sandbox, say):
    play = Play(sandbox.state, time.time())
    brief = Generation(number=1, instance=1, state="ended", started=play.now - 0.2, ended=play.now)
    play.book("brief").set_generation(play.now, GenerationRow(brief, "claude", None, 1, 0))
    play.book("brief").add_calls(play.now, 1, 1, 0)
    play.save()
    for text in (say("history", "brief", "--generation", "1"), say("history", "brief")):
        assert text.count("not measured") == 4 and "peak 0" not in text
    assert "| `brief` | not measured |" in say("report")


def test_what_hosts_ran_themselves_is_told_with_its_growth_and_stays_text(sandbox, say):
    play = Play(sandbox.state, time.time() - 4 * 3600)
    for step in range(1, 25):
        play.now += 300
        play.scans(
            Holding("fin", "codex", "~/shop", step, step - 1, step, step * 50 * MB, step * 9),
            Holding("fin", "claude", "~/api", 1 + step // 6, 0, 1, (1 + step // 6) * 50 * MB, 9),
            Holding("hog", "claude", "", 1, 0, 1, step * 50 * MB, 9),
            Holding(HOSTILE, HOSTILE, HOSTILE, 2, 1, 2, MB, 9),
        )
    play.tells(EventKind.REAPED, HOSTILE, HOSTILE)
    play.save()

    report = say("report")
    grew = section(report, "What grew")
    pile = "`fin`, held by `codex` in `~/shop`, went from 1 copy (50 MB) to 24 copies (1.2 GB)"
    assert pile in grew and "Up to 23 at once looked leaked" in grew
    assert "`hog`, held by `claude`, went from 1 copy (50 MB) to 1 copy (1.2 GB)" in grew
    assert "~/api" not in grew, "more terminals are no leak"
    assert "| `fin` | 250 MB | 5 | - | `claude` in `~/api` |" in report
    assert "Nothing crashed" not in report and "Never called" not in report
    html = MarkdownIt("commonmark").enable("table").render(report)
    assert "e.example" in html and "e.example" not in re.sub("<code>.*?</code>", "", html)
    assert "hog" not in say("report", "fin") and "\x1b" not in report + say("history")
    assert re.search("fin +[▁-█]+ +1.2 GB +▁.*█ +1 +24 +23 +codex in ~/shop", say("history"))
    assert "first 1, peak 24" in say("history", "fin")
    assert "was not seen in the last 60 s" in say("history", "fin", "--since", "1m")
    assert "mcptop adopt" in say("tools", "fin", code=2)
    assert 'Did you mean "fin"?' in say("history", "n", code=2)
    assert "nothing is recorded of fin #1" in say("history", "fin", "--generation", "1", code=2)


def test_a_reaped_pile_of_orphans_is_one_line_and_hides_no_other_server(sandbox, say):
    play = Play(sandbox.state, time.time() - 600)
    play.scans(Holding("fin", "no host", "", 20, 20, 20, 20 * MB, 9))
    play.tells(EventKind.REAPED, "ended pid 7", "mail")
    for pid in range(100, 120):
        play.now += 1
        play.tells(EventKind.REAPED, f"ended pid {pid}", "fin")
    play.save()

    report = say("report")
    mail, fin = re.findall("- Reaped .*", report)
    assert re.fullmatch(r"- Reaped `mail` at [^,]+: `ended pid 7`", mail)
    assert re.fullmatch(r"- Reaped `fin` 20 times .*, the last: `ended pid 119`", fin)
    assert "`fin`, with no host, had 20 copies" in report and "`no host`" not in report


def test_history_has_a_time_axis_and_marks_the_crashes(night, say):
    text = say("history", "flaky")
    assert re.search(r"\ncrashes +✕+ +2 crashes\n +.*\d:\d\d.* now\n", text)
    assert re.search(r"\nflaky .* ✕+ +2\b", say("history"))


def test_history_draws_the_growth(night, say):
    [memory] = re.findall("memory +([▁-█]+)", say("history", "mine", "--since", "10h"))
    assert list(memory) == sorted(memory) and (memory[0], memory[-1]) == ("▁", "█")
    assert re.search("mine +[▁-█]+ +970 MB", say("history"))


@pytest.mark.parametrize("command", ["history", "tools", "report", "events"])
def test_with_nothing_recorded_nothing_is_made_or_started(sandbox, say, command):
    assert say(command) == "" if command == "events" else "Nothing is recorded" in say(command)
    assert 'server "nope"' in say(command, "nope", code=2)
    assert not sandbox.state.exists() and not sandbox.descendants()


@pytest.mark.parametrize("period", ["0", "12", "soon", "1e99d", "99999999999d"])
def test_a_bad_period_is_named(period, capsys):
    with pytest.raises(SystemExit, match="2"):
        dispatch.main(["history", "--since", period])
    assert "is not a period such as" in capsys.readouterr().err


def test_two_supervisors_leave_one_history_with_no_payload_and_no_secret(sandbox, say):
    folder = sandbox.home / "shop"
    folder.mkdir()
    for number in (1, 2):
        env = sandbox.env | {"API_KEY": SECRET}
        client = wrapped(sandbox, name="s", env=env, cwd=folder).open()
        client.request("tools/list")
        client.text("echo", text="a private payload")
        client.call(f"tool-{SECRET}")
        until(lambda number=number: ready(sandbox, "s", number - 1).peak)
        client.call("crash", message=f"lost {folder}/db for {SECRET}")
        ended(sandbox, "s", number)
        client.close()
        until(lambda: not sandbox.descendants(), "everything to have gone")

    [server] = json.loads(say("history", "--json"))["servers"]
    assert (server["calls"], server["errors"]) == (6, 4)
    assert server["peak_footprint"] == max(point["footprint"] for point in server["points"]) > MB
    assert [(g["number"], g["calls"]) for g in server["generations"]] == [(1, 3), (2, 3)]
    [listed] = json.loads(say("tools", "--json"))["servers"]
    tools = {tool["name"]: tool for tool in listed["tools"]}
    assert (tools["echo"]["calls"], tools["echo"]["errors"], tools["big"]["calls"]) == (2, 0, 0)
    assert tools["echo"]["latency_p50"] > 0 and tools["echo"]["last_call"] <= server["last_call"]
    assert listed["definition_bytes"] == sum(t["definition_bytes"] or 0 for t in tools.values()) > 0
    report = say("report", "--with-logs")
    assert "lost ~/shop/db for *** (while running crash)" in report and "in `~/shop`" in report
    assert say("events", "s").count("crashed   s") == 2
    assert say("logs", "s", "-n", "1").count("lost ") == 1
    for file in sandbox.state.glob("history.db*"):
        assert file.stat().st_mode & 0o077 == 0
        assert SECRET.encode() not in file.read_bytes() and b"payload" not in file.read_bytes()
    assert sandbox.run("status").returncode == 3
    assert not sandbox.descendants()


def test_follow_prints_what_is_stored_and_goes_on_with_the_next_supervisor(sandbox):
    sandbox.write_config([server_entry("s")])
    first = sandbox.serve()
    ready(sandbox, "s")
    first.terminate()
    first.wait(60)
    follower = sandbox.spawn(mcptop_argv("events", "-f"), stdout=PIPE, stderr=PIPE, text=True)
    assert "Waiting" in follower.stderr.readline()
    sandbox.serve()
    lines = [follower.stdout.readline().split() for _ in range(4)]
    assert [line[3] for line in lines] == ["started", "ready", "ended", "started"]


def test_a_change_of_definitions_is_an_event_across_supervisors(sandbox):
    for flags in ((), (), ("--alias", "extra=echo")):
        sandbox.write_config([server_entry("s", *flags)])
        supervisor = sandbox.serve()
        client = connected(sandbox, "s").open()
        client.request("tools/list")
        sandbox.ask(messages.SaveHistory())
        changes = messages_of(sandbox, "changed")
        assert changes == (["its tools changed: added extra"] if flags else [])
        sandbox.ask(messages.Shutdown())
        supervisor.wait(60)


def test_with_history_off_nothing_is_written(sandbox):
    sandbox.write_config([server_entry("s")], supervisor={"history": "off"})
    sandbox.serve()
    connected(sandbox, "s").open().text("echo")
    assert 'history = "off"' in sandbox.run("history").stderr
    assert not list(sandbox.state.glob("history*"))


def test_history_counts_every_crash_however_many_generations_came_later(sandbox, say):
    play = Play(sandbox.state, time.time() - 3600)
    for number in range(1, 61):
        play.now += 30
        play.runs("flaky", number, MB, crash="exit 1" if number <= 23 else None)
    play.save()
    assert "23 crashes" in say("history", "flaky")
    assert re.search(r"flaky .* 23$", say("history"), re.MULTILINE)
    assert "1 crash" in say("history", "flaky", "--generation", "2")
    [server] = json.loads(say("history", "--json"))["servers"]
    assert len(server["crashes"]) == 23
