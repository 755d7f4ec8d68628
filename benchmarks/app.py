"""Measures the app on a 200x55 pseudo-terminal, where every pane shows, and the supervisor at rest.

At rest, 20 configured servers idle. The supervisor's CPU time is first taken with nobody attached.
Then the app and htop run side by side, and refresh at the app's own rate. The app's CPU time
includes its supervisor's and the census worker's, with any child that they reap. Each figure is the
total over one period of the census, since a median would leave out periodic work. htop reads every
process that it can see, so it costs more on a busier machine.

For the past, 50 servers with 40 tools each are played for 30 days on a fast clock, through the
supervisor's own writer. All are busy at every step and crash at every third, so every table is as
full as it gets. The size is that of the file and its spare. The same 50 servers then run.

A key is timed from its write until the text that it brings has been read back. Keys come at random
moments, so some meet the app while it takes in a status. `j` and `k` move between servers, and `,`
and `.` move the time cursor, which the supervisor answers from disk.
"""

import random
import time

from benchmarks import installs, usage
from benchmarks.bench import MCPTOP, scratch, server_names
from benchmarks.report import limit_row, percentile, ratio_row
from benchmarks.terminal import Terminal
from mcptop.ui.feed import REFRESH, SCAN_OUT_OF_VIEW
from tests.history.played import busy_month

SETTLE = 3 * REFRESH
SUPERVISOR_SETTLE = 20
"""A supervisor measures its servers more often while they are new."""
KEY_LIMIT_MS = 50


def app(options):
    yield from _at_rest(options)
    yield from _past(options)


def attach(bench, server):
    """Returns the app's terminal once it has drawn the server's name."""
    return Terminal(bench, [MCPTOP, "attach"]).wait_for(server)


def _at_rest(options):
    seconds, names = options.pick(SCAN_OUT_OF_VIEW, 4 * REFRESH), server_names()
    with scratch() as bench:
        supervisor = bench.serve(names).pid
        time.sleep(options.pick(SUPERVISOR_SETTLE, SETTLE))
        alone = usage.shares_of_a_core({"alone": lambda: [supervisor]}, seconds)["alone"]
        yield limit_row("An idle supervisor's share of a core", alone, 0.1, "%")
        if not options.peers:
            return
        argv = [installs.program("htop"), "--delay", f"{REFRESH * 10:.0f}"]
        htop = Terminal(bench, argv).wait_for("Command").leave_running().process.pid
        ours = attach(bench, names[0]).leave_running().process.pid
        time.sleep(SETTLE)
        groups = {
            "htop": lambda: [htop],
            "app": lambda: [ours, supervisor, *usage.descendants(supervisor, "census.worker")],
        }
        shares = usage.shares_of_a_core(groups, seconds)
        yield ratio_row("The app's CPU at rest, to htop's", shares["app"], shares["htop"], "%", 1.2)


def _past(options):
    servers, presses = options.pick((50, 100), (10, 20))
    with scratch() as bench:
        folder = bench.folder / "state"
        busy_month(folder, time.time(), servers).save(is_last=True)
        size = sum(file.stat().st_size for file in folder.iterdir()) / 1e6
        yield limit_row(f"30 days' history of {servers} servers", size, 40, "MB")
        bench.serve([f"server-{number}" for number in range(servers)])
        terminal = attach(bench, "server-0")
        moves = time_keys(terminal, {"j": "▌", "k": "▌"}, presses)
        yield limit_row("A key, p95", percentile(moves, 95), KEY_LIMIT_MS, "ms")
        steps = time_keys(terminal.type("(").wait_for("PAST"), {",": "PAST", ".": "PAST"}, presses)
        yield limit_row("A step in time, p95", percentile(steps, 95), KEY_LIMIT_MS, "ms")


def time_keys(terminal, answers, presses):
    """Returns each press's milliseconds. `answers` has the text that each key brings."""
    chance, times = random.Random(0), []
    terminal.ignore_for(SETTLE)
    while len(times) < presses:
        for key, text in answers.items():
            terminal.ignore_for(chance.uniform(0.05, 0.15))
            began = time.perf_counter()
            terminal.type(key).wait_for(text)
            times.append(1000 * (time.perf_counter() - began))
    return times
