"""`python -m tests.soak`: prints what happened, and exits 1 on any violation."""

import argparse
import asyncio
import os
import shutil
import statistics
import sys
import time
from pathlib import Path

import msgspec

from mcptop.process.system import backend
from tests.soak.run import MAX_GROWTH, MEASURED, WARM_UP, Soak
from tests.soak.state import ROUTES
from tests.support.bystanders import PID_NAMESPACE, can_make_namespace
from tests.support.sandbox import Sandbox

FULL_MINUTES = 20
FULL_COUNTS = {
    "generations": 5000,
    "supervisor kills": 50,
    "calm generations": WARM_UP + MEASURED,
    "interrupted": 50,
    "HTTP session results": 500,
    "HTTP stateless results": 500,
    "HTTP sessions resumed": 20,
    "lists from the catalog": 100,
    "list changes": 50,
    "lists corrected": 5,
    "shared pools": 30,
    **{f"told through {route}": 20 for route in ROUTES},
    "jobs survived": 50,
    "calls in the history": 5000,
    "generations in the history": 100,
}
"""What a run of full length must reach to count."""
SHOWN_VIOLATIONS = 5

SUMMARY = """\
generations  {generations} ({crashes} crashes, {hangs} hangs, {sleeps} sleeps, {trips} trips)
supervisor   {supervisor kills} SIGKILLs, {supervisor stops} SIGTERMs, {takeovers} takeovers; \
an open circuit was looked for after one {open circuits kept} times
killed       {keeper kills} keepers, {client kills} clients; {connections} raw stdio connections
commands     {Kill} kill, {Restart} restart, {Reload} reload, {Pin} pin, {Reset} reset
requests     {requests}: {answered} answered ({errors} errors, {SDK results} SDK results), \
{excused} in transit at a SIGKILL, {abandoned} left by their client
SIGKILL      {interrupted} open requests were answered by the next supervisor
HTTP         {HTTP session results} results in sessions, {HTTP stateless results} stateless; \
a session went on under the next supervisor {HTTP sessions resumed} times; \
{HTTP cut} requests cut by a SIGKILL, {HTTP turned away} turned away unrun at a planned end
catalog      {lists} lists checked over {list changes} changes: {lists from the catalog} from the \
catalog, {lists corrected} corrected by a start
pools        {pooled calls} calls; {shared pools} generations served several connections
state        {calls on known state} calls met the generation that their client knew; told of a \
loss {told through run} times through run, {told through connect} connect, {told through a pool} \
a pool, {told through HTTP} HTTP; {calls that crossed} calls crossed such an error on their way
left running {jobs survived} jobs outlived their generation, {jobs forced} met a `kill --force`
history      {calls in the history} calls and {generations in the history} generations compared
bystanders   {bystanders} were watched for signals, and {pids reused} killed keepers' pids reused
servers ran  {calls run} calls; {masked lines} log lines were read with a secret masked
left         {processes left} processes"""


def parse():
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    full = f"from {FULL_MINUTES} up, too little of any kind fails the run too"
    parser.add_argument("--minutes", type=float, default=FULL_MINUTES, help=full)
    parser.add_argument("--seed", type=int, default=1, help="fixes the draws, but not the timing")
    parser.add_argument("--backend", choices=["linux", "portable"])
    parser.add_argument("--no-upgrade", action="store_true", help="begin on the working tree")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="save events and logs there")
    return parser.parse_args()


def describe_memory(soak):
    if not (warm := soak.warm_memory()):
        return f"not judged: that takes {WARM_UP + MEASURED} generations under one supervisor"
    tenth = max(len(warm) // 10, 1)
    first, last = (
        statistics.median(rss for _, rss in part) / 2**20 for part in (warm[:tenth], warm[-tenth:])
    )
    return (
        f"{first:.1f} -> {last:.1f} MiB resident from generation {warm[0][0]} to {warm[-1][0]}: "
        f"{soak.growth():+.0f} bytes a generation (limit {MAX_GROWTH})"
    )


def report(soak):
    counts, violations = soak.stage.counts, soak.stage.violations
    print(SUMMARY.format_map(counts))
    upgraded = f"{counts['connections upgraded']} lasting connections came through"
    print(f"upgrade      {f'skipped: {why}' if (why := soak.upgrade.skipped) else upgraded}")
    if soak.fds is not None:
        before, after = soak.fds
        generations = counts["calm generations"]
        print(f"fds          {before} -> {after} over one supervisor's {generations} generations")
    print(f"memory       {describe_memory(soak)}")
    print(f"violations   {sum(map(len, violations.values()))}")
    for guarantee, evidence in violations.items():
        print(f"  {guarantee}: {len(evidence)}")
        for line in evidence[:SHOWN_VIOLATIONS]:
            print(f"    {line}")


def keep(soak, folder):
    folder.mkdir(parents=True, exist_ok=True)
    stage, encoder = soak.stage, msgspec.json.Encoder()
    for path in (stage.folder / "trace", stage.serve_log, stage.host_log):
        shutil.copy(path, folder)
    (folder / "events.jsonl").write_bytes(encoder.encode_lines(soak.journal.events.values()))
    (folder / "memory.jsonl").write_bytes(encoder.encode_lines(soak.memory))


def main():
    arguments, began = parse(), time.monotonic()
    if os.getpid() != 1 and can_make_namespace():
        # As PID 1, in session 0, the soak is a bystander itself, and may have pids reused.
        os.execvp(PID_NAMESPACE[0], [*PID_NAMESPACE, sys.executable, *sys.orig_argv[1:]])
    # Or each of thousands of shims would compile what it imports.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    if arguments.backend:
        os.environ["MCPTOP_BACKEND"] = arguments.backend
    least = FULL_COUNTS if arguments.minutes >= FULL_MINUTES else {"supervisor kills": 1}
    with Sandbox() as sandbox:
        soak = Soak(sandbox, arguments.seed)
        if os.getpid() == 1:
            soak.stage.bystanders.include_this_process()
        if not arguments.no_upgrade:
            soak.upgrade.install_release()
        if not soak.upgrade.skipped or (arguments.no_upgrade and least is FULL_COUNTS):
            least = least | {"connections upgraded": 1}
        try:
            asyncio.run(soak.run(arguments.minutes * 60, least["supervisor kills"]))
        finally:
            if arguments.keep:
                keep(soak, arguments.keep)
        for name, goal in least.items():
            if (count := soak.stage.counts[name]) < goal:
                soak.stage.violate("the soak is long enough", f"{count} {name}, short of {goal}")
        minutes = (time.monotonic() - began) / 60
        print(f"soak         {minutes:.1f} min, seed {arguments.seed}, {backend.name()} back end")
        report(soak)
    return 1 if soak.stage.violations else 0


if __name__ == "__main__":
    sys.exit(main())
