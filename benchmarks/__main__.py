"""Measures mcptop beside its rivals and baselines, and prints the figures of docs/benchmarks.md.

Progress goes to stderr and Markdown to stdout. A missed target is a result, not a failure: the exit
code is 1 only if a section could not be measured. Each section's module says what it measures.
Everything runs with a scratch home, in a network namespace with nothing but loopback.
"""

import argparse
import os
import platform
import resource
import signal
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks import app, calls, commands, day, faults, floods, growth, installs, npx, rivals
from benchmarks import real_servers as real
from benchmarks.errors import BenchmarkError
from benchmarks.options import Options
from benchmarks.report import markdown
from tests.real import namespace


class Section(NamedTuple):
    measure: Callable
    peers: tuple[str, ...] = ()
    servers: tuple[str, ...] = ()
    """These published servers have to be installed first."""


SECTIONS = {
    "day": Section(day.day, rivals.NAMES, real.SERVERS),
    "npx": Section(npx.npx, (), real.SERVERS),
    "calls": Section(calls.calls, (*rivals.NAMES, "mcp-proxy")),
    "floods": Section(floods.floods),
    "faults": Section(faults.faults, rivals.NAMES),
    "growth": Section(growth.growth),
    "commands": Section(commands.commands),
    "app": Section(app.app, ("htop",)),
}
SECTION_TIMEOUT = 900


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
        f"{len(os.sched_getaffinity(0))} cores of {models[0] if models else platform.machine()} "
        f"({psutil.cpu_percent(1):.0f}% busy beforehand), "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"Linux {platform.release().partition('-')[0]}, Python {platform.python_version()}"
    )


def measure_all(sections, options):
    """Returns every figure that was taken, and the names of the sections that did not finish.

    A section that fails, or Ctrl-C, loses nothing that was measured before.
    """
    results, unfinished = [], list(sections)
    for name, section in sections.items():
        began = time.monotonic()
        print(f"{name} ...", file=sys.stderr, flush=True)
        try:
            for result in section(options):
                results.append(result)
            unfinished.remove(name)
        except KeyboardInterrupt:
            break
        except BenchmarkError as error:
            print(f"{name} failed: {error}", file=sys.stderr)
        except Exception:
            traceback.print_exc()
        print(f"{name} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    return results, unfinished


def with_timeout(section):
    def limited(options):
        signal.alarm(SECTION_TIMEOUT)
        try:
            yield from section(options)
        finally:
            signal.alarm(0)

    return limited


def time_out(*_):
    raise BenchmarkError(f"it took over {SECTION_TIMEOUT} s")


def prepare(sections, options):
    """Installs what the sections run, leaves the network, and returns the programs' versions."""
    peers = sorted({peer for section in sections for peer in section.peers if options.peers})
    for program in (*peers, "mcptop"):
        installs.install(program)
    if servers := sorted({server for section in sections for server in section.servers}):
        installs.install_real(servers)
    try:
        namespace.isolate()
    except OSError as error:
        raise BenchmarkError(f"cannot make a network namespace: {error}") from None
    return ", ".join(map(installs.version, ("mcptop", *peers)))


def run(names, options):
    versions = prepare([SECTIONS[name] for name in names], options)
    machine, began = describe_machine(), time.monotonic()
    sections = {name: with_timeout(SECTIONS[name].measure) for name in names}
    results, unfinished = measure_all(sections, options)
    kind, minutes = "quick run" if options.quick else "run", (time.monotonic() - began) / 60
    print(f"This {kind} took {minutes:.1f} minutes on {machine},\nwith {versions}.\n")
    if unfinished:
        print(f"**Not measured to the end:** {', '.join(unfinished)}.\n")
    print(markdown(results))
    return int(bool(unfinished))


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
