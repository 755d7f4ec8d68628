"""Measures a tool call on every route: a small one, and one with a result of a screenshot's size.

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
from time import sleep

from benchmarks import routes
from benchmarks.bench import scratch
from benchmarks.echo_server import fill
from benchmarks.report import Comparison, limit_row
from benchmarks.rounds import warm_medians

PAUSE = 0.02
CALLS_A_ROUND = 20
LARGE = 2**20
MAX_ADDED_MS = 0.5
TABLE = "a call, ms"


def calls(options):
    with scratch() as bench:
        clients = routes.open_all(bench, options.peers)

        def on_every_route(action):
            actions = {name: partial(action, client) for name, client in clients.items()}
            return warm_medians(actions, options.pick(11, 3))

        small = on_every_route(_small_calls)
        added = small["`run`"] - small["direct"]
        yield limit_row("What `run` adds to a small call", added, MAX_ADDED_MS, "ms")
        yield Comparison(TABLE, "Small", small)
        yield Comparison(TABLE, "1 MiB", on_every_route(_large_call))


def _small_calls(client):
    """Returns the median milliseconds of calls that each follow a pause."""
    samples = []
    for _ in range(CALLS_A_ROUND):
        sleep(PAUSE)
        samples.append(1000 * client.call())
    return statistics.median(samples)


def _large_call(client):
    return 1000 * client.call({"name": "fill", "arguments": {"size": LARGE}}, fill(LARGE))
