"""Lists the jobs that tools have left running, from the wardens in the process table.

A job is something that a tool has launched for the user, such as an editor. A warden is a small
mcptop process whose command line lists the jobs that an ended server has left.

No supervisor is needed, so `status`, `reap` and the report all give the same answer.
"""

import os
from collections.abc import Iterable

from msgspec import Struct

from mcptop.control.status import LeftRunning
from mcptop.home import state_folder
from mcptop.measure.meter import MAX_COMMAND
from mcptop.process.containment.family import Family
from mcptop.process.containment.wardens import Assignment, Wardens
from mcptop.process.system.backend import system
from mcptop.process.system.identity import is_alive, pid_of
from mcptop.redaction import Mask, plain_text, redact_argv, secret_values


class ListedJob(Struct, frozen=True):
    """Describes one thing that a tool has launched. `family` finds all of its processes."""

    server: str
    shown: LeftRunning
    family: Family


def present_jobs() -> list[ListedJob]:
    """Returns the living jobs of this state folder's servers."""
    return jobs_of(Wardens().all(), state_folder())


def jobs_of(
    assignments: Iterable[Assignment], home: str, secrets: Iterable[str] = ()
) -> list[ListedJob]:
    """Returns the living jobs of the servers of one state folder, oldest generation first."""
    jobs: dict[str, ListedJob] = {}
    # While a warden hands over to a newer one, both list the same job.
    for assignment in assignments:
        if assignment.left is None or assignment.left.home != home:
            continue
        for launched in assignment.left.launched:
            if root := next(filter(is_alive, launched.roots), None):
                shown = LeftRunning(
                    pid=pid_of(root),
                    tool=plain_text(launched.tool) or None,
                    command=_command(pid_of(root), secrets),
                    generation=assignment.left.number or None,
                )
                family = launched.family(assignment.family())
                jobs[root] = ListedJob(plain_text(assignment.left.server), shown, family)
    return sorted(jobs.values(), key=lambda job: (job.shown.generation or 0, job.shown.pid))


def _command(pid: int, known: Iterable[str]) -> str:
    """Returns a job's command line with its secrets masked.

    The job has inherited its server's variables, so the secrets can be read from the job itself.
    """
    argv = [os.fsdecode(word) for word in system.arguments(pid)]
    entries = (os.fsdecode(entry).partition("=") for entry in system.environment(pid))
    secrets = (*known, *secret_values(argv, {name: value for name, _, value in entries}))
    return Mask(secrets)(" ".join(redact_argv(argv, secrets)))[:MAX_COMMAND]
