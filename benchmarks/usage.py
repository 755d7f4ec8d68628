"""The CPU time and memory of other processes, from the kernel's own accounts. Linux only."""

import os
import resource
import time
from array import array
from contextlib import suppress
from pathlib import Path

import psutil

MIB = 2**20
CPUCLOCK_SCHED = 2
PAGE = os.sysconf("SC_PAGE_SIZE")
RESIDENT_FILE_PAGE = 1 << 63 | 1 << 61
"""These bits of an entry in /proc/PID/pagemap say that the page is present, and is a file's."""


def pss(pid, field="Pss"):
    """Proportional set size in MiB: a page that n processes share counts 1/n for each."""
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:")) / 1024


def pss_alone(pids):
    """Returns the summed PSS, in MiB, that these processes would have with no other running.

    The kernel's own PSS of a Node process falls whenever any other Node starts, since the two share
    the program's pages. Here each resident page of a file counts once, whoever else has mapped it.
    """
    anonymous, file_pages = 0, set()
    for pid in pids:
        # A process may end while it is read.
        with suppress(FileNotFoundError, ProcessLookupError, StopIteration):
            anonymous += pss(pid, "Pss_Anon")
            file_pages.update(_resident_file_pages(pid))
    return anonymous + len(file_pages) * PAGE / MIB


def _resident_file_pages(pid):
    """Yields each page of a file or of shared memory, as its device, inode and page number."""
    with open(f"/proc/{pid}/pagemap", "rb", buffering=0) as pagemap:
        for line in Path(f"/proc/{pid}/maps").read_bytes().splitlines():
            addresses, _, offset, device, inode, *_ = line.split()
            if inode == b"0":
                continue
            start, end = (int(address, 16) // PAGE for address in addresses.split(b"-"))
            entries = array("Q", os.pread(pagemap.fileno(), 8 * (end - start), 8 * start))
            for page, entry in enumerate(entries, int(offset, 16) // PAGE):
                if entry & RESIDENT_FILE_PAGE == RESIDENT_FILE_PAGE:
                    yield device, inode, page


def own_cpu(pid):
    """Seconds that all its threads, ended ones too, have run, counted in nanoseconds."""
    # The id that clock_getcpuclockid(3) gives, which Python does not wrap.
    return time.clock_gettime(~pid << 3 | CPUCLOCK_SCHED)


def cpu(pids):
    """With the children that they have reaped, whose time the kernel tells only in ticks."""
    reaped = (psutil.Process(pid).cpu_times() for pid in pids)
    return sum(map(own_cpu, pids)) + sum(t.children_user + t.children_system for t in reaped)


def cpu_of_children():
    """Returns the seconds that this process's children have run, of those that it has reaped."""
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def descendants(pid, marker=""):
    """The pids of those whose command line holds `marker`."""
    found = []
    for process in psutil.Process(pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if marker in " ".join(process.cmdline()):
                found.append(process.pid)
    return found


def shares_of_a_core(groups, seconds):
    """Percent of one core for each group, a function that lists pids, over the same seconds."""

    def read():
        return {name: (cpu(pids()), time.monotonic()) for name, pids in groups.items()}

    before = read()
    time.sleep(seconds)
    return {
        name: 100 * (used - before[name][0]) / (now - before[name][1])
        for name, (used, now) in read().items()
    }
