"""The queue of alerts that wait while `on_alert` or the notifier is busy."""

import asyncio
import json
from types import SimpleNamespace

from mcptop.supervisor.state.on_alert import MAX_WAITING, Alerts
from mcptop.supervisor.state.problems import Problems


class Bench:
    """Holds an `Alerts` whose program runs only in `drain`, and stands in for its journal."""

    def __init__(self, error=None):
        self.listeners, self.warnings, self.delivered, self._tasks = [], [], [], []
        self._error = error
        tasks = SimpleNamespace(start=self._tasks.append)
        self.alerts = Alerts(self, Problems(self, lambda: 0.0), tasks, self._run)
        self.alerts.set_program(("alert",))

    def record(self, kind, message, *subject, alert, detail=None):
        assert not alert
        self.warnings.append(message)

    def alert(self, *events):
        for event in events:
            self.listeners[0](event, True)

    def drain(self):
        while self._tasks:
            asyncio.run(self._tasks.pop())

    async def _run(self, argv, stdin, timeout):
        if self._error:
            raise self._error
        self.delivered.append(json.loads(stdin))
        return 0


def test_alerts_that_overflow_the_queue_are_counted_in_a_warning():
    bench = Bench()
    bench.alert(*range(MAX_WAITING + 3))
    bench.drain()
    assert bench.delivered == list(range(3, MAX_WAITING + 3))
    assert bench.warnings == ["on_alert fell behind, and missed 3 alerts"]


def test_turning_the_program_off_discards_the_waiting_alerts():
    bench = Bench()
    bench.alert("old")
    bench.alerts.set_program(None)
    bench.drain()
    bench.alerts.set_program(("alert",))
    bench.alert("new")
    bench.drain()
    assert bench.delivered == ["new"]


def test_an_error_without_a_number_still_gives_its_reason():
    bench = Bench(OSError("no room"))
    bench.alert("any")
    bench.drain()
    assert bench.warnings == ['on_alert "alert" cannot be run: no room']
