"""Says what a scan could not see, so that seeing nothing is never taken for a clean machine."""

import sys

from mcptop.census.recognise.table import ProcessTable
from mcptop.cmdline.not_servers import is_ordinary
from mcptop.process.system.backend import system
from mcptop.units import count

MAX_PIDS = 8
if sys.platform == "win32":
    FDS, ADVICE = "handles", "If its host runs as administrator, run mcptop so too."
else:
    FDS, ADVICE = "fds", "In a sandbox, run mcptop outside it."


def notes(snapshot: ProcessTable) -> tuple[str, ...]:
    """Returns a sentence for the user if the scan may have missed servers."""
    if problem := snapshot.problem or snapshot.files.problem:
        return (problem,)
    named = (pid for pid, role in snapshot.roles.items() if role.launch.says_mcp)
    hidden = sorted(pid for pid in named if _hides_a_server(snapshot, pid))
    if not hidden:
        return ()
    pids = " ".join(map(str, hidden[:MAX_PIDS])) + (" and more" if len(hidden) > MAX_PIDS else "")
    return (
        f"The {FDS} of {count(len(hidden), 'process')} named for MCP could not be read ({pids}), "
        f"so a server may be missing here. {ADVICE}",
    )


def _hides_a_server(snapshot: ProcessTable, pid: int) -> bool:
    """True if the process could be a server, but its fds cannot be read."""
    return (
        snapshot.files.target(pid, 0) is None
        and snapshot.files.targets(pid) is None
        and pid not in snapshot.untouchable
        and not is_ordinary(snapshot.role(pid).launch)
        # A process that is exiting has neither fds nor arguments.
        and any(system.arguments(pid))
    )
