"""Each tab and pane of one fixed scene, against the text in `snapshots/`.

`SNAPSHOTS=rewrite pytest -n0 tests/ui/test_snapshots.py` writes that anew. Where colour is the
subject, each run of text is preceded by its style in braces.
"""

import asyncio
import io
import os
import re
import sys
import time
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from mcptop.ui import feed
from mcptop.ui.app import McptopApp
from mcptop.ui.hint import Hint
from mcptop.ui.panes import fds_view, view
from mcptop.ui.panes.table import PANES
from mcptop.ui.tab import Tab
from mcptop.ui.terminal import TerminalOutput
from mcptop.ui.widgets.tiles import LEAST_WIDTH
from tests.support.waiting import until_async
from tests.ui import scene
from tests.ui.viewer import SMALL, TILED, Viewer

FOLDER = Path(__file__).with_name("snapshots")
REWRITES = os.environ.get("SNAPSHOTS") == "rewrite"
FORMS = {
    "80x24": (SMALL, {}),
    "200x55": (TILED, {}),
    "ascii": (SMALL, {"TERM": "vt100"}),
    "16-colours": (SMALL, {"TERM": "xterm", "COLORTERM": ""}),
    "no-color": (SMALL, {"NO_COLOR": "1"}),
}
STYLED = ("16-colours", "no-color")


def tour(size):
    """The name of each picture, and the actions that lead to it from the one before."""
    is_tiled = size[0] >= LEAST_WIDTH
    yield "the first glance", []
    for tab in Tab:
        yield f"{tab} tab", [f"open_tab('{tab}')", *["select_server('mine')"] * (tab == "Servers")]
        for pane in PANES[tab][0 if tab == Tab.SERVERS else 1 :]:
            zoom = ["back", "zoom"] * (is_tiled and tab == Tab.SERVERS)
            yield f"{tab} tab, {pane} pane", [f"open_pane('{pane.hotkey}')", *zoom]
    week = ["pane_key('Graphs', 'w')"] * 3
    yield "a week of graphs", ["select_server('mine')", "open_pane('h')", "zoom", *week]
    yield "the calls, zoomed", ["open_pane('a')"]
    yield "a call", ["move(2)", "pane_key('Calls', 'enter')"]
    yield "the tools, zoomed", ["dismiss", "open_pane('o')"]
    yield "a tool", ["pane_key('Tools', 'enter')"]
    yield "the moment of a crash", ["dismiss", "back", "open_pane('f')", "jump(-1)"]
    yield "a crash", ["open"]
    yield "a step before the crash", ["dismiss", "step(-1)"]
    yield "the present again", ["now"]
    yield "the help", ["back", "help"]


@pytest.fixture
def surroundings(monkeypatch):
    for name in ("NO_COLOR", "TEXTUAL_THEME", "COLORFGBG", "FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    for name, value in {"TERM": "xterm-256color", "TZ": "UTC", "HOME": "/nonexistent"}.items():
        monkeypatch.setenv(name, value)
    terminal = SimpleNamespace(encoding="utf-8", isatty=lambda: True)
    monkeypatch.setattr(sys, "__stderr__", terminal)
    monkeypatch.setattr(fds_view, "time", SimpleNamespace(time=lambda: scene.NOW))
    monkeypatch.setattr(view, "SETTLE", 0)
    # The scene sends one status and no more.
    monkeypatch.setattr(feed, "SILENCE", 3600)
    time.tzset()
    yield monkeypatch
    monkeypatch.undo()
    time.tzset()


async def scene_app(**options):
    source = feed.Feed(scene.SceneClient("/nonexistent/control.sock"), scene.STATUS, None)
    source.readings.samples.begin_with(scene.trends(), scene.NOW)
    source._publish(machine=scene.MACHINE, events=scene.EVENTS)
    return McptopApp(source, **options)


def picture(app, is_styled):
    update = app.screen._compositor.render_update(full=True, screen_stack=app._background_screens)
    lines = []
    for strips in update.strips:
        segments = [segment for strip in strips for segment in strip]
        runs = groupby(segments, lambda segment: _style(segment.style) * is_styled)
        lines.append("".join(style + "".join(s.text for s in run) for style, run in runs).rstrip())
    terminal = io.StringIO()
    TerminalOutput(terminal).write("\n".join(lines))
    lines = terminal.getvalue().split("\n")
    runs = ((line, len(list(same))) for line, same in groupby(lines))
    return "".join(f"{line}\n" + f"({times} times)\n" * (times > 1) for line, times in runs)


def _style(style):
    words = [name for name in ("bold", "dim", "underline", "reverse") if getattr(style, name, None)]
    for prefix, color in (("", style and style.color), ("on ", style and style.bgcolor)):
        words += [prefix + color.name] if color and not color.is_default else []
    return "{" + " ".join(words) + "}"


@pytest.mark.parametrize("form", FORMS)
async def test_each_tab_and_pane_looks_as_it_did(surroundings, form):
    (size, variables), path = FORMS[form], FOLDER / f"{form}.txt"
    for name, value in variables.items():
        surroundings.setenv(name, value)
    parts = [] if REWRITES else re.split(r"^## (.*)\n", path.read_text("utf-8"), flags=re.M)
    expected, seen = dict(zip(parts[1::2], parts[2::2], strict=True)), {}
    app = await scene_app()
    async with app.run_test(size=size):
        for name, actions in tour(size):
            for action in actions:
                await app.run_action(action, app.screen)
            if REWRITES:
                await asyncio.sleep(0.3)
            else:
                with suppress(AssertionError):
                    wanted = expected[name]
                    await until_async(lambda: picture(app, form in STYLED) == wanted)  # noqa: B023
            seen[name] = picture(app, form in STYLED)
            assert REWRITES or seen[name] == expected[name], name
    text = "".join(f"## {name}\n{lines}" for name, lines in seen.items())
    if REWRITES:
        path.write_text(text, "utf-8")
    styles = {word for style in re.findall(r"\{(.*?)\}", text) for word in style.split()}
    assert text.isascii() == (form == "ascii")
    assert not any(word.startswith("#") for word in styles)
    assert ({"green", "blue", "red"} <= styles) == (form == "16-colours")


async def test_at_200x55_at_most_a_fifth_of_the_rows_are_blank(surroundings):
    app = await scene_app()
    async with app.run_test(size=TILED) as pilot:
        viewer = Viewer(app, pilot)
        for each in scene.STATUS.servers:
            await app.run_action(f"select_server({each.name!r})", app.screen)
            await viewer.sees(f"── {each.name} ")
            await viewer.until(
                lambda: sum(not line.strip(" │┃") for line in viewer.lines) <= 11, "a full screen"
            )


async def test_a_hint_brings_the_sleeping_rows_below_its_server_into_view(surroundings):
    [running] = (each for each in scene.STATUS.servers if each.name == "srv2")
    crowd = [replace(running, name=f"a{number}") for number in range(15)]
    surroundings.setattr(
        scene, "STATUS", replace(scene.STATUS, servers=(*scene.STATUS.servers, *crowd))
    )
    tips = [Hint("The first.", "trace")]
    app = await scene_app(hint=lambda _: tips[-1])
    async with app.run_test(size=SMALL) as pilot:
        viewer = Viewer(app, pilot)
        for name, in_view in (("trace", "mine"), ("a14", "memory"), ("mine", "a0")):
            tips.append(Hint(f"About {name}.", name))
            app.screen.redraw()
            await viewer.sees_selected(f" {name} ")
            await viewer.sees_row(f" {in_view} ")
