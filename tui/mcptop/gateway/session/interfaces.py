"""What the gateway needs of the fronts on one side and of the supervisor on the other."""

from collections.abc import Callable
from typing import Protocol

from mcptop.control.status import Outcome
from mcptop.gateway.jsonrpc.message import Message
from mcptop.gateway.session.client_state import ClientState
from mcptop.gateway.session.lists import WholeList
from mcptop.lifecycle.policy import Policy


class UnknownServer(Exception):
    """The message names the servers that there are."""


class Client(Protocol):
    """A front's end of one connection."""

    @property
    def host(self) -> str: ...

    @property
    def pid(self) -> int | None: ...

    @property
    def opened(self) -> float:
        """In Unix seconds. It tells a host's newest connection from its older ones."""

    @property
    def backlog(self) -> int:
        """Bytes that were delivered and that the client has not read yet."""

    def deliver(self, message: Message) -> None: ...

    def hang_up(self) -> None:
        """The supervisor has ended the connection, and has answered what was open on it."""


class Connection(Protocol):
    """The supervisor's end of one connection."""

    @property
    def policy(self) -> Policy: ...

    @property
    def congested(self) -> bool:
        """The server is behind: send no more until this clears."""

    @property
    def unanswered(self) -> bool:
        """A request, other than a subscription, awaits its answer."""

    def send(self, message: Message) -> None:
        """The answer to a request may be delivered before this returns."""

    def close(self, reason: str) -> None: ...


class StateHolder(Protocol):
    """The holder of one client's script: a private session, or a member of a switchboard."""

    client_state: ClientState

    def learn(self, script: ClientState) -> None:
        """Replaces the script, and stores it."""


class Upstream(Protocol):
    """The instance that a session belongs to. Its listeners must not raise."""

    @property
    def is_stateless(self) -> bool:
        """True if the user has said that a restart of the server loses nothing."""

    def now(self) -> float: ...

    def call_later(self, seconds: float, callback: Callable[[], None]) -> None: ...

    def describe(self, predicate: str) -> str:
        """Returns the sentence that says this of the server, for an error."""

    def send(self, line: bytes) -> bool:
        """Writes to the generation. False if no byte of the line can have arrived."""

    def demand_changed(self) -> None: ...

    def handshake_succeeded(self) -> None: ...

    def handshake_failed(self, reason: str) -> None: ...

    def warn(self, message: str) -> None: ...

    def about_to_be_used(self) -> None:
        """The generation is getting its first request that does more than list."""

    def on_request(self, request: Message) -> None:
        """A client's request is being sent to the generation."""

    def on_outcome(self, request: Message, outcome: Outcome) -> None:
        """A request that was sent has ended."""

    def on_opening_answer(self, asker: ClientState, question: str, answer: Message) -> None:
        """The generation has answered a part of an opening other than a list."""

    def on_list(self, asker: ClientState, listing: WholeList) -> None: ...

    def on_log(self, message: Message) -> None: ...


class NoUpstream:
    """What a closed session has in place of its instance."""

    is_stateless = False

    def __init__(self, closed_at: float) -> None:
        self._closed_at = closed_at

    def now(self) -> float:
        return self._closed_at

    def describe(self, predicate: str) -> str:
        return predicate

    def send(self, line: bytes) -> bool:
        return False

    def _ignore(self, *what: object, **more: object) -> None:
        pass

    call_later = demand_changed = handshake_succeeded = handshake_failed = warn = _ignore
    about_to_be_used = on_request = on_outcome = on_opening_answer = on_list = on_log = _ignore
