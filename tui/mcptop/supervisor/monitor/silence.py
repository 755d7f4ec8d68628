"""Tells when a call has had no answer and no progress for `slow_call`. Time is an argument."""

from collections.abc import Iterator

from mcptop.gateway.session.calls import is_call
from mcptop.gateway.session.requests import OpenRequest
from mcptop.gateway.session.session import Session
from mcptop.lifecycle.records import DRAINING, READY, GenerationRecord


def open_calls(session: Session) -> Iterator[OpenRequest]:
    """Those at the server, the oldest first."""
    return (entry for entry in session.requests.sent.values() if is_call(entry.request.method))


class Silence:
    """Of one generation."""

    def __init__(self, generation: GenerationRecord | None) -> None:
        self.since: float | None = None
        """While a call is silent: when it was last heard of."""
        self._generation = generation
        self._asked_at = 0.0

    def find(self, session: Session, limit: float | None, now: float) -> OpenRequest | None:
        """The oldest call that has been silent for `limit`."""
        self.since, generation = None, self._generation
        if limit is None or generation is None or generation.state not in (READY, DRAINING):
            return None
        if session.server_requests.any_open(now):
            # It is the client that owes an answer, and the wait begins again after that.
            self._asked_at = now
        for call in open_calls(session):
            if now - call.began < limit:
                break
            if now - (heard := self.last_heard_of(session, call)) >= limit:
                self.since = heard
                return call
        return None

    def last_heard_of(self, session: Session, call: OpenRequest) -> float:
        generation = self._generation
        ready_at = generation.since if generation and generation.state is READY else 0.0
        return max(call.began, ready_at, self._asked_at, session.progress.last_of(call.request))
