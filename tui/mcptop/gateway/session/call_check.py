"""Holds back or refuses the calls for which a generation is not what their client expects. No I/O.

A generation is one spawn of a server. A new generation may lack the state or the tools that the
client knew from the one before.

`expectations.py` has the rules and the errors' texts. This module applies them to the requests of
one session, for as long as one generation lives.
"""

from collections.abc import Callable, Iterable

from msgspec import Struct
from msgspec.structs import replace

from mcptop.gateway.jsonrpc.message import Message
from mcptop.gateway.session import expectations
from mcptop.gateway.session.client_side import ClientSide
from mcptop.gateway.session.client_state import ClientState, essential_meta
from mcptop.gateway.session.expectations import Refusal
from mcptop.gateway.session.generation_facts import GenerationFacts
from mcptop.gateway.session.interfaces import StateHolder, Upstream
from mcptop.gateway.session.lists import TOOLS
from mcptop.gateway.session.requests import OpenRequest, OpenRequests
from mcptop.lifecycle.effects import Obstacle

LIST_TIMEOUT = 30.0
"""A call waits for at most this many seconds for the list of tools that it is checked against."""


class CallCheck(Struct, eq=False):
    """`holder_of` finds a request's sender. `on_timeout` runs if no tools are listed in time."""

    generation: GenerationFacts
    requests: OpenRequests
    client: ClientSide
    upstream: Upstream
    holder_of: Callable[[Message], StateHolder | None]
    on_timeout: Callable[[], None]
    _has_timer: bool = False
    _ends_untold: bool = False

    def passes(self, request: Message) -> bool:
        """True if the request may be sent at once."""
        return not self.awaits_tools(request) and self._refusal_of(request) is None

    def awaits_tools(self, request: Message) -> bool:
        """True if a call must wait for the generation's list of tools, which is then fetched."""
        caller, lists = self._caller_of(request), self.generation.lists
        if caller is None or not expectations.needs_tools(caller.client_state, request, lists):
            return False
        if not lists.is_fetching_tools:
            initialize = self.client.client_state.initialize
            asker = ClientState(initialize=initialize, meta=essential_meta(request) or None)
            lists.fetch(TOOLS, asker, announces=False)
        if not self._has_timer:
            self._has_timer = True
            self.upstream.call_later(LIST_TIMEOUT, self._give_up_list)
        return True

    def record_sent(self, request: Message) -> None:
        """Records in the caller's state that this generation holds what the call sets up."""
        caller, number = self._caller_of(request), self.generation.number
        if caller and caller.client_state.called != number and not self.upstream.is_stateless:
            caller.learn(replace(caller.client_state, called=number, loss=None))
        if caller and caller.client_state.quoted:
            # A call that was sent despite a change has shown that its client read the quote.
            change = expectations.change_of(caller.client_state, request, self.generation)
            if change is not None:
                caller.learn(change.learnt(caller.client_state))

    def refuse_held(self) -> list[OpenRequest]:
        """Refuses each held call that fails the check, and returns the refused calls."""
        return self._refuse_held(self._refusal_of)

    def end_untold(self) -> None:
        """Spares the clients the error about lost state when this generation ends."""
        self._ends_untold = True

    def end(
        self, predicate: str, cut_off: list[OpenRequest], holders: Iterable[StateHolder]
    ) -> list[OpenRequest]:
        """Fails the requests that the generation's end has cut off, and records the loss of state.

        A client whose call was cut off learns of the loss from that call's error. Any other client
        that had called is told at its next call. Returns the held calls that were refused.
        """
        tells = not (self._ends_untold or self.upstream.is_stateless)
        for holder in holders:
            state = holder.client_state
            if state.called == self.generation.number:
                holder.learn(replace(state, loss=predicate) if tells else state.without_calls())
        told = []
        for entry in cut_off:
            caller = self._caller_of(entry.request) if tells else None
            words = predicate if caller is None else expectations.cut_off(predicate)
            self.client.fail(entry, Obstacle.ENDED, self.upstream.describe(words))
            if caller is not None:
                told.append(caller)
                _mark_told(caller, ClientState.without_calls)
        # A held call was sent before its client could read that error.
        refusal = expectations.lost_state(predicate)
        return self._refuse_held(
            lambda call: refusal if told and self._caller_of(call) in told else None
        )

    def _caller_of(self, request: Message) -> StateHolder | None:
        """Returns who sent a call that may act on the server's state, or else None."""
        return self.holder_of(request) if expectations.acts_on_state(request) else None

    def _refusal_of(self, request: Message) -> Refusal | None:
        caller = self._caller_of(request)
        if caller is None:
            return None
        state = caller.client_state
        change = expectations.change_of(state, request, self.generation)
        if state.called in (None, self.generation.number) or self.upstream.is_stateless:
            return expectations.changed_definition(state, change)
        return expectations.lost_state(state.loss, change)

    def _refuse_held(self, refusal_of: Callable[[Message], Refusal | None]) -> list[OpenRequest]:
        # All are judged before any client is told, because all were sent before any refusal.
        held, refused = self.requests.held_requests, []
        judged = [(request, self.holder_of(request), refusal_of(request)) for request in held]
        for request, holder, refusal in judged:
            if holder and refusal and (entry := self.requests.take(request.key)):
                text = self.upstream.describe(refusal.predicate)
                self.client.fail(entry, refusal.code, text, refusal.data)
                _mark_told(holder, refusal.told)
                refused.append(entry)
        return refused

    def _give_up_list(self) -> None:
        if self.generation.number is not None:
            self.generation.lists.give_up_tools()
            self.on_timeout()


def _mark_told(holder: StateHolder, told: Callable[[ClientState], ClientState]) -> None:
    """Changes a client's state once the error that it has just been given is written.

    Until then the client counts as untold. So if the supervisor is killed, or the client's HTTP
    connection breaks, the client is told twice and not never.
    """
    called = holder.client_state.called

    def learn() -> None:
        # Another error may have been quicker, and the client may have called again since.
        if holder.client_state.called in (None, called):
            holder.learn(told(holder.client_state))

    holder.after_delivery(learn)
