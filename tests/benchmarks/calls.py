"""Tool calls on every route: their latency, their rate, and the time for a large result.

All routes are open at once, each with its own echo server but for `connect` and HTTP, which share
one. They take turns in short rounds, after one round that is thrown away. A figure is the median of
the rounds, except p99, which is taken over all calls. No process is pinned to a core.

A small call echoes five letters. It also goes through `bare_relay.py`, which shows what waking one
more process costs by itself. Back to back, the next call follows each answer at once, and the
supervisor polls for it. An agent's calls never come so fast. So each route is also started anew for
a few calls with pauses between them, too few for any polling, and held to the same targets.

The large result is source text with quotes and newlines. Its time includes the server's encoding
and the client's decoding, on the direct pipe as on every other route.
"""

import statistics
from functools import partial
from time import perf_counter, sleep

from tests.benchmarks import routes
from tests.benchmarks.bench import scratch
from tests.benchmarks.echo_server import fill
from tests.benchmarks.report import Comparison, percentile, ratio_row, speed_up_row
from tests.benchmarks.rounds import interleave, medians

IN_FLIGHT = 32
PAUSE = 0.02
LARGE = 8 * 2**20
FLOOR = "floor"
SHIMS = ("`run`", "`connect`")


def back_to_back(client, seconds):
    """Each call's milliseconds."""
    end = perf_counter() + seconds
    samples = []
    while perf_counter() < end:
        samples.append(1000 * client.call())
    return samples


def with_pauses(route):
    """The median milliseconds of a call, on a route that has carried no other."""
    with scratch() as bench:
        client = route(bench)
        samples = [sleep(PAUSE) or 1000 * client.call() for _ in range(32)]
        client.close()
    return statistics.median(samples)


def _warm_actions(bench, options, action, **more_clients):
    clients = routes.open_all(bench, options.peers) | more_clients
    actions = {name: partial(action, client) for name, client in clients.items()}
    interleave(actions, 1)
    return actions


def latency(options):
    with scratch() as bench:
        action = partial(back_to_back, seconds=0.1)
        rivals = {name: route(bench) for name, route in routes.RIVALS.items() if options.peers}
        actions = _warm_actions(bench, options, action, floor=routes.bare_relay(bench), **rivals)
        rounds = interleave(actions, options.pick(21, 7))
    p50 = {name: statistics.median(map(statistics.median, each)) for name, each in rounds.items()}
    p99 = {name: percentile([ms for r in each for ms in r], 99) for name, each in rounds.items()}
    del p99[FLOOR]
    yield from _p50_rows("back to back", p50, options)
    yield Comparison("gateways", "small call back to back, p99, ms", p99)


def paused(options):
    ways = {"direct": routes.direct, "`run`": routes.run, FLOOR: routes.bare_relay}
    ways |= routes.PEERS | routes.RIVALS if options.peers else {}
    actions = {name: partial(with_pauses, route) for name, route in ways.items()}
    yield from _p50_rows("with pauses", medians(actions, options.pick(9, 3)), options)


def _p50_rows(manner, p50, options):
    ours, floor = f"small call through `run` {manner}, p50", p50.pop(FLOOR)
    yield ratio_row(ours, p50["`run`"], p50["direct"], "ms", "the direct pipe", at_most=2)
    yield ratio_row("the same through a bare relay", floor, p50["direct"], "ms", "the direct pipe")
    yield ratio_row(ours, p50["`run`"], floor, "ms", "the bare relay", at_most=1.1)
    if options.peers:
        for name in routes.RIVALS:
            yield speed_up_row(ours, p50["`run`"], p50[name], "ms", name, 10)
        for kind, peers, factor in (
            ("the fastest proxy", routes.PEERS, 10),
            ("the fastest peer of all", routes.PEERS | routes.RIVALS, 5),
        ):
            peer = min(peers, key=p50.get)
            yield speed_up_row(ours, p50["`run`"], p50[peer], "ms", f"{kind}, {peer}", factor)
    yield Comparison("gateways", f"small call {manner}, p50, ms", p50)


def throughput(options):
    seconds = options.pick(0.4, 0.25)
    with scratch() as bench:
        actions = _warm_actions(bench, options, lambda c: c.keep_busy(IN_FLIGHT, seconds))
        rates = medians(actions, options.pick(5, 3))
    measure = f"calls a second, {IN_FLIGHT} in flight"
    for name in SHIMS:
        figures = rates[name], rates["direct"], "a second"
        yield ratio_row(f"{measure}, {name}", *figures, "the direct pipe", at_least=1 / 3)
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
