"""Passing a half-read request and unwritten answers to the next supervisor, at a planned restart.

They are payloads, so they stay off the disk, as does a script with a secret in it: a
`process.courier` holds them until the successor calls. Both ends block, briefly, since a connection
must not change while it is handed over. If anything fails, the successor has the checkpoint alone,
as after SIGKILL.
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
from mcptop.process.launch import keeper_argv

SUFFIX = ".rest"
PATIENCE = 5.0
EXIT_PATIENCE = 3.0
STALE_AFTER = 600.0


class Unfinished(Struct, frozen=True, kw_only=True):
    """A later release reads this: add fields with defaults, rename none."""

    read: HalfLine | None
    unwritten: list[tuple[memoryview, list[bytes]]]
    """Each line, or what is left of it, and the ids that it answers."""
    is_mid_line: bool
    script: str | None = None
    """The whole of one that may hold a secret, and so was stored only in part."""


def _folder() -> str:
    return os.path.dirname(home.socket_path())


def _address(name: str) -> str:
    """As short as the control socket's, to within a byte."""
    return os.path.join(_folder(), name[:8] + SUFFIX)


def send(name: str, unfinished: Unfinished, shim: str | None, env: Mapping[bytes, bytes]) -> None:
    """Raises OSError."""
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
        ours.settimeout(PATIENCE)
        ours.sendall(msgspec.msgpack.encode(unfinished))
    if not _couriers:
        atexit.register(_wait_for_couriers)
    _couriers.append(courier)


_couriers: list[subprocess.Popen[bytes]] = []


def _wait_for_couriers() -> None:
    """The lock is free by now. systemd would kill them as soon as this process has exited."""
    deadline = time.monotonic() + EXIT_PATIENCE
    for courier in _couriers:
        with suppress(subprocess.TimeoutExpired):
            courier.wait(max(deadline - time.monotonic(), 0))


def receive(name: str) -> Unfinished | None:
    address = _address(name)
    try:
        if os.lstat(address).st_uid != os.getuid():
            return None
        with socket.socket(socket.AF_UNIX) as link, link.makefile("rb") as parcel:
            link.settimeout(PATIENCE)
            try:
                link.connect(address)
            finally:
                os.unlink(address)
            return msgspec.msgpack.decode(parcel.read(), type=Unfinished)
    except (OSError, msgspec.DecodeError):
        return None


def sweep() -> None:
    """Remove the sockets of couriers that were killed. A call would use a live one up."""
    with suppress(OSError):
        for entry in os.scandir(_folder()):
            if entry.name.endswith(SUFFIX) and time.time() - entry.stat().st_mtime > STALE_AFTER:
                os.unlink(entry.path)
