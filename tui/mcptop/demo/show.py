"""Plays demo scenarios side by side, for the app, the headless demo or a screenshot."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress

from mcptop.control.status import Status
from mcptop.demo import hosting, leaking, supervising
from mcptop.demo.scenario import Scenario
from mcptop.demo.stage import Stage
from mcptop.demo.tour import Tour
from mcptop.ui.hint import Hint

_IN_ORDER: tuple[type[Scenario], ...] = (
    supervising.CrashLoop,
    supervising.StubbornGrandchild,
    supervising.Reload,
    supervising.FdLeak,
    supervising.Healthy,
    hosting.SurvivedCrash,
    hosting.Abandoned,
    leaking.LeakyTool,
    hosting.ManyTerminals,
    hosting.LeakyHost,
    hosting.ClosedSession,
)
SCENARIOS = {scenario.name: scenario for scenario in _IN_ORDER}

OUTCOME_TIMEOUT = 90.0
OPENING_TIMEOUT = 10.0


class Show:
    """Runs the scenarios as tasks, and tells the app which supervisor to show and what to say."""

    def __init__(self, stage: Stage, scenarios: list[Scenario]) -> None:
        self.socket = stage.socket
        self.under = stage.under
        self.outcomes = {
            scenario.name: asyncio.create_task(_play(scenario)) for scenario in scenarios
        }
        """Each task returns a description of what was seen, or raises TimeoutError."""
        self._stage = stage
        self._scenarios = scenarios
        self._tour = Tour(scenarios)

    async def until_a_server_shows(self) -> None:
        """Waits a while for the first server, since the app would else open on the Machine tab."""
        if name := next((scenario.server for scenario in self._scenarios), ""):
            with suppress(TimeoutError):
                async with asyncio.timeout(OPENING_TIMEOUT):
                    await self._stage.until(name, lambda server: server)

    def tip(self, status: Status) -> Hint:
        """Returns the hint to show now, with the server, tab and pane that it is about."""
        finished = {name for name, outcome in self.outcomes.items() if outcome.done()}
        return self._tour.hint(status, finished, time.monotonic())


@asynccontextmanager
async def playing(names: Iterable[str] = SCENARIOS, *, lifetime: int = 300) -> AsyncIterator[Show]:
    """Runs the named scenarios.

    When the block ends or this process dies, nothing of them remains.
    """
    with Stage(lifetime) as stage:
        scenarios = [SCENARIOS[name](stage) for name in names]
        for scenario in scenarios:
            scenario.prepare()
        await stage.start_supervisor()
        show = Show(stage, scenarios)
        try:
            yield show
        finally:
            for outcome in show.outcomes.values():
                outcome.cancel()
            await asyncio.gather(*show.outcomes.values(), return_exceptions=True)


async def _play(scenario: Scenario) -> str:
    async with asyncio.timeout(OUTCOME_TIMEOUT):
        return await scenario.play()
