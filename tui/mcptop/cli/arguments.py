"""Defines the options that several commands share, and checks the values that are typed for
them.
"""

import argparse
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError

LARGEST_NUMBER = 2**31 - 1


def server_name(text: str) -> str:
    from mcptop.config.names import is_server_name

    if not is_server_name(text):
        raise ArgumentTypeError(f"{text!a} is not a server's name; `mcptop status` lists them")
    return text


def pid(text: str) -> int:
    return _number(text, "a process id")


def generation(text: str) -> int:
    return _number(text.removeprefix("#"), "a generation's number")


def port(text: str) -> int:
    return _number(text, "a port from 1 to 65535", 65535)


def line_count(text: str) -> int:
    return _number(text, "a number of lines", lowest=0)


def period(text: str) -> float:
    """Returns the seconds in a period such as `30m`. A number without a unit is refused."""
    from mcptop.config.policy_keys import read_period

    try:
        seconds = read_period(text)
    except ValueError:
        seconds = 0
    if not 1 <= seconds <= LARGEST_NUMBER or not text[-1:].isalpha():
        raise ArgumentTypeError(f"{text!a} is not a period such as 30m, 12h or 7d")
    return seconds


def path(text: str) -> str:
    if not text:
        raise ArgumentTypeError("the path is empty")
    return text


def _number(text: str, what: str, highest: int = LARGEST_NUMBER, lowest: int = 1) -> int:
    """Returns the integer in `text`, or raises an error that says it is not `what`."""
    if not (text.isascii() and text.isdigit() and len(text) < 20):
        raise ArgumentTypeError(f"{text!r} is not {what}")
    if not lowest <= int(text) <= highest:
        raise ArgumentTypeError(f"{text} is not {what}")
    return int(text)


def completes_files(action: argparse.Action) -> None:
    """Makes the shell's completion offer file names for this argument."""
    # This is the value of shtab.FILE, written out so that no command has to import shtab.
    vars(action)["complete"] = {"bash": "_shtab_compgen_files", "zsh": "_files"}


# The next three options may also stand before the command. They have no default, because a
# subparser's default would overwrite a value given there.


def add_config(parser: ArgumentParser) -> None:
    help = "mcptop's TOML, or any client's own config (default: ~/.config/mcptop/config.toml)"
    completes_files(
        parser.add_argument("--config", type=path, metavar="FILE", default=SUPPRESS, help=help)
    )


def add_socket(parser: ArgumentParser) -> None:
    help = "the supervisor's control socket (default: control.sock in MCPTOP_HOME)"
    completes_files(
        parser.add_argument("--socket", type=path, metavar="PATH", default=SUPPRESS, help=help)
    )


def add_under(parser: ArgumentParser) -> None:
    help = "scan only the descendants of PID (default: MCPTOP_UNDER, else all your processes)"
    parser.add_argument("--under", type=pid, metavar="PID", default=SUPPRESS, help=help)


SHARED = {"config": add_config, "socket": add_socket, "under": add_under}
"""Maps the name of each of those options to the function that adds it to a parser."""


def add_server(
    parser: ArgumentParser,
    help: str = "the server's name in `mcptop status`",
    nargs: str | None = None,
) -> None:
    action = parser.add_argument(
        "server", nargs=nargs, type=server_name, metavar="SERVER", help=help
    )
    vars(action)["complete"] = dict.fromkeys(("bash", "zsh"), "_mcptop_servers")


def add_switch(parser: ArgumentParser, *names: str, help: str) -> None:
    parser.add_argument(*names, action="store_true", help=help)


def add_tail(parser: ArgumentParser) -> None:
    """Adds `--follow` and `--lines`, which work as they do for `tail`."""
    add_switch(parser, "-f", "--follow", help="keep printing new lines until Ctrl-C")
    parser.add_argument(
        "-n", "--lines", type=line_count, metavar="N", help="begin with only the last N lines"
    )
