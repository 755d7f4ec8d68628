"""Builds the environments that a shim passes on: its caller's, and the little that mcptop needs.

A shim is the small process that a client launches in place of a server.
"""

import os

from mcptop import home

NEUTRAL_VARIABLES = b"HOME PATH USER LOGNAME SHELL LANG LC_ALL TMPDIR TZ".split()
PYTHON_VARIABLES = b"PYTHONPATH PYTHONHOME PYTHONUSERBASE LD_LIBRARY_PATH".split()
OWN_VARIABLES = (b"MCPTOP_HOME", b"MCPTOP_BACKEND")


def minimal_env(env: dict[bytes, bytes]) -> dict[bytes, bytes]:
    """Returns enough variables to run mcptop, and none of a server's secrets."""
    return {name: env[name] for name in PYTHON_VARIABLES if name in env} | neutral_env(env)


def neutral_env(env: dict[bytes, bytes]) -> dict[bytes, bytes]:
    """Returns the variables that any program needs, and none of one host or project."""
    return {name: env[name] for name in NEUTRAL_VARIABLES if name in env} | own_env()


def own_env() -> dict[bytes, bytes]:
    """Returns the variables that lead another process of mcptop to the same state folder."""
    own = {name: os.environb[name] for name in OWN_VARIABLES if name in os.environb}
    if user_folder := home.owners_folder():
        own[b"HOME"] = os.fsencode(user_folder)
    # The path is absolute, since the supervisor may run in another folder.
    return own | {b"MCPTOP_HOME": os.fsencode(home.state_folder())}


def callers_env() -> dict[bytes, bytes]:
    """Returns the environment as the host gave it, without an LC_CTYPE that Python has set."""
    env = dict(os.environb)
    if env.get(b"LC_CTYPE") not in (b"C.UTF-8", b"C.utf8", b"UTF-8"):
        return env
    from mcptop.process.system.backend import system

    if any(original := system.environment(system.own_pid())):
        del env[b"LC_CTYPE"]
        for name, _, value in (entry.partition(b"=") for entry in original):
            if name == b"LC_CTYPE":
                env[name] = value
    return env
