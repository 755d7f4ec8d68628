"""Tells whether one generation still responds: to its handshake, to pings and to each call.

A generation is one spawn of a server. A server is wrapped if its host, such as an editor, launches
it through `mcptop run`.

A wrapped server is not pinged unless `hang_timeout` asks for that. Its host sends no pings, and
some servers die of a ping or take it for use.
"""

from collections.abc import Iterator

from mcptop.gateway.jsonrpc.message import Message
from mcptop.gateway.session.calls import MAX_NAME, is_call
from mcptop.gateway.session.opening import GREETINGS
from mcptop.gateway.session.requests import OpenRequest
from mcptop.gateway.session.session import Phase, Session
from mcptop.lifecycle.policy import Policy
from mcptop.lifecycle.problems import Problem, ProblemKind
from mcptop.lifecycle.reasons import Crash
from mcptop.lifecycle.records import DRAINING, READY, STUCK, GenerationRecord
from mcptop.redaction import Mask
from mcptop.units import first_few, format_duration

PING_INTERVAL = 30.0
UNRESPONSIVE_AFTER = 10.0
QUIET_AFTER_PROBE = 2.0
MAX_NAMED, MAX_SHOWN_NAME = 3, 60


class Liveness:
    def __init__(
        self, record: GenerationRecord, session: Session, mask: Mask, *, is_wrapped: bool
    ) -> None:
        self._record = record
        self._session = session
        self._mask = mask
        self._is_wrapped = is_wrapped
        self._slow_start: str | None = None
        self._unanswered_since: float | None = None
        """While the server answers no ping, this is when it was last heard."""
        self._silent_call: tuple[str, float] | None = None
        """This names the oldest call that is silent past `slow_call`, and says since when."""
        self._asked_client_at = 0.0

    @property
    def silent_since(self) -> float | None:
        """If a ping or a call has gone unanswered for too long, this is when the silence began."""
        times = (self._unanswered_since, self._silent_call[1] if self._silent_call else None)
        return min((time for time in times if time is not None), default=None)

    @property
    def only_call_is_hung(self) -> bool:
        """True if a call has been silent for too long, but no ping has gone unanswered."""
        return self._silent_call is not None and self._unanswered_since is None

    def problems(self, now: float) -> Iterator[Problem]:
        number = self._record.number
        if self._unanswered_since is not None and self._record.state is not STUCK:
            text = f"#{number} is unresponsive: it has stopped answering pings"
            message = "unresponsive: it used to answer pings, and answers nothing"
            yield Problem(ProblemKind.UNRESPONSIVE, text, number, message=message)
        if self._silent_call is not None:
            name, since = self._silent_call
            text = f"{name} has been silent for {format_duration(now - since)}"
            yield Problem(ProblemKind.SILENT, text, number, name, message=f"hung call: {text}")
        if self._slow_start is not None and not self._record.was_ready:
            text = f"#{number} {self._slow_start}"
            yield Problem(ProblemKind.SLOW_START, text, number, message=self._slow_start)

    def running_tools(self) -> str | None:
        """Returns the names of the first few calls at the server, for the reason of a crash."""
        names = list(dict.fromkeys(self._name(call.request) for call in self._open_calls()))
        return first_few(names, MAX_NAMED) if names else None

    def last_sign_of_start(self, policy: Policy, now: float) -> float:
        """Returns the moment from which `start_timeout` runs.

        By default a start never times out while a host waits for it, since the host has a limit.
        """
        if not (self._is_wrapped and policy.start_timeout == "auto" and self._is_awaited()):
            return self._session.own.last_heard
        limit = policy.start_limit or 0
        if now - self._record.since >= limit:
            over = format_duration(limit)
            self._slow_start = f"is slow to start: over {over}, and its host still waits"
        return now

    def last_heard_of(self, call: OpenRequest) -> float:
        """Returns when the server last showed that it works on the call, or could begin to."""
        ready_at = self._record.since if self._record.state is READY else 0.0
        progress_at = self._session.progress.last_of(call.request)
        return max(call.began, ready_at, self._asked_client_at, progress_at)

    def check(self, policy: Policy, now: float, *, is_unheard: bool) -> Crash | None:
        """Looks for silence, and returns a crash once that has lasted for `hang_timeout`.

        `is_unheard` says that the server's output is not being read, so silence means nothing.
        """
        session = self._session
        self._silent_call = self._find_silent_call(policy.slow_call, now)
        if session.phase is not Phase.RELAYING:
            return None
        if self._record.state is READY and session.client_state.is_settled:
            if is_unheard:
                session.own.mark_heard()
            return self._ping(policy.hang_timeout, now)
        is_quiet = not session.busy and now - session.own.last_heard > QUIET_AFTER_PROBE
        if is_quiet and session.has_only_been_probed:
            # The server refused the client's probe and lives on, so the client is the silent one.
            session.become_ready()
        return None

    def _ping(self, hang_timeout: float | None, now: float) -> Crash | None:
        if hang_timeout is None and self._is_wrapped:
            return None
        own = self._session.own
        interval = PING_INTERVAL if hang_timeout is None else min(PING_INTERVAL, hang_timeout / 4)
        if own.last_ping is None or now - max(own.last_ping, own.last_heard) >= interval:
            own.ping(self._session.client_state)
        silence = own.silence(now)
        if hang_timeout is not None and silence >= hang_timeout:
            return Crash(f"no answer within hang_timeout ({format_duration(hang_timeout)})")
        self._unanswered_since = now - silence if silence >= UNRESPONSIVE_AFTER else None
        return None

    def _find_silent_call(self, limit: float | None, now: float) -> tuple[str, float] | None:
        """Returns the name of a call that has been silent for `limit`, and when it was last heard.

        While the server waits for its client, this also restarts the count of every call's silence.
        """
        if limit is None or self._record.state not in (READY, DRAINING):
            return None
        if self._session.server_requests.any_open(now):
            # The client owes an answer, and the wait for the server begins again after that.
            self._asked_client_at = now
        for call in self._open_calls():
            if now - call.began < limit:
                break
            heard = self.last_heard_of(call)
            if now - heard >= limit:
                return self._name(call.request), heard
        return None

    def _is_awaited(self) -> bool:
        """True if the host waits for the handshake. A stateless client's first request counts."""
        session = self._session
        if session.phase is Phase.RELAYING:
            return session.busy
        return any(entry.request.method in GREETINGS for entry in session.requests.held.values())

    def _open_calls(self) -> Iterator[OpenRequest]:
        """Yields the calls that are at the server, the oldest first."""
        sent = self._session.requests.sent.values()
        return (entry for entry in sent if is_call(entry.request.method))

    def _name(self, request: Message) -> str:
        return self._mask((request.tool or request.method)[:MAX_NAME])[:MAX_SHOWN_NAME]
