"""Measures the memory of one working day: without mcptop, with it, and with each rival.

Four scripted Claude Code hosts run in three folders: two in a repository, one in its worktree and
one elsewhere. One scripted Codex host has three threads. Six published servers are in the user's
configs, and two more are in the repository's tracked `.mcp.json`, which makes 48 copies. Two fifths
of the copies, spread evenly over the servers, are called once and then left idle. Some of those
calls open a browser.

The mcptop arm is set up by `mcptop adopt --yes` alone, and runs on its defaults. A rival gets all
eight servers in its own config, runs one copy of each for every client, and is sent the same calls.

Two more arms have one host that calls each of eight npx servers, bare and through `mcptop run`.
They rest as long as the others, because Node gives memory back for a while after it falls idle.

The arms run side by side, each in a scratch home, and each is weighed two minutes after its own
last call. An arm's figure is the summed PSS that its processes would have alone on the machine (see
`usage.pss_alone`). mcptop's own processes and a rival's are counted, and the hosts are not.
Browsers are weighed apart, and are in no ratio.
"""

import time
from contextlib import ExitStack
from functools import partial

from benchmarks import day_arms, real_servers
from benchmarks.bench import scratch
from benchmarks.report import Comparison, share_row

IDLE, QUICK_IDLE = 120, 5
REST_AFTER_SLEEP = 3
"""The supervisor gives its own freed memory back within this many seconds."""


def day(options):
    kinds = {"bare": day_arms.Hosts, "mcptop": day_arms.AdoptedHosts}
    kinds |= day_arms.RIVALS if options.peers else {}
    kinds |= {
        "npx": day_arms.NpxHost,
        "wrapped npx": partial(day_arms.NpxHost, wrap=real_servers.wrapped),
    }
    idle = options.pick(IDLE, QUICK_IDLE)
    with ExitStack() as stack:
        stack.enter_context(real_servers.remote_server())
        arms = {name: kind(stack.enter_context(scratch())) for name, kind in kinds.items()}
        arms["mcptop"].check_tools(arms["bare"])
        due = {}
        for name, arm in arms.items():
            arm.work()
            due[name] = time.monotonic() + idle
        weights = {}
        for name, arm in arms.items():
            time.sleep(max(due[name] - time.monotonic(), 0))
            weights[name] = day_arms.weigh(arm.bench)
        arms["mcptop"].sleep()
        time.sleep(REST_AFTER_SLEEP)
        slept = day_arms.weigh(arms["mcptop"].bench)
        arms["mcptop"].check_clients_are_told()

    bare = weights["bare"].pss
    yield share_row(f"The day's memory {idle} s after work", weights["mcptop"].pss, bare, 45)
    yield share_row("The same after `mcptop sleep`", slept.pss, bare, 3)
    ours, theirs = weights.pop("wrapped npx"), weights.pop("npx")
    yield share_row("Eight npx servers, all called", ours.pss, theirs.pss, 70)
    for measure, field in (("MiB", "pss"), ("Browsers, MiB", "browsers")):
        figures = {name: getattr(weight, field) for name, weight in weights.items()}
        yield Comparison("the day", measure, figures)
