"""Recognises two mistakes in a config's Windows paths, on any system."""

import re

from mcptop.config.document import BACKSLASH_HINT
from mcptop.lifecycle.definition import Definition

_RUINED = re.compile(
    r"""(?: (?<![^\s"'=;/]) [A-Za-z]:                     # a drive, anywhere in a line
          | ^(?:--?[\w-]+=)? (?: \.\.? | %\w+%            # or the start of a path
                              | (?:[A-Za-z]:|\.\.?|%\w+%)? \\ [^\b\f\n\r\t]+ ))
        (?: [\b\f] | [\n\r\t][\w.-] )                     # an escape, but no indented line
    """,
    re.VERBOSE,
)
_PERCENT_VARIABLE = re.compile(r"%([A-Za-z_][\w()]*)%")


def is_ruined(text: str) -> bool:
    """True if the text holds a Windows path in which a single backslash was read as an escape."""
    return not text.isprintable() and _RUINED.search(text) is not None


def backslash_warning(definition: Definition) -> str | None:
    """Returns a warning that names the first key with a ruined path, or None."""
    values = [("command", definition.command), ("cwd", definition.cwd or "")]
    values += [("args", arg) for arg in definition.args]
    values += [(f"env.{name}", value) for name, value in definition.env.items()]
    for key, value in values:
        if is_ruined(value):
            return f'a path in "{key}" holds a control character, such as \\t. {BACKSLASH_HINT}'
    return None


def with_variable_hint(fault: str) -> str:
    """Returns the fault of a command or a cwd, with advice if it quotes a `%NAME%`."""
    if found := _PERCENT_VARIABLE.search(fault):
        advice = f"Write its value, or ${{{found[1]}}} if the client expands that."
        return f"{fault} {found[0]} is not expanded. {advice}"
    return fault
