"""Joins many clients to one shared server, so that each sees only its own traffic. No I/O.

Each client is a `Member`. Its requests are renumbered so that their ids cannot collide, and a
`Route` leads each answer back. mcptop shakes hands with the server once, and the switchboard
answers each member's handshake with that answer.

One process speaks one protocol revision. The *primary* session speaks the server's newest legacy
revision, or the modern revision if the server has no other. A client that wants another revision
gets a second session with a process of its own, unless the server turns out not to offer that
revision.
"""

from collections.abc import Callable, Hashable
from itertools import count

from msgspec import Struct

from mcptop.gateway.jsonrpc import ids, renumbering
from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.message import Kind, Message
from mcptop.gateway.session import tasks
from mcptop.gateway.session.client_state import ClientState
from mcptop.gateway.session.interfaces import Client
from mcptop.gateway.session.log_messages import LEVELS
from mcptop.gateway.session.session import Phase, Session
from mcptop.gateway.sharing.task_owners import TaskOwners
from mcptop.pipes.streams import HIGH_WATER

MAX_OPEN_PER_CLIENT = 4096
MAX_BACKLOG = 64 * 2**20


class Member:
    """One client of a switchboard, with its state and its open requests."""

    def __init__(
        self, client: Client, state: ClientState, remember: Callable[[ClientState], None]
    ) -> None:
        self.client = client
        self.client_state = state
        self._remember = remember
        self.routes: dict[Hashable, Route] = {}
        """The member's open requests, by the client's own ids."""

    @property
    def level(self) -> int | None:
        """The index in `LEVELS` of the log level that the client has set, or None."""
        name = (self.client_state.level or {}).get("level")
        return LEVELS.index(name) if name in LEVELS else None

    def learn(self, state: ClientState) -> None:
        if state is not self.client_state:
            self.client_state = state
            self._remember(state)

    def after_delivery(self, callback: Callable[[], None]) -> None:
        self.client.after_delivery(callback)

    def learn_listens(self) -> None:
        """Brings the listens in the member's state into line with its routes."""
        listens = [route.request for route in self.routes.values() if route.listening]
        self.learn(self.client_state.with_listens(listens))

    def notify(self, message: Message) -> None:
        # A client that has stopped reading misses notifications, so that no other has to wait.
        if self.client.backlog < HIGH_WATER:
            self.client.deliver(message)


class Route(Struct, eq=False):
    """One open request. Its `number` is the id and the progress token that the server sees."""

    number: int
    member: Member
    request: Message
    session: Session
    listening: bool
    """True once the client knows that this listen is open."""


class Switchboard:
    """The downstream of each session of one shared server."""

    def __init__(self, open_session: Callable[[str], Session]) -> None:
        """`open_session` creates an instance for a revision, and returns its session."""
        self.members: list[Member] = []
        self.unspoken: set[str] = set()
        """The revisions that the server has turned out not to offer."""
        self.task_owners: TaskOwners[Session, Member] = TaskOwners()
        self._open_session = open_session
        self._routes: dict[Hashable, Route] = {}
        self._numbers = count(1)
        self._others: dict[str, Session] = {}
        self.primary: Session

    def attach_primary(self, session: Session) -> None:
        """Completes the switchboard. Its primary session can be built only after it."""
        self.primary = session

    def remember(self, state: ClientState) -> None:
        """Stores nothing, since each member stores its own state."""

    def after_delivery(self, callback: Callable[[], None]) -> None:
        """Does nothing, since each member has its own client."""

    def holders(self, session: Session) -> list[Member]:
        return list(self.members)

    # The clients' side.

    def join(self, member: Member) -> None:
        """Adds a member, and restores what the member had set up under an earlier supervisor."""
        self.members.append(member)
        state = member.client_state
        for method, params in state.settings():
            self._send_own(self.session_for(state.protocol), method, params)
        for listen in map(rpc.build, state.listens):
            self._forward(member, listen, listening=True)

    def leave(self, member: Member) -> None:
        """Removes a member, and ends its requests, its tasks and the subscriptions that only it
        had.
        """
        self.members.remove(member)
        for route in list(member.routes.values()):
            self._cancel(route, rpc.notification(rpc.CANCELLED, {"reason": "the client left"}))
        for session, id in self.task_owners.remove_owner(member):
            if session.phase is Phase.RELAYING:
                self._send_own(session, tasks.CANCEL, {"taskId": id})
        for uri in member.client_state.subscriptions:
            if not self._is_subscribed_by_another(member, uri):
                self._send_own(
                    self.session_for(member.client_state.protocol), rpc.UNSUBSCRIBE, {"uri": uri}
                )

    def from_client(self, member: Member, message: Message) -> None:
        if message.kind is Kind.REQUEST:
            self._on_request(member, message)
        elif message.method == rpc.CANCELLED:
            if route := member.routes.get(ids.among(message.cancelled_key, member.routes)):
                self._cancel(route, message)
        elif message.method not in ("", rpc.INITIALIZED, "notifications/roots/list_changed"):
            self.session_for(member.client_state.protocol).from_client(message)

    def _on_request(self, member: Member, request: Message) -> None:
        if request.key in member.routes:
            answer = rpc.error(request.id, rpc.INVALID_REQUEST, "a request with this id is open")
        elif len(member.routes) >= MAX_OPEN_PER_CLIENT:
            answer = rpc.error(request.id, rpc.OVERLOADED, "too many requests await an answer")
        elif request.method == rpc.UNSUBSCRIBE and self._is_subscribed_by_another(
            member, rpc.text_of(request.params.get("uri"))
        ):
            answer = rpc.result(request.id, {})
            member.learn(member.client_state.after_success(request, answer))
        else:
            self._forward(member, request)
            return
        member.client.deliver(answer)

    def _forward(self, member: Member, request: Message, *, listening: bool = False) -> None:
        session = self.session_for(request.revision or member.client_state.protocol)
        if (admitted := self.task_owners.admit(session, member, request)) is None:
            text = "this client has no task with that id"
            member.client.deliver(rpc.error(request.id, tasks.NO_SUCH_TASK, text))
            return
        route = Route(next(self._numbers), member, admitted, session, listening)
        self._routes[route.number] = member.routes[request.key] = route
        renamed = renumbering.numbered(admitted, route.number)
        if request.method == rpc.SET_LEVEL:
            renamed = self._at_most_verbose_level(member, renamed)
        session.from_client(renamed)

    def _at_most_verbose_level(self, member: Member, request: Message) -> Message:
        """Returns a `logging/setLevel` that also asks for what the other members want to hear."""
        asked = rpc.text_of(request.params.get("level"))
        others = [m.level for m in self.members if m is not member and m.level is not None]
        if asked in LEVELS and others and min(others) < LEVELS.index(asked):
            return request.with_param("level", LEVELS[min(others)])
        return request

    def _cancel(self, route: Route, cancellation: Message) -> None:
        self._finish(route)
        route.session.from_client(cancellation.with_param("requestId", route.number))

    def _finish(self, route: Route) -> None:
        del self._routes[route.number], route.member.routes[route.request.key]
        if route.listening:
            route.member.learn_listens()

    def _send_own(self, session: Session, method: str, params: object) -> None:
        """Sends a request that has no route, so that its answer goes to no client."""
        session.from_client(rpc.request(next(self._numbers), method, params))

    def _is_subscribed_by_another(self, member: Member, uri: str | None) -> bool:
        others = self.members_of(self.session_for(member.client_state.protocol))
        return any(
            uri in other.client_state.subscriptions for other in others if other is not member
        )

    # Which session serves whom.

    def add_unspoken(self, revisions: set[str]) -> None:
        self.unspoken |= revisions

    def forget_unspoken(self) -> None:
        """Gives every revision another try, since a new generation may be another version."""
        self.unspoken.clear()

    def _other_revision(self, revision: str | None) -> str | None:
        """Returns the revision of the second session that serves `revision`, or None for the
        primary.
        """
        spoken = self.primary.client_state.protocol
        if revision == spoken or revision is None or spoken is None or rpc.is_modern(spoken):
            return None
        if rpc.is_modern(revision):
            revision = rpc.MODERN_REVISION
        elif revision not in rpc.LEGACY_REVISIONS or revision >= spoken:
            return None
        return None if revision in self.unspoken else revision

    def session_for(self, revision: str | None) -> Session:
        """Returns the session that serves a revision, and opens that session if need be."""
        other = self._other_revision(revision)
        if other is None:
            return self.primary
        if other not in self._others:
            self._others[other] = self._open_session(other)
        return self._others[other]

    def current_session(self, member: Member) -> Session:
        """Returns the session that serves a member now, and opens none."""
        return self._others.get(
            self._other_revision(member.client_state.protocol) or "", self.primary
        )

    def members_of(self, session: Session) -> list[Member]:
        return [member for member in self.members if self.current_session(member) is session]

    def holder_of(self, session: Session, request: Message) -> Member | None:
        """Returns who sent a request, unless the request is about to move to another session."""
        route = self._routes.get(request.key)
        return route.member if route and self._session_of(route) is session else None

    def _session_of(self, route: Route) -> Session:
        return self.session_for(route.request.revision or route.member.client_state.protocol)

    def sender_of(self, request: Message) -> Client | None:
        route = self._routes.get(request.key)
        return None if route is None else route.member.client

    def callers(self, session: Session) -> set[Member]:
        """Returns the members with a request other than a listen or a ping open in a session."""
        return {
            route.member
            for route in self._routes.values()
            if route.session is session and route.request.method not in (rpc.LISTEN, rpc.PING)
        }

    def withdraw(self, session: Session) -> None:
        """Drops a session whose revision the server does not offer, and moves its held requests."""
        self.unspoken |= {revision for revision, other in self._others.items() if other is session}
        self._others = {each: other for each, other in self._others.items() if other is not session}
        for entry in session.requests.take_held():
            self._move(entry.request)

    def _move(self, request: Message) -> None:
        if route := self._routes.get(request.key):
            route.session = self._session_of(route)
            route.session.from_client(request)

    def intercept(self, session: Session, request: Message) -> bool:
        """True if the request has moved to another session, or has been answered here."""
        if (route := self._routes.get(request.key)) is None:
            return False
        revision = route.request.revision
        if self._session_of(route) is not session:
            # The request was held before the primary session had learned what its server speaks.
            self._move(request)
        elif request.method == rpc.INITIALIZE:
            refusal = rpc.error(request.id, rpc.METHOD_NOT_FOUND, "this server has no handshake")
            self._answer(route, session.greetings.get(rpc.INITIALIZE, refusal))
        elif session.client_state.initialize and (revision or request.method == rpc.DISCOVER):
            text = f"this server speaks {session.client_state.protocol}: open with initialize"
            self._answer(route, rpc.error(request.id, rpc.METHOD_NOT_FOUND, text))
        else:
            return False
        return True

    # The server's side.

    def from_server(self, session: Session, message: Message) -> None:
        if message.kind is Kind.RESPONSE:
            if route := self._routes.get(message.key):
                self._answer(route, message)
        elif message.kind is Kind.NOTIFICATION:
            self._on_notification(session, message)
        elif message.method == rpc.PING:
            session.from_client(rpc.result(message.id, {}))
        else:
            self.on_server_request(session, message)

    def on_server_request(self, session: Session, message: Message) -> None:
        """Refuses a server's request, because no one client can speak for all."""
        text = "a shared server has no client to ask. Set share = false for it."
        session.from_client(rpc.error(message.id, rpc.METHOD_NOT_FOUND, text))

    def _answer(self, route: Route, answer: Message) -> None:
        self._finish(route)
        member, request = route.member, route.request
        if not answer.is_error:
            member.learn(member.client_state.after_success(request, answer))
            answer = self.task_owners.on_answer(
                route.session, member, route.number, request, answer
            )
        if member.client.backlog > MAX_BACKLOG:
            text = "the answer was dropped: this client has stopped reading"
            member.client.deliver(rpc.error(request.id, rpc.OVERLOADED, text))
        else:
            member.client.deliver(renumbering.restored_answer(answer, request))

    def _on_notification(self, session: Session, message: Message) -> None:
        number = renumbering.number_in(message)
        if number is None:
            for member in self._audience(session, message):
                member.notify(message)
        elif route := self._routes.get(ids.among(rpc.key_of(number), self._routes)):
            self._on_route_event(route, message)
        elif progress := self.task_owners.progress(rpc.key_of(number), message):
            owner, restored = progress
            owner.notify(restored)

    def _on_route_event(self, route: Route, event: Message) -> None:
        member = route.member
        if (restored := renumbering.restored_notification(event, route.request)) is None:
            return
        if event.method == rpc.CANCELLED:
            if route.listening and route.session.client_state.meta:
                self._finish(route)
                member.client.deliver(restored)
        elif event.method in tasks.NOTIFICATIONS:
            # The member may have listened for this id before another member's task got it.
            if self.task_owners.owner_of(route.session, event) in (None, member):
                member.notify(restored)
        elif event.method != rpc.LISTENING:
            member.notify(restored)
        elif not route.listening:
            route.listening = True
            member.learn(member.client_state.after_success(route.request, event))
            member.learn_listens()
            member.notify(restored)

    def _audience(self, session: Session, message: Message) -> list[Member]:
        """Returns the members that are to get a notification which is about no open request."""
        members = [m for m in self.members_of(session) if m.client_state.initialize is not None]
        is_of_a_task = message.method in tasks.NOTIFICATIONS or tasks.META_RELATED in message.meta
        if is_of_a_task:
            owner = self.task_owners.owner_of(session, message)
            members = [m for m in members if m is owner]
        if message.method == "notifications/resources/updated":
            uri = rpc.text_of(message.params.get("uri")) or ""
            return [m for m in members if _covers(m.client_state.subscriptions, uri)]
        if message.method != rpc.LOG_MESSAGE:
            return members
        # stdio does not say whose call a log line belongs to. With one caller, that is clear.
        callers = set() if is_of_a_task else self.callers(session)
        name = rpc.text_of(message.params.get("level"))
        level = LEVELS.index(name) if name in LEVELS else len(LEVELS)
        audience = list(callers) if len(callers) == 1 else members
        return [member for member in audience if (member.level or 0) <= level]


def _covers(subscriptions: tuple[str, ...], uri: str) -> bool:
    """True if `uri` is a subscribed resource, or a part of one."""
    return any(uri == other or uri.startswith(other.rstrip("/") + "/") for other in subscriptions)
