"""Admits or refuses a shim, and finds the server that it asks for.

A shim is the small process that a host launches in place of a server: `mcptop run` or `mcptop
connect`. `mcptop.shim.protocol` describes the lines that a shim and the supervisor exchange.
"""

import os
from functools import partial

from msgspec import Struct

from mcptop.gateway.session.interfaces import UnknownServer
from mcptop.lifecycle.problems import ProblemKind
from mcptop.process.spawning import wire
from mcptop.process.spawning.launch import Launch
from mcptop.redaction import Mask, plain_text
from mcptop.supervisor.control import fd_room
from mcptop.supervisor.control.connection import ControlConnection
from mcptop.supervisor.control.relay import Connect, Relay
from mcptop.supervisor.servers.connections import (
    PrivateConnection,
    connect_configured,
    connect_wrapped,
)
from mcptop.supervisor.servers.launchers import ForClient, WaitingShim, Wrapped
from mcptop.supervisor.state.rows import SavedSession
from mcptop.supervisor.state.store import Table
from mcptop.supervisor.supervisor import Supervisor

IN_A_SANDBOX = "the supervisor runs in another host's sandbox, from which it cannot see this one"


class ShimHello(Struct, frozen=True, kw_only=True):
    """Holds a shim's first line.

    `run` sends a `launch`, and `connect` sends none. `name`, `cwd`, `launch` and `env` are in hex,
    because they may be any bytes.
    """

    id: str
    opened: float
    name: str = ""
    cwd: str = ""
    launch: str | None = None
    env: str | None = None
    """This is the environment of a `connect` shim, encoded as a launch with no command."""

    def __repr__(self) -> str:
        """Hides the fields, which hold the environment and so may hold secrets."""
        return "ShimHello(...)"


async def serve_shim(
    supervisor: Supervisor, control: ControlConnection, pid: int | None, hello: ShimHello
) -> None:
    """Returns when the connection has ended. Raises ValueError for a malformed hello."""
    if supervisor.ending is not None:
        return
    shim = WaitingShim(control.socket.send, pid, _text(hello.cwd))
    try:
        connect, mask = _choose(supervisor, shim, pid, hello)
    except UnknownServer as error:
        cause = (
            supervisor.problems.text_of(ProblemKind.CONFIG)
            or f"Its config is {supervisor.file.path}."
        )
        control.socket.send(wire.encode("refused", 2, f"{error} {cause}"))
        return
    is_new = supervisor.store.get(Table.SESSIONS, hello.id, SavedSession) is None
    if pid is None and supervisor.inheritance.by_shim:
        if hello.launch is not None and is_new:
            control.socket.send(wire.encode("refused", 3, IN_A_SANDBOX))
            return
        supervisor.set_problem(
            ProblemKind.SANDBOX, f"{IN_A_SANDBOX}. Run `mcptop serve` outside it."
        )
    # Only a new client is turned away. One in mid-session needs a supervisor to replay its
    # handshake.
    if len(control.fds) != 3 or (is_new and not _has_room(supervisor)):
        cause = f"the supervisor is near its limit of {fd_room.fd_limit()} fds"
        advice = "Raise `ulimit -Hn` where it starts"
        supervisor.set_problem(
            ProblemKind.FDS, f"{cause}, and turns new connections away. {advice}."
        )
        control.socket.send(wire.encode("refused", 3, cause))
        return
    # The shim hears this before its stdin is read, because it serves its client itself if it has
    # given up waiting.
    control.socket.send(wire.encode("ok", supervisor.file.path))
    await Relay(supervisor, control, shim, hello.id).run(connect, pid, hello.opened, tuple(mask))
    # Only an ending clears the warning. In a burst, a client may fit just after a refusal.
    if supervisor.problems.text_of(ProblemKind.FDS) and _has_room(supervisor):
        supervisor.problems.clear(ProblemKind.FDS)


def _has_room(supervisor: Supervisor) -> bool:
    """True if the fds suffice for one more instance, even once every waiting instance has
    started.
    """
    instances = supervisor.registry.instances()
    return fd_room.has_room(
        1 + sum(not (each.generation and each.generation.record.was_ready) for each in instances)
    )


def _choose(
    supervisor: Supervisor, shim: WaitingShim, pid: int | None, hello: ShimHello
) -> tuple[Connect, Mask]:
    """Returns the function that connects the client, and the secrets to leave out of the store.

    Raises UnknownServer.
    """
    name, registry = _text(hello.name), supervisor.registry
    if hello.launch is not None:
        wrapped = Wrapped(shim, _launch(hello.launch), name)
        server = registry.get_wrapped(wrapped.name, wrapped.earlier_names)
        return partial(connect_wrapped, server, wrapped, shim, pid), wrapped.mask
    server = registry.find_configured(plain_text(name))
    if hello.env is not None and supervisor.inheritance.by_shim:
        env = _launch(hello.env).env
        supervisor.inheritance.take_path_from(env)
        if server.configured is not None and not server.lifecycle.policy.share:
            own = ForClient(server.configured, shim, env, supervisor.file.path)
            return partial(PrivateConnection, server, own), own.mask
    return partial(connect_configured, server), Mask()


def _text(field: str) -> str:
    return os.fsdecode(bytes.fromhex(field))


def _launch(field: str) -> Launch:
    return Launch.from_fields(wire.decode(field.encode())[1])
