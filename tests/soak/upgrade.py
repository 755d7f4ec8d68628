"""The soak begins on the latest release, and installs the working tree under its clients."""

import asyncio

import pytest

from mcptop import __version__
from tests.support.fixtures import CHECKOUT
from tests.upgrade.installation import LATEST, Installation

CARRIES_OVER = "clients come through an upgrade"


class Upgrade:
    def __init__(self, stage, clients, chaos):
        self.skipped = "it was not asked for"
        self._stage = stage
        self._clients = clients
        self._chaos = chaos
        self._installation = None

    def install_release(self):
        try:
            self._installation = Installation(self._stage.sandbox)
        except pytest.skip.Exception as skip:
            self.skipped = f"it {skip.msg}"
            return
        self.skipped = None
        self._stage.program = [str(self._installation.program)]
        self._stage.is_upgraded = False

    async def run(self, seconds):
        """The release runs for `seconds` as it is, and for as long again among the new files."""
        stage = self._stage
        await asyncio.sleep(seconds)
        await self._expect_results("under the release")
        old = await stage.until("a supervisor to answer", stage.control.hello)
        # For a moment there is no program to launch.
        async with stage.without_launches():
            await asyncio.to_thread(self._installation.install, CHECKOUT)
        await asyncio.sleep(seconds)
        await self._expect_results("under the release's supervisor")
        await self._chaos.end_supervisor(stage.random("upgrade"), sigkill=False)
        new = await stage.until("a supervisor to answer", stage.control.hello)
        if (old.release, new.release) != (LATEST, __version__) or old.pid == new.pid:
            stage.violate(CARRIES_OVER, f"{old} was followed by {new}")
        stage.is_upgraded = True
        await self._expect_results("after the upgrade")
        stage.counts["connections upgraded"] = len(self._clients.lasting)

    async def _expect_results(self, when):
        before = {wire: wire.results for wire in self._clients.lasting}

        async def have_results():
            return all(wire.results > results for wire, results in before.items())

        await self._stage.until(f"a result on every lasting connection {when}", have_results)
