"""Reads the kernel's limit on one user's processes (`ulimit -u`), and how much of it is taken."""

import os
import resource
import sys
from contextlib import suppress

from mcptop.process.system.backend import system


def limit_of(pid: int) -> int | None:
    """Returns the limit that holds when this process forks, or None if it has no limit.

    macOS tells only the caller's own limit, which therefore stands in for it there.
    """
    limit = resource.getrlimit(resource.RLIMIT_NPROC)[0]
    if sys.platform == "linux":
        with suppress(OSError):
            limit = resource.prlimit(pid, resource.RLIMIT_NPROC)[0]
    return None if limit == resource.RLIM_INFINITY else limit


def taken() -> int:
    """Counts what the limit counts for this user: threads on Linux, and processes on macOS."""
    if sys.platform != "linux":
        # macOS describes no process of another user.
        return sum(system.stat(pid) is not None for pid in system.pids())
    threads, user = 0, os.getuid()
    for pid in system.pids():
        with suppress(OSError):
            folder = os.stat(f"/proc/{pid}/task")
            if folder.st_uid == user:
                # The folder has a link for each thread, and the two that every folder has.
                threads += folder.st_nlink - 2
    return threads
