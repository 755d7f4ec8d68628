"""Implements `mcptop doctor` and `mcptop reap`, for the servers that hosts run without mcptop.

A copy is one running process tree of such a server. It has leaked if it is an orphan, whose host
has gone, or is superseded by a newer copy under the same host. A copy that may not be a leak is
doubtful, and is ended only if the user gives its pid.
"""

import json
import sys
import time
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import msgspec

from mcptop import home
from mcptop.census import findings
from mcptop.census.census import Census
from mcptop.census.reaper import ChosenLeftover, Reaper, Target
from mcptop.census.recognise.table import NoSuchProcess
from mcptop.census.sessions import LEFT_BY_A_TOOL
from mcptop.cli.errors import BAD_USAGE, FAILED, CommandError
from mcptop.cli.left_running import show as show_left_running
from mcptop.cli.machine import doctor_report, doctor_sessions
from mcptop.control import stopped
from mcptop.control.machine import Leftover, Machine, Verdict
from mcptop.control.sessions import with_wrapped, wrapped_of
from mcptop.control.status import Status
from mcptop.control.status_now import status_at
from mcptop.measure.left_running import ListedJob, present_jobs
from mcptop.process import left_running
from mcptop.process.system.identity import pid_of
from mcptop.units import count

TERM_GRACE = 2.0
"""A process that a tool left running gets this many seconds between TERM and KILL."""


def doctor(args: Namespace) -> int:
    with _unknown_pid_as_usage_error():
        machine = Census(args.under).examine()
    machine, status = _with_supervised(machine, args)
    if args.json:
        print(json.dumps(msgspec.to_builtins(machine), indent=2))
    else:
        doctor_report.show(machine, verbose=args.verbose, status=status)
    return FAILED if machine.findings or machine.notes else 0


def _with_supervised(machine: Machine, args: Namespace) -> tuple[Machine, Status | None]:
    """Adds to the scan what `adopt` has done and what the supervisor runs. Windows has neither."""
    if sys.platform == "win32":
        return machine, None
    from mcptop.census.adoption import with_adoption

    machine = with_adoption(machine)
    if notice := stopped.notice_at(home.socket_path()):
        note = f"No supervised server answers: {notice}"
        machine = msgspec.structs.replace(machine, notes=(note, *machine.notes))
    status = status_at(home.socket_path()) if machine.sessions or not args.json else None
    sessions = with_wrapped(machine.sessions, wrapped_of(status.servers if status else ()))
    machine = msgspec.structs.replace(machine, sessions=sessions)
    return machine, status


def reap(args: Namespace) -> int:
    """Lists or ends leaked copies, and any leftover that is named by its pid."""
    reaper = Reaper(args.under)
    if not args.pids:
        code = _reap_copies(reaper, args, set())
        doctor_report.show_left_alone(
            [each for each in reaper.seen_leftovers if each.evidence != LEFT_BY_A_TOOL]
        )
        show_left_running()
        return code
    jobs = [job for job in present_jobs() if job.shown.pid in args.pids]
    code = FAILED if jobs and not _reap_jobs(jobs, confirmed=args.yes) else 0
    others = set(args.pids) - {job.shown.pid for job in jobs}
    if not others:
        return code
    with _unknown_pid_as_usage_error():
        chosen = reaper.leftovers(lambda leftover: leftover.pid in others)
    if chosen and not _reap_leftovers(reaper, chosen, args):
        code = FAILED
    others -= {process.pid for each in chosen for process in each.leftover.processes}
    return max(code, _reap_copies(reaper, args, others)) if others else code


def _reap_leftovers(reaper: Reaper, chosen: Sequence[ChosenLeftover], args: Namespace) -> bool:
    """Lists the leftovers, and ends them with --yes. Returns False if any process survives."""
    leftovers = [each.leftover for each in chosen]
    print(*doctor_sessions.leftover_table(leftovers, time.time(), whole=True), sep="\n", flush=True)
    if not args.yes:
        pids = " ".join(str(leftover.pid) for leftover in leftovers)
        under = "" if args.under is None else f" --under {args.under}"
        print(f"Nothing was signalled. To end exactly these:\n  mcptop reap {pids} --yes{under}")
        return True
    have_gone, message = reaper.end_leftovers(chosen)
    print(message)
    return have_gone


def _reap_jobs(jobs: Sequence[ListedJob], *, confirmed: bool) -> bool:
    """Lists what tools left running, and ends it if `confirmed`. Returns False if any survives."""
    print(*(job.shown.sentence(job.server) for job in jobs), sep="\n", flush=True)
    pids = " ".join(str(job.shown.pid) for job in jobs)
    if not confirmed:
        print(f"Nothing was signalled. To end exactly these:\n  mcptop reap {pids} --yes")
        return True
    if survivors := left_running.end([job.family for job in jobs], TERM_GRACE):
        print(f"Still there after KILL: {' '.join(str(pid_of(each)) for each in survivors)}.")
    else:
        print(f"Ended {pids}, with every descendant.")
    return not survivors


def _reap_copies(reaper: Reaper, args: Namespace, named: set[int]) -> int:
    """Lists the leaked copies, ends them with --yes, and returns the exit code.

    If pids are `named`, only the copies with those processes count, and doubtful ones are included.
    """
    with _unknown_pid_as_usage_error():
        # A named copy is ended even if it is busy, so there is no need to watch it first.
        wait = not (named and args.yes)
        leaked = reaper.targets((Verdict.ORPHAN, Verdict.SUPERSEDED), wait=wait)
    chosen = [target for target in leaked if not named or not named.isdisjoint(_pids([target]))]
    older = [t for t in chosen if t.copy.verdict is Verdict.SUPERSEDED and not args.superseded]
    wanted = [t for t in chosen if t.copy.verdict is Verdict.ORPHAN or args.superseded]
    targets = [target for target in wanted if named or not target.copy.doubt]
    doubtful = [target for target in wanted if target.copy.doubt]

    strangers = named - _pids(chosen)
    for note in reaper.notes:
        print(f"mcptop: {note}", file=sys.stderr)
    for pid in sorted(strangers):
        print(f"mcptop: {_why_not(pid, reaper.seen_leftovers, args.under)}", file=sys.stderr)
    code = FAILED if strangers or (named and older) or reaper.notes else 0
    if targets:
        doctor_report.show_targets(targets)
    elif not (named and older):
        seen = " among what could be seen" if reaper.notes else ""
        print(f"Nothing to reap{doctor_report.scope(args.under)}{seen}.")
    if doubtful:
        print("Doubtful:" if named else "Left alone as doubtful, unless you give its pid:")
        for target in doubtful:
            print(f"  {target.copy.pid} {target.server}: {target.copy.doubt}")
    if older:
        copies = count(len(older), "superseded copy", "superseded copies")
        print(f"Left alone: {copies}, which a host may still use. --superseded includes them.")
    if targets and not args.yes:
        size = findings.describe_size([target.copy for target in targets])
        print(f"Nothing was signalled. To end exactly these ({size}):")
        print(f"  {_command(targets, args.under)}")
    elif targets:
        sys.stdout.flush()
        outcome = reaper.end(targets, named)
        print(outcome.message)
        return FAILED if outcome.survivors else code
    return code


def _why_not(pid: int, leftovers: Sequence[Leftover], under: int | None) -> str:
    """Returns the reason why a pid that the user has named is not ended."""
    import psutil

    for leftover in leftovers:
        if any(process.pid == pid for process in leftover.processes):
            return (
                f"process {pid} is left alone: it is a part of leftover {leftover.pid}, "
                f"which `mcptop reap {leftover.pid} --yes` ends as a whole."
            )
    if pid not in psutil.pids():
        return f"there is no process {pid}."
    return (
        f"process {pid} is left alone: it belongs to no orphan, superseded copy or leftover"
        f"{doctor_report.scope(under)}. `mcptop doctor` lists those."
    )


@contextmanager
def _unknown_pid_as_usage_error() -> Iterator[None]:
    try:
        yield
    except NoSuchProcess as error:
        raise CommandError(str(error), BAD_USAGE) from None


def _pids(targets: Sequence[Target]) -> set[int]:
    return {process.pid for target in targets for process in target.copy.processes}


def _command(targets: Sequence[Target], under: int | None) -> str:
    """Returns the command line that would end exactly these copies."""
    words = ["mcptop reap", *(str(target.copy.pid) for target in targets), "--yes"]
    if any(target.copy.verdict is Verdict.SUPERSEDED for target in targets):
        words.append("--superseded")
    if under is not None:
        words.append(f"--under {under}")
    return " ".join(words)
