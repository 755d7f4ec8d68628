"""Connects a client to a server: to an instance of its own, the shared instances or a pool.

An instance is one use of a server that outlives restarts. Shared instances serve the clients of a
server in mcptop's config, and a pool serves several clients of `mcptop run`.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from mcptop.gateway.jsonrpc.message import Message
from mcptop.gateway.session.client_state import ClientState
from mcptop.gateway.session.interfaces import Client
from mcptop.gateway.sharing.switchboard import Member
from mcptop.lifecycle.policy import Policy
from mcptop.lifecycle.states import Cause, EventKind
from mcptop.process.system.backend import system
from mcptop.supervisor.servers.clients.kept_start import KeptStart, PrivateClient
from mcptop.supervisor.servers.clients.pools import PooledConnection
from mcptop.supervisor.servers.clients.shared import Sharing
from mcptop.supervisor.servers.instance import Instance
from mcptop.supervisor.servers.launchers import Launcher, Pooled, WaitingShim, Wrapped
from mcptop.supervisor.servers.server import Server

Remember = Callable[[ClientState], None]


class PrivateConnection:
    """Connects a client to an instance that serves no other client."""

    def __init__(
        self,
        server: Server,
        launcher: Launcher,
        client: Client,
        client_state: ClientState,
        remember: Remember,
    ) -> None:
        self._server = server
        self._ends = PrivateClient(client, remember)
        self.instance = Instance(server.driver.context, launcher, self._ends, client_state, client)
        server.show_launch(launcher)
        server.driver.add(self.instance)
        self.own_instance: Instance | None = self.instance
        """This becomes None if the start is kept and goes on without this connection."""
        self.send: Callable[[Message], None] = self.instance.session.from_client
        if server.kept_start is not None and not client_state.is_settled:
            self.send = partial(self._send_first, client, remember)

    @property
    def policy(self) -> Policy:
        return self._server.lifecycle.policy

    @property
    def congested(self) -> bool:
        return self.instance.congested

    @property
    def unanswered(self) -> bool:
        return self.instance.session.waiting or self.instance.session.busy

    def close(self, reason: str) -> None:
        kept = None
        with suppress(OSError):
            kept = KeptStart.of(self.instance, self._ends)
        self.instance.set_client(None)
        if kept is None:
            self._server.lifecycle.close(self.instance.record, Cause.RELEASED, reason)
        else:
            self._server.set_kept_start(kept)
            self.own_instance = None

    def _send_first(self, client: Client, remember: Remember, message: Message) -> None:
        """Sends the first message, after taking over a kept start if this is its next try."""
        server, kept, own = self._server, self._server.kept_start, self.instance
        self.send = own.session.from_client
        if kept is not None and own.is_wrapped and kept.is_for(client.pid, own.launcher.key.digest):
            if kept.expects(message) and not kept.has_lapsed:
                own.set_client(None)
                server.lifecycle.close(own.record, Cause.RELEASED, "it took over a kept start")
                kept.hand_to(client, own.launcher, remember)
                self.instance = self.own_instance = kept.instance
                self._ends, self.send = kept.ends, kept.from_client
            server.set_kept_start(None)
        self.send(message)


class SharedConnection:
    """Connects a client to the switchboard of a shared server."""

    own_instance = None

    def __init__(self, sharing: Sharing, member: Member) -> None:
        self._sharing = sharing
        self._server = sharing.driver.context
        self._member = member
        self._sharing.switchboard.join(self._member)

    @property
    def policy(self) -> Policy:
        return self._server.lifecycle.policy

    @property
    def congested(self) -> bool:
        return any(instance.congested for instance in self._sharing.instances)

    @property
    def unanswered(self) -> bool:
        return any(not route.listening for route in self._member.routes.values())

    def send(self, message: Message) -> None:
        self._sharing.switchboard.from_client(self._member, message)

    def close(self, reason: str) -> None:
        self._sharing.switchboard.leave(self._member)
        self._server.services.journal.note_change()


AnyConnection = PrivateConnection | SharedConnection | PooledConnection


def connect_configured(
    server: Server, client: Client, client_state: ClientState, remember: Remember
) -> AnyConnection:
    assert server.configured is not None
    if server.sharing is None or not server.lifecycle.policy.share:
        return PrivateConnection(server, server.configured, client, client_state, remember)
    server.make_resident()
    return SharedConnection(server.sharing, Member(client, client_state, remember))


def connect_wrapped(
    server: Server,
    wrapped: Wrapped,
    shim: WaitingShim,
    pid: int | None,
    client: Client,
    client_state: ClientState,
    remember: Remember,
) -> AnyConnection:
    """Joins a pool if the policy asks for that and the launch allows it, or else is private."""
    if (pool := server.lifecycle.policy.pool) is not None:
        sandbox = system.sandbox_of(pid) if pid else None
        launcher = partial(Pooled, wrapped, shim, anywhere=pool == "machine")
        if sandbox is None:
            why = "its client's sandbox cannot be compared with others"
        elif pool == "machine" and (label := wrapped.key.relative_path()):
            why = f'{label} is a relative path, and pool = "machine" runs in an empty folder'
        else:
            pooled = launcher()
            identity = (pooled.key.digest, sandbox)
            server.show_launch(pooled)
            member = Member(client, client_state, remember)
            return PooledConnection(server.driver, server.pools, launcher, shim, identity, member)
        server.services.journal.record(EventKind.WARNING, f"not pooled: {why}", server.name)
    return PrivateConnection(server, wrapped, client, client_state, remember)
