"""Defines how a command reports trouble: warnings, errors and exit codes."""

import sys
from collections.abc import Collection

from mcptop.units import did_you_mean

FAILED = 1
BAD_USAGE = 2
NO_SUPERVISOR = 3
AFTER_ADOPT = "Restart your clients if they were open before `adopt`."


class CommandError(Exception):
    """Ends a command. The message says what happened, to what, and what to do."""

    def __init__(self, message: str, exit_code: int = FAILED) -> None:
        super().__init__(message)
        self.exit_code = exit_code


def warn(warning: str | None) -> None:
    """Prints a warning on stderr, if there is one."""
    from mcptop.redaction import plain_text

    if warning:
        print(f"mcptop: warning: {plain_text(warning)}", file=sys.stderr)


def unknown_server(name: str, known: Collection[str]) -> CommandError:
    """Returns the error for a name of which nothing is stored, with a similar name as a hint."""
    from mcptop.redaction import plain_text

    containing = (f'Did you mean "{each}"?' for each in known if name in each)
    hint = plain_text(did_you_mean(name, known) or next(containing, ""))
    return CommandError(f'nothing is recorded of a server "{name}". {hint}'.rstrip(), BAD_USAGE)
