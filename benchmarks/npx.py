"""Measures what eight published npx servers cost through `mcptop run`, beside the same bare.

For memory, one scripted host opens all eight and calls each once. After a rest, its processes are
weighed as in `day.py`: mcptop's own are counted, and the two browsers are left out.

For time, each server is opened by itself in interleaved rounds, while a supervisor is running. An
opening runs from the launch to the server's lists, and the bare one is also the "bare start". A
wake runs from a `tools/list` after `mcptop sleep` to its answer, which only the real server can
give. Each ratio is of the sums of the eight servers' medians.
"""

import statistics
import time
from functools import partial

from benchmarks import day_arms, real_servers
from benchmarks.bench import MCPTOP, scratch
from benchmarks.real_servers import HostProcess
from benchmarks.report import ratio_row, share_row
from benchmarks.rounds import interleave
from tests.real import tools

ADDED = {"everything": ("server-everything",), "filesystem": ("server-filesystem", ".")}
SERVERS = (*real_servers.SERVERS, *(name for name, *_ in ADDED.values()))
REST = 15
"""Node gives memory back some seconds after it falls idle."""


def npx(options):
    with scratch() as remote:
        real_servers.serve_remote(remote, real_servers.furnish(remote)["fastmcp"])
        yield from _memory(rest=options.pick(REST, 2))
        yield from _times(rounds=options.pick(3, 1))


def _commands(bench):
    found = {name: argv for name, argv in real_servers.furnish(bench).items() if argv[0] == "npx"}
    return found | {name: tools.server(*words) for name, words in ADDED.items()}


def _wrapped(commands):
    return {name: [MCPTOP, "run", "--name", name, "--", *argv] for name, argv in commands.items()}


def _memory(rest):
    with scratch() as bare, scratch() as ours:
        for bench, commands in ((bare, _commands(bare)), (ours, _wrapped(_commands(ours)))):
            host = HostProcess(bench, commands)
            for name in commands:
                host.call(name)
        time.sleep(rest)
        weights = {"bare": day_arms.weigh(bare), "mcptop": day_arms.weigh(ours)}
    yield share_row("Eight npx servers in use", weights["mcptop"].pss, weights["bare"].pss, 70)


def _times(rounds):
    medians = {}
    with scratch() as bench:
        bench.serve([])
        for name, argv in _commands(bench).items():
            actions = {
                "bare": partial(_open_bare, bench, {name: argv}),
                "mcptop": partial(_open_and_wake, bench, name, _wrapped({name: argv})),
            }
            times = interleave(actions, rounds)
            openings, wakes = zip(*times["mcptop"], strict=True)
            series = {"bare start": times["bare"], "opening": openings, "wake": wakes}
            medians[name] = {what: statistics.median(each) for what, each in series.items()}
    bare, opening, wake = map(sum, zip(*(each.values() for each in medians.values()), strict=True))
    yield ratio_row("Opening each", opening, bare, "ms", 1.1)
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
