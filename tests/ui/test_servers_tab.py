"""The Servers and Events tabs, by key presses against a real supervisor."""

import os
import signal

import pytest

from mcptop.control import messages, stopped
from mcptop.ui import feed
from mcptop.ui.hint import Hint
from mcptop.ui.widgets.tree_view import TreeView
from tests.support.fixtures import chain_argv, entry, mcptop_argv, server_argv, server_entry
from tests.support.supervised import ready
from tests.support.waiting import until
from tests.ui.viewer import LARGE, SMALL, live_numbers, serve, viewing

REASON = "RuntimeError: Client not created!"


def crashing(name, *flags):
    return server_entry(name, *flags or ["--exit-at-start"], max_crashes=2)


@pytest.mark.parametrize("size", [SMALL, LARGE], ids=["80x24", "120x36"])
async def test_a_tripped_server_comes_first_with_its_reason_and_the_key_that_mends_it(
    sandbox, size
):
    broken = sandbox.path / "broken"
    broken.touch()
    serve(sandbox, "alpha", crashing("zulu", "--crash-while", broken))
    sandbox.server_in("zulu", "tripped")
    async with viewing(sandbox, size) as viewer:
        await viewer.sees_selected("zulu", "✖ tripped", "2/2")
        for words in ("zulu: tripped", REASON, "c reset"):
            assert words in " ".join(viewer.lines[1:3])
        assert viewer.row("zulu") < viewer.row("alpha", "running")
        assert "attached" in viewer.lines[0]
        for lane in ("│ #1 ", "│ #2 "):
            await viewer.sees_row(lane, "✕", "exit 1")
        broken.unlink()
        await viewer.press("c")
        await viewer.sees_selected("zulu", "● running", " ok ")
        await viewer.sees("Nothing is wrong")


async def test_the_tree_shows_the_real_processes_and_folds(sandbox):
    serve(sandbox, entry("chain", chain_argv(server_argv())))
    until(lambda: len(ready(sandbox, "chain").processes) == 3, "its whole tree")
    pids = [f"└ {process.pid} " for process in ready(sandbox, "chain").processes]
    async with viewing(sandbox) as viewer:
        await viewer.sees(*pids)
        await viewer.press("G")
        await viewer.sees_selected(pids[-1])
        await viewer.press("left", "left")
        await viewer.sees_selected("▸ #1")
        assert pids[0] not in viewer.text
        await viewer.press("right", "g", "f")
        await viewer.sees(*pids, "pipe")


@pytest.mark.parametrize("key", ["x", "X"])
async def test_only_y_confirms_a_kill(sandbox, key):
    serve(sandbox, "alpha")
    async with viewing(sandbox) as viewer:
        for refusal in ("enter", "escape", "n", "Y", key, "q"):
            await viewer.press(key)
            await viewer.sees("ill alpha #1?")
            await viewer.press(refusal)
            await viewer.sees_no("ill alpha #1?")
        assert live_numbers(sandbox, "alpha") == [1]
        await viewer.press(key, "y")
        await viewer.sees_row("#2", "ready")
        assert sandbox.server("alpha").generations[0].cause == "killed"


async def test_a_confirmation_never_kills_the_successor_of_what_it_named(sandbox):
    serve(sandbox, "alpha")
    async with viewing(sandbox) as viewer:
        await viewer.press("x")
        await viewer.sees("Kill alpha #1?")
        sandbox.ask(messages.Restart(server="alpha"))
        await viewer.press("y")
        await viewer.until(lambda: viewer.lines[-2][2] in "✓✖", "the supervisor's answer")
        assert live_numbers(sandbox, "alpha") == [2]


async def test_the_cursor_follows_its_server_through_pin_unpin_and_restart(sandbox):
    serve(sandbox, "alpha", "bravo")
    async with viewing(sandbox) as viewer:
        await viewer.press("p")
        await viewer.sees_selected("alpha", "pinned")
        assert viewer.row("bravo") < viewer.row("alpha")
        assert live_numbers(sandbox, "alpha") == []
        await viewer.press("p")
        await viewer.sees_selected("alpha", "running")
        await viewer.press("r")
        await viewer.sees_row("#3", "ready")
        assert live_numbers(sandbox, "bravo") == [1]


async def test_a_read_only_app_shows_the_supervisors_refusal(sandbox):
    serve(sandbox, "alpha")
    async with viewing(sandbox, read_only=True) as viewer:
        assert "read-only" in viewer.lines[0]
        await viewer.press("p")
        await viewer.until(lambda: "read-only" in "".join(viewer.lines[12:]), "the refusal")
        assert live_numbers(sandbox, "alpha") == [1]


async def test_the_whole_traceback_is_one_key_away_and_never_markup(sandbox):
    first = "[bold red]first[/] [link=x]line"
    serve(sandbox, server_entry("zulu", "--say", first, "--traceback", 100, max_crashes=1))
    sandbox.server_in("zulu", "tripped")
    async with viewing(sandbox) as viewer:
        await viewer.press("l")
        await viewer.until(lambda: REASON in "".join(viewer.lines[-4:]), "the last line")
        assert first not in viewer.text
        await viewer.press("g")
        await viewer.sees(first, "Traceback")
        await viewer.press("escape")
        await viewer.sees_selected("zulu")


async def test_what_is_typed_into_the_filter_is_never_a_command(sandbox):
    serve(sandbox, "alpha", "prqx")
    async with viewing(sandbox) as viewer:
        await viewer.press("slash", *"prqx")
        await viewer.sees_selected("prqx")
        assert viewer.row("alpha") is None
        await viewer.press("z")
        await viewer.sees("Nothing matches")
        await viewer.press("backspace", "enter", "escape")
        await viewer.sees_row("alpha")
        assert live_numbers(sandbox, "prqx") == live_numbers(sandbox, "alpha") == [1]


async def test_sorting_the_mouse_and_n_move_among_servers(sandbox):
    serve(sandbox, "alpha", crashing("zulu"))
    sandbox.server_in("zulu", "tripped")
    async with viewing(sandbox) as viewer:
        await viewer.press("greater_than_sign")
        await viewer.sees("by name")
        assert viewer.row("alpha") < viewer.row("zulu")
        await viewer.click("alpha")
        await viewer.sees_selected("alpha")
        await viewer.sees("n go to it")
        await viewer.press("n")
        await viewer.sees_selected("zulu")
        await viewer.click("Events")
        await viewer.sees_row("tripped", "zulu")
        await viewer.sees_row("ready", "alpha #1")


async def test_a_frozen_screen_keeps_its_data_until_thawed(sandbox):
    serve(sandbox, "alpha")
    async with viewing(sandbox) as viewer:
        await viewer.press("Z")
        sandbox.ask(messages.Pin(server="alpha"))
        latest = viewer.app.screen.feed
        await viewer.until(
            lambda: latest.readings.status.servers[0].state == "pinned", "the update"
        )
        await viewer.pilot.pause()
        assert "FROZEN" in viewer.lines[0]
        assert "running" in viewer.selected
        await viewer.press("Z")
        await viewer.sees_selected("pinned")


async def test_help_the_palette_and_the_hint_work_at_80x24(sandbox):
    serve(sandbox, "alpha")
    async with viewing(
        sandbox, hint=lambda status: Hint(f"try {status.servers[0].name}")
    ) as viewer:
        await viewer.sees("► try alpha")
        await viewer.press("question_mark")
        await viewer.sees("reset the breaker", "graphs", "tools", "signal", "cancel", "report")
        await viewer.press("pagedown", "pagedown", "pagedown", "pagedown")
        await viewer.sees("assumed limit")
        await viewer.press("escape", "ctrl+p", *"unpin")
        await viewer.sees("Pin or unpin the server")
        await viewer.sees_no("Reload the config")
        await viewer.press("enter")
        await viewer.sees_selected("alpha", "pinned")


async def test_connections_and_calls_are_shown_without_their_arguments(sandbox):
    sandbox.write_config(policy={"notes": {"unused_timeout": 0.1}})
    sandbox.serve()
    for _ in range(4):
        client = sandbox.wire(mcptop_argv("run", "--name", "notes", "--", *server_argv()))
        client.initialize()
    client.call("echo", text="private-argument")
    async with viewing(sandbox, LARGE) as viewer:
        await viewer.sees_row("asleep: 3 connections", f"[{os.getpid()}]")
        await viewer.sees_row("ready", f"[{os.getpid()}]")
        await viewer.press("a")
        await viewer.sees_row("tools/call", "echo", "✓ ok")
        assert "private-argument" not in viewer.text
        await viewer.press("G", "x")
        await viewer.sees("nothing to kill")


async def test_a_lost_supervisor_shows_stale_data_until_the_next_one_answers(sandbox):
    supervisor = serve(sandbox, "alpha")
    async with viewing(sandbox) as viewer:
        supervisor.kill()
        supervisor.wait()
        await viewer.sees("STALE", "Reconnecting")
        assert "alpha" in viewer.selected
        await viewer.press("p")
        await viewer.sees("✖ no supervisor answers")
        sandbox.serve()
        await viewer.sees_no("STALE")
        await viewer.sees_row("#2", "ready")


async def test_a_supervisor_that_falls_silent_is_shown_as_stale(sandbox, monkeypatch):
    monkeypatch.setattr(feed, "REFRESH", 0.2)
    monkeypatch.setattr(feed, "SILENCE", 1.0)
    supervisor = serve(sandbox, "alpha")
    async with viewing(sandbox) as viewer:
        supervisor.send_signal(signal.SIGSTOP)
        await viewer.sees("STALE", "stopped answering", f"`kill -CONT {supervisor.pid}`")
        supervisor.send_signal(signal.SIGCONT)
        await viewer.sees_no("STALE")


async def test_silence_is_stale_also_where_the_pid_cannot_be_seen(sandbox, monkeypatch):
    monkeypatch.setattr(feed, "REFRESH", 0.2)
    monkeypatch.setattr(feed, "SILENCE", 1.0)
    monkeypatch.setattr(stopped, "listener_of", lambda connection: None)
    supervisor = serve(sandbox)
    async with viewing(sandbox) as viewer:
        supervisor.send_signal(signal.SIGSTOP)
        await viewer.sees("STALE", "the supervisor has stopped answering")


async def test_a_config_that_stops_loading_is_in_the_banner(sandbox):
    serve(sandbox, "alpha")
    async with viewing(sandbox) as viewer:
        sandbox.config.write_text("[[servers]\n")
        await viewer.press("R")
        await viewer.until(lambda: "✖ supervisor" in viewer.lines[1], "the banner")
        assert "running" in viewer.selected


async def test_moving_the_cursor_repaints_only_two_lines_of_the_tree(sandbox, monkeypatch):
    serve(sandbox, "alpha", "bravo")
    async with viewing(sandbox) as viewer:
        await viewer.press("Z")
        await viewer.sees("FROZEN")
        regions = []
        monkeypatch.setattr(TreeView, "refresh", lambda _, *dirty, **__: regions.extend(dirty))
        viewer.app.screen.action_move(1)
        assert [(region.y, region.height) for region in regions] == [(2, 1), (3, 1)]


async def test_no_size_is_too_small_and_every_theme_draws(sandbox):
    serve(sandbox, "alpha", crashing("zulu"))
    async with viewing(sandbox) as viewer:
        for size in ((40, 12), (12, 5), (3, 2), (250, 70), SMALL):
            await viewer.pilot.resize_terminal(*size)
            await viewer.until(lambda rows=size[1]: len(viewer.lines) == rows, "the resize")
            for action in ("cycle_tab(1)", "zoom", "cycle_pane(1)", "back"):
                await viewer.app.run_action(action, viewer.app.screen)
                assert len(viewer.lines) == size[1]
        for theme in ("ansi-light", "textual-light", "nord"):
            viewer.app.theme = theme
            await viewer.press("1")
            await viewer.sees_row("alpha", "running")


async def test_without_colour_the_cursor_and_states_are_still_told_apart(sandbox, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    serve(sandbox, "alpha", crashing("zulu"))
    sandbox.server_in("zulu", "tripped")
    async with viewing(sandbox) as viewer:
        await viewer.sees_selected("zulu", "✖ tripped")
        cursor = viewer.app.screen._compositor.render_strips()[viewer.row("zulu")]
        assert any(segment.style.reverse for segment in cursor)
        for key, words in (("1", "alpha"), ("ctrl+p", "Choose a theme")):
            await viewer.press(key)
            await viewer.sees(words)
            strips = viewer.app.screen._compositor.render_strips()
            styles = {segment.style for strip in strips for segment in strip if segment.style}
            colors = {color for style in styles for color in (style.color, style.bgcolor) if color}
            assert {color.name for color in colors} == {"default"}


async def test_a_crash_report_holds_no_local_variable(sandbox, capsys):
    serve(sandbox, "alpha")
    crash = []

    def hint(status):
        private = "-".join(["kept", "private"])
        if crash:
            raise ValueError(f"hint of {len(private)} characters")
        return Hint("")

    with pytest.raises(Exception, match="hint of 12"):
        async with viewing(sandbox, hint=hint) as viewer:
            crash.append(True)
            await viewer.until(lambda: viewer.app.return_code, "the crash")
    report = "".join(capsys.readouterr())
    assert "ValueError: hint of 12 characters" in report
    assert "kept-private" not in report
