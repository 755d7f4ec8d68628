"""What `history`, `tools` and `report` share: reading the history, and plain tables."""

import asyncio
import json
import sys
from argparse import Namespace
from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

import msgspec

from mcptop import home
from mcptop.cli.errors import BAD_USAGE, CommandError
from mcptop.control import messages
from mcptop.control.client import ControlClient, NoSupervisor, RefusedError, SupervisorStopped
from mcptop.history import reader
from mcptop.history.reader import Reader
from mcptop.redaction import plain_text
from mcptop.units import did_you_mean

T = TypeVar("T")

SAVE_PATIENCE = 10.0


def consult(
    args: Namespace, question: Callable[[Reader, list[str]], T], *, takes_unsupervised: bool = False
) -> T:
    """`question` gets the names of the supervised servers that were asked for."""
    is_live, notice = asyncio.run(_have_it_saved(args.socket))

    def ask(history: Reader) -> T:
        if args.server is None:
            return question(history, list(history.servers))
        if args.server in history.servers:
            return question(history, [args.server])
        if args.server not in history.unsupervised:
            raise unknown_server(args.server, [*history.servers, *history.unsupervised])
        if not takes_unsupervised:
            raise CommandError(
                f'a host runs "{args.server}" itself, so mcptop sees no calls to it. '
                "After `mcptop adopt` it does.",
                BAD_USAGE,
            )
        return question(history, [])

    warn(notice)
    try:
        answer, warning = reader.read(home.state_folder(), ask, is_live=is_live)
    except reader.Unreadable as error:
        raise CommandError(str(error)) from None
    warn(warning)
    return answer


async def _have_it_saved(socket: str) -> tuple[bool, str | None]:
    """Whether a supervisor runs, and what is wrong with its history."""
    try:
        async with asyncio.timeout(SAVE_PATIENCE):
            done = await ControlClient(socket).ask(messages.SaveHistory(), messages.Done)
    except (RefusedError, SupervisorStopped) as error:
        return True, str(error)
    except TimeoutError:
        return True, "the supervisor is slow to answer, so the latest history may be missing"
    except NoSupervisor:
        return False, None
    return True, done.message


def warn(warning: str | None) -> None:
    if warning:
        print(f"mcptop: warning: {plain_text(warning)}", file=sys.stderr)


def unknown_server(name: str, known: Collection[str]) -> CommandError:
    containing = (f'Did you mean "{each}"?' for each in known if name in each)
    hint = plain_text(did_you_mean(name, known) or next(containing, ""))
    return CommandError(f'nothing is recorded of a server "{name}". {hint}'.rstrip(), BAD_USAGE)


def print_json(document: object) -> None:
    print(json.dumps(msgspec.to_builtins(document)))


def print_table(rows: Sequence[Sequence[str]], left: Collection[int] = (0,)) -> None:
    from mcptop.cli.columns import aligned

    print(*aligned(rows, left), sep="\n")
