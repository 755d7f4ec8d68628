"""Checks whole paths through `mcptop run`, each under a supervisor in a scratch folder."""

import asyncio
import shlex
from contextlib import suppress

from mcptop.census.recognise.table import ProcessTable
from mcptop.cli.errors import CommandError
from mcptop.cli.selftest.bench import Bench, Failure, Refusal, expect, until
from mcptop.cli.selftest.sleep import find_npm_program
from mcptop.cli.setup import installation, trial
from mcptop.control import messages
from mcptop.measure.backend import current_system
from mcptop.measure.left_running import jobs_of
from mcptop.process.containment.jobs import IGNORES, nohup_signs
from mcptop.process.containment.wardens import Wardens
from mcptop.process.system.identity import is_alive, pid_of

CRASH_CODE = 3


def adopt(_bench: Bench) -> None:
    """The trial that `adopt` makes before it writes anything succeeds."""
    try:
        trial.require_working(installation.program())
    except CommandError:
        raise Failure("the trial failed, and `mcptop adopt --yes` would say how") from None


def containment(bench: Bench) -> None:
    """A server's orphans end with it, and a process beside it is left alone."""
    subject, bystander = bench.wrap("parent", bench.argv("start_orphans")), bench.start()
    members = list(map(bench.track, [subject.pid, *subject.ask("facts")["started"]]))
    table = ProcessTable(current_system(), None)
    expect(subject.pid in table.supervised, "the server's keeper is not recognised")
    subject.stdin.close()
    until(lambda: not any(map(is_alive, members)), "a process outlived its server")
    expect(bystander.ask("facts"), "the bystander has ended")


def jobs(bench: Bench) -> None:
    """What a tool starts under `nohup` outlives its server and is listed. A helper ends."""
    subject = bench.wrap("tools", bench.argv())
    job, helper = (bench.track(subject.ask(action)) for action in ("start_job", "start_helper"))
    until(lambda: IGNORES in nohup_signs(pid_of(job)), "`nohup` does not show")
    subject.stdin.close()
    until(lambda: not is_alive(helper), "the helper outlived its server")
    listed = until(lambda: jobs_of(Wardens().all(), bench.state), "the job is not listed")
    expect([each.shown.pid for each in listed] == [pid_of(job)], "the list is wrong")


def crash(bench: Bench) -> None:
    """A crash is told to the client and recorded, and the next call reaches a new process."""
    subject = bench.wrap("crasher", bench.argv())
    with suppress(Refusal):
        subject.ask("crash", CRASH_CODE)
        raise Failure("a call that crashed got no error")
    restarted = subject.ask("facts")["pid"]
    bench.track(restarted)
    expect(restarted != subject.pid, "the server was not restarted")
    request = messages.GetCrashes(server="crasher", generation=1)
    records = until(
        lambda: asyncio.run(bench.client.ask(request, messages.Crashes)).crashes,
        "the crash was not recorded",
    )
    expect(records[0].exit_code == CRASH_CODE, "the record has the wrong exit code")


def npx(bench: Bench) -> None:
    """npm makes way for an npx server, which gets the fd limit that npm would have given it."""
    argv = [find_npm_program("npx"), "--offline", "--no-update-notifier", "subject"]
    bench.write("package.json", "{}")
    bench.write("node_modules/.bin/subject", f"#!/bin/sh\nexec {shlex.join(bench.argv())}\n")
    bare, wrapped = bench.open(argv), bench.wrap("npx", argv)
    table = ProcessTable(current_system(), None)

    def has_npm(pid: int) -> bool:
        own = table.tree([bare.process.pid, wrapped.process.pid])
        return any(table.argv(p)[0].startswith("npm") for p in table.ancestors(pid) if p in own)

    expect(has_npm(bare.pid), "npm is not seen above a server that runs without mcptop")
    expect(not has_npm(wrapped.pid), "npm stayed")
    given, wanted = (subject.ask("facts")["fd_limit"] for subject in (wrapped, bare))
    # Node searches for the highest limit, and may stop just short of it.
    expect(given >= wanted, f"the fd limit is {given}, and {wanted} under npm")
