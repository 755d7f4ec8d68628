"""Tells a server's descendants from the apps that macOS has opened for the server.

`open` hands its environment to the app that it asks for, such as the user's browser at a login.
That app is launchd's child, so it would pass for an orphan of the server, and be ended with it.

The kernel's *coalition* shows the difference. A process inherits its parent's and cannot leave it,
while launchd gives each app a new one. A server's environment names the server's coalition.
"""

import os
import sys

VARIABLE = b"MCPTOP_COALITION"


def coalition_of(pid: int) -> int | None:
    """Returns the id of the process's coalition, or None where there is none to read."""
    if sys.platform != "darwin":
        return None
    from mcptop.process.system import darwin

    return darwin.coalition(pid)


def variables() -> dict[bytes, bytes]:
    """Returns what the caller has to add to the environment of a server that it starts."""
    own = coalition_of(os.getpid())
    return {} if own is None else {VARIABLE: b"%d" % own}


def is_elsewhere(pid: int, environment: list[bytes]) -> bool:
    """True if the process's environment was made for a process of another coalition."""
    named = next((entry for entry in environment if entry.startswith(VARIABLE + b"=")), None)
    own = None if named is None else coalition_of(pid)
    return own is not None and named != b"%s=%d" % (VARIABLE, own)
