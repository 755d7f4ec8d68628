"""Prints the output of `doctor` and `reap`.

A copy is one running process tree of a server that a host runs without mcptop. The output of
`doctor` has no command lines, so it is safe to paste.
"""

import os
import platform
import shutil
import sys
import textwrap
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from mcptop import __version__
from mcptop.census import findings
from mcptop.census.reaper import Target
from mcptop.cli.columns import aligned, clipped
from mcptop.cli.machine import doctor_costs
from mcptop.cli.machine.doctor_sessions import host_trees, leftover_table
from mcptop.control import costs
from mcptop.control.machine import (
    Copy,
    Finding,
    Host,
    HostServer,
    Leftover,
    Machine,
    surely_reclaimable,
)
from mcptop.control.status import Status
from mcptop.process.system import backend
from mcptop.units import count, format_bytes, format_duration

MAX_WIDTH, PASTED_WIDTH = 100, 80
MAX_ROWS = 8
MAX_PIDS = 12
KIND_WIDTH = 13
HOW_TO_END = "A leftover may be wanted. `mcptop reap PID --yes` ends one."
YOUNG = 10.0
"""A copy that is younger than this many seconds may be in a crash loop that one scan cannot see."""


def scope(under: int | None) -> str:
    """Returns the words to append to a sentence if only one process's descendants were scanned."""
    return "" if under is None else f" under process {under}"


def show(machine: Machine, *, verbose: bool = False, status: Status | None = None) -> None:
    """Prints the report of `doctor`.

    `status` has the servers that mcptop runs, which `machine` leaves out.
    """
    max_rows = None if verbose else MAX_ROWS
    headlines = (costs.headline(machine), costs.sessions_headline(machine))
    summary = [_bold(_wrapped(f"{headline}.", 0)) for headline in headlines if headline]
    if supervised := doctor_costs.supervised(machine, status):
        summary.append(_wrapped(supervised, 0))
    summary += ["!" + _wrapped(note, 2)[1:] for note in machine.notes]
    verdict = [_wrapped(sentence, 0) for sentence in costs.advice(machine)]
    verdict.append(_bold(_verdict(machine)))
    if trouble := doctor_costs.supervised_trouble(status):
        verdict.append(_bold(_wrapped(trouble, 0)))
    if not machine.findings and any(_is_young(c, machine) for c in costs.copies_of(machine.hosts)):
        watch = "a second run" if sys.platform == "win32" else "`mcptop`"
        verdict.append(f"A server has only just started. If it keeps restarting, {watch} shows it.")
    blocks = [summary, doctor_costs.by_server(machine, max_rows)]
    blocks.append(host_trees(machine, max_rows, _width()))
    leftovers = leftover_table(machine.leftovers, machine.time, whole=verbose)
    if leftovers:
        leftovers.append(_wrapped(HOW_TO_END, 0))
    blocks += [leftovers, verdict]
    blocks += _findings(machine.findings)
    if verbose:
        blocks += [[*_host(host, machine.time)] for host in machine.hosts]
    seen = f"{count(machine.scanned, 'process')} of yours{scope(machine.under)}"
    source = _wrapped(f"mcptop {__version__} on {_system()}: {seen}", 0)
    if machine.findings or verbose:
        blocks.append([source])
    else:
        verdict.append(source)
    print(*("\n".join(block) for block in blocks if block), sep="\n\n")


def show_targets(targets: Sequence[Target]) -> None:
    """Prints the table of the copies that `reap` would end."""
    now = time.time()
    rows = [("PID", "VERDICT", "SERVER", "HOST", "AGE", "SIZE", "COMMAND")]
    rows += [
        (
            str(target.copy.pid),
            _verdict_of(target.copy),
            target.server,
            findings.label(target.host),
            _age(target.copy, now),
            findings.describe_size([target.copy]),
            target.copy.processes[0].command,
        )
        for target in targets
    ]
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else 200
    for line in aligned(rows, left=range(7)):
        print(clipped(line, width))
    print()


def show_left_alone(leftovers: Sequence[Leftover]) -> None:
    """Prints the leftovers that `reap` has not touched, and how to end them."""
    if leftovers:
        print(f"\n{costs.leftovers_in_brief(leftovers)}, left alone:")
        print(*leftover_table(leftovers, time.time(), whole=False), HOW_TO_END, sep="\n")


def _verdict(machine: Machine) -> str:
    if machine.findings:
        size = surely_reclaimable(costs.copies_of(machine.hosts))
        freed = f", {format_bytes(size)} to reclaim" if size else ""
        doubtful = sum(finding.doubtful for finding in machine.findings)
        doubts = f" ({doubtful:,} doubtful)" if doubtful else ""
        return f"{count(len(machine.findings), 'finding')}{doubts}{freed}"
    if machine.notes:
        return "No findings in what could be seen."
    if any(host.servers for host in machine.hosts):
        return "No findings."
    return "No findings, and no stdio MCP server outside mcptop."


def _system() -> str:
    # On Windows, `platform` would start a slow query of WMI.
    if sys.platform == "win32":
        return "Windows"
    return platform.system() + (" (portable)" if backend.is_portable() else "")


def _is_young(copy: Copy, machine: Machine) -> bool:
    return machine.time - (copy.started or 0) < YOUNG


def _findings(found: Sequence[Finding]) -> Iterator[list[str]]:
    """Yields a block of lines for each finding.

    Neighbours with the same advice print it once.
    """
    for advice, group in groupby(found, key=lambda finding: finding.advice):
        blocks = [[*_finding(finding)] for finding in group]
        if len(blocks) == 1:
            blocks[0].append(_wrapped(advice))
        else:
            blocks.append([_wrapped(f"For each of these {len(blocks):,}: {advice}")])
        yield from blocks


def _finding(finding: Finding) -> Iterator[str]:
    kind = finding.kind.value + ("?" if finding.doubtful else "")
    yield _bold(kind) + _wrapped(finding.summary)[len(kind) :]
    more = len(finding.pids) - MAX_PIDS
    pids = " ".join(map(str, finding.pids[:MAX_PIDS])) + (f" and {more:,} more" if more > 0 else "")
    yield _wrapped(f"{'pid' if len(finding.pids) == 1 else 'pids'} {pids}")


def _host(host: Host, now: float) -> Iterator[str]:
    """Yields the lines of --verbose for one host: its servers, with the evidence for each."""
    name = _bold(findings.label(host))
    yield name if host.pid is None else f"{name}  {findings.describe_fds(host.fds)}"
    if not host.servers:
        yield "  no server outside mcptop"
    lines = aligned([_server(server, now) for server in host.servers], left=range(5))
    for server, line in zip(host.servers, lines, strict=True):
        yield f"  {line}"
        evidence = dict.fromkeys(each for copy in server.generations for each in copy.evidence)
        if evidence:
            yield _wrapped(f"evidence: {'; '.join(evidence)}", indent=4)
        for copy in server.generations:
            if copy.doubt:
                yield _wrapped(f"{copy.pid} is doubtful: {copy.doubt}", indent=4)


def _server(server: HostServer, now: float) -> tuple[str, ...]:
    copies = server.generations
    if not copies:
        return server.name, "ended", "", "", ""
    verdicts = Counter(map(_verdict_of, copies))
    processes = [process for copy in copies for process in copy.processes]
    memory = costs.footprint(copies)
    return (
        server.name,
        ", ".join(f"{number:,} {verdict}" for verdict, number in sorted(verdicts.items())),
        count(len(processes), "process"),
        format_bytes(memory) if memory else "memory unknown",
        f"{'up' if len(copies) == 1 else 'oldest'} {_age(copies[0], now)}",
    )


def _verdict_of(copy: Copy) -> str:
    return f"doubtful {copy.verdict}" if copy.doubt else copy.verdict.value


def _age(copy: Copy, now: float) -> str:
    return "unknown" if copy.started is None else format_duration(now - copy.started)


def _width() -> int:
    return max(min(shutil.get_terminal_size((PASTED_WIDTH, 24)).columns, MAX_WIDTH), 40)


def _wrapped(text: str, indent: int = KIND_WIDTH) -> str:
    # Spaces in backticks are hidden from the wrapping, so that a command can be copied whole.
    parts = text.split("`")
    parts[1::2] = [part.replace(" ", "\0") for part in parts[1::2]]
    return textwrap.fill(
        "`".join(parts),
        _width(),
        initial_indent=" " * indent,
        subsequent_indent=" " * indent,
        break_on_hyphens=False,
        break_long_words=False,
    ).replace("\0", " ")


def _bold(text: str) -> str:
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    if sys.platform == "win32":
        # The older console prints the codes as text, and only Windows Terminal sets this.
        plain = plain or "WT_SESSION" not in os.environ
    return f"\x1b[1m{text}\x1b[0m" if sys.stdout.isatty() and not plain else text
