"""Puts text that came from a server, a host or a user into Markdown, where it must stay text."""

import re
from collections.abc import Iterable, Iterator, Sequence

from mcptop import home
from mcptop.measure.meter import without_home
from mcptop.redaction import masked

MAX_QUOTED = 400


def quoted(text: str) -> str:
    """Returns the text as a code span, in which nothing is a link, an image, a mention or HTML.

    Secrets are masked, the home folder becomes `~`, and a long text is cut.
    """
    text = without_home(masked(text))
    owner = home.owners_folder()
    if owner and owner != "/":
        text = re.sub(rf"(?<![\w.-]){re.escape(owner)}(?![\w.-])", "~", text)
    text = text.strip() or "?"
    if len(text) > MAX_QUOTED:
        text = text[: MAX_QUOTED - 1] + "…"
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def holder(host: str | None, cwd: str | None) -> str:
    """Returns "`codex` in `~/shop`" for a host and its folder, or as much of that as is known."""
    return " in ".join(quoted(part) for part in (host, cwd) if part)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    """Yields the lines of a Markdown table."""
    # A bar ends a cell even inside a code span, and parsers differ on a backslash before one.
    for row in (header, ["---"] * len(header), *rows):
        yield "| " + " | ".join(cell.replace("|", "¦") for cell in row) + " |"
