"""Takes the two readings behind the one total that `doctor`, `status` and `report` print."""

import os
from argparse import Namespace

from mcptop import home
from mcptop.control import messages
from mcptop.control.status import Status

STATUS_TIMEOUT = 3.0


def status_at(socket: str) -> Status | None:
    """Returns the supervisor's status, or None if no supervisor answers in time."""
    if not os.path.exists(socket):
        return None
    # These are imported late, because `doctor` usually runs with no supervisor.
    import asyncio

    from mcptop.control.client import ControlClient, NoSupervisor, RefusedError

    asking = ControlClient(socket, read_only=True).ask(messages.GetStatus(), messages.Update)
    try:
        return asyncio.run(asyncio.wait_for(asking, STATUS_TIMEOUT)).status
    except (NoSupervisor, RefusedError, TimeoutError):
        return None


def unsupervised_size(args: Namespace) -> int | None:
    """Returns the footprint of the servers that hosts run themselves, or None if it is unknown."""
    from mcptop.census.census import Census
    from mcptop.census.recognise.table import NoSuchProcess

    # Any other socket may lead to another machine, of which a scan here says nothing.
    if args.socket != home.socket_path():
        return None
    try:
        return Census(args.under).scan().totals.footprint
    except NoSuchProcess:
        return None
