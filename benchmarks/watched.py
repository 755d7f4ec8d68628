"""The p99 of a small call through `run`, with and without the app, among 2,000 processes.

The crowd is the census benchmark's, half of it leaked servers, and is there in both halves of every
round, as are 20 configured servers. The app is on its Machine tab, the costliest, and has drawn its
first scan. p99 is taken over the calls of all rounds.

Calls are made in two ways. Back to back, a stall of any length delays one call in thousands and
hides from p99. So they are also made on a schedule, one every 2 ms, and a call that falls due
during a stall is charged for its wait, as a user's would be.
"""

import time
from dataclasses import replace
from functools import partial

from benchmarks import app, routes
from benchmarks.bench import scratch, server_names
from benchmarks.calls import back_to_back
from benchmarks.census_scan import crowd
from benchmarks.report import percentile, ratio_row
from benchmarks.rounds import interleave
from mcptop.ui.feed import SCAN_IN_VIEW

PROCESSES = 2000
PERIOD = 0.002


def with_waits(durations, period):
    """Each call's time from falling due, if one falls due every period and they run in turn."""
    latencies, late = [], 0
    for duration in durations:
        latencies.append(late + duration)
        late = max(late + duration - period, 0)
    return latencies


def on_schedule(client, seconds):
    """In milliseconds. A sleep of the client's own that runs over is not charged to the call."""
    began, durations = time.perf_counter(), []
    for number in range(round(seconds / PERIOD)):
        time.sleep(max(began + number * PERIOD - time.perf_counter(), 0))
        durations.append(1000 * client.call())
    return with_waits(durations, 1000 * PERIOD)


MANNERS = {"back to back": back_to_back, "one every 2 ms": on_schedule}


def watched(options):
    with crowd(PROCESSES), scratch() as bench:
        bench.serve(server_names())
        client = routes.run(bench)
        back_to_back(client, 0.2)
        actions = {"with": partial(_with_app, bench, client), "without": partial(_call, client)}
        rounds = interleave(actions, options.pick(9, 1))
    for manner in MANNERS:
        beside, alone = ([ms for r in rounds[name] for ms in r[manner]] for name in actions)
        measure = f"small call through `run`, p99, app attached, {PROCESSES:,} processes, {manner}"
        p99s = percentile(beside, 99), percentile(alone, 99)
        row = ratio_row(measure, *p99s, "ms", "its p99 without the app", at_most=3)
        if percentile(alone, 50) > 1000 * PERIOD:
            # Both halves would show the machine's queue, and pass whatever the app does.
            row = replace(row, measured="the machine was too busy to tell", met=None)
        yield row


def _call(client):
    return {name: manner(client, SCAN_IN_VIEW) for name, manner in MANNERS.items()}


def _with_app(bench, client):
    terminal = app.attach(bench).type("2").wait_for("mcp-server-").leave_running()
    samples = _call(client)
    terminal.quit()
    return samples
