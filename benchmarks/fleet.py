"""Five hosts in one project with eight published servers each, before and after `mcptop adopt`.

The servers are started by npx and uvx, offline. The hosts are scripted, open one after another, and
must all be given the tools that they get without mcptop. No browser is opened.

Memory is the PSS of all that the hosts have started, with mcptop's supervisor, shims and keepers,
after a rest. The hosts are left out, but share the interpreter's pages with mcptop. Each figure is
set against the bare fleet with nothing called.

The main figure is with no config and a new state folder: every opening starts its server, and the
fleet is weighed once all sleep, or else just before 90 s have passed since the last opening. Calls
are made once the fleet sleeps. With `lazy = true`, one earlier host has filled the catalog, and its
supervisor has gone. The rivals at their leanest are weighed once none of their servers runs.

The times are of server-memory with `lazy = true`, as medians of interleaved rounds. A server's own
start runs from launching it directly to its lists. What the first call adds is the median of the
rounds' differences.
"""

from benchmarks import fleet_figures, fleet_rivals
from benchmarks.report import Comparison, Row, number, ratio_row, speed_up_row

SPEED_UP = 20
ADDED_MS = 100


def fleet(options):
    figures = fleet_figures.measure(options)
    yield from rows(figures)
    if options.peers:
        yield from rival_rows(figures)


def rival_rows(figures):
    ours = figures["idle"]["pss"]
    for setting, words in (("default", "by default"), ("lean", "at its leanest")):
        sizes = {name: figures[name, setting]["pss"] for name in fleet_rivals.OPENERS}
        best = min(sizes, key=sizes.get)
        measure, baseline = "fleet PSS, nothing called", f"the best rival {words}, {best}"
        yield ratio_row(measure, ours, sizes[best], "MiB", baseline, at_most=0.2)
        yield Comparison("fleet, nothing called", f"PSS {words}, MiB", {"mcptop": ours} | sizes)


def rows(figures):
    bare, times = figures["bare"], figures["times"]

    def memory(name, what, percent=None, *, serverless=False):
        pss, servers = figures[name]["pss"], figures[name]["servers"]
        share = 100 * pss / bare["pss"]
        measured = f"{number(pss)} MiB: {number(share)}%, with {servers} server processes"
        if percent is None:
            return Row(f"fleet PSS, {what}", "none", measured, None)
        target = f"at most {percent}% of the bare fleet's" + ", and no server process" * serverless
        met = share <= percent and not (serverless and servers)
        return Row(f"fleet PSS, {what}", target, measured, met)

    yield Row(
        f"fleet PSS without mcptop: 5 hosts x 8 servers, {figures['tools']} tools each",
        "none",
        f"{number(bare['pss'])} MiB in {bare['processes']} processes",
        None,
    )
    yield memory("opened", "as the last host has opened")
    yield memory("idle", "nothing called", 2, serverless=True)
    seconds, limit = figures["idle"]["seconds"], fleet_figures.SETTLE_LIMIT
    has_settled = seconds <= limit and not figures["idle"]["servers"]
    measure = "from the last opening to that figure"
    yield Row(measure, f"asleep within {limit} s", f"{seconds:.0f} s", has_settled)
    yield memory("varied", "each host calls one of four servers", 20)
    yield memory("same", "each host calls the same server", 20)
    yield memory("pooled", 'each host calls the same server, `pool = "project"`', 8)
    yield memory("lazy", "`lazy = true`, as the last host has opened", 2, serverless=True)
    measure = "launch to `tools/list` of an npx server, `lazy = true`"
    yield speed_up_row(measure, times["run"], times["direct"], "ms", "directly", SPEED_UP)
    yield Row(
        "the first call to that server, which starts it",
        f"at most its own start plus {ADDED_MS} ms",
        f"{number(times['call'])} against {number(times['direct'])} ms: {times['added']:+.0f} ms",
        times["deferred"] and times["added"] <= ADDED_MS,
    )
