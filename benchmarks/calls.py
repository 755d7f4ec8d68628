"""Tool calls on every route: their latency, their rate, and the time for a large result.

All routes are open at once, each with its own echo server but for `connect` and HTTP, which share
one. They take turns in short rounds, after one round that is thrown away. A figure is the median of
the rounds. No process is pinned to a core.

A small call echoes five letters. It follows a pause, as an agent's calls do, so every process on
its way has to be woken.

The large result is source text with quotes and newlines. Its time includes the server's encoding
and the client's decoding, on the direct pipe as on every other route.
"""

import statistics
from functools import partial
from time import perf_counter, sleep

from benchmarks import routes
from benchmarks.bench import scratch
from benchmarks.echo_server import fill
from benchmarks.report import Comparison, limit_row, ratio_row, speed_up_row
from benchmarks.rounds import interleave, medians

IN_FLIGHT = 32
PAUSE = 0.02
LARGE = 8 * 2**20
CALLS_A_ROUND = 20
MAX_ADDED_MS = 0.5
TO_BEAT = ("mcporter (stdio)", "slm-mcp-hub (HTTP)", "mcp-proxy (HTTP)")
SHIMS = ("`run`", "`connect`")


def back_to_back(client, seconds):
    """Each call's milliseconds."""
    end = perf_counter() + seconds
    samples = []
    while perf_counter() < end:
        samples.append(1000 * client.call())
    return samples


def with_pauses(client):
    """Returns the median milliseconds of calls that each follow a pause."""
    samples = []
    for _ in range(CALLS_A_ROUND):
        sleep(PAUSE)
        samples.append(1000 * client.call())
    return statistics.median(samples)


def _warm_actions(bench, options, action, **more_clients):
    clients = routes.open_all(bench, options.peers) | more_clients
    actions = {name: partial(action, client) for name, client in clients.items()}
    interleave(actions, 1)
    return actions


def paused(options):
    with scratch() as bench:
        rivals = {name: route(bench) for name, route in routes.RIVALS.items() if options.peers}
        p50 = medians(_warm_actions(bench, options, with_pauses, **rivals), options.pick(7, 3))
    measure, ours = "small call through `run` after a pause, p50", p50["`run`"]
    yield limit_row(
        f"{measure}, added to the direct pipe", ours - p50["direct"], MAX_ADDED_MS, "ms"
    )
    if options.peers:
        for name in TO_BEAT:
            yield speed_up_row(measure, ours, p50[name], "ms", name, 3)
    yield Comparison("gateways", "small call after a pause, p50, ms", p50)


def throughput(options):
    seconds = options.pick(0.4, 0.25)
    with scratch() as bench:
        actions = _warm_actions(bench, options, lambda c: c.keep_busy(IN_FLIGHT, seconds))
        rates = medians(actions, options.pick(5, 3))
    measure = f"calls a second, {IN_FLIGHT} in flight"
    if options.peers:
        peer = max(routes.HTTP_PEERS, key=rates.get)
        figures = rates["HTTP"], rates[peer], "a second"
        yield ratio_row(f"{measure}, HTTP", *figures, f"the fastest peer, {peer}", at_least=3)
    yield Comparison("gateways", measure, rates)


def large(options):
    params, expected = {"name": "fill", "arguments": {"size": LARGE}}, fill(LARGE)
    with scratch() as bench:
        actions = _warm_actions(bench, options, lambda c: 1000 * c.call(params, expected))
        times = medians(actions, options.pick(11, 3))
    for name, limit in (dict.fromkeys(SHIMS, 1.3) | {"HTTP": 2}).items():
        figures = times[name], times["direct"], "ms"
        yield ratio_row(f"8 MiB result, {name}", *figures, "the direct pipe", at_most=limit)
    yield Comparison("gateways", "8 MiB result, ms", times)
