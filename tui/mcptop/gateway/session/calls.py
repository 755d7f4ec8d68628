"""Counts and times a server's calls. Only names and times are recorded, never a payload."""

import math
from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Hashable
from typing import NamedTuple

from msgspec import Raw, Struct

from mcptop.control.status import Call, Outcome, Traffic
from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.message import Message

RECENT = 200
LAST_CALLS = 20
"""A crash record has so many ended calls, and at most as many that were in flight."""
MAX_NAME = 200
RATE_WINDOW = 60
LATENCY_BOUNDS = (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0, 120.0, 600.0)
MAX_TALLIES = MAX_TOKENS = 1024
MAX_DURATIONS = 31
HOUSEKEEPING = frozenset((rpc.INITIALIZE, rpc.DISCOVER, rpc.PING, rpc.SET_LEVEL, rpc.LISTEN))
FAILURES = (Outcome.ERROR, Outcome.FAILED, Outcome.CANCELLED)
"""A host cancels a call when its own time limit is up, so a cancelled call has failed its user."""
ANSWERED = (Outcome.OK, Outcome.ERROR)


def is_call(method: str) -> bool:
    """True if the request uses the server, which handshakes, lists and pings do not."""
    return method not in HOUSEKEEPING and not method.endswith("/list")


class CallRecord(Struct, frozen=True, gc=False):
    """One request. Its names are as the client sent them, and must be made safe to be shown."""

    began: float
    duration: float
    method: str
    tool: str | None
    host: str | None
    generation: int | None
    outcome: Outcome
    waited: float = 0.0
    """This part of `duration` passed before the request was sent, while its server started."""
    error_code: int | None = None

    @property
    def latency(self) -> float:
        """Returns the seconds that the server itself took."""
        return self.duration - self.waited

    def described(self, wall_offset: float) -> Call:
        """Returns the call as the app is told of it, but with its names still unmasked."""
        return Call(
            time=self.began + wall_offset,
            method=self.method,
            tool=self.tool,
            host=self.host,
            generation=self.generation,
            duration=self.duration,
            outcome=self.outcome,
            error_code=self.error_code,
        )


def record_of(
    request: Message,
    began: float,
    now: float,
    generation: int | None,
    outcome: Outcome,
    waited: float = 0.0,
    error_code: int | None = None,
) -> CallRecord:
    method, tool = request.method[:MAX_NAME], request.tool and request.tool[:MAX_NAME]
    return CallRecord(
        began, now - began, method, tool, request.sender, generation, outcome, waited, error_code
    )


def code_of(answer: Message) -> int | None:
    """Returns the code of a JSON-RPC error, or None for a result or a code that is no int32."""
    code = rpc.error_code(answer) if answer.is_error else None
    return code if isinstance(code, int) and abs(code) < 2**31 else None


class Tally:
    """The figures of one tool's calls since the history last collected them."""

    __slots__ = ("calls", "durations", "errors", "last_ended")

    def __init__(self) -> None:
        self.calls = self.errors = 0
        self.last_ended = 0.0
        self.durations: deque[float] = deque(maxlen=MAX_DURATIONS)


class Report(NamedTuple):
    """The time and the figures of a progress notification."""

    time: float = 0.0
    progress: float | None = None
    total: float | None = None


class Progress:
    """The latest progress that a server has reported for each progress token."""

    def __init__(self) -> None:
        self._heard: dict[Hashable, Report] = {}

    def record(self, notification: Message, now: float) -> None:
        params = notification.params
        token = rpc.key_of(params.get(rpc.PROGRESS_TOKEN))
        self._heard.pop(token, None)
        self._heard[token] = Report(
            now, _number(params.get("progress")), _number(params.get("total"))
        )
        if len(self._heard) > MAX_TOKENS:
            del self._heard[next(iter(self._heard))]

    def of(self, request: Message) -> Report:
        """Returns the latest report on a request, or an empty report."""
        token = rpc.key_of(request.meta.get(rpc.PROGRESS_TOKEN)) if self._heard else None
        return Report() if token is None else self._heard.get(token, Report())

    def last_of(self, request: Message) -> float:
        """Returns when the server last reported on a request, or 0."""
        return self.of(request).time


def _number(raw: Raw | None) -> float | None:
    try:
        number = float(bytes(raw)) if raw is not None and len(raw) < 40 else math.nan
    except ValueError:
        return None
    return number if math.isfinite(number) else None


class CallLog:
    """One server's traffic. `recent` has every kind of request, and the figures only calls."""

    def __init__(self) -> None:
        self.recent: deque[CallRecord] = deque(maxlen=RECENT)
        self.outcomes: Counter[Outcome] = Counter()
        self.latencies = [0] * (len(LATENCY_BOUNDS) + 1)
        """The number of calls up to each of `LATENCY_BOUNDS` in turn, and last the slower calls."""
        self.total_seconds = 0.0
        self.tallies: dict[str | None, Tally] = {}
        """The tally of each tool. The history empties this dict as it collects them."""
        self._per_second: deque[list[int]] = deque(maxlen=RATE_WINDOW)

    def add(self, entry: CallRecord, *, was_sent: bool = True) -> None:
        """Logs a request. A call that never reached the server is not counted against its tool."""
        self.recent.append(entry)
        if entry.tool is None and not is_call(entry.method):
            return
        tool = entry.tool if was_sent else None
        tally = self.tallies.get(tool)
        if tally is None:
            tool = tool if len(self.tallies) < MAX_TALLIES else None
            tally = self.tallies.setdefault(tool, Tally())
        duration, outcome = entry.duration, entry.outcome
        tally.calls += 1
        tally.last_ended = ended = entry.began + duration
        if not was_sent and entry.tool is not None and len(self.tallies) < MAX_TALLIES:
            # The time alone is recorded, so that the tool is not listed as never called.
            self.tallies.setdefault(entry.tool, Tally()).last_ended = ended
        if outcome in ANSWERED:
            tally.durations.append(entry.latency)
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
        """Returns the figures for `status`. The percentiles are of the latest answered calls."""
        answered = [e for e in self.recent if e.outcome in ANSWERED and is_call(e.method)]
        latencies = sorted(entry.latency for entry in answered)
        waits = sorted(entry.waited for entry in answered if entry.waited)
        return Traffic(
            calls=self.outcomes.total(),
            errors=sum(self.outcomes[outcome] for outcome in FAILURES),
            in_flight=in_flight,
            per_minute=float(sum(n for at, n in self._per_second if now - at < RATE_WINDOW)),
            latency_p50=latencies[len(latencies) // 2] if latencies else None,
            latency_p99=latencies[len(latencies) * 99 // 100] if latencies else None,
            start_wait_p50=waits[len(waits) // 2] if waits else None,
        )
