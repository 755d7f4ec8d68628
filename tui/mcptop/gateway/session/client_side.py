"""The half of a session that faces its client: it answers requests, and learns from them. No I/O.

Every request ends in `ClientSide.settle`, whether the server, the catalog or mcptop has answered
it, or its client has cancelled it. So that is the one place where a call is logged.
"""

from collections import deque
from collections.abc import Callable

from mcptop.control.status import Outcome
from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.message import Message
from mcptop.gateway.session.aliases import Aliases
from mcptop.gateway.session.calls import (
    LAST_CALLS,
    CallLog,
    CallRecord,
    code_of,
    is_call,
    record_of,
)
from mcptop.gateway.session.client_state import ClientState
from mcptop.gateway.session.interfaces import Upstream
from mcptop.gateway.session.lists import LISTS, WholeList, notice_of_change
from mcptop.gateway.session.requests import OpenRequest, OpenRequests


class ClientSide:
    """`deliver` passes a message to the client, and `remember` stores the client's state."""

    def __init__(
        self,
        client_state: ClientState,
        requests: OpenRequests,
        aliases: Aliases,
        calls: CallLog,
        upstream: Upstream,
        deliver: Callable[[Message], None],
        remember: Callable[[ClientState], None],
    ) -> None:
        self.client_state = client_state
        self.last_active = upstream.now()
        self._requests = requests
        self._aliases = aliases
        self._calls = calls
        self.last_calls = deque[CallRecord](maxlen=LAST_CALLS)
        """These are this session's own calls, whereas the log is shared by the whole server."""
        self._upstream = upstream
        self._deliver = deliver
        self._remember = remember
        self._generation: int | None = None

    def log_under(self, generation: int | None) -> None:
        """Sets the generation that the records of requests name from now on."""
        self._generation = generation

    def detach(self, upstream: Upstream) -> None:
        """Lets go of the instance and the session, so that no cycle keeps either in memory."""
        self._upstream, self._deliver = upstream, lambda message: None

    def mark_active(self, time: float) -> None:
        self.last_active = max(self.last_active, time)

    def deliver(self, message: Message) -> None:
        self._deliver(self._aliases.restore(message))

    def learn(self, state: ClientState) -> None:
        """Replaces the client's state, and has the new state stored."""
        if state is not self.client_state:
            self.client_state = state
            self._remember(self._aliases.restore_state(state))

    def learn_list(self, asker: ClientState, listing: WholeList, announces: bool) -> None:
        """Records a list. With `announces`, the client hears of it if it differs from the last."""
        before = self.client_state
        self.learn(before.with_list(asker, listing))
        if not announces or self.client_state is before:
            return
        notice = rpc.notification(notice_of_change(listing.method))
        if self.client_state.initialize is not None:
            self.deliver(notice)
        for listen in self._requests.listens:
            wanted = rpc.members(listen.params.get("notifications"))
            if rpc.decode(wanted.get(LISTS[listing.method].filter)):
                self.deliver(notice.with_meta(rpc.META_SUBSCRIPTION, listen.id))

    def answer(self, entry: OpenRequest, answer: Message) -> None:
        if not answer.is_error:
            # The state is stored first, or a killed supervisor would lose a finished handshake.
            self.learn(self.client_state.after_success(entry.request, answer))
        self.deliver(answer)
        self.settle(entry, Outcome.ERROR if answer.has_failed else Outcome.OK, code_of(answer))

    def acknowledge(self, listen: OpenRequest, acknowledgement: Message) -> None:
        """Tells the client that its listen is open. The request stays open for good."""
        listen.mark_acknowledged()
        state = self.client_state.after_success(listen.request, acknowledgement)
        self.learn(state.with_listens(self._requests.listens))
        self.deliver(acknowledgement)

    def fail(
        self, entry: OpenRequest, code: int, text: str, data: dict[str, object] | None = None
    ) -> Message:
        """Answers a request with an error of mcptop's own, and returns that error."""
        error = rpc.error(entry.request.id, code, text, data)
        self.deliver(error)
        self.settle(entry, Outcome.FAILED, code)
        return error

    def settle(self, entry: OpenRequest, outcome: Outcome, code: int | None = None) -> None:
        """Reports and logs the end of a request. Pings and refused probes are not logged."""
        method = entry.request.method
        if entry.was_sent:
            self._upstream.on_outcome(entry.request, outcome)
        if entry.acknowledged:
            self.learn(self.client_state.with_listens(self._requests.listens))
        if method == rpc.PING or (method == rpc.DISCOVER and outcome is Outcome.ERROR):
            return
        if method != rpc.DISCOVER:
            self.mark_active(self._upstream.now())
        if not entry.acknowledged:
            record = self.record_of(entry, outcome, code)
            self._calls.add(record, was_sent=entry.was_sent)
            if entry.was_sent and is_call(method):
                self.last_calls.append(record)

    def record_of(
        self, entry: OpenRequest, outcome: Outcome, code: int | None = None
    ) -> CallRecord:
        now = self._upstream.now()
        return record_of(
            entry.request, entry.began, now, self._generation, outcome, entry.waited, code
        )
