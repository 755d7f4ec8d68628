"""Measures whether time and memory grow faster than the count, up to ten times the usual size.

Each size runs in a home of its own. Linear growth sits exactly on ten times, where noise would
decide, so the target allows a tenth more.

Connections go through `run`, one after another. Each shakes hands, lists the tools and stays open,
as a host's abandoned ones do, so all but the newest few are put to sleep. Memory is the PSS of the
supervisor and the shims.

Rows are those of the app's Servers tab with everything unfolded: 20 for each server, which are
itself, its generation and 18 processes. The keys `g` and `G` jump between the first and the last
server, which redraws every row and pane. The figure is their median, timed as in `app.py`.

`doctor` runs among the processes of `crowd.py`. Its figure is CPU time, since it also waits.
"""

import statistics
import time

from benchmarks import app, routes, usage
from benchmarks.bench import ECHO, MCPTOP, scratch, server_names
from benchmarks.crowd import crowd
from benchmarks.errors import BenchmarkError
from benchmarks.report import ratio_row

FACTOR = 10
NOISE = 1.1
ROWS_PER_SERVER = 20
HELPERS = "sleep 600 </dev/null >/dev/null & " * (ROWS_PER_SERVER - 3)
SERVER_WITH_HELPERS = ["/bin/sh", "-c", f'{HELPERS}exec "$@"', "sh", *ECHO]


def growth(options):
    yield from growth_rows(options.pick(50, 5), _open_connections)
    yield from growth_rows(options.pick(200, 40), _press_keys)
    yield from growth_rows(options.pick(200, 30), _run_doctor)


def growth_rows(usual, measure):
    """Yields a row for each figure that `measure(count)` gives by its wording and unit."""
    few, many = measure(usual), measure(FACTOR * usual)
    for (wording, unit), value in many.items():
        counts = f"{FACTOR * usual:,}/{usual:,}"
        yield ratio_row(wording.format(counts), value, few[wording, unit], unit, FACTOR * NOISE)


def _open_connections(count):
    with scratch() as bench:
        supervisor = bench.serve([])
        # The first one pays for imports, which would flatter the ratio.
        routes.run(bench)
        began = time.perf_counter()
        shims = [routes.run(bench).process.pid for _ in range(count)]
        return {
            ("Opening {} connections", "s"): time.perf_counter() - began,
            ("Their memory", "MiB"): sum(map(usage.pss, (supervisor.pid, *shims))),
        }


def _press_keys(rows):
    with scratch() as bench:
        names = server_names(rows // ROWS_PER_SERVER)
        bench.serve(names, argv=SERVER_WITH_HELPERS)
        terminal = app.attach(bench, names[0]).type("+")
        times = app.time_keys(terminal, {"G": f"── {names[-1]}", "g": f"── {names[0]}"}, 20)
        return {("A key among {} rows", "ms"): statistics.median(times)}


def _run_doctor(processes):
    with scratch() as bench, crowd(processes):
        used = usage.cpu_of_children()
        if bench.spawn([MCPTOP, "doctor"]).wait() != 1:
            raise BenchmarkError("`doctor` did not report the leaked servers")
        return {("`doctor`'s CPU, {} processes", "s"): usage.cpu_of_children() - used}
