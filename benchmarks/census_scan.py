"""A census scan beside a naive psutil scan for the same fields, on a crowded machine.

    python -m benchmarks.census_scan [--processes 2000] [--runs 7] [--json]

Half of the processes are leaked servers: a third of those are orphans, and the rest are copies
under four hosts, on pipes and on socket pairs. All are `sleep` under other names, which also ends
them if the benchmark is killed. Both scans look only at this process's descendants.
"""

import argparse
import json
import os
import resource
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from unittest import mock

import psutil

from mcptop.census.census import Census
from mcptop.census.recognise import configs, table

LIFETIME = 600
HOSTS = 4
SERVERS = 10
SLEEP = shutil.which("sleep")
FIELDS = (
    "pid ppid name cmdline uids status create_time cpu_times memory_info cwd num_fds "
    "memory_full_info"
)


@contextmanager
def crowd(processes):
    """Run that many processes, and yield how many of them are servers."""
    children = []

    def sleep(name, seconds=LIFETIME, **options):
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        argv = [name, str(seconds)]
        children.append(subprocess.Popen(argv, executable=SLEEP, cwd="/", **quiet | options))

    def server(number, on_sockets):
        """Returns the host's ends."""
        if on_sockets:
            pairs = [[end.detach() for end in socket.socketpair()] for _ in range(3)]
        else:
            pairs = [os.pipe()[::-1], os.pipe(), os.pipe()]
        ours, theirs = zip(*pairs, strict=True)
        name = f"mcp-server-{number % SERVERS}"
        sleep(name, stdin=theirs[0], stdout=theirs[1], stderr=theirs[2])
        close(theirs)
        return ours

    servers = processes // 2
    per_host = servers * 2 // 3 // HOSTS
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 3 * per_host + 200), limits[1]))
    try:
        for host in range(HOSTS):
            ends = [fd for number in range(per_host) for fd in server(number, host % 2)]
            sleep("codex", pass_fds=ends)
            close(ends)
        for number in range(servers - HOSTS * per_host):
            close(server(number, number % 2))
        for number in range(processes - len(children)):
            # As on a desktop, many share a command line and many do not.
            sleep(f"/usr/libexec/service-{number % 250}")
        yield servers
    finally:
        for child in children:
            child.kill()
        for child in children:
            child.wait()
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def close(fds):
    for fd in fds:
        os.close(fd)


def naive_scan():
    """Every field that the census reports, for every process. It judges nothing.

    psutil does not list pipes, so the targets of fds come from /proc where there is one.
    """
    rows = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error, OSError):
            row = process.as_dict(FIELDS.split())
            if psutil.LINUX:
                row["limit"] = process.rlimit(psutil.RLIMIT_NOFILE)
                folder = f"/proc/{process.pid}/fd"
                row["fds"] = [os.readlink(f"{folder}/{fd}") for fd in os.listdir(folder)]
            rows.append(row)
    return rows


def first_scan():
    """With nothing remembered, as `doctor` starts."""
    table.role_of.cache_clear()
    configs.signature.cache_clear()
    return Census(os.getpid()).scan()


def cpu_seconds(action):
    """Its children's time counts too, since the portable back end runs lsof."""
    before = time.process_time() + sum(os.times()[2:4])
    action()
    return time.process_time() + sum(os.times()[2:4]) - before


def measure_at(processes, runs):
    with crowd(processes) as servers:
        watcher = Census(os.getpid())
        machine = watcher.scan()
        found = sum(len(server.generations) for host in machine.hosts for server in host.servers)
        if found != servers or len(naive_scan()) < processes:
            raise RuntimeError(f"the census found {found} of {servers} servers")
        scans = {"naive": naive_scan, "first": first_scan, "later": watcher.scan}
        rounds = [[cpu_seconds(scan) for scan in scans.values()] for _ in range(runs)]
    medians = dict(zip(scans, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    return {
        "processes": processes,
        "servers": servers,
        **{f"{name}_ms": round(seconds * 1000, 1) for name, seconds in medians.items()},
        "first_ratio": round(medians["first"] / medians["naive"], 3),
        "later_ratio": round(medians["later"] / medians["naive"], 3),
    }


def measure(processes=2000, runs=7):
    """Median CPU times of interleaved runs, at a quarter, a half and all of `processes`.

    `growth` is the first scan's time for each process at the largest size over that at the
    smallest, so 1 is linear.
    """
    with ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory())
        stack.enter_context(mock.patch.dict(os.environ, HOME=home, MCPTOP_HOME=home))
        sizes = [measure_at(processes // part, runs) for part in (4, 2, 1)]
    smallest, *_, largest = (size["first_ms"] / size["processes"] for size in sizes)
    return {"sizes": sizes, "growth": round(largest / smallest, 2)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--processes", type=int, default=2000)
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    figures = measure(args.processes, args.runs)
    if args.json:
        json.dump(figures, sys.stdout, indent=2)
        return
    print("processes  servers  naive psutil      first scan      later scan")
    for size in figures["sizes"]:
        print(
            "{processes:9}  {servers:7}  {naive_ms:9.0f} ms  {first_ms:5.0f} ms {first_ratio:.2f}x"
            "  {later_ms:5.0f} ms {later_ratio:.2f}x".format(**size)
        )
    print(f"time for each process, largest over smallest: {figures['growth']}")


if __name__ == "__main__":
    main()
