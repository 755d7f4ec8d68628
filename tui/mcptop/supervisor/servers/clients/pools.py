"""Lets wrapped connections use one generation together.

A wrapped connection comes through `mcptop run`, and normally has a generation, which is one spawn
of the server, to itself. The connections that share a generation are a pool.

Connections are of one *group* if their launch, their sandbox and what they tell a server of
themselves are equal. That is known only with a client's first request, so a connection joins then,
and moves if its probe is refused. A group is one pool until its server asks for roots. From then
on each client is asked for its own, and calls only a pool that was told the same.
"""

import asyncio
import os
from collections import deque
from collections.abc import Callable, Hashable
from contextlib import suppress

from msgspec.structs import replace

from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.message import Kind, Message
from mcptop.gateway.session import opening
from mcptop.gateway.session.client_state import ClientState
from mcptop.gateway.session.interfaces import Client
from mcptop.gateway.sharing.pool import ROOTS, ROOTS_CHANGED, PoolSwitchboard, roots_in
from mcptop.gateway.sharing.switchboard import Member
from mcptop.lifecycle.policy import Policy
from mcptop.lifecycle.states import Cause
from mcptop.supervisor.servers.driver import Driver
from mcptop.supervisor.servers.instance import Instance
from mcptop.supervisor.servers.launchers import Pooled, WaitingShim

ROOTS_TIMEOUT = 5.0
"""A client that does not tell its roots within so many seconds gets a process of its own."""
MOVE_POLL = 0.05
MAX_HELD = 256


class PoolInstance(Instance):
    is_shared = is_pooled = True

    def __init__(
        self, driver: Driver, group: "Group", launcher: Pooled, client_state: ClientState
    ) -> None:
        self.board = PoolSwitchboard(group.split_by_roots)
        self.shims = launcher.shims
        self.group = group
        self._has_own_folder = launcher.has_own_folder
        self._siblings = driver.instances.values()
        super().__init__(driver.context, launcher, self.board, client_state)
        self.board.attach_primary(self.session)
        group.pools.append(self)
        driver.add(self)

    def clients(self) -> list[Client]:
        return [member.client for member in self.board.members]

    def sender_of(self, request: Message) -> Client | None:
        return self.board.sender_of(request)

    def dispose(self, text: str, *, resumable: bool) -> None:
        super().dispose(text, resumable=resumable)
        for client in self.clients():
            client.hang_up()
        folder, others = self.launcher.scope, self._siblings
        if self._has_own_folder and all(other.launcher.scope != folder for other in others):
            # That fails if the server has left anything in it.
            with suppress(OSError):
                os.rmdir(folder)


class Group:
    """Holds the pools of connections that differ at most in their roots."""

    def __init__(self) -> None:
        self.pools: list[PoolInstance] = []
        self.asks_for_roots = False

    def split_by_roots(self) -> None:
        self.asks_for_roots = True

    def pool_for(self, member: Member, roots: str | None) -> PoolInstance | None:
        """Returns the pool that was told these roots. Without `roots`, any pool will do."""
        for pool in self.pools:
            board = pool.board
            is_told_the_same = board.roots is not None and roots_in(board.roots) == roots
            if roots is None or board.roots_owner is member or is_told_the_same:
                return pool
        return None


class PooledConnection:
    """Connects a client to the right pool, and holds its requests until that pool is known."""

    own_instance = None

    def __init__(
        self,
        driver: Driver,
        groups: dict[Hashable, Group],
        launcher: Callable[[], Pooled],
        shim: WaitingShim,
        identity: Hashable,
        member: Member,
    ) -> None:
        """`identity` stands for the launch and the sandbox. `launcher` serves a new pool."""
        self._driver = driver
        self._groups = groups
        self._launcher = launcher
        self._shim = shim
        self._identity = identity
        self._member = member
        self._place: tuple[Hashable, PoolInstance] | None = None
        self._roots: str | None = None
        self._question: str | None = None
        """This is the id of the `roots/list` that the client has yet to answer."""
        self._held: deque[Message] = deque()
        self._timer: asyncio.TimerHandle | None = None
        if member.client_state.is_settled:
            self._join(member.client_state, None).resume(member.client_state)

    @property
    def policy(self) -> Policy:
        return self._driver.lifecycle.policy

    @property
    def congested(self) -> bool:
        is_behind = self._place is not None and self._place[1].congested
        return is_behind or len(self._held) > MAX_HELD

    @property
    def unanswered(self) -> bool:
        return bool(self._held) or self._is_in_a_call

    @property
    def _is_in_a_call(self) -> bool:
        return any(not route.listening for route in self._member.routes.values())

    def send(self, message: Message) -> None:
        if message.kind is Kind.RESPONSE and self._question and message.key == self._question:
            self._on_roots(roots_in(message))
        elif message.kind is Kind.RESPONSE or not (self._held or self._must_wait(message)):
            self._pass_on(message)
        else:
            self._held.append(message)

    def close(self, reason: str) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._leave(reason)

    def _pass_on(self, message: Message) -> None:
        if message.method == ROOTS_CHANGED:
            self._roots = None
        if self._place is not None:
            self._place[1].board.from_client(self._member, message)
        elif message.kind is Kind.REQUEST:
            self._member.client.deliver(rpc.result(message.id, {}))

    def _must_wait(self, message: Message) -> bool:
        """True if the message must be held. Otherwise the connection is now in the right pool."""
        client_state = self._member.client_state
        if message.kind is not Kind.REQUEST or message.method == rpc.PING:
            return False
        if not client_state.is_settled or self._place is None:
            self._join(opening.state_at(message, client_state) or client_state, None)
        assert self._place is not None
        _, pool = self._place
        is_unowned = pool.board.roots is None and pool.board.roots_owner is None
        if is_unowned and pool.group.asks_for_roots:
            # The client that was asked for the roots has left without an answer.
            pool.board.give_roots_to(self._member)
        if not pool.group.asks_for_roots or pool.board.roots_owner is self._member:
            return False
        if opening.question_of(message) is not None:
            return False
        if self._roots is None:
            self._ask_for_roots()
            return True
        if pool.group.pool_for(self._member, self._roots) is not pool and self._is_in_a_call:
            self._timer = asyncio.get_running_loop().call_later(MOVE_POLL, self._pass_on_held)
            return True
        self._join(client_state, self._roots)
        return False

    def _ask_for_roots(self) -> None:
        self._question = f"mcptop-roots-{os.urandom(4).hex()}"
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(ROOTS_TIMEOUT, self._on_roots, self._question)
        self._member.client.deliver(rpc.request(self._question, ROOTS))

    def _on_roots(self, roots: str) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._roots, self._question = roots, None
        self._pass_on_held()

    def _pass_on_held(self) -> None:
        while self._held and not self._must_wait(self._held[0]):
            self._pass_on(self._held.popleft())

    def _join(self, client_state: ClientState, roots: str | None) -> PoolInstance:
        """Moves the connection to the pool for its client and roots, which is made if need be."""
        # A client that has not said who it is shares with nobody.
        key = (self._identity, opening.identity_of(client_state) or id(self))
        group = self._groups.setdefault(key, Group())
        pool = group.pool_for(self._member, roots)
        if self._place is not None and self._place[1] is pool:
            return self._place[1]
        if self._place is not None and self._member.client_state.called is not None:
            loss = "was exchanged for the process that serves this client's roots"
            self._member.learn(replace(self._member.client_state, loss=loss))
        if pool is None:
            # A modern server is not greeted: the client's own probe may yet be refused.
            state = ClientState(initialize=client_state.initialize)
            pool = PoolInstance(self._driver, group, self._launcher(), state)
            pool.board.give_roots_to(self._member if roots is not None else None)
        self._leave("its last client has moved to another pool")
        self._place = (key, pool)
        pool.shims.append(self._shim)
        pool.board.join(self._member)
        self._driver.context.services.journal.note_change()
        return pool

    def _leave(self, reason: str) -> None:
        if self._place is None:
            return
        (key, pool), self._place = self._place, None
        pool.board.leave(self._member)
        pool.shims.remove(self._shim)
        self._driver.context.services.journal.note_change()
        if not pool.board.members:
            pool.group.pools.remove(pool)
            if not pool.group.pools:
                del self._groups[key]
            self._driver.lifecycle.close(pool.record, Cause.RELEASED, reason)
