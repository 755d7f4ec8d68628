"""`mcptop reap PID` for a process that a tool has left running."""

from collections.abc import Sequence

from mcptop.measure.left_running import ListedJob
from mcptop.process import left_running
from mcptop.process.system.identity import pid_of

GRACE = 2.0


def reap(jobs: Sequence[ListedJob], *, confirmed: bool) -> bool:
    """Lists the jobs, and ends them if `confirmed`. Returns False if one outlasts KILL."""
    print(*(job.shown.sentence(job.server) for job in jobs), sep="\n", flush=True)
    pids = " ".join(str(job.shown.pid) for job in jobs)
    if not confirmed:
        print(f"Nothing was signalled. To end exactly these:\n  mcptop reap {pids} --yes")
        return True
    if survivors := left_running.end([job.family for job in jobs], GRACE):
        print(f"Still there after KILL: {' '.join(str(pid_of(each)) for each in survivors)}.")
    else:
        print(f"Ended {pids}, with every descendant.")
    return not survivors
