"""Measures how long each command takes to answer, beside a Python that does nothing.

A supervisor runs eight echo servers, and has a busy day's history of them. A client's config names
eight more. A command is timed from its launch to its exit, except that `run` and `connect` are
timed to the answer of `tools/list`, `serve` until it listens, and the app until it has drawn a
server's name. `run` includes the start of its server, and plain `mcptop` that of its supervisor.
`doctor` has no target, since it waits on purpose to see what the processes do.
`selftest` is left out, since it is a run of tests.

The app's baseline draws one line with the same Python and Textual. Each figure is the median of
interleaved rounds, after one that is thrown away.
"""

import json
import time
from functools import partial
from pathlib import Path

from benchmarks import installs, routes
from benchmarks.bench import ECHO, MCPTOP, scratch
from benchmarks.errors import BenchmarkError
from benchmarks.report import Comparison, limit_row, number, ratio_row
from benchmarks.rounds import warm_medians
from benchmarks.terminal import Terminal
from tests.history.played import busy_month

NAMES = [f"server-{number}" for number in range(8)]
COMMAND_LINES = (
    *("--help", "status", "events", "logs server-0", "history", "crashes", "tools", "report"),
    *("doctor", "reap", "check", "adopt", "restore", "service systemd", "completion bash"),
    *("demo --list", "reload", "reset server-1", "pin server-2", "unpin server-2"),
    *("kill server-3", "restart server-4", "sleep server-5", "set server-6 max_memory 1GB"),
)
EMPTY = [installs.PYTHON, "-c", "pass"]
BARE_APP = [installs.PYTHON, str(Path(__file__).with_name("bare_app.py"))]
LIMIT_MS = 200
BAND_MS = 50


def commands(options):
    rounds = options.pick(5, 1)
    with scratch() as bench:
        busy_month(bench.folder / "state", time.time(), len(NAMES), days=1).save(is_last=True)
        entries = {f"own-{name}": {"command": ECHO[0], "args": ECHO[1:]} for name in NAMES}
        (bench.folder / ".claude.json").write_text(json.dumps({"mcpServers": entries}))
        bench.serve(NAMES)
        actions = {line.split()[0]: partial(_time_command, bench, line) for line in COMMAND_LINES}
        actions |= {
            "python -c pass": partial(_time_exit, bench, EMPTY),
            "run": partial(_time_opening, routes.run, bench),
            "connect": partial(_time_opening, routes.connect, bench, NAMES[0]),
            "serve": lambda: _time_supervisor()[0],
            "shutdown": lambda: _time_supervisor()[1],
        }
        times = warm_medians(actions, rounds)
        slowest = max(times.keys() - {"doctor"}, key=times.get)
        measure = f"Slowest command but `doctor`: `{slowest}`"
        yield limit_row(measure, times[slowest], LIMIT_MS, "ms")
        yield from bands(times)

        socket = str(bench.folder / "state" / "control.sock")
        actions = {
            "bare": partial(_time_to_draw, BARE_APP, "first-frame"),
            "attach": partial(_time_to_draw, [MCPTOP, "attach", "--socket", socket], NAMES[0]),
            "mcptop": partial(_time_to_draw, [MCPTOP], NAMES[0]),
        }
        frames = warm_medians(actions, rounds)
    for name in ("mcptop", "attach"):
        measure = f"`{name}`'s first frame, to bare Textual's"
        yield ratio_row(measure, frames[name], frames["bare"], "ms", 1.5)


def bands(times):
    """Yields a line for each band of BAND_MS that some commands fall in, fastest first."""
    by_band = {}
    for name in sorted(times, key=times.get):
        by_band.setdefault(times[name] // BAND_MS, []).append(name)
    for names in by_band.values():
        span = "–".join(dict.fromkeys(number(times[name]) for name in (names[0], names[-1])))
        listed = ", ".join(f"`{name}`" for name in names)
        yield Comparison("ms", span, {"commands, fastest first": listed})


def _time_command(bench, line):
    return _time_exit(bench, [MCPTOP, *line.split()])


def _time_exit(bench, argv):
    began = time.perf_counter()
    if code := bench.spawn(argv).wait():
        raise BenchmarkError(f"`{' '.join(argv)}` exited {code}")
    return _since(began)


def _time_opening(route, *arguments):
    began = time.perf_counter()
    client = route(*arguments)
    milliseconds = _since(began)
    client.close()
    return milliseconds


def _time_supervisor():
    """Returns the milliseconds that `serve` takes to listen, and that `shutdown` takes."""
    with scratch() as bench:
        began = time.perf_counter()
        bench.spawn_service([MCPTOP, "serve"])
        bench.until((bench.folder / "state" / "control.sock").exists, "the control socket")
        listening = _since(began)
        bench.mcptop("status")
        return listening, _time_command(bench, "shutdown")


def _time_to_draw(argv, text):
    with scratch() as bench:
        bench.configure(NAMES[:1])
        began = time.perf_counter()
        Terminal(bench, argv).wait_for(text)
        return _since(began)


def _since(began):
    return 1000 * (time.perf_counter() - began)
