"""What the guard costs at its default, on a machine with 500 processes.

Half of them are servers, nearly all leaked: the crowd of `census_scan.py`. Two supervisors with one
idle server each run side by side, one with `scan = "off"`. The guard's CPU time is what the
other uses more, with its worker, over whole periods after the first scan. That scan, which also
starts the worker, is what each would cost if the worker did not stay.
"""

import json
import subprocess
import time

from benchmarks import census_scan, usage
from benchmarks.bench import MCPTOP, scratch
from benchmarks.errors import BenchmarkError
from benchmarks.report import Row, number
from mcptop.config.model import DEFAULT_SCAN
from mcptop.supervisor.guard.guard import WORKER

PROCESSES = 500
LIMIT = 0.1
FIRST_SCAN_OVER = 6


def guard(options):
    seconds = options.pick(2, 1) * DEFAULT_SCAN
    with scratch() as plain, scratch() as bench, census_scan.crowd(PROCESSES):
        unguarded, guarded = plain.serve(["echo"]), bench.serve(["echo"])
        with (plain.folder / ".config/mcptop/config.toml").open("a") as config:
            config.write('\n[supervisor]\nscan = "off"\n')
        time.sleep(DEFAULT_SCAN + FIRST_SCAN_OVER)
        if not (worker := usage.descendants(guarded.pid, WORKER)):
            raise BenchmarkError("the guard has not scanned")
        first_ms = 1000 * usage.cpu(worker)
        groups = {"off": [unguarded.pid], "on": [guarded.pid], "worker": worker}
        shares = usage.shares_of_a_core({n: pids.copy for n, pids in groups.items()}, seconds)
        sizes = {name: usage.pss(pid) for name, (pid,) in groups.items()}
        _check_that_it_found_the_leaks(bench)
    cost = shares["worker"] + max(shares["on"] - shares["off"], 0)
    yield Row(
        f"the guard at its default, {PROCESSES} processes, worker included, over {seconds:.0f} s",
        f"under {LIMIT}% of a core",
        f"{number(cost)}%: {number(cost / LIMIT)}x (worker {number(shares['worker'])}%; "
        f"supervisor {number(shares['on'])}% against {number(shares['off'])}% without)",
        cost < LIMIT,
    )
    yield Row(
        "the guard's worker: its start with the first scan, and a later scan",
        "none",
        f"{number(first_ms)} and {number(shares['worker'] * 10 * DEFAULT_SCAN)} ms",
        None,
    )
    yield Row(
        "PSS with the guard",
        "none",
        f"worker {number(sizes['worker'])} MiB; supervisor {number(sizes['on'])} against "
        f"{number(sizes['off'])} MiB without",
        None,
    )


def _check_that_it_found_the_leaks(bench):
    lines = bench.spawn([MCPTOP, "events", "--json"], stdout=subprocess.PIPE).communicate()[0]
    kinds = {json.loads(line)["kind"] for line in lines.splitlines()}
    if "finding" not in kinds or "warning" in kinds:
        raise BenchmarkError("the guard has not found the leaks, or a scan has failed")
