"""Finds the tracebacks of Python, Node, Java, Go and Rust in a log.

A traceback is a run of indented lines of which at least one looks like a stack frame, together with
the line that names the error. Tracebacks that form a chain of causes are joined into one.
"""

import re
from collections.abc import Iterator, Sequence

_PYTHON_FRAME = re.compile(r'[\s|]+File "|╭─+ Traceback ').match
_FRAME = re.compile(r'[\s|]+(File "|at \S|\d+: \S|\S+\.go:\d+)|\s*╭─+ Traceback ').match
"""Matches a stack frame's line in Python, in Node or Java, in Rust or in Go.

The top edge of a box drawn by Rich, as FastMCP logs it, stands for the frames inside the box.
"""
_GLUE = re.compile(
    r"\s*$|Traceback \(|During handling of|The above exception|goroutine \d|stack backtrace:"
).match
"""Matches a blank line or a heading that belongs to a traceback without being a frame."""
_OPENER = re.compile(r"^panic: | panicked at ").search
OPENER_REACH = 5
"""The line that announces a Go or Rust panic is sought this many lines above the frames."""


def tracebacks(lines: Sequence[str]) -> list[range]:
    """Returns the range of line indexes of each traceback, in order."""
    found: list[range] = []
    for run in _indented_runs(lines):
        if not any(_FRAME(lines[at]) for at in run):
            continue
        start, stop = run.start, run.stop
        if not any(_PYTHON_FRAME(lines[at]) for at in run):
            reach = range(max(start - OPENER_REACH, found[-1].stop if found else 0), start)
            start = next((at for at in reach if _OPENER(lines[at])), max(start - 1, 0))
        else:
            # Python names the error last, and gives a SyntaxError no heading.
            if start > 0 and lines[start - 1].startswith("Traceback ("):
                start -= 1
            stop = min(stop + 1, len(lines))
        if found and _continues(lines, found[-1].stop, start):
            start = found.pop().start
        found.append(range(start, stop))
    return found


def _continues(lines: Sequence[str], stop: int, start: int) -> bool:
    """True if the traceback that begins at `start` belongs to the one that ends at `stop`."""
    if start <= stop:
        # Go prints a function's name, unindented, above each indented file name.
        is_go = lines[start].endswith(")") and ".go:" in lines[min(start + 1, len(lines) - 1)]
        return start < stop or is_go or lines[start].startswith("Caused by")
    between = lines[stop:start]
    return any(map(str.strip, between)) and all(map(_GLUE, between))


def _indented_runs(lines: Sequence[str]) -> Iterator[range]:
    start = None
    for at, line in enumerate([*lines, ""]):
        if line[:1].isspace() or line.startswith(("╭", "│", "╰")):
            start = at if start is None else start
        elif start is not None:
            yield range(start, at)
            start = None
