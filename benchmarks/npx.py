"""Measures opening and waking eight published npx servers, through `mcptop run` and bare.

Each server is opened by itself in interleaved rounds, while a supervisor is running. An opening
runs from the launch to the server's lists, and the bare one is also the "bare start". A wake runs
from a `tools/list` after `mcptop sleep` to its answer, which only the real server can give. Each
ratio is of the sums of the eight servers' medians.
"""

import statistics
from functools import partial

from benchmarks import real_servers
from benchmarks.bench import scratch
from benchmarks.real_servers import HostProcess, wrapped
from benchmarks.report import ratio_row
from benchmarks.rounds import interleave


def npx(options):
    medians, rounds = {}, options.pick(3, 1)
    with real_servers.remote_server(), scratch() as bench:
        bench.serve([])
        for name, argv in real_servers.furnish_npx(bench).items():
            actions = {
                "bare": partial(_open_bare, bench, {name: argv}),
                "mcptop": partial(_open_and_wake, bench, name, wrapped({name: argv})),
            }
            times = interleave(actions, rounds)
            openings, wakes = zip(*times["mcptop"], strict=True)
            series = {"bare start": times["bare"], "opening": openings, "wake": wakes}
            medians[name] = {what: statistics.median(each) for what, each in series.items()}
    bare, opening, wake = map(sum, zip(*(each.values() for each in medians.values()), strict=True))
    yield ratio_row("Opening each, to bare", opening, bare, "ms", 1.1)
    yield ratio_row("Waking each, to a bare start", wake, bare, "ms", 0.5)


def _open_bare(bench, commands):
    """Returns the milliseconds that the opening took."""
    host = HostProcess(bench, commands)
    _close(bench, host)
    return host.opening_ms


def _open_and_wake(bench, name, commands):
    """Returns the milliseconds that the opening took, and that a wake took."""
    host = HostProcess(bench, commands)
    bench.mcptop("sleep", name)
    wake_ms = host.list_tools(name)
    _close(bench, host)
    return host.opening_ms, wake_ms


def _close(bench, host):
    """Waits until the server has gone, so that its end takes no CPU from the next opening."""
    host.close()
    bench.until(lambda: not any("node" in line for line in bench.processes().values()), "an end")
