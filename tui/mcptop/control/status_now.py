"""Asks a supervisor for its status, on behalf of code that has no event loop."""

import os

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
