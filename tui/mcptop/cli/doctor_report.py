"""The text of `doctor` and `reap`. The doctor's has no command lines, so it is safe to paste."""

import os
import platform
import shutil
import sys
import textwrap
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from mcptop import __version__
from mcptop.census import findings
from mcptop.census.reaper import Target
from mcptop.control.machine import Copy, Finding, Host, HostServer, Machine
from mcptop.process import backend
from mcptop.units import count, format_bytes, format_duration

MAX_WIDTH = 100
MAX_PIDS = 12
KIND_WIDTH = 13
YOUNG = 10.0


def scope(under: int | None) -> str:
    return "" if under is None else f" under process {under}"


def show(machine: Machine) -> None:
    print(
        f"mcptop {__version__} on {platform.system()} ({backend.name()} back end): "
        f"{count(machine.scanned, 'process')} of yours{scope(machine.under)}"
    )
    for note in machine.notes:
        print(f"\n! {note}")
    print(f"\n{_bold(_headline(machine))}")
    for finding, following in zip(machine.findings, (*machine.findings[1:], None), strict=False):
        # A pile-up has one finding for each server, all with the same advice.
        print("", *_finding(finding, not following or following.advice != finding.advice), sep="\n")
    for host in machine.hosts:
        print("", *_host(host, machine.time), sep="\n")
    copies = (copy for host in machine.hosts for s in host.servers for copy in s.generations)
    if not machine.findings and any(machine.time - (c.started or 0) < YOUNG for c in copies):
        print("\nA server has only just started. If it keeps restarting, `mcptop` will show that.")


def show_targets(targets: Sequence[Target]) -> None:
    now = time.time()
    rows = [("PID", "VERDICT", "SERVER", "HOST", "AGE", "SIZE", "COMMAND")]
    rows += [
        (
            str(target.copy.pid),
            target.copy.verdict.value,
            target.server,
            findings.label(target.host),
            _age(target.copy, now),
            findings.describe_size([target.copy]),
            target.copy.processes[0].command,
        )
        for target in targets
    ]
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else 200
    for line in _aligned(rows):
        print(line if len(line) <= width else line[: width - 1] + "…")
    print()


def _headline(machine: Machine) -> str:
    if machine.findings:
        size = machine.reclaimable
        freed = f", {format_bytes(size)} to reclaim" if size else ""
        return f"{count(len(machine.findings), 'finding')}{freed}"
    if any(host.servers for host in machine.hosts):
        return "No findings."
    return "No findings, and no stdio MCP server outside mcptop."


def _finding(finding: Finding, with_advice: bool) -> Iterator[str]:
    kind = finding.kind.value
    yield _bold(kind) + _wrapped(finding.summary)[len(kind) :]
    more = len(finding.pids) - MAX_PIDS
    pids = " ".join(map(str, finding.pids[:MAX_PIDS])) + (f" and {more:,} more" if more > 0 else "")
    yield _wrapped(f"{'pid' if len(finding.pids) == 1 else 'pids'} {pids}")
    if with_advice:
        yield _wrapped(finding.advice)


def _host(host: Host, now: float) -> Iterator[str]:
    name = _bold(findings.label(host))
    yield name if host.pid is None else f"{name}  {findings.describe_fds(host.fds)}"
    if not host.servers:
        yield "  no server outside mcptop"
    lines = _aligned([_server(server, now) for server in host.servers])
    for server, line in zip(host.servers, lines, strict=True):
        yield f"  {line}"
        evidence = dict.fromkeys(each for copy in server.generations for each in copy.evidence)
        if evidence:
            yield _wrapped(f"evidence: {'; '.join(evidence)}", indent=4)


def _server(server: HostServer, now: float) -> tuple[str, ...]:
    copies = server.generations
    if not copies:
        return server.name, "ended", "", "", ""
    verdicts = Counter(copy.verdict.value for copy in copies)
    processes = [process for copy in copies for process in copy.processes]
    memory = sum(process.memory or 0 for process in processes)
    return (
        server.name,
        ", ".join(f"{number:,} {verdict}" for verdict, number in sorted(verdicts.items())),
        count(len(processes), "process"),
        f"{format_bytes(memory)} resident" if memory else "memory unknown",
        f"{'up' if len(copies) == 1 else 'oldest'} {_age(copies[0], now)}",
    )


def _age(copy: Copy, now: float) -> str:
    return "unknown" if copy.started is None else format_duration(now - copy.started)


def _aligned(rows: Sequence[Sequence[str]]) -> Iterable[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _wrapped(text: str, indent: int = KIND_WIDTH) -> str:
    # A command in backticks stays on one line, to be copied.
    parts = text.split("`")
    parts[1::2] = [part.replace(" ", "\0") for part in parts[1::2]]
    return textwrap.fill(
        "`".join(parts),
        max(min(shutil.get_terminal_size((MAX_WIDTH, 24)).columns, MAX_WIDTH), 40),
        initial_indent=" " * indent,
        subsequent_indent=" " * indent,
        break_on_hyphens=False,
        break_long_words=False,
    ).replace("\0", " ")


def _bold(text: str) -> str:
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return f"\x1b[1m{text}\x1b[0m" if sys.stdout.isatty() and not plain else text
