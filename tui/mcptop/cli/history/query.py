"""Reads history.db and prints the result, for the commands `history`, `tools` and `report`."""

import asyncio
import json
from argparse import Namespace
from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

import msgspec

from mcptop import home
from mcptop.cli.errors import BAD_USAGE, CommandError, unknown_server, warn
from mcptop.control import messages
from mcptop.control.client import ControlClient, NoSupervisor, RefusedError, SupervisorStopped
from mcptop.history import reader
from mcptop.history.reader import Reader
from mcptop.history.rows import SESSIONS

T = TypeVar("T")

SAVE_TIMEOUT = 10.0


def read_history(
    args: Namespace, question: Callable[[Reader, list[str]], T], *, takes_unsupervised: bool = False
) -> T:
    """Has a running supervisor save the history, and returns what `question` reads from it.

    `question` gets the names of the supervised servers that the user asked for. A server that a
    host runs itself is refused unless `takes_unsupervised` is set, and then the list is empty.
    """
    is_live, notice = asyncio.run(_ask_supervisor_to_save(args.socket))

    def ask(history: Reader) -> T:
        if args.server is None:
            return question(history, list(history.servers))
        if args.server in history.servers:
            return question(history, [args.server])
        if args.server == SESSIONS and SESSIONS not in history.unsupervised:
            raise CommandError(
                "no agent session is recorded. `mcptop serve` records them while it runs, "
                "and `mcptop doctor` shows them as they are now.",
                BAD_USAGE,
            )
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


async def _ask_supervisor_to_save(socket: str) -> tuple[bool, str | None]:
    """Returns whether a supervisor runs, and a warning if its history may be incomplete."""
    try:
        async with asyncio.timeout(SAVE_TIMEOUT):
            done = await ControlClient(socket).ask(messages.SaveHistory(), messages.Done)
    except (RefusedError, SupervisorStopped) as error:
        return True, str(error)
    except TimeoutError:
        return True, "the supervisor is slow to answer, so the latest history may be missing"
    except NoSupervisor:
        return False, None
    return True, done.message


def print_json(document: object) -> None:
    print(json.dumps(msgspec.to_builtins(document)))


def print_table(rows: Sequence[Sequence[str]], left: Collection[int] = (0,)) -> None:
    """Prints aligned rows. The columns whose indexes are in `left` are aligned left."""
    from mcptop.cli.columns import aligned

    print(*aligned(rows, left), sep="\n")
