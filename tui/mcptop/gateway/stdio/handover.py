"""Passes a half-read request and unwritten answers to the next supervisor, at a planned restart.

These are payloads, so they must stay off the disk, as must a client's state with a secret in it. A
*courier* (`process/courier.py`) is a small process that holds the bytes in memory until the next
supervisor connects to its socket. Both ends block briefly, since a connection must not change while
it is handed over. If anything fails, the next supervisor has only the checkpoint, as after SIGKILL.
"""

import atexit
import os
import socket
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress

import msgspec
from msgspec import Struct

from mcptop import home
from mcptop.gateway.jsonrpc.framing import HalfLine
from mcptop.process.spawning.launch import keeper_argv

SUFFIX = ".rest"
TRANSFER_TIMEOUT = 5.0
EXIT_TIMEOUT = 3.0
STALE_AFTER = 600.0


class Unfinished(Struct, frozen=True, kw_only=True):
    """What one connection hands over. A later release reads this, so only add optional fields."""

    read: HalfLine | None
    unwritten: list[tuple[memoryview, list[bytes]]]
    """What is left of each unwritten line, with the ids of the requests that the line answers."""
    is_mid_line: bool
    script: str | None = None
    """The client's whole state, if the store has only a part because the rest may be secret."""


def _folder() -> str:
    return os.path.dirname(home.socket_path())


def _address(name: str) -> str:
    """Returns the path of a courier's socket, which is at most a byte longer than the control's."""
    return os.path.join(_folder(), name[:8] + SUFFIX)


def send(name: str, unfinished: Unfinished, shim: str | None, env: Mapping[bytes, bytes]) -> None:
    """Starts a courier for the connection called `name`. Raises OSError."""
    *python, keeper = keeper_argv()
    script, address = os.path.join(os.path.dirname(keeper), "courier.py"), _address(name)
    home.make_private(_folder())
    ours, theirs = socket.socketpair()
    with ours, theirs, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        os.chmod(address, 0o600)
        listener.listen()
        courier = subprocess.Popen(
            [*python, script, address, shim or ""],
            stdin=theirs.fileno(),
            stdout=listener.fileno(),
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=env,
            start_new_session=True,
        )
        theirs.close()
        ours.settimeout(TRANSFER_TIMEOUT)
        ours.sendall(msgspec.msgpack.encode(unfinished))
    if not _couriers:
        atexit.register(_wait_for_couriers)
    _couriers.append(courier)


_couriers: list[subprocess.Popen[bytes]] = []


def _wait_for_couriers() -> None:
    """Delays the exit until the couriers are done, since systemd would kill them after it.

    The supervisor's lock is free by now, so the next supervisor can start meanwhile.
    """
    deadline = time.monotonic() + EXIT_TIMEOUT
    for courier in _couriers:
        with suppress(subprocess.TimeoutExpired):
            courier.wait(max(deadline - time.monotonic(), 0))


def receive(name: str) -> Unfinished | None:
    """Returns what a courier holds for the connection called `name`, or None."""
    address = _address(name)
    try:
        if os.lstat(address).st_uid != os.getuid():
            return None
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as stream:
            connection.settimeout(TRANSFER_TIMEOUT)
            try:
                connection.connect(address)
            finally:
                os.unlink(address)
            return msgspec.msgpack.decode(stream.read(), type=Unfinished)
    except (OSError, msgspec.DecodeError):
        return None


def sweep() -> None:
    """Removes the sockets of killed couriers by age, as connecting would use a live courier up."""
    with suppress(OSError):
        for entry in os.scandir(_folder()):
            if entry.name.endswith(SUFFIX) and time.time() - entry.stat().st_mtime > STALE_AFTER:
                os.unlink(entry.path)
