"""From starting a command to the answer to `tools/list`, with the handshake between.

A supervisor is running, and the server that `connect` names is ready. `run` starts a keeper and a
server every time. The baseline is that same server, started with the same Python. A peer starts its
server too, and one that speaks HTTP is polled every 5 ms until it listens.

For a catalog miss, the server has `lazy = true` and gets an argument that it has never had, and
ignores. Its answers are then stored.

Each launch is closed, and its processes have gone, before the next. The figure is the median of
interleaved rounds after one that is thrown away. The peers take seconds, so they get fewer rounds,
after the others.
"""

import uuid
from functools import partial
from time import perf_counter

from benchmarks import routes
from benchmarks.bench import ECHO, MCPTOP, scratch
from benchmarks.errors import BenchmarkError
from benchmarks.report import Comparison, ratio_row
from benchmarks.rounds import interleave, medians
from tests.support import leftovers

BASELINE = "launching the server directly"
MISS = "`run`, on a catalog miss"


def launch(options):
    with scratch() as bench:
        bench.serve([routes.SHARED])
        if bench.spawn([MCPTOP, "set", "missed", "lazy", "true"]).wait():
            raise BenchmarkError("`mcptop set` failed")
        actions = {name: partial(_launch, bench, route) for name, route in routes.STDIO.items()}
        actions[MISS] = partial(_launch, bench, _miss)
        interleave(actions, 1)
        times = medians(actions, options.pick(31, 9))
    if options.peers:
        actions = {name: partial(_launch_peer, route) for name, route in routes.PEERS.items()}
        times |= medians(actions, options.pick(3, 1))
    figures = times.pop(MISS), times["direct"], "ms"
    yield ratio_row(f"launch to `tools/list`, {MISS}", *figures, BASELINE, at_most=2)
    for name in ("`run`", "`connect`"):
        measure = f"launch to `tools/list`, {name}"
        figures = times[name], times["direct"], "ms"
        yield ratio_row(measure, *figures, BASELINE, at_most=2.5)
    yield Comparison("gateways", "launch to `tools/list`, ms", times)


def _miss(bench):
    return routes.run(bench, "missed", [*ECHO, uuid.uuid4().hex])


def _launch(bench, route):
    earlier = set(leftovers.descendants(None))
    began = perf_counter()
    client = route(bench)
    elapsed = perf_counter() - began
    client.close()
    bench.until(lambda: set(leftovers.descendants(None)) <= earlier, "a launch to end", 0.02)
    return 1000 * elapsed


def _launch_peer(route):
    with scratch() as bench:
        began = perf_counter()
        route(bench)
        return 1000 * (perf_counter() - began)
