"""Picks from the end of a dead server's stderr the line that names the cause.

Runtimes and launchers print stack frames and advice after the cause, so the last line is seldom the
right one. The rules below are tried in turn, and the first that finds something decides:

1. npm's report of its own failure gives its first line of substance.
2. A named error, such as `KeyError: 'region'`, counts if only its details follow. A syntax error
   gains its file and line, and uv's error gains its deepest cause.
3. A runtime's fatal message, such as Go's `panic:`, counts whatever follows.
4. The last line counts, once any closing advice has been cut off.

A signal comes without warning, so after a death by signal only the third rule applies. A line from
well before the death, such as a banner, counts only if it looks like an error.
"""

import re
from collections.abc import Sequence
from itertools import pairwise, takewhile

MAX_LINE = 300
LOOK_BACK = 40
"""A named error is looked for in this many of the last lines that are not noise."""
ADVICE_LINES = 8
JUST_BEFORE = 3.0
"""Within this many seconds before a death, any line may explain it."""

_FRAME = re.compile(r"\s*at\s.*(\(.*\)|:\d+)\s*\{?$")
"""Matches a stack frame of JavaScript or Java."""
# This matches the other lines that are printed around the cause. Row by row, they are:
# 1. Python's stack frames, Node's version and native frames, and lines without words
# 2. npm's warnings, and the fields and closing lines of its errors
# 3. Rust's hint about backtraces, Go's goroutine header and exit status, and Java's omitted frames
# 4. a shell's report of a signal, Click's "Aborted!", and a pointer to `--help`
_NOISE = re.compile(
    r"""\s*(
        File\s" | Traceback\s\( | Node\.js\sv\d | \d+:\s0x[0-9a-f]+ | [\W_]*$
      | npm\s(warn|notice|(error|ERR!)(\s*$|\s+/|\s(A\scomplete\slog|Log\sfiles|You\scan\srerun
            |(command|path|code|syscall|errno|signal)\s)))
      | note:\srun\swith | goroutine\s\d | exit\sstatus\s\d | \.\.\.\s\d+\smore
      | (Killed|Terminated|Aborted!?)$ | (Run|See|Try|For\smore\sinformation,\stry)\s.*--help
    )""",
    re.VERBOSE,
)
_NAMED_ERROR = re.compile(r"[\s|│]*[\w.$]*(Error|Exception)\b[^:]{0,40}:")
"""Matches a line such as `ValueError:`, even inside the frame of a traceback."""
_HEADLINE = re.compile(r"error: |\s*× ")
_CAUSE = re.compile(r"\s+([├╰]─▶|Caused by:|cause:)\s*")
"""uv prints a headline, and below it a chain of causes, each of which may be wrapped."""
_FATAL = re.compile(
    r"panic: |fatal (runtime )?error: |FATAL ERROR: |Fatal Python error: |terminate called "
    r"|memory allocation of \d+ bytes failed|(free|malloc|realloc)\(\): |double free "
    r"|.*\bAssertion\b.*\bfailed"
)
_NPM_ERROR = re.compile(r"npm (error|ERR!) ")
_NPM_SCRIPT_FAILED = re.compile(r"npm (error|ERR!) command failed")
_HINT = re.compile(r"\s*(hint|help): ")
_ADVICE = re.compile(r"(Pick|Choose|Consider|Try|Please|Run|See|Use|Did you mean|[Uu]sage)\b")
_FAILURE = re.compile(
    r"\b(error|fail\w*|no|not|cannot|unable|unset|unknown|missing|invalid|denied)\b", re.IGNORECASE
)
_ALARM = re.compile(
    r"(?i:error|exception|\b(fatal|critical|fail|cannot|can't|could ?n[o']t|unable|denied|refused"
    r"|missing|invalid|not (found|set)|no such|timed out|out of memory))|ERR!|\bECONN"
)
_ROUTINE = re.compile(r"\b(INFO|DEBUG)\b")
_SYNTAX_ERROR = re.compile(r"[\s|│]*(Syntax|Indentation|Tab)Error:")
_PLACE = re.compile(r'[\s|│]*File "(.+)", line (\d+)|(?:file://)?(/.+):(\d+)$')
"""Python and Node print the place of a syntax error in one of these forms, just above it."""
_FRAME_CHARACTERS = " |│×"
"""Python draws bars to the left of an exception group, and Rich around a traceback."""
_DETAIL_PREFIXES = (" ", "\t", "- ", "Require stack")
"""An error's details are indented, or are Node's require stack."""


def last_meaningful_line(
    stderr: Sequence[str], *, by_signal: bool = False, recent: Sequence[str] | None = None
) -> str | None:
    """Returns the line that best explains a death, or None if no line does.

    `recent` are the lines that came just before the death. By default all did.
    """
    lines = [line[: 2 * MAX_LINE] for line in stderr]
    found = _fatal_message(lines) if by_signal else _cause(_without_hints(lines))
    if found is None:
        return None
    is_old = recent is not None and not any(found in line for line in recent)
    if is_old and not _looks_like_error(found):
        return None
    found = found.strip(_FRAME_CHARACTERS)
    return found if len(found) <= MAX_LINE else found[: MAX_LINE - 1] + "…"


def _looks_like_error(line: str) -> bool:
    if any(rule.match(line) for rule in (_NAMED_ERROR, _HEADLINE, _FATAL)):
        return True
    return bool(_ALARM.search(line)) and not _ROUTINE.search(line)


def _cause(lines: Sequence[str]) -> str | None:
    words = [line for line in lines if not _NOISE.match(line) and not _FRAME.match(line)]
    if not words:
        return None
    if _NPM_ERROR.match(words[-1]):
        report = list(takewhile(_NPM_ERROR.match, reversed(words)))
        if not any(map(_NPM_SCRIPT_FAILED.match, lines)):
            return report[-1]
        # npm repeats a failed install script's output, with its own prefix on each line.
        return _cause([_NPM_ERROR.sub("", line, count=1) for line in lines if line in report])
    return _named_error(lines) or _fatal_message(lines) or _before_advice(words)


def _named_error(lines: Sequence[str]) -> str | None:
    """Returns the latest named error or headline, if nothing but its details follows."""
    has_stack, seen = False, 0
    for index in reversed(range(len(lines))):
        line = lines[index]
        if _FRAME.match(line):
            has_stack = True
        elif _NAMED_ERROR.match(line):
            return line + _place(lines[:index]) if _SYNTAX_ERROR.match(line) else line
        elif _HEADLINE.match(line):
            return _with_deepest_cause(line, lines[index + 1 :])
        elif not _NOISE.match(line):
            seen += 1
            # Above a stack, the message of its error may run over several lines.
            is_detail = has_stack or line.startswith(_DETAIL_PREFIXES)
            if not is_detail or seen >= LOOK_BACK:
                break
    return None


def _place(above: Sequence[str]) -> str:
    """Returns text such as ` (/app/main.py:12)` from the lines above a syntax error, or ""."""
    for line in reversed(above[-5:]):
        if match := _PLACE.match(line):
            return f" ({':'.join(filter(None, match.groups()))})"
    return ""


def _with_deepest_cause(headline: str, below: Sequence[str]) -> str:
    starts = [index for index, line in enumerate(below) if _CAUSE.match(line)]
    if not starts:
        return headline
    wrapped = takewhile(str.strip, below[starts[-1] :])
    cause = " ".join(_CAUSE.sub("", line).strip(_FRAME_CHARACTERS) for line in wrapped)
    return f"{headline.rstrip(':')}: {cause}"


def _fatal_message(lines: Sequence[str]) -> str | None:
    return next(filter(_FATAL.match, reversed(lines)), None)


def _without_hints(lines: Sequence[str]) -> list[str]:
    """Returns the lines without each `hint:` or `help:`, and its indented further lines."""
    rest, is_in_hint = [], False
    for line in lines:
        is_in_hint = bool(_HINT.match(line)) or (is_in_hint and line.startswith(" "))
        if not is_in_hint:
            rest.append(line)
    return rest


def _before_advice(words: Sequence[str]) -> str:
    """Returns the line that states a failure just above some closing advice, or else the last."""
    for above, line in pairwise(words[-ADVICE_LINES:]):
        if _ADVICE.match(line) and _FAILURE.search(above):
            return above
    return words[-1]
