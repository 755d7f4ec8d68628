"""Whether time and memory grow faster than the count of connections, rows or processes.

Each size is run once, in a supervisor of its own. Linear growth sits exactly on the target, where
noise would decide, so a tenth more is allowed, and the table says so.

Connections are opened one after another, shake hands, list the tools and stay open, as a host's
abandoned ones do. Through `connect` they share one server; through `run` each starts its own, and
all but the newest few are put to sleep. Time is taken on the clock and as the supervisor's CPU
time. Memory is the PSS of the supervisor and the shims. Those that are asleep go through `run` with
`lazy = true`, are answered from the catalog, and start nothing.

Rows are those of the Servers tab with everything unfolded: 20 for each server, which are itself,
its generation and 18 processes. CPU time and PSS are those of the app, the supervisor and the
census worker while the app refreshes.

The census is measured as `census_scan` describes, in this process.
"""

import os
import time

from benchmarks import app, census_scan, routes, usage
from benchmarks.bench import ECHO, scratch, server_names
from benchmarks.errors import BenchmarkError
from benchmarks.report import Row, number, ratio_row
from mcptop.ui.feed import REFRESH

NOISE = 1.1
ROWS_PER_SERVER = 20
HELPERS = "sleep 600 </dev/null >/dev/null & " * (ROWS_PER_SERVER - 3)
SERVER_WITH_HELPERS = ["/bin/sh", "-c", f'{HELPERS}exec "$@"', "sh", *ECHO]


def growth_rows(what, counts, measure):
    """`measure(count)` gives figures by their name and unit."""
    few, many = counts
    small, large = measure(few), measure(many)
    for (name, unit), value in large.items():
        ratio = value / small[name, unit]
        yield Row(
            f"{few:,} and {many:,} {what}: {name}",
            f"at most {many / few:g}x, and a tenth for noise",
            f"{number(small[name, unit])} and {number(value)} {unit}: {number(ratio)}x",
            ratio <= NOISE * many / few,
        )


def connections(options):
    counts = options.pick((50, 500), (10, 100))
    yield from growth_rows("connections, `connect`", counts, lambda n: _open(routes.connect, n))
    yield from growth_rows("connections, `run`", counts, lambda n: _open(routes.run, n))
    counts = options.pick((100, 1000), (10, 100))
    yield from growth_rows("connections, asleep", counts, lambda n: _open(routes.run, n, lazy=True))


def _open(route, count, lazy=False):
    with scratch() as bench:
        supervisor = bench.serve([], lazy=True) if lazy else bench.serve([routes.SHARED])
        # The first one pays for imports, which would flatter the ratio. It also fills the catalog.
        route(bench)
        keepers = set(usage.keepers(os.getpid()))
        began, used = time.perf_counter(), usage.own_cpu(supervisor.pid)
        shims = [route(bench).process.pid for _ in range(count)]
        figures = {
            ("time to open", "s"): time.perf_counter() - began,
            ("the supervisor's CPU time", "s"): usage.own_cpu(supervisor.pid) - used,
            ("PSS", "MiB"): sum(map(usage.pss, (supervisor.pid, *shims))),
        }
        if lazy and set(usage.keepers(os.getpid())) - keepers:
            raise BenchmarkError("a connection that should be asleep has a server")
        return figures


def rows(options):
    counts, refreshes = options.pick(((200, 2000), 4), ((40, 400), 2))
    yield from growth_rows("rows", counts, lambda count: _show(count, refreshes * REFRESH))


def _show(count, seconds):
    with scratch() as bench:
        supervisor = bench.serve(server_names(count // ROWS_PER_SERVER), argv=SERVER_WITH_HELPERS)
        terminal = app.attach(bench).type("+G").wait_for("sleep 600").leave_running()
        time.sleep(app.SETTLE)
        groups = app.parts(terminal, supervisor)
        return {
            ("CPU time", "% of a core"): sum(usage.shares_of_a_core(groups, seconds).values()),
            ("PSS", "MiB"): app.total_pss(groups),
        }


def census(options):
    sizes = census_scan.measure(*options.pick((2000, 7), (400, 1)))["sizes"]
    largest, by_count = sizes[-1], {size["processes"]: size for size in sizes}
    for scan in ("first", "later"):
        measure = f"census, {scan} scan of {largest['processes']:,} processes, CPU time"
        figures = largest[f"{scan}_ms"], largest["naive_ms"], "ms"
        yield ratio_row(measure, *figures, "a naive psutil scan", at_most=1 / 3)
    yield from growth_rows(
        "processes",
        (min(by_count), max(by_count)),
        lambda count: {("the census's first scan", "ms"): by_count[count]["first_ms"]},
    )
