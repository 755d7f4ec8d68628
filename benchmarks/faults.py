"""What mcptop and its rivals do when a server keeps crashing, and when they are killed themselves.

The server is the demo's. Each start leaves one helper, a plain child that does not try to escape.
Starts and runs are counted in the server's own log. Nothing is timed, so the contenders run side by
side, each trial in a home of its own.

In the crash loop the server exits a second after each handshake, for 20 s. The client pauses for a
quarter of a second between calls, so a gateway that holds a call is sent fewer. A helper is leaked
if it runs while its server does not, 8 s after the last call.

The daemon is the process that owns the servers. It gets SIGKILL after one call. What is left of its
server and helper is counted 8 s later, and then the same client calls again.
"""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import psutil

from benchmarks import installs, rivals, routes
from benchmarks.bench import scratch
from benchmarks.clients import STATE_LOST
from benchmarks.errors import BenchmarkError
from benchmarks.report import Comparison, Row
from tests.support.leftovers import is_live

SERVER = [installs.PYTHON, str(installs.CHECKOUT / "tui/mcptop/demo/servers/server.py")]
LOOP = 20
PAUSE = 0.25
SETTLE = 8
OURS = "mcptop"
CONTENDERS = {
    OURS: (routes.run, "mcptop.supervisor"),
    "mcporter": (rivals.mcporter, "daemon start"),
    "slm-mcp-hub": (rivals.hub, "slm-hub start"),
    "its meta-tools": (rivals.hub_by_meta_tools, "slm-hub start"),
}
"""A way to a client, and what marks the daemon's command line."""
LEAKED = "Helpers leaked"
LEFT = "Daemon killed: processes left"
RUNS = "Runs of a crashing call"


class Trial:
    def __init__(self, bench, contender, *flags):
        route, self._mark = CONTENDERS[contender]
        self._bench, self._log = bench, bench.folder / "server.log"
        fixed = ["--era", "legacy", "--lifetime", "240", "--helper", "plain", "--log", self._log]
        self.client = route(bench, [*SERVER, *map(str, fixed), *flags])

    def is_answered(self):
        try:
            self.client.call()
        except (BenchmarkError, OSError):
            return False
        return True

    def next_call(self):
        """Says what becomes of a call. It is "told" if it reports lost state, and then works."""
        try:
            self.client.call()
        except (BenchmarkError, OSError) as error:
            return "told" if STATE_LOST in str(error) and self.is_answered() else "fails"
        return "answered"

    def logged(self, event):
        entries = map(json.loads, self._log.read_text().splitlines())
        return [entry for entry in entries if entry["event"] == event]

    def pids(self, event):
        return [entry["pid"] for entry in self.logged(event)]

    def daemon(self):
        found = [pid for pid, line in self._bench.processes().items() if self._mark in line]
        if len(found) != 1:
            raise BenchmarkError(f"{len(found)} processes look like `{self._mark}`")
        return psutil.Process(found[0])


def crash_loop(bench, contender):
    trial = Trial(bench, contender, "--exit-after-handshake", "1")
    end, answers = time.monotonic() + LOOP, []
    while time.monotonic() < end:
        answers.append(trial.is_answered())
        time.sleep(PAUSE)
    starts = len(trial.logged("start"))
    time.sleep(SETTLE)
    servers, leaked = trial.pids("start"), 0
    for pid in filter(is_live, trial.pids("helper")):
        with suppress(psutil.NoSuchProcess):
            leaked += psutil.Process(pid).ppid() not in servers
    return {
        "Crash loop: starts": starts,
        LEAKED: leaked,
        "Calls answered": f"{sum(answers)}/{len(answers)}",
    }


def killed_daemon(bench, contender):
    trial = Trial(bench, contender)
    trial.client.call()
    pids = trial.pids("start") + bench.until(lambda: trial.pids("helper"), "the server's helper")
    trial.daemon().kill()
    time.sleep(SETTLE)
    left = sum(map(is_live, pids))
    return {LEFT: left, "The next call": trial.next_call()}


def crashing_call(bench, contender):
    trial = Trial(bench, contender)
    with suppress(BenchmarkError):
        trial.client.ask("tools/call", {"name": "crash", "arguments": {}})
    return {RUNS: sum(entry["tool"] == "crash" for entry in trial.logged("received"))}


def faults(options):
    contenders = list(CONTENDERS) if options.peers else [OURS]
    figures = {contender: {} for contender in contenders}
    for trial in (crash_loop, killed_daemon, crashing_call):
        # The homes go first, which ends whatever a thread is waiting for.
        with ThreadPoolExecutor(len(contenders)) as pool, ExitStack() as stack:
            benches = {name: stack.enter_context(scratch()) for name in contenders}
            runs = {name: pool.submit(trial, benches[name], name) for name in benches}
            for name, run in runs.items():
                figures[name] |= run.result()
    ours = figures[OURS]
    mishaps = ours[LEAKED] + ours[LEFT] + abs(ours[RUNS] - 1)
    yield Row("Leaks and repeated calls in faults", "0", str(mishaps), not mishaps)
    for measure in figures[OURS]:
        yield Comparison("faults", measure, {name: each[measure] for name, each in figures.items()})
