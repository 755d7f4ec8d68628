"""Whether a generation is alive: while it starts by what it says, and later by pings.

A wrapped server is not pinged unless `hang_timeout` asks for that. Its host sends none, and some
servers die of one, or take it for use.
"""

from typing import Protocol

from mcptop.gateway.session.opening import GREETINGS
from mcptop.gateway.session.session import Phase, Session
from mcptop.lifecycle.policy import Policy
from mcptop.lifecycle.problems import Problem, ProblemKind
from mcptop.lifecycle.reasons import Crash
from mcptop.lifecycle.records import READY, GenerationRecord
from mcptop.supervisor.generations.generation import Generation
from mcptop.units import format_duration

PING_INTERVAL = 30.0
UNRESPONSIVE_AFTER = 10.0
QUIET_AFTER_PROBE = 2.0


class Watched(Protocol):
    """An instance."""

    session: Session

    @property
    def policy(self) -> Policy: ...

    @property
    def is_wrapped(self) -> bool: ...

    def on_crash(self, crash: Crash) -> None: ...


class Liveness:
    def __init__(self, instance: Watched) -> None:
        self.silent_since: float | None = None
        """While it is unresponsive."""
        self.slow_start: Problem | None = None
        """A warning, while its host waits for longer than `start_timeout`."""
        self._instance = instance

    @property
    def unresponsive(self) -> bool:
        return self.silent_since is not None

    def clear(self) -> None:
        self.silent_since = self.slow_start = None

    def last_sign(self, starting: GenerationRecord, now: float) -> float:
        """While its host waits, the host's own limit takes the place of the default."""
        instance = self._instance
        is_awaited = instance.is_wrapped and _host_awaits_handshake(instance.session)
        if not (is_awaited and instance.policy.start_timeout == "auto"):
            return instance.session.own.last_heard
        limit = instance.policy.start_limit or 0
        if self.slow_start is None and now - starting.since >= limit:
            slow = f"is slow to start: over {format_duration(limit)}, and its host still waits"
            text = f"#{starting.number} {slow}"
            self.slow_start = Problem(ProblemKind.SLOW_START, text, starting.number, message=slow)
        return now

    def check(self, generation: Generation, now: float) -> None:
        """While its session is relaying."""
        session = self._instance.session
        if generation.record.state is READY and session.client_state.is_settled:
            if generation.is_unheard:
                session.own.mark_heard()
            self._ping(now)
            return
        is_quiet = not session.busy and now - session.own.last_heard > QUIET_AFTER_PROBE
        if is_quiet and session.has_only_been_probed:
            # It refused the client's probe and lives on. It is the client that is silent.
            session.become_ready()

    def _ping(self, now: float) -> None:
        instance = self._instance
        own, hang_timeout = instance.session.own, instance.policy.hang_timeout
        if hang_timeout is None and instance.is_wrapped:
            return
        interval = PING_INTERVAL if hang_timeout is None else min(PING_INTERVAL, hang_timeout / 4)
        if own.last_ping is None or now - max(own.last_ping, own.last_heard) >= interval:
            own.ping(instance.session.client_state)
        silence = own.silence(now)
        if hang_timeout is not None and silence >= hang_timeout:
            instance.on_crash(
                Crash(f"no answer within hang_timeout ({format_duration(hang_timeout)})")
            )
        elif (unresponsive := silence >= UNRESPONSIVE_AFTER) != self.unresponsive:
            self.silent_since = now - silence if unresponsive else None


def _host_awaits_handshake(session: Session) -> bool:
    """For a stateless client, its first request is that."""
    if session.phase is Phase.RELAYING:
        return session.busy
    return any(entry.request.method in GREETINGS for entry in session.requests.held.values())
