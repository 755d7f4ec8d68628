"""The demo shows what it says, touches nothing of the user's, and leaves nothing."""

import signal
from subprocess import PIPE
from types import SimpleNamespace

import pytest

from mcptop.cli import dispatch
from mcptop.control import messages
from mcptop.control.client import ControlClient
from mcptop.control.status import Fds, Status, Supervisor
from mcptop.demo import show, supervising
from mcptop.demo.tour import HIGHLIGHT_TIMEOUT, SECONDS_PER_HINT, Tour
from tests.support.fixtures import mcptop_argv
from tests.support.terminal import Terminal
from tests.support.waiting import until, until_async
from tests.ui.viewer import viewing


@pytest.fixture
def scratch(sandbox, monkeypatch):
    """Where a demo that is started from now on puts its folder."""
    folder = sandbox.path / "tmp"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


def leftovers(sandbox, scratch):
    return sandbox.descendants() + list(scratch.iterdir()) + list(sandbox.home.iterdir())


def test_every_scenario_is_seen_and_the_users_supervisor_is_left_alone(
    sandbox, scratch, any_backend
):
    supervisor = sandbox.serve()
    done = sandbox.run("demo", "--headless", timeout=150)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    for name in show.SCENARIOS:
        assert f"\nseen      {name}: " in done.stdout
    assert done.stdout.count("crashed   telegram") == 5
    assert not sandbox.status().servers
    assert [left.pid for left in leftovers(sandbox, scratch)] == [supervisor.pid]


def test_an_outcome_that_is_not_seen_exits_1(sandbox, monkeypatch, capsys):
    monkeypatch.setattr(show, "OUTCOME_TIMEOUT", 1)
    monkeypatch.setattr(supervising.Healthy, "prepare", lambda self: None)
    assert dispatch.main(["demo", "healthy", "--headless"]) == 1
    assert "not seen  healthy" in capsys.readouterr().out


def test_an_unknown_scenario_is_answered_with_the_list(sandbox):
    names = [line.split()[0] for line in sandbox.run("demo", "--list").stdout.splitlines()]
    done = sandbox.run("demo", "meltdown")
    assert names == list(show.SCENARIOS)
    assert done.returncode == 2 and ", ".join(names) in done.stderr


def start_headless(sandbox):
    demo = sandbox.spawn(mcptop_argv("demo", "--headless"), stdout=PIPE, stderr=PIPE, text=True)
    assert any("ready" in line and "notes" in line for line in demo.stdout)
    return demo


@pytest.mark.parametrize("signum", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_it_with_nothing_left(sandbox, scratch, signum):
    demo = start_headless(sandbox)
    demo.send_signal(signum)
    assert demo.wait(30) == 128 + signum
    assert not leftovers(sandbox, scratch)
    assert demo.stderr.read() == ""


def test_nothing_outlives_a_sigkill(sandbox, scratch, backend):
    start_headless(sandbox).kill()
    until(lambda: not leftovers(sandbox, scratch), "the stage to clear")


def test_nothing_outlives_a_sigkill_of_the_stagehand(sandbox, scratch):
    demo = start_headless(sandbox)
    next(p for p in sandbox.descendants() if p.ppid() == demo.pid).kill()
    demo.terminate()
    demo.wait(30)
    until(lambda: not leftovers(sandbox, scratch), "the stage to clear")


@pytest.mark.parametrize("ending", ["q", "\x03", "hang up", "terminate"])
def test_the_app_shows_a_hint_and_leaves_nothing(sandbox, scratch, ending):
    terminal = Terminal(sandbox, mcptop_argv("demo", "stubborn-grandchild"))
    terminal.wait_for("TERM")
    if ending == "hang up":
        terminal.close()
    elif ending == "terminate":
        terminal.process.terminate()
    else:
        terminal.type(ending)
    assert terminal.exit_code() in ((0,) if ending == "q" else (0, 129, 130, 143))
    assert "Traceback" not in terminal.text()
    assert not leftovers(sandbox, scratch)


@pytest.mark.linux
async def test_command_lines_show_no_path_and_hints_fit_the_screen(sandbox):
    async with show.playing(["healthy", "stubborn-grandchild"]) as playing:

        async def with_grandchild():
            client = ControlClient(playing.socket)
            status = (await client.ask(messages.GetStatus(), messages.Update)).status
            generations = [each for server in status.servers for each in server.generations]
            commands = [process.command for each in generations for process in each.processes]
            return "python3 headless-browser" in commands and (status, commands)

        status, commands = await until_async(with_grandchild)
        assert 0 < len(playing.tip(status).text) <= 78
    assert not any("/" in command for command in commands)


def test_a_scenario_whose_servers_are_wrapped_opens_on_them(sandbox, scratch):
    terminal = Terminal(sandbox, mcptop_argv("demo", "many-terminals"))
    terminal.wait_for("Five terminals")
    terminal.type("q")
    assert terminal.exit_code() == 0


def test_the_tour_waits_for_each_highlight_and_then_visits_every_scenario():
    status = Status(time=0, supervisor=Supervisor(pid=1, fds=Fds()))
    scenarios = [kind(None) for kind in show.SCENARIOS.values()]
    tour, stops = Tour(scenarios), {}
    for now in range(100):
        seen = {"crash-loop"} if now >= 10 else set()
        tip = tour.hint(status, seen | {"leaky-tool"}, now)
        stops.setdefault(tip.server or tip.tab, now)
    woken = 9 + SECONDS_PER_HINT
    given_up = woken + HIGHLIGHT_TIMEOUT - 1 + SECONDS_PER_HINT
    assert list(stops.items())[:3] == [("telegram", 0), ("maps", woken), ("orders", given_up)]
    # The healthy one has nothing to say until it runs.
    assert stops.keys() == {each.server or "Machine" for each in scenarios} - {"weather"}


async def test_the_cursor_is_on_what_the_hint_talks_about(sandbox, monkeypatch):
    monkeypatch.setattr("mcptop.demo.tour.SECONDS_PER_HINT", 1)
    monkeypatch.setattr("mcptop.ui.feed.REFRESH", 0.2)
    async with show.playing(["healthy", "abandoned"]) as playing:
        stage = SimpleNamespace(socket=playing.socket)
        async with viewing(stage, hint=playing.tip) as viewer:
            for name in ("notes", "weather", "notes"):

                def both_are_on_it(name=name):
                    hint = next(line for line in viewer.lines if line.startswith(" ►"))
                    return name in hint and name in viewer.selected

                await viewer.until(both_are_on_it, f"the hint and the cursor on {name}")
