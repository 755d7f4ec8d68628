"""The CPU time and memory of other processes, from the kernel's own accounts. Linux only."""

import time
from contextlib import suppress
from pathlib import Path

import psutil

MIB = 2**20
CPUCLOCK_SCHED = 2


def pss(pid):
    """Proportional set size in MiB: a page that n processes share counts 1/n for each."""
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("Pss:")) * 1024 / MIB


def own_cpu(pid):
    """Seconds that all its threads, ended ones too, have run, counted in nanoseconds."""
    # The id that clock_getcpuclockid(3) gives, which Python does not wrap.
    return time.clock_gettime(~pid << 3 | CPUCLOCK_SCHED)


def cpu(pids):
    """With the children that they have reaped, whose time the kernel tells only in ticks."""
    reaped = (psutil.Process(pid).cpu_times() for pid in pids)
    return sum(map(own_cpu, pids)) + sum(t.children_user + t.children_system for t in reaped)


def descendants(pid, marker=""):
    """The pids of those whose command line holds `marker`."""
    found = []
    for process in psutil.Process(pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if marker in " ".join(process.cmdline()):
                found.append(process.pid)
    return found


def keepers(pid):
    """A waiting shim has the keeper's path among its arguments too."""
    shims = descendants(pid, "mcptop-shim")
    return [each for each in descendants(pid, "mcptop/process/keeper.py") if each not in shims]


def shares_of_a_core(groups, seconds, wait=time.sleep):
    """Percent of one core for each group, a function that lists pids, over the same seconds."""

    def read():
        return {name: (cpu(pids()), time.monotonic()) for name, pids in groups.items()}

    before = read()
    wait(seconds)
    return {
        name: 100 * (used - before[name][0]) / (now - before[name][1])
        for name, (used, now) in read().items()
    }
