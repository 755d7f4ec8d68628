"""Runs the shared instances of one configured server: one for each protocol revision in use.

A configured server is one in mcptop's config. An instance is one use of it that outlives restarts.

The primary instance always exists. An instance for another revision is tentative until its
handshake has shown that the server speaks that revision. If not, the instance is closed, and its
clients move to the primary.
"""

from mcptop.gateway.jsonrpc.message import LEGACY_REVISIONS, Message
from mcptop.gateway.session.client_state import own_client_state
from mcptop.gateway.session.interfaces import Client
from mcptop.gateway.session.session import Phase, Session
from mcptop.gateway.sharing.switchboard import Switchboard
from mcptop.lifecycle.reasons import Crash
from mcptop.lifecycle.records import STARTING
from mcptop.lifecycle.states import Cause
from mcptop.supervisor.servers.driver import Driver
from mcptop.supervisor.servers.instance import Instance
from mcptop.supervisor.servers.launchers import Launcher

PROBE_TIMEOUT = 10.0
"""Some legacy servers never answer `server/discover`."""


class SharedInstance(Instance):
    is_shared = True

    def __init__(self, sharing: "Sharing", launcher: Launcher, revision: str) -> None:
        is_primary, state = not sharing.instances, own_client_state(revision)
        reason = None if is_primary else f"a client asked for {revision}"
        server, board = sharing.driver.context, sharing.switchboard
        super().__init__(server, launcher, board, state, reason=reason, may_change_era=is_primary)
        self.sharing = sharing
        sharing.instances.append(self)
        sharing.driver.add(self)
        self.revision = revision
        self.tentative = not is_primary
        """True if a failed start is no crash: the server may refuse a revision or a twin."""

    def clients(self) -> list[Client]:
        return [member.client for member in self.sharing.switchboard.members_of(self.session)]

    def sender_of(self, request: Message) -> Client | None:
        return self.sharing.switchboard.sender_of(request)

    def handshake_succeeded(self) -> None:
        primary, protocol = self.sharing.primary, self.session.client_state.protocol
        if self.tentative and protocol == primary.session.client_state.protocol:
            self._give_up(f"it answers with {protocol} instead")
            return
        self.tentative = False
        if self is primary:
            self.sharing.switchboard.forget_unspoken()
        super().handshake_succeeded()

    def demand_changed(self) -> None:
        is_absent = self is self.sharing.primary and self.session.phase is Phase.ABSENT
        if is_absent and (entry := self.catalog_entry):
            self.sharing.switchboard.add_unspoken(entry.unspoken)
        super().demand_changed()

    def on_died(self, crash: Crash) -> None:
        if self.tentative:
            self._give_up(crash.for_user)
        else:
            super().on_died(crash)

    def dispose(self, text: str, *, resumable: bool) -> None:
        super().dispose(text, resumable=resumable)
        self.sharing.instances.remove(self)
        # Clients stay until the last instance goes, which may still be draining their calls.
        if not self.sharing.instances:
            for member in list(self.sharing.switchboard.members):
                member.client.hang_up()

    def tick(self, now: float) -> None:
        super().tick(now)
        if (generation := self.record.generation) is None or self.record.closed:
            return
        is_late = now - generation.since > PROBE_TIMEOUT + 2 * self.sharing.start_time
        if self.tentative and generation.state is STARTING and is_late:
            self._give_up("no answer")

    def _give_up(self, why: str) -> None:
        """Closes this tentative instance, and moves its clients to the primary."""
        self.session.hold()
        reason = f"its clients share the first process, not one for {self.revision}: {why}"
        self.server.lifecycle.close(self.record, Cause.RELEASED, reason)
        self.sharing.switchboard.withdraw(self.session)
        if self.monitor is not None and self.monitor.catalog is not None:
            self.monitor.catalog.store_unspoken(self.revision)


class Sharing:
    """Owns the switchboard, and makes an instance for each revision that a client asks for."""

    def __init__(self, driver: Driver, launcher: Launcher) -> None:
        self.driver = driver
        self.instances: list[SharedInstance] = []
        self.switchboard = Switchboard(self._open_session)
        self.primary = SharedInstance(self, launcher, LEGACY_REVISIONS[-1])
        self.switchboard.attach_primary(self.primary.session)

    @property
    def start_time(self) -> float:
        """The primary generation took so many seconds to get ready, or 0 if none is ready."""
        generation = self.primary.generation
        if generation is None or generation.ready_at is None:
            return 0.0
        return generation.ready_at - generation.started

    def _open_session(self, revision: str) -> Session:
        instance = SharedInstance(self, self.primary.launcher, revision)
        if self.primary.record.closed:
            self.driver.lifecycle.close(instance.record, Cause.RELEASED, "its server has gone")
        return instance.session
