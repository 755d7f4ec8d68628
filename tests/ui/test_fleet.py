import asyncio
from contextlib import asynccontextmanager

import pytest

import mcptop
from mcptop.control.client import ControlClient
from mcptop.control.status import Fds, Status, Supervisor
from mcptop.ui.app import McptopApp
from mcptop.ui.feed import Feed, Readings
from mcptop.ui.widgets.alerts import alerts
from tests.support.fleet import AWAKE, NAMES, fleet
from tests.ui.viewer import LARGE, SMALL, Viewer


class StillFeed(Feed):
    async def follow_status(self, *_):
        await asyncio.Event().wait()

    scan = follow_status


@asynccontextmanager
async def showing(status, size):
    app = McptopApp(StillFeed(ControlClient("/nonexistent"), status, None))
    async with app.run_test(size=size) as pilot:
        viewer = Viewer(app, pilot)
        await viewer.sees("q quit")
        yield viewer


@pytest.mark.parametrize("size", [SMALL, LARGE])
async def test_forty_instances_show_who_sleeps_why_the_others_do_not_and_the_saving(size):
    async with showing(fleet(release=mcptop.__version__), size) as viewer:
        assert all(
            w in viewer.lines[0]
            for w in ("8 servers · 38 connections asleep", "140 MB", "2.7 GB saved")
        )
        for name in NAMES:
            words = ("running", "70 MB") if name in AWAKE else ("asleep", "350 MB saved")
            assert viewer.row(f" {name} ", *words) is not None
        assert all(viewer.row("#2", why) is not None for why in AWAKE.values())
        await viewer.press("minus")
        for name in AWAKE:
            await viewer.sees_row(f"▸ {name}", "━")


async def test_an_older_supervisor_is_in_the_banner(monkeypatch):
    monkeypatch.setattr(mcptop, "__version__", "9.0.0")
    async with showing(fleet(on_demand=True, release="0.2.0"), SMALL) as viewer:
        await viewer.sees("supervisor: older (0.2.0)", "`kill 4100`")


async def test_a_long_reason_is_whole_on_its_generations_row(monkeypatch):
    monkeypatch.setitem(AWAKE, "memory", "has held.log open for writing")
    async with showing(fleet(release=mcptop.__version__), SMALL) as viewer:
        await viewer.sees_row("#2", "has held.log open for writing")


async def test_the_header_has_mcptops_own_memory_beside_the_saving_that_is_left():
    async with showing(fleet(footprint=600 * 10**6), LARGE) as viewer:
        assert "600 MB overhead" in viewer.lines[0] and "2.1 GB saved" in viewer.lines[0]


def test_a_supervisors_warning_is_not_taken_apart_at_a_colon():
    warning = "cannot write /mnt/a: b/state.db: the disk is full"
    supervisor = Supervisor(pid=1, fds=Fds(), warnings=(warning,))
    [alert] = alerts(Readings(status=Status(time=0, supervisor=supervisor)), False)
    assert (alert.what, alert.why) == (warning, "")
