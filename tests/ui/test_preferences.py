"""The layout, sort and theme that the app remembers, and how rows and panes share the screen."""

from contextlib import asynccontextmanager

import pytest
from msgspec.structs import replace

from mcptop.ui.preferences import PreferenceFile, Preferences
from tests.ui import scene
from tests.ui.test_snapshots import scene_app, surroundings  # noqa: F401
from tests.ui.viewer import SMALL, TILED, Viewer

pytestmark = pytest.mark.usefixtures("surroundings")


@asynccontextmanager
async def opened(path, size):
    app = await scene_app(preferences=PreferenceFile(str(path)))
    async with app.run_test(size=size) as pilot:
        viewer = Viewer(app, pilot)
        await viewer.sees("q quit")
        yield viewer


async def test_the_next_app_opens_with_the_same_tiles_sort_and_theme(tmp_path, monkeypatch):
    monkeypatch.setenv("COLORTERM", "truecolor")
    path = tmp_path / "preferences.json"
    async with opened(path, TILED) as viewer:
        assert not path.exists()
        await viewer.press("h", "H", ">", "I", "T")
        await viewer.sees("Graphs is hidden", "by name, reversed")
    async with opened(path, TILED) as viewer:
        await viewer.sees("by name, reversed", " Tools ", " Timeline ")
        assert " Graphs " not in viewer.text and viewer.app.theme == "mcptop-light"
        await viewer.press("h")
        await viewer.sees(" Graphs ")


async def test_hidden_panes_stay_hidden_until_asked_for(tmp_path):
    path = tmp_path / "preferences.json"
    async with opened(path, SMALL) as viewer:
        await viewer.press("H")
        await viewer.sees_no("Timeline")
    async with opened(path, SMALL) as viewer:
        assert "Timeline" not in viewer.text
        await viewer.press("H")
        await viewer.sees("Timeline")


async def test_a_damaged_file_is_ignored_with_a_notice(tmp_path):
    path = tmp_path / "preferences.json"
    path.write_text('{"theme": ')
    async with opened(path, TILED) as viewer:
        await viewer.sees("preferences.json are ignored", "by trouble")


@pytest.mark.parametrize("data", [b"", b"[]", b'{"theme": "\xff"}', b'{"sorts": {"Servers": 3}}'])
def test_a_damaged_file_gives_the_defaults_and_is_mended_by_the_next_change(tmp_path, data):
    path = tmp_path / "preferences.json"
    path.write_bytes(data)
    file = PreferenceFile(str(path))
    assert file.current == Preferences() and "are ignored" in file.problem
    file.update(hides_panes=True)
    assert PreferenceFile(str(path)).current == Preferences(hides_panes=True)


def test_two_apps_do_not_undo_each_others_changes(tmp_path):
    path = str(tmp_path / "preferences.json")
    one, other = PreferenceFile(path), PreferenceFile(path)
    one.update(theme="nord")
    other.update(hides_panes=True)
    assert PreferenceFile(path).current == Preferences(theme="nord", hides_panes=True)


def test_preferences_that_cannot_be_saved_still_apply(tmp_path):
    (tmp_path / "state").write_text("")
    file = PreferenceFile(str(tmp_path / "state" / "preferences.json"))
    file.update(hides_panes=True)
    assert file.current.hides_panes and "cannot be saved" in file.problem


async def test_thirty_servers_are_all_in_view_at_200x55(tmp_path, monkeypatch):
    [running] = (each for each in scene.STATUS.servers if each.name == "srv2")
    servers = (*scene.STATUS.servers, *(replace(running, name=f"a{n}") for n in range(25)))
    monkeypatch.setattr(scene, "STATUS", replace(scene.STATUS, servers=servers))
    assert len(servers) == 30
    async with opened(tmp_path / "preferences.json", TILED) as viewer:
        for server in servers:
            await viewer.sees_row(f" {server.name} ")
        await viewer.sees(" Timeline ", " Graphs ")
