"""How soon the app answers a key on a 200x55 pseudo-terminal, with all its panes showing.

A key is timed from its write until the text that only it brings has been read back. Keys come at
random moments, so some meet the app while it takes in a status. With 2,000 rows, which are real
processes, `g` and `G` jump between the first and the last server, which redraws every row and tile.
With a server that floods its stderr, `enter` zooms its log and `1` leaves it. With 30 days of
history for 50 servers, `,` and `.` move the time cursor, which the supervisor answers from disk.
"""

import random
import time

from benchmarks import app, installs
from benchmarks.bench import ECHO, MCPTOP, scratch, server_names
from benchmarks.growth import ROWS_PER_SERVER, SERVER_WITH_HELPERS
from benchmarks.report import Row, limit_row, number, percentile
from benchmarks.terminal import LARGE, Terminal
from tests.history.played import busy_month

LIMIT = 50
FLOOD = (
    "import itertools, signal, time; signal.alarm(300)\n"
    "for n in itertools.count():\n"
    "    print(*(f'request {n}.{i} was retried' for i in range(200)), sep='\\n', flush=True)\n"
    "    time.sleep(0.01)"
)
FLOODING = ["/bin/sh", "-c", '"$0" -c "$1" </dev/null >&2 & shift; exec "$@"', installs.PYTHON]


def latency(options):
    presses, rows = options.pick((100, 2000), (30, 400))
    with scratch() as bench:
        names = server_names(rows // ROWS_PER_SERVER)
        bench.serve(names, argv=SERVER_WITH_HELPERS)
        terminal = _attach(bench).type("+")
        jumps = {"G": f"── {names[-1]}", "g": f"── {names[0]}"}
        yield from _rows(f"{rows:,} rows, first to last", _time(terminal, jumps, presses))
        yield from _rows(f"{rows:,} rows, a step", _time(terminal, {"j": "▌", "k": "▌"}, presses))
    with scratch() as bench:
        bench.serve(server_names(1), argv=[*FLOODING, FLOOD, *ECHO])
        terminal = _attach(bench).type("s").wait_for("was retried")
        zooms = _time(terminal, {"\r": "esc back", "1": "zoom"}, presses)
        yield from _rows("a log of 20,000 lines a second, zoom", zooms)
    with scratch() as bench:
        servers = options.pick(50, 10)
        busy_month(bench.folder / "state", time.time(), servers).save(is_last=True)
        bench.serve(server_names(1))
        terminal = _attach(bench).type("(").wait_for("PAST")
        steps = _time(terminal, {",": "PAST", ".": "PAST"}, presses)
        yield from _rows(f"a month of {servers} servers, a step in time", steps)


def _attach(bench):
    return Terminal(bench, [MCPTOP, "attach"], LARGE).wait_for(app.FIRST_SERVER)


def _time(terminal, answers, presses):
    """Milliseconds. `answers` has the text that each key brings; the keys take turns."""
    chance, times = random.Random(0), []
    terminal.ignore_for(app.SETTLE)
    while len(times) < presses:
        for key, text in answers.items():
            terminal.ignore_for(chance.uniform(0.05, 0.15))
            began = time.perf_counter()
            terminal.type(key).wait_for(text)
            times.append(1000 * (time.perf_counter() - began))
    return times


def _rows(what, times):
    yield limit_row(f"a key with {what}: p95", percentile(times, 95), LIMIT, "ms")
    spread = f"median {number(percentile(times, 50))} ms, slowest {number(max(times))} ms"
    yield Row(f"a key with {what}", "none", spread, None)
