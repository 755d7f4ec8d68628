"""Tells a new generation what its clients had told the one before. No I/O.

A generation is one spawn of a server. Clients stay connected over a restart, so they do not repeat
their handshakes themselves.

The replay sends the greeting, which is `initialize` or `server/discover`, and waits for the answer.
It then restores the log level and the subscriptions, and asks for each list that the clients have
had, so that a difference can be announced. No client sees any of these answers.
"""

from collections.abc import Callable
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.message import Message
from mcptop.gateway.session.client_state import ClientState, own_client_state
from mcptop.gateway.session.generation_facts import GenerationFacts
from mcptop.gateway.session.interfaces import StateHolder, Upstream
from mcptop.gateway.session.own_requests import OwnRequests


class Replay(Struct, eq=False):
    """Replays the state of `holder` to one generation, and calls `on_done` if that succeeds."""

    holder: StateHolder
    generation: GenerationFacts
    upstream: Upstream
    own: OwnRequests
    on_done: Callable[[], None]
    greetings: dict[str, Message] = {}
    """The generation's answers to the greetings, by method."""

    def greet(self, state: ClientState, may_change_era: bool) -> None:
        """Sends the greeting. With `may_change_era`, a refusal is followed by the other era's."""
        self.own.ask(*state.greeting(), partial(self._on_answer, state, may_change_era))

    def _on_answer(self, state: ClientState, may_change_era: bool, answer: Message) -> None:
        method = state.greeting()[0]
        self.greetings[method] = answer
        self.generation.record_own_greeting(state, method, answer)
        # A modern server that has served this client before need not offer `server/discover`.
        is_known_to_work = method == rpc.DISCOVER and state.protocol is not None
        if not answer.is_error or is_known_to_work:
            self._restore(state, state.greeted(answer).protocol)
        elif may_change_era:
            self.greet(own_client_state(state.other_era()), may_change_era=False)
        else:
            first = next(iter(self.greetings.values()))
            self.upstream.handshake_failed(first.error_text)

    def _restore(self, state: ClientState, protocol: str | None) -> None:
        if state.protocol not in (None, protocol):
            self.upstream.warn(f"now speaks {protocol}, where its clients had {state.protocol}")
        if len(self.greetings) == 1:
            # The era is the same, and the client may have cancelled a listen meanwhile.
            state = self.holder.client_state
        self.holder.learn(state := replace(state, protocol=protocol))
        if state.initialize is not None:
            self.upstream.send(rpc.notification(rpc.INITIALIZED).line)
            for method, params in state.settings():
                self.own.ask(method, params, None)
        self.on_done()
