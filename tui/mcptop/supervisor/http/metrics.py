"""Renders `/metrics`: the status and each server's counts, in Prometheus's text format.

A label is a server's name, a host's name or a fixed word, and never a folder or a client's text. A
value that is unknown is left out.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import accumulate

from prometheus_client import generate_latest
from prometheus_client.metrics_core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from mcptop import __version__
from mcptop.control import status
from mcptop.control.machine import FindingKind
from mcptop.control.status import BreakerState, EventKind, GenerationState, Outcome, ServerState
from mcptop.gateway.http.front import HttpFront
from mcptop.gateway.session.calls import LATENCY_BOUNDS
from mcptop.redaction import plain_text
from mcptop.supervisor.guard.guard import Guard
from mcptop.supervisor.servers.server import Server

SERVER = ["server"]
Servers = tuple[status.Server, ...]


def render(
    now: status.Status, servers: Mapping[str, Server], front: HttpFront, guard: Guard | None = None
) -> bytes:
    families = [*_of_supervisor(now.supervisor, front), *_of_states(now.servers)]
    families += [*_of_processes(now.servers), *_of_counts(servers)]
    families += _of_guard(guard) if guard and guard.scans else ()
    return generate_latest(_Collected(families))


class _Collected(Collector):
    """Wraps finished metrics in the collector that `generate_latest` asks for."""

    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families


def _of_supervisor(own: status.Supervisor, front: HttpFront) -> Iterator[Metric]:
    build = GaugeMetricFamily("mcptop_build_info", "The version of mcptop.", labels=["version"])
    build.add_metric([__version__], 1)
    yield build
    clients = front.clients
    for name, help, value in (
        ("supervisor_start_time_seconds", "When the supervisor started.", own.started),
        ("supervisor_memory_bytes", "The supervisor's resident memory.", own.memory),
        ("supervisor_open_fds", "The supervisor's open fds.", own.fds.open),
        ("supervisor_max_fds", "The supervisor's limit on open fds.", own.fds.limit),
        ("supervisor_warnings", "What is wrong now, such as a bad config.", len(own.warnings)),
        ("http_sessions", "Live legacy sessions.", len(clients.sessions)),
        ("http_pools", "Live pools of modern requests.", len(clients.stateless)),
        ("http_connections", "Open TCP connections.", len(front.listener.peers)),
    ):
        if value is not None:
            yield GaugeMetricFamily(f"mcptop_{name}", help, value)


def _of_states(servers: Servers) -> Iterator[Metric]:
    def by_state(
        name: str, help: str, states: Iterable[str], found: Callable[[status.Server], list[str]]
    ) -> Metric:
        family = GaugeMetricFamily(f"mcptop_{name}", help, labels=[*SERVER, "state"])
        for state in states:
            for server in servers:
                family.add_metric([plain_text(server.name), state], found(server).count(state))
        return family

    yield by_state(
        "server_state",
        "1 for the state that the server is in.",
        [state for state in ServerState if state is not ServerState.SLEEPING],
        lambda server: [server.state],
    )
    yield by_state(
        "breaker_state",
        "1 for the state that the server's breaker is in.",
        BreakerState,
        lambda server: [server.breaker.state],
    )
    yield by_state(
        "instances", "Instances.", ServerState, lambda server: [i.state for i in server.instances]
    )
    yield by_state(
        "generations",
        "Live generations.",
        [state for state in GenerationState if state is not GenerationState.ENDED],
        lambda server: [generation.state for generation in server.generations],
    )
    gauge = partial(_gauge, servers)
    yield gauge(
        "breaker_crashes", "Crashes that the breaker counts now.", lambda s: s.breaker.crashes
    )
    yield gauge("calls_in_flight", "Calls without an answer yet.", lambda s: s.traffic.in_flight)
    yield gauge(
        "server_warnings", "What is wrong now, short of a crash.", lambda s: len(s.warnings)
    )
    troubles = GaugeMetricFamily(
        "mcptop_server_trouble", "1 while the server has this trouble.", labels=[*SERVER, "kind"]
    )
    for kind in status.TROUBLES:
        for server in servers:
            troubles.add_metric([plain_text(server.name), kind], kind in server.troubles)
    yield troubles


def _of_processes(servers: Servers) -> Iterator[Metric]:
    def total(name: str, help: str, value_of: Callable[[status.Process], float | None]) -> Metric:
        def summed(server: status.Server) -> float | None:
            values = [value_of(process) for process in server.processes]
            known = [value for value in values if value is not None]
            return sum(known) if known or not values else None

        return _gauge(servers, name, help, summed)

    yield total("processes", "Processes in the server's live generations.", lambda p: 1)
    yield total("memory_bytes", "Their resident memory.", lambda p: p.memory)
    yield total("footprint_bytes", "Their memory, with shared pages once.", lambda p: p.size)
    yield total("open_fds", "Their open fds.", lambda p: p.fds.open)
    yield total("cpu_cores", "Their recent CPU use.", lambda p: p.cpu and p.cpu / 100)
    yield _gauge(servers, "fd_usage_ratio", "Open fds over the limit, of the fullest.", _fullest)


def _of_counts(servers: Mapping[str, Server]) -> Iterator[Metric]:
    named = [(plain_text(name), server) for name, server in servers.items()]
    for name, help, kind in (
        ("generations_started", "Generations that were started.", EventKind.STARTED),
        ("crashes", "Generations that crashed.", EventKind.CRASHED),
        ("breaker_trips", "Times that the breaker opened.", EventKind.TRIPPED),
    ):
        events = CounterMetricFamily(f"mcptop_{name}", help, labels=SERVER)
        for label, server in named:
            events.add_metric([label], server.driver.event_counts[kind])
        yield events
    calls = CounterMetricFamily("mcptop_calls", "Finished calls.", labels=[*SERVER, "outcome"])
    durations = HistogramMetricFamily(
        "mcptop_call_duration_seconds", "From a call's arrival to its end.", labels=SERVER
    )
    bounds = [*map(str, LATENCY_BOUNDS), "+Inf"]
    for label, server in named:
        for outcome in Outcome:
            if outcome is not Outcome.PENDING:
                calls.add_metric([label, outcome], server.monitor.calls.outcomes[outcome])
        buckets = list(zip(bounds, accumulate(server.monitor.calls.latencies), strict=True))
        durations.add_metric([label], buckets, server.monitor.calls.total_seconds)
    yield from (calls, durations)


def _of_guard(guard: Guard) -> Iterator[Metric]:
    for name, help, number in (
        ("scans", "Scans of other hosts' servers.", guard.scans),
        ("scan_failures", "Those that failed.", guard.failures),
        ("orphans_reaped", "Copies that reap_orphans has ended.", guard.reaped),
    ):
        yield CounterMetricFamily(f"mcptop_{name}", help, number)
    if (survey := guard.survey) is None:
        return
    findings = GaugeMetricFamily("mcptop_findings", "Of the latest scan.", labels=["kind"])
    for kind in FindingKind:
        findings.add_metric([kind], survey.findings.get(kind, 0))
    yield findings
    if (size := survey.reclaimable) is not None:
        yield GaugeMetricFamily("mcptop_reclaimable_bytes", "The memory of leaked copies.", size)
    for name, help, figure in (
        ("copies", "Copies of a server that hosts of this name run themselves.", "copies"),
        ("leaked_copies", "Those that are orphans or superseded.", "leaked"),
        ("processes", "The processes of all those copies.", "processes"),
        ("footprint_bytes", "Their memory, with shared pages once.", "footprint"),
    ):
        sums: Counter[tuple[str, str]] = Counter()
        for holding in survey.holdings:
            sums[plain_text(holding.host), plain_text(holding.server)] += getattr(holding, figure)
        family = GaugeMetricFamily(f"mcptop_host_{name}", help, labels=["host", *SERVER])
        for labels, total in sums.items():
            family.add_metric(labels, total)
        yield family


def _gauge(
    servers: Servers, name: str, help: str, value_of: Callable[[status.Server], float | None]
) -> Metric:
    """Returns a gauge with one sample for each server whose value is known."""
    family = GaugeMetricFamily(f"mcptop_{name}", help, labels=SERVER)
    for server in servers:
        if (value := value_of(server)) is not None:
            family.add_metric([plain_text(server.name)], value)
    return family


def _fullest(server: status.Server) -> float | None:
    """Returns the highest ratio of open fds to their limit among the server's processes."""
    all_fds = (process.fds for process in server.processes)
    return max((f.open / f.limit for f in all_fds if f.open is not None and f.limit), default=None)
