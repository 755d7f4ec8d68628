"""How a command fails: a message for the user and an exit code."""

FAILED = 1
BAD_USAGE = 2
NO_SUPERVISOR = 3


class CommandError(Exception):
    """The message says what happened, to what, and what to do."""

    def __init__(self, message: str, exit_code: int = FAILED) -> None:
        super().__init__(message)
        self.exit_code = exit_code
