"""Chooses which scenario the demo's hint line talks about.

The tour starts with the three highlights, and then cycles through all scenarios, a few seconds
each.
"""

from collections.abc import Container, Sequence

from mcptop.control.status import ServerState, Status
from mcptop.demo.scenario import Scenario
from mcptop.demo.stage import find
from mcptop.ui.hint import Hint

HIGHLIGHTS = ("crash-loop", "many-terminals", "leaky-tool")
SECONDS_PER_HINT = 4.0
HIGHLIGHT_TIMEOUT = 20.0
"""A highlight's hint stays up until its outcome has happened, or for at most this many seconds.

In either case the hint then stays for another `SECONDS_PER_HINT`.
"""


class Tour:
    """Holds the scenarios as a queue, whose first is the scenario on the screen."""

    def __init__(self, scenarios: Sequence[Scenario]) -> None:
        first = [each for name in HIGHLIGHTS for each in scenarios if each.name == name]
        self._queue = [*first, *(each for each in scenarios if each not in first)]
        self._shown_since: float | None = None
        self._shown_until = 0.0

    def hint(self, status: Status, finished: Container[str], now: float) -> Hint:
        """Returns the hint to show at `now`. `finished` names the scenarios with an outcome."""
        # A scenario with no text is skipped. The extra round comes back to the first scenario,
        # whose time may have run out when it is the only one with a text.
        for _ in range(len(self._queue) + 1):
            scenario = self._queue[0]
            if self._shown_since is None:
                self._shown_since, self._shown_until = now, now + SECONDS_PER_HINT
            is_awaited = scenario.name in HIGHLIGHTS and scenario.name not in finished
            if is_awaited and now - self._shown_since < HIGHLIGHT_TIMEOUT:
                self._shown_until = now + SECONDS_PER_HINT
            if now < self._shown_until and (text := _hint_text(scenario, status)):
                return Hint(text, scenario.server or None, scenario.tab, scenario.pane)
            self._queue, self._shown_since = [*self._queue[1:], scenario], None
        return Hint("Press ? for the keys, and q to quit.")


def _hint_text(scenario: Scenario, status: Status) -> str | None:
    """Returns the text of a scenario's hint, or None if the scenario has nothing to say now."""
    server = find(status, scenario.server)
    if server and server.state == ServerState.PINNED:
        return f"{server.name} is pinned off. Select it and press p to let it run again."
    return scenario.hint(server)
