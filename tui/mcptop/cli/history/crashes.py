"""Implements `mcptop crashes`, which prints each server as it was when it crashed."""

import time
from argparse import Namespace
from collections.abc import Iterator, Sequence

from mcptop.cli.history import query
from mcptop.control.crashes import CrashRecord, CrashRecords
from mcptop.control.status import Call, Outcome, Process
from mcptop.history import past
from mcptop.history.phrases import NOTHING, clock
from mcptop.history.reader import Reader
from mcptop.redaction import plain_text
from mcptop.units import count, format_bytes, format_duration, format_folder

LABEL_WIDTH = 8


def crashes(args: Namespace) -> int:
    def ask(history: Reader, _: list[str]) -> list[CrashRecord]:
        return past.crashes(history, server=args.server, since=time.time() - args.since)[0]

    records = query.read_history(args, ask)
    if args.json:
        query.print_json(CrashRecords(crashes=records))
    elif records:
        print("\n\n".join("\n".join(map(plain_text, _lines(record))) for record in records))
    else:
        of = f" of {plain_text(args.server)}" if args.server else ""
        print(f"No crash{of} is recorded in the last {format_duration(args.since)}.")
    return 0


def _lines(record: CrashRecord) -> Iterator[str]:
    lifetime = format_duration(record.time - (record.started or record.time))
    yield f"{record.server} #{record.generation} crashed on {clock(record.time)}, after {lifetime}"
    yield from _section("why", [record.reason])
    if holder := " in ".join(filter(None, (record.host, record.cwd and format_folder(record.cwd)))):
        yield from _section("client", [holder])
    if not record.detailed:
        yield "  The history has no more details of this crash."
        return
    tree = ["It crashed before it was first measured."]
    if record.measured is not None:
        age = format_duration(record.time - record.measured)
        tree = [*_tree(record.processes), f"as last measured, {age} before"]
    yield from _section("tree", tree)
    yield from _section("fds", _table([(f"{g.count:,}", g.name) for g in record.fds], left=(1,)))
    yield from _section("calls", _table(list(map(_call, record.calls)), left=(0, 1, 3)))
    yield from _section("stderr", record.stderr)


def _section(label: str, lines: Sequence[str]) -> Iterator[str]:
    for index, line in enumerate(lines):
        yield f"  {'' if index else label:{LABEL_WIDTH}}{line}".rstrip()


def _table(rows: Sequence[Sequence[str]], left: tuple[int, ...]) -> list[str]:
    # Rich is slow to import, and `--json` does not need it.
    from mcptop.cli.columns import aligned

    return aligned(rows, left)


def _tree(processes: Sequence[Process]) -> list[str]:
    depths: dict[int, int] = {}
    rows = []
    for process in processes:
        depth = depths[process.pid] = depths.get(process.ppid, -1) + 1
        size = NOTHING if process.size is None else format_bytes(process.size)
        fds = NOTHING if process.fds.open is None else count(process.fds.open, "fd")
        rows.append((str(process.pid), size, fds, "  " * depth + process.command))
    return _table(rows, left=(3,))


def _call(call: Call) -> tuple[str, ...]:
    began = time.strftime("%H:%M:%S", time.localtime(call.time))
    outcome = "unanswered" if call.outcome is Outcome.PENDING else str(call.outcome)
    return began, call.tool or call.method, format_duration(call.duration), outcome
