"""Measures mcptop beside its peers and baselines, and prints the tables for the docs.

Progress goes to stderr and Markdown to stdout. A missed target is a result, not a failure: the exit
code is 1 only if something could not be measured. Each section's module says what it measures.
Other people's programs run with a scratch home, in a network namespace with nothing but loopback.
"""

import argparse
import os
import platform
import resource
import signal
import sys
import time
from pathlib import Path

import psutil

from benchmarks import (
    app,
    bystander,
    calls,
    day,
    faults,
    fleet,
    fleet_figures,
    footprint,
    growth,
    guard,
    history,
    installs,
    keys,
    launch,
    npx,
    rivals,
    sleep,
    watched,
)
from benchmarks.errors import BenchmarkError
from benchmarks.options import Options
from benchmarks.report import Row, markdown
from tests.real import namespace

GATEWAYS = ("mcp-proxy", "fastmcp")
SECTIONS = {
    "paused": (calls.paused, GATEWAYS + rivals.NAMES),
    "watched": (watched.watched, ()),
    "throughput": (calls.throughput, GATEWAYS),
    "large": (calls.large, GATEWAYS),
    "bystander": (bystander.bystander, ()),
    "launch": (launch.launch, GATEWAYS),
    "memory": (footprint.memory, GATEWAYS + rivals.NAMES),
    "fleet": (fleet.fleet, rivals.NAMES),
    "day": (day.day, rivals.NAMES),
    "npx": (npx.npx, ()),
    "sleep": (sleep.sleep, ()),
    "faults": (faults.faults, rivals.NAMES),
    "idle": (footprint.idle, ()),
    "app": (app.cost, ("htop", "glances")),
    "first-frame": (app.first_frame, ()),
    "keys": (keys.latency, ()),
    "connections": (growth.connections, ()),
    "rows": (growth.rows, ()),
    "census": (growth.census, ()),
    "guard": (guard.guard, ()),
    "history": (history.month, ()),
}
REAL_SERVERS = {
    "fleet": fleet_figures.SERVERS,
    "day": fleet_figures.SERVERS,
    "npx": npx.SERVERS,
    "sleep": sleep.SERVERS,
}
"""These sections run published servers, which have to be installed first."""
SECTION_TIMEOUT = 600


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=SECTIONS, metavar="SECTION", help=", ".join(SECTIONS)
    )
    parser.add_argument("--quick", action="store_true", help="fewer, shorter rounds: rough figures")
    parser.add_argument("--no-peers", action="store_true", help="only mcptop and the baselines")
    return parser.parse_args()


def describe_machine():
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return (
        f"{models[0] if models else platform.machine()}, {len(os.sched_getaffinity(0))} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB; Linux {platform.release()}; "
        f"Python {platform.python_version()}. Before the run: {len(psutil.pids())} processes, "
        f"{psutil.cpu_percent(0.5):.0f}% of all cores busy."
    )


def measure(name, options, results):
    """Whether the whole section could be measured."""
    began = time.monotonic()
    print(f"{name} ...", end=" ", file=sys.stderr, flush=True)
    signal.alarm(SECTION_TIMEOUT)
    try:
        section, _ = SECTIONS[name]
        results += list(section(options))
    except BenchmarkError as error:
        print(f"failed: {error}", file=sys.stderr)
        results.append(Row(name, "", "could not be measured", None))
        return False
    finally:
        signal.alarm(0)
    print(f"{time.monotonic() - began:.0f} s", file=sys.stderr)
    return True


def time_out(*_):
    raise BenchmarkError(f"it took over {SECTION_TIMEOUT} s")


def leave_the_network():
    try:
        namespace.isolate()
    except OSError as error:
        raise BenchmarkError(f"cannot make a network namespace: {error}") from None


def run(names, options):
    peers = sorted({peer for name in names for peer in SECTIONS[name][1] if options.peers})
    for program in (*peers, "mcptop"):
        installs.install(program)
    servers = sorted({server for name in names for server in REAL_SERVERS.get(name, ())})
    if servers:
        installs.install_real(servers)
    if peers or servers:
        leave_the_network()
    versions = ", ".join(map(installs.version, ("mcptop", *peers)))
    heading = f"{describe_machine()}\n{versions}.{' A quick run.' * options.quick}"
    results = []
    measured = [measure(name, options, results) for name in names]
    print(heading, markdown(results), sep="\n\n")
    return int(not all(measured))


def main():
    args = parse_arguments()
    if sys.platform != "linux":
        print("The benchmark needs Linux, for PSS and a subreaper.", file=sys.stderr)
        return 2
    signal.signal(signal.SIGALRM, time_out)
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(4096, hard), hard))
    names = [name for name in SECTIONS if name in (args.only or SECTIONS)]
    try:
        with installs.lock():
            return run(names, Options(quick=args.quick, peers=not args.no_peers))
    except BenchmarkError as error:
        print(error, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
