"""Checks how processes are read, measured and signalled."""

import os
import signal
import time

from mcptop.cli.selftest.bench import SUBJECT, Bench, expect, until
from mcptop.measure import process_limit
from mcptop.measure.backend import current_system, kernel
from mcptop.measure.evidence import thread_count
from mcptop.process.system import channels
from mcptop.process.system.backend import system
from mcptop.process.system.identity import identify, is_alive, start_of
from mcptop.process.system.signals import OwnChild, send_signal
from mcptop.process.system.snapshot import Snapshot

BURN = 0.2
ALLOCATION = 32 * 2**20


def table(bench: Bench) -> None:
    """The process table has a process's parent, user, session, folder and terminal."""
    subject, own, measured = bench.start(), os.getpid(), current_system()
    pid, stat, entry = subject.pid, system.stat(subject.pid), measured.entry(subject.pid)
    expect(pid in system.pids() and pid in measured.pids(), "a process is not listed")
    expect(pid in [each.pid for each in Snapshot().children(own)], "a child is not listed")
    expect(stat and (stat.ppid, stat.session) == (own, pid), "the parent or session is wrong")
    expect(entry and entry.ppid == system.parent(pid) == own, "the parent is wrong")
    expect(system.users(pid)[:1] == [os.geteuid()] and measured.is_own(pid), "the user is wrong")
    expect(entry and abs(entry.started - time.time()) < 60, "the start date is wrong")
    expect(measured.cwd(pid) == bench.folder, "the folder is wrong")
    expect(thread_count(pid) and process_limit.taken() > 1, "threads or processes are not counted")
    terminal = subject.ask("take_terminal").removeprefix("/dev/")
    expect(system.terminal(pid) == terminal, "the terminal is wrong")


def identity(bench: Bench) -> None:
    """A process's start time is in order, and stays through an exec, a stop and its exit."""
    before = channels.kernel.moment()
    subject = bench.start()
    pid, known = subject.pid, bench.track(subject.pid)
    is_in_order = before < (start_of(known), pid) <= channels.kernel.moment()
    expect(is_in_order, "a start time is not between the moments before and after it")
    subject.tell("execute")
    until(lambda: b"facts" in system.arguments(pid), "an exec does not show")
    expect(identify(pid) == known, "an exec changed the start time")
    send_signal(known, signal.SIGSTOP)
    until(lambda: (stat := system.stat(pid)) and stat.stopped, "a stop does not show")
    send_signal(known, signal.SIGKILL)
    until(lambda: not is_alive(known), "a zombie counts as alive")
    expect(identify(pid) == known, "a zombie has lost its start time")


def environment(bench: Bench) -> None:
    """A process's arguments and variables are read back as they were given."""
    bench.env |= {"SPACED": "a b=c", "LONG": "x" * 50_000, "my-key": ""}
    pid = bench.start("facts").pid
    words = ["-I", "-S", SUBJECT, bench.folder, "facts"]
    expect(list(map(os.fsdecode, system.arguments(pid)[1:])) == words, "the arguments are wrong")
    expect(list(current_system().argv(pid)[1:]) == words, "the measured arguments are wrong")
    given = {os.fsencode(f"{name}={value}") for name, value in bench.env.items()}
    # A framework Python adds variables such as __PYVENV_LAUNCHER__.
    found = {entry for entry in system.environment(pid) if entry and not entry.startswith(b"__")}
    expect(given <= found, f"{len(given - found)} variables are missing")
    expect(found <= given, f"{len(found - given)} strings that are no variables are listed")


def signals(bench: Bench) -> None:
    """A signal reaches the process that is named, and none that only has its pid."""
    subject, child = bench.start(), bench.start()
    known = bench.track(subject.pid)
    earlier = known.replace(f":{start_of(known)}:", f":{start_of(known) - 1}:")
    expect(not send_signal(earlier, signal.SIGCONT), "a reused pid was signalled")
    helper = subject.ask("start_helper")
    bench.track(helper)
    expect(not send_signal(OwnChild(helper), signal.SIGCONT), "a grandchild passed for a child")
    expect(send_signal(known, signal.SIGTERM), "a signal to a process was refused")
    expect(send_signal(OwnChild(child.pid, group=True), signal.SIGTERM), "a group was refused")
    for each in (subject, child):
        expect(each.process.wait() == -signal.SIGTERM, "a signal did not arrive")


def cpu(bench: Bench) -> None:
    """CPU time is read in seconds, with that of children that have ended."""
    subject = bench.start()
    used = subject.ask("burn", BURN)
    entry, counted = current_system().entry(subject.pid), kernel.counters(subject.pid)[0]
    for seconds in (counted, (entry and entry.cpu_seconds) or 0):
        expect(0.7 < seconds / used < 1.5, f"{used:.2f} s were read as {seconds:.2f} s")
    subject.ask("burn_in_child", BURN)
    gained = kernel.counters(subject.pid)[0] - counted
    expect(0.7 < gained / BURN < 3, f"a child's {BURN} s were read as {gained:.2f} s")


def memory(bench: Bench) -> None:
    """The footprint grows by what a process allocates."""
    subject, measured = bench.start(), current_system()
    before = measured.unshared_memory(subject.pid) or 0
    subject.ask("allocate", ALLOCATION)
    gained = (measured.unshared_memory(subject.pid) or 0) - before
    expect(0.7 < gained / ALLOCATION < 1.5, f"{ALLOCATION} bytes were read as {gained}")
