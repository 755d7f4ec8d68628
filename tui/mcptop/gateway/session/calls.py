"""One server's traffic in figures. Of a call it keeps names and times, never a payload."""

import math
from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Hashable
from typing import NamedTuple

from msgspec import Raw, Struct

from mcptop.control.status import Outcome, Traffic
from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.message import Message

RECENT = 200
MAX_NAME = 200
RATE_WINDOW = 60
LATENCY_BOUNDS = (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0, 120.0, 600.0)
MAX_TALLIES = MAX_TOKENS = 1024
KEPT_DURATIONS = 31
PROGRESS = "notifications/progress"
HOUSEKEEPING = frozenset((rpc.INITIALIZE, rpc.DISCOVER, rpc.PING, rpc.SET_LEVEL, rpc.LISTEN))
FAILURES = (Outcome.ERROR, Outcome.FAILED, Outcome.CANCELLED)
"""A host cancels a call when its own time limit is up, so a cancelled call has failed its user."""
ANSWERED = (Outcome.OK, Outcome.ERROR)


def is_call(method: str) -> bool:
    """A request that uses the server, as handshakes, lists and pings do not."""
    return method not in HOUSEKEEPING and not method.endswith("/list")


class CallRecord(Struct, frozen=True, gc=False):
    """Its names are as a client sent them: make them safe before showing them."""

    began: float
    duration: float
    method: str
    tool: str | None
    host: str | None
    generation: int | None
    outcome: Outcome


def record_of(
    request: Message, began: float, now: float, generation: int | None, outcome: Outcome
) -> CallRecord:
    method, tool = request.method[:MAX_NAME], request.tool
    return CallRecord(
        began, now - began, method, tool and tool[:MAX_NAME], request.sender, generation, outcome
    )


class Tally:
    """One tool's calls since they were last collected."""

    __slots__ = ("calls", "durations", "errors", "last_ended")

    def __init__(self) -> None:
        self.calls = self.errors = 0
        self.last_ended = 0.0
        self.durations: deque[float] = deque(maxlen=KEPT_DURATIONS)


class Report(NamedTuple):
    time: float = 0.0
    progress: float | None = None
    total: float | None = None


class Progress:
    """What a server last reported on each of its calls."""

    def __init__(self) -> None:
        self._heard: dict[Hashable, Report] = {}

    def note(self, notification: Message, now: float) -> None:
        params = notification.params
        token = rpc.key_of(params.get("progressToken"))
        self._heard.pop(token, None)
        self._heard[token] = Report(
            now, _number(params.get("progress")), _number(params.get("total"))
        )
        if len(self._heard) > MAX_TOKENS:
            del self._heard[next(iter(self._heard))]

    def of(self, request: Message) -> Report:
        token = rpc.key_of(request.meta.get("progressToken")) if self._heard else None
        return Report() if token is None else self._heard.get(token, Report())

    def last_of(self, request: Message) -> float:
        return self.of(request).time


def _number(raw: Raw | None) -> float | None:
    try:
        number = float(bytes(raw)) if raw is not None and len(raw) < 40 else math.nan
    except ValueError:
        return None
    return number if math.isfinite(number) else None


class CallLog:
    """`recent` has every request. All its figures are of calls alone."""

    def __init__(self) -> None:
        self.recent: deque[CallRecord] = deque(maxlen=RECENT)
        self.outcomes: Counter[Outcome] = Counter()
        self.latencies = [0] * (len(LATENCY_BOUNDS) + 1)
        """How many calls fell under each bound and over the one before; the last is the rest."""
        self.total_seconds = 0.0
        self.tallies: dict[str | None, Tally] = {}
        """By tool. Whoever collects them empties it."""
        self._per_second: deque[list[int]] = deque(maxlen=RATE_WINDOW)

    def add(self, entry: CallRecord, *, was_sent: bool = True) -> None:
        """A call that never reached the server says nothing about its tool."""
        self.recent.append(entry)
        if entry.tool is None and not is_call(entry.method):
            return
        tool = entry.tool if was_sent else None
        if (tally := self.tallies.get(tool)) is None:
            tool = tool if len(self.tallies) < MAX_TALLIES else None
            tally = self.tallies.setdefault(tool, Tally())
        duration, outcome = entry.duration, entry.outcome
        tally.calls += 1
        tally.last_ended = ended = entry.began + duration
        if outcome in ANSWERED:
            tally.durations.append(duration)
        if outcome in FAILURES:
            tally.errors += 1
        self.outcomes[outcome] += 1
        self.latencies[bisect_left(LATENCY_BOUNDS, duration)] += 1
        self.total_seconds += duration
        second = int(ended)
        if self._per_second and self._per_second[-1][0] == second:
            self._per_second[-1][1] += 1
        else:
            self._per_second.append([second, 1])

    def traffic(self, now: float, in_flight: int) -> Traffic:
        """The percentiles are of the latest answered calls."""
        durations = sorted(
            entry.duration
            for entry in self.recent
            if entry.outcome in ANSWERED and is_call(entry.method)
        )
        return Traffic(
            calls=self.outcomes.total(),
            errors=sum(self.outcomes[outcome] for outcome in FAILURES),
            in_flight=in_flight,
            per_minute=float(sum(n for at, n in self._per_second if now - at < RATE_WINDOW)),
            latency_p50=durations[len(durations) // 2] if durations else None,
            latency_p99=durations[len(durations) * 99 // 100] if durations else None,
        )
