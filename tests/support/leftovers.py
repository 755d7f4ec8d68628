"""Finding and ending the processes, and listing the fds, that a test has left."""

import ctypes
import os
import stat
import sys
import time
from contextlib import suppress

import psutil

from tests.support.signals import is_in_sandbox

PR_SET_CHILD_SUBREAPER = 36
GONE = (psutil.NoSuchProcess, FileNotFoundError)
"""psutil raises the second if a process has gone and its pid is given out again at that moment."""


def become_subreaper():
    """Keep whatever escapes from its parent among this process's descendants."""
    if sys.platform == "linux":
        assert ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0


def descendants(state_folder):
    """Live descendants. Without a subreaper, escapees are known by their `MCPTOP_HOME`."""
    found = set(psutil.Process().children(recursive=True))
    if sys.platform != "linux":
        found.update(p for p in psutil.process_iter() if is_in_sandbox(p, state_folder))
    return sorted((p for p in found if p.pid != os.getpid() and is_live(p)), key=lambda p: p.pid)


def is_live(process):
    """Whether a pid or a psutil process still runs. A zombie does not."""
    try:
        if isinstance(process, int):
            process = psutil.Process(process)
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except GONE:
        return False


def reap_zombies():
    for child in psutil.Process().children():
        with suppress(ChildProcessError):
            os.waitpid(child.pid, os.WNOHANG)


def kill_all(find):
    """KILL what `find()` returns until it returns nothing, since some fork as they die."""
    deadline = time.monotonic() + 10
    while (processes := find()) and time.monotonic() < deadline:
        for process in processes:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.01)


def describe(process):
    try:
        return f"process {process.pid}: {' '.join(process.cmdline())[:300]}"
    except psutil.Error:
        return f"process {process.pid}"


def open_fds():
    """This process's fds, each as its number, type and inode."""
    fds = set()
    for name in os.listdir("/dev/fd"):
        with suppress(OSError):  # The listing's own fd has closed by now.
            status = os.fstat(int(name))
            fds.add((int(name), stat.filemode(status.st_mode)[0], status.st_ino))
    return fds


def describe_fd(fd):
    number, kind, _ = fd
    with suppress(OSError):
        kind = os.readlink(f"/proc/self/fd/{number}")
    return f"fd {number}: {kind}"
