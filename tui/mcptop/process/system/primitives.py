"""Gives a keeper what it needs before its server starts, at the least cost in imports.

A keeper is the small process that parents a server, so each start of a server waits for it.

`signal` and `socket` are the C modules behind the standard ones, which load without `enum`.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    import socket
else:
    import _signal as signal
    import _socket as socket

__all__ = ["is_portable", "signal", "socket"]


def is_portable() -> bool:
    """True if the portable back end is in use: on macOS, or with `MCPTOP_BACKEND=portable`."""
    return sys.platform != "linux" or os.environ.get("MCPTOP_BACKEND") == "portable"
