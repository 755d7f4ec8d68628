"""Adopts the user's servers from the app, by running the command `mcptop adopt`.

The app shows the command's own diff and asks first, so the two can never differ in what they do.
"""

import asyncio
import sys
from asyncio.subprocess import DEVNULL, PIPE

from mcptop.redaction import plain_text
from mcptop.ui.commands import NothingToDo, Question
from mcptop.ui.draw.frame import MARGINS
from mcptop.ui.draw.line import Span, Style, flow
from mcptop.ui.widgets.dialog import WIDTH

DIFF_STYLES = {"+": Style.GOOD, "-": Style.BAD}


async def run_adopt(*flags: str) -> list[str]:
    """Returns the lines that `mcptop adopt` prints. Raises NothingToDo if the command fails."""
    argv = [sys.executable, "-P", "-m", "mcptop", "adopt", *flags]
    try:
        child = await asyncio.create_subprocess_exec(*argv, stdin=DEVNULL, stdout=PIPE, stderr=PIPE)
    except OSError as error:
        raise NothingToDo(f"`mcptop adopt` cannot start: {error}") from None
    output, errors = await child.communicate()
    text = (errors + output if child.returncode else output).decode(errors="replace")
    lines = list(map(plain_text, text.strip().splitlines()))
    if child.returncode:
        raise NothingToDo(" ".join(lines))
    return lines


def question(diff: list[str]) -> Question:
    """Returns the question about `diff`. Raises NothingToDo if the diff changes no line."""
    if not any(line.lstrip().startswith(tuple(DIFF_STYLES)) for line in diff):
        raise NothingToDo(" ".join(diff))
    spans = (Span(line, DIFF_STYLES.get(line.lstrip()[:1], Style.PLAIN)) for line in diff)
    return Question(
        title="Adopt your clients' servers?",
        verb="write these changes",
        notes=("Each file is backed up first, and `mcptop restore` undoes this.",),
        items=[line for span in spans for line in flow([span], WIDTH - MARGINS, 4)],
    )


async def write(diff: list[str]) -> str:
    """Makes the changes that `diff` showed, and returns the command's last paragraph."""
    if await run_adopt() != diff:
        raise NothingToDo("Nothing was written, because a config has changed. Press A again.")
    return "\n".join(await run_adopt("--yes")).rpartition("\n\n")[2].replace("\n", " ")
