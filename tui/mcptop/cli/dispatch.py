"""Runs the command that was asked for, and turns every failure into a message and an exit code."""

import importlib
import io
import os
import signal
import sys
from contextlib import suppress

from mcptop.cli import parser
from mcptop.cli.errors import AFTER_ADOPT, BAD_USAGE, FAILED, NO_SUPERVISOR, CommandError


def main(arguments: list[str]) -> int:
    """Runs the command in `arguments` and returns its exit code."""
    # On Windows, the escapes that stderr writes by default would read as folders in a path.
    for stream in (sys.stdout, sys.stderr) if sys.platform == "win32" else (sys.stdout,):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    socket = None
    try:
        try:
            args = parser.parse(arguments)
            socket = getattr(args, "socket", None)
            module, function = args.handler.rsplit(".", 1)
            code: int = getattr(importlib.import_module(f"mcptop.cli.{module}"), function)(args)
        finally:
            # Flushing here lets a failed write be reported below, not by the exiting interpreter.
            if sys.stdout is not None:
                sys.stdout.flush()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        _abandon_stdout()
        if sys.platform == "win32":
            return FAILED
        return 128 + signal.SIGPIPE
    except Exception as error:
        if os.environ.get("MCPTOP_DEBUG"):
            raise
        failure = _explain(error, socket)
        _abandon_stdout()
        with suppress(OSError):
            _print_failure(failure)
        return failure.exit_code
    return code


def _print_failure(failure: CommandError) -> None:
    """Prints the error with its control characters escaped, since it may hold any path."""
    from mcptop.redaction import visible

    print(*map(visible, f"mcptop: {failure}".split("\n")), sep="\n", file=sys.stderr)


def _explain(error: Exception, socket: str | None) -> CommandError:
    """Returns the message and the exit code for an exception. Any unexpected one is a bug."""
    if isinstance(error, CommandError):
        return error

    from mcptop.config.model import ConfigError
    from mcptop.control.client import NoSupervisor, RefusedError
    from mcptop.control.messages import Refusal
    from mcptop.redaction import redact_text

    match error:
        case ConfigError():
            return CommandError(str(error), BAD_USAGE)
        case NoSupervisor():
            advice = _advice(error, socket)
            return CommandError(f"{str(error).rstrip('.')}.{advice}", NO_SUPERVISOR)
        case RefusedError():
            usage = error.code in (Refusal.UNKNOWN, Refusal.CONFIG)
            return CommandError(str(error), BAD_USAGE if usage else FAILED)
        case OSError(strerror=str(reason)):
            return CommandError(f"{error.filename}: {reason}" if error.filename else reason)
    return CommandError(
        f"internal error: {type(error).__name__}: {redact_text(str(error))}\n"
        "Please report it. MCPTOP_DEBUG=1 shows where it happened."
    )


def _advice(error: Exception, socket: str | None) -> str:
    """Returns advice on a socket that could not be connected to, or "" if there is none."""
    from mcptop import home
    from mcptop.config.adopt.save import adoption_times

    # Any other socket may lead to another machine, of which this one's files say nothing.
    is_adopted = socket == home.socket_path() and bool(adoption_times())
    match error.__cause__:
        case FileNotFoundError() | ConnectionRefusedError() if is_adopted:
            return (
                " No client has an adopted server open, and the first that does starts one by"
                f" itself. {AFTER_ADOPT} `mcptop report` tells of earlier servers."
            )
        case FileNotFoundError() | ConnectionRefusedError():
            return (
                " Start one with `mcptop serve`, or open the app with `mcptop`. An adopted server's"
                " client starts one by itself, and `mcptop report` tells of earlier ones."
            )
        case ConnectionError():
            return ""
        case OSError() as cause:
            return f" {cause.strerror or cause}: check --socket and MCPTOP_HOME."
    return ""


def _abandon_stdout() -> None:
    """Points stdout at /dev/null if it cannot be flushed.

    Otherwise the interpreter would try again as it exits, and print an error of its own.
    """
    try:
        if sys.stdout is not None:
            sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
