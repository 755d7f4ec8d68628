"""What a session needs of the transports on one side, and of the supervisor on the other."""

from collections.abc import Callable
from typing import Protocol

from mcptop.control.status import Outcome
from mcptop.gateway.jsonrpc.message import Message
from mcptop.gateway.session.client_state import ClientState
from mcptop.gateway.session.lists import WholeList
from mcptop.lifecycle.policy import Policy


class UnknownServer(Exception):
    """A client named a server that does not exist. The message lists the servers that do."""


class Client(Protocol):
    """The transport's end of one client's connection, over stdio or HTTP."""

    @property
    def host(self) -> str: ...

    @property
    def pid(self) -> int | None: ...

    @property
    def opened(self) -> float:
        """When the client connected, in Unix seconds. This orders a host's connections."""

    @property
    def backlog(self) -> int:
        """The number of bytes that were delivered and that the client has not read yet."""

    def deliver(self, message: Message) -> None: ...

    def after_delivery(self, callback: Callable[[], None]) -> None:
        """Calls back once the latest answer has been written, and never if that answer is lost."""

    def hang_up(self) -> None:
        """Closes the connection. The supervisor has already answered what was open on it."""


class Connection(Protocol):
    """The supervisor's end of one client's connection."""

    @property
    def policy(self) -> Policy: ...

    @property
    def congested(self) -> bool:
        """True if the server is behind with reading, so that the client must wait."""

    @property
    def unanswered(self) -> bool:
        """True if a request other than a listen awaits its answer."""

    def send(self, message: Message) -> None:
        """Passes on a client's message. An answer may be delivered before this returns."""

    def close(self, reason: str) -> None: ...


class StateHolder(Protocol):
    """The holder of one client's state: a private session, or a member of a switchboard."""

    @property
    def client_state(self) -> ClientState: ...

    def learn(self, state: ClientState) -> None:
        """Replaces the state, and stores the new one."""

    def after_delivery(self, callback: Callable[[], None]) -> None:
        """Passes the callback to the client's `after_delivery`."""


class Upstream(Protocol):
    """The instance that a session belongs to. The methods named `on_*` must not raise."""

    @property
    def is_stateless(self) -> bool:
        """True if the user has said that a restart of the server loses nothing."""

    def now(self) -> float: ...

    def call_later(self, seconds: float, callback: Callable[[], None]) -> None: ...

    def describe(self, predicate: str) -> str:
        """Returns an error's text: the server's name, followed by `predicate`."""

    def send(self, line: bytes) -> bool:
        """Writes to the generation. Returns False if no byte of the line can have arrived."""

    def demand_changed(self) -> None:
        """Is called when a request is held or has ended, so a start or a stop may be due."""

    def handshake_succeeded(self) -> None: ...

    def handshake_failed(self, reason: str) -> None: ...

    def warn(self, message: str) -> None: ...

    def about_to_be_used(self) -> None:
        """Is called before the generation gets its first request that does more than list."""

    def on_request(self, request: Message) -> None:
        """Is called before each try to send a client's request. The next generation may get it."""

    def on_outcome(self, request: Message, outcome: Outcome) -> None:
        """Is called when a request that was sent has ended."""

    def on_opening_answer(self, asker: ClientState, question: str, answer: Message) -> None:
        """Is called with the answer to each part of an opening other than a list."""

    def on_list(self, asker: ClientState, listing: WholeList) -> None: ...

    def on_log(self, message: Message) -> None: ...


class NoUpstream:
    """Takes the place of the instance once a session or a generation is over, and does nothing."""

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
