"""The app on a 120x40 pseudo-terminal: its cost beside htop and glances, and its first frame.

The three monitors run at the same time and refresh at the app's own rate, while 20 configured
servers idle. The app's CPU time is that of the app, its supervisor and the census worker, with any
child that they reap; its PSS is of the same three. Keepers and servers, which run without the app
too, are left out. CPU time is the total over one span, which on the opening tab is as long as the
census's period there, since a median would leave out periodic work. The Machine tab, which scans
more often, is measured after it. Then all three start again at 200x55, where every pane shows.
Last, the graphs are measured while a client calls their server twice a second.

htop and glances read every process on the machine, so they cost more on a busier one. The census
lists them all too, but reads details only for the benchmark's descendants. glances runs without its
update check and the plugins that reach a network or a daemon.

The first frame is timed from starting the command until a server's name is drawn: for `attach` on
that supervisor, and for plain `mcptop`, which first starts a supervisor with one server. The
baseline draws one line with the same Python and Textual. The figure is the median of interleaved
rounds after one that is thrown away.
"""

import time
from functools import partial
from pathlib import Path

from benchmarks import installs, usage
from benchmarks.bench import MCPTOP, SERVERS, scratch, server_names
from benchmarks.clients import StdioClient
from benchmarks.report import Comparison, Row, number, ratio_row
from benchmarks.rounds import interleave, medians
from benchmarks.terminal import LARGE, USUAL, Terminal
from mcptop.ui.feed import REFRESH, SCAN_IN_VIEW, SCAN_OUT_OF_VIEW

BARE = [installs.PYTHON, str(Path(__file__).with_name("bare_app.py"))]
OFFLINE = ("--disable-check-update", "--disable-plugin", "ports,ip,cloud,containers,vms")
FIRST_SERVER = server_names()[0]
SETTLE = 3 * REFRESH
CALL_EVERY = 0.5


def attach(bench, size=USUAL):
    return Terminal(bench, [MCPTOP, "attach"], size).wait_for(FIRST_SERVER)


def parts(app, supervisor):
    """What counts as the app, in the form that `usage.shares_of_a_core` takes."""
    # A worker that ends moves its time to the supervisor, so the two are read as one.
    return {
        "app": lambda: [app.process.pid],
        "supervisor and census": lambda: [
            supervisor.pid,
            *usage.descendants(supervisor.pid, "mcptop.census.worker"),
        ],
    }


def total_pss(groups):
    return sum(usage.pss(pid) for pids in groups.values() for pid in pids())


def cost(options):
    period = options.pick(SCAN_OUT_OF_VIEW, 6 * REFRESH)
    scans = options.pick(5, 2) * SCAN_IN_VIEW
    views = ("Servers tab with graphs", "h", period), ("Machine tab", "2", scans)
    yield from _cost(options, USUAL, views)
    yield from _cost(options, LARGE, [("every pane at 200x55", "", period)])
    busy = [("graphs of a server in use", "h", period)]
    yield from _cost(options, USUAL, busy, in_use=True)


def _cost(options, size, views, in_use=False):
    with scratch() as bench:
        supervisor = bench.serve(server_names())
        peers = _monitors(bench, size) if options.peers else {}
        app = attach(bench, size).leave_running()
        ours = parts(app, supervisor)
        wait = partial(_keep_calling, _client(bench)) if in_use else time.sleep
        for view, key, seconds in views:
            app.type(key)
            time.sleep(SETTLE)
            shares = usage.shares_of_a_core(ours | peers, seconds, wait)
            total = sum(shares[part] for part in ours)
            measure = f"the app and its supervisor, {SERVERS} servers, {view}"
            if peers:
                yield ratio_row(measure, total, shares["htop"], "% of a core", "htop", at_most=1)
            split = ", ".join(f"{part} {number(shares[part])}%" for part in ours)
            yield Row(f"{measure}, by part", "none", split, None)
            theirs = {name: shares[name] for name in peers}
            yield Comparison("monitors", f"% of a core, {view}", {"mcptop": total} | theirs)
        sizes = {name: total_pss({name: pids}) for name, pids in peers.items()}
        yield Comparison("monitors", f"PSS, MiB, {view}", {"mcptop": total_pss(ours)} | sizes)


def _client(bench):
    return StdioClient(bench, [MCPTOP, "connect", FIRST_SERVER]).open()


def _keep_calling(client, seconds):
    for _ in range(round(seconds / CALL_EVERY)):
        client.call()
        time.sleep(CALL_EVERY)


def _monitors(bench, size):
    groups = {}
    for name, flags, drawn in (
        ("htop", ("--delay", f"{REFRESH * 10:.0f}"), "Command"),
        ("glances", ("--time", str(REFRESH), *OFFLINE), "TASKS"),
    ):
        terminal = (
            Terminal(bench, [installs.program(name), *flags], size).wait_for(drawn).leave_running()
        )
        groups[name] = partial(list, [terminal.process.pid])
    return groups


def first_frame(options):
    with scratch() as bench:
        bench.serve(server_names())
        attaching = [MCPTOP, "attach", "--socket", str(bench.folder / "state" / "control.sock")]
        actions = {
            "bare": partial(_time_to_draw, BARE, "first-frame"),
            "`mcptop attach`": partial(_time_to_draw, attaching, FIRST_SERVER),
            "`mcptop attach` at 200x55": partial(_time_to_draw, attaching, FIRST_SERVER, LARGE),
            "`mcptop`, starting its supervisor": partial(_time_to_draw, [MCPTOP], FIRST_SERVER),
        }
        interleave(actions, 1)
        times = medians(actions, options.pick(7, 3))
    bare = times.pop("bare")
    for name, ms in times.items():
        measure = f"first frame with data, {name}"
        yield ratio_row(measure, ms, bare, "ms", "a bare Textual app", at_most=1.5)


def _time_to_draw(argv, text, size=USUAL):
    with scratch() as bench:
        bench.configure([FIRST_SERVER])
        began = time.perf_counter()
        Terminal(bench, argv, size).wait_for(text)
        return 1000 * (time.perf_counter() - began)
