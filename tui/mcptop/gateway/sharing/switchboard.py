"""Many clients on one shared server, each seeing only its own traffic. No I/O.

One process speaks one protocol revision. The primary session speaks the server's newest legacy
one, or the modern one if it has no other. A client that wants another gets a second session,
unless the server turns out not to offer it.
"""

from collections.abc import Callable, Hashable
from itertools import count

from mcptop.gateway.jsonrpc import ids, renumbering
from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.message import Kind, Message
from mcptop.gateway.session import tasks
from mcptop.gateway.session.client_state import ClientState
from mcptop.gateway.session.interfaces import Client
from mcptop.gateway.session.log_messages import LEVELS, LOG_MESSAGE
from mcptop.gateway.session.session import Phase, Session
from mcptop.gateway.sharing.task_owners import TaskOwners
from mcptop.pipes.streams import HIGH_WATER

MAX_OPEN_PER_CLIENT = 4096
MAX_BACKLOG = 64 * 2**20


class Member:
    """One client's place on the switchboard."""

    def __init__(
        self, client: Client, script: ClientState, remember: Callable[[ClientState], None]
    ) -> None:
        self.client = client
        self.client_state = script
        self.remember = remember
        self.routes: dict[Hashable, Route] = {}
        """By the client's own ids."""

    @property
    def level(self) -> int | None:
        name = (self.client_state.level or {}).get("level")
        return LEVELS.index(name) if name in LEVELS else None

    def learn(self, script: ClientState) -> None:
        if script is not self.client_state:
            self.client_state = script
            self.remember(script)

    def learn_listens(self) -> None:
        listens = [route.request for route in self.routes.values() if route.listening]
        self.learn(self.client_state.with_listens(listens))

    def notify(self, message: Message) -> None:
        # A client that has stopped reading misses notifications, so that no other has to wait.
        if self.client.backlog < HIGH_WATER:
            self.client.deliver(message)


class Route:
    """One request on its way. Its `number` is the id and progress token that the server sees."""

    __slots__ = ("listening", "member", "number", "request", "session")

    def __init__(self, number: int, member: Member, request: Message, session: Session) -> None:
        self.number = number
        self.member = member
        self.request = request
        self.session = session
        self.listening = False


class Switchboard:
    def __init__(self, open_session: Callable[[str], Session]) -> None:
        """`open_session` makes the instance for a revision."""
        self.members: list[Member] = []
        self.unspoken: set[str] = set()
        self.task_owners: TaskOwners[Session, Member] = TaskOwners()
        self._open_session = open_session
        self._routes: dict[Hashable, Route] = {}
        self._numbers = count(1)
        self._others: dict[str, Session] = {}
        self.primary: Session

    def attach_primary(self, session: Session) -> None:
        self.primary = session

    def remember(self, script: ClientState) -> None:
        """Stores nothing, since each member stores its own state."""

    def holders(self, session: Session) -> list[Member]:
        return list(self.members)

    # The clients' side.

    def join(self, member: Member) -> None:
        """A member that has a script was connected before the supervisor restarted."""
        self.members.append(member)
        script = member.client_state
        for method, params in script.settings():
            self._tell(self.session_for(script.protocol), method, params)
        for listen in map(rpc.build, script.listens):
            self._forward(member, listen, listening=True)

    def leave(self, member: Member) -> None:
        self.members.remove(member)
        for route in list(member.routes.values()):
            self._cancel(route, rpc.notification(rpc.CANCELLED, {"reason": "the client left"}))
        for session, id in self.task_owners.release(member):
            if session.phase is Phase.RELAYING:
                self._tell(session, tasks.CANCEL, {"taskId": id})
        for uri in member.client_state.subscriptions:
            if not self._is_subscribed_by_another(member, uri):
                self._tell(
                    self.session_for(member.client_state.protocol), rpc.UNSUBSCRIBE, {"uri": uri}
                )

    def from_client(self, member: Member, message: Message) -> None:
        if message.kind is Kind.REQUEST:
            self._on_request(member, message)
        elif message.method == rpc.CANCELLED:
            key = rpc.key_of(message.params.get("requestId"))
            if route := member.routes.get(ids.among(key, member.routes)):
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
        route = Route(next(self._numbers), member, admitted, session)
        route.listening = listening
        self._routes[route.number] = member.routes[request.key] = route
        renamed = renumbering.numbered(admitted, route.number, admitted.meta)
        if request.method == rpc.SET_LEVEL:
            renamed = self._at_most_verbose_level(member, renamed)
        session.from_client(renamed)

    def _at_most_verbose_level(self, member: Member, request: Message) -> Message:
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

    def _tell(self, session: Session, method: str, params: object) -> None:
        """A request without a route, whose answer therefore goes nowhere."""
        session.from_client(rpc.request(next(self._numbers), method, params))

    def _is_subscribed_by_another(self, member: Member, uri: str | None) -> bool:
        others = self.members_of(self.session_for(member.client_state.protocol))
        return any(
            uri in other.client_state.subscriptions for other in others if other is not member
        )

    # Which session serves whom.

    def _other_revision(self, revision: str | None) -> str | None:
        """None where the primary session is the one to ask."""
        spoken = self.primary.client_state.protocol
        if revision == spoken or revision is None or spoken is None or rpc.is_modern(spoken):
            return None
        if rpc.is_modern(revision):
            revision = rpc.MODERN_REVISION
        elif revision not in rpc.LEGACY_REVISIONS or revision >= spoken:
            return None
        return None if revision in self.unspoken else revision

    def session_for(self, revision: str | None) -> Session:
        is_spoken = revision == self.primary.client_state.protocol
        if is_spoken or (other := self._other_revision(revision)) is None:
            return self.primary
        if other not in self._others:
            self._others[other] = self._open_session(other)
        return self._others[other]

    def current_session(self, member: Member) -> Session:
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
        """Those with a request in flight there, other than a listen or a ping."""
        return {
            route.member
            for route in self._routes.values()
            if route.session is session and route.request.method not in (rpc.LISTEN, rpc.PING)
        }

    def withdraw(self, session: Session) -> None:
        """The server does not offer that session's revision. What it holds goes to the primary."""
        for revision in [revision for revision, other in self._others.items() if other is session]:
            del self._others[revision]
            self.unspoken.add(revision)
        for entry in session.requests.take_held():
            self._move(entry.request)

    def _move(self, request: Message) -> None:
        if route := self._routes.get(request.key):
            route.session = self._session_of(route)
            route.session.from_client(request)

    def intercept(self, session: Session, request: Message) -> bool:
        if (route := self._routes.get(request.key)) is None:
            return False
        revision = route.request.revision
        if self._session_of(route) is not session:
            # It was held before the primary session had said what it speaks.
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
        """Any but a ping."""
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
        if (number := renumbering.number_in(message)) is None:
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
            # It may have begun to listen for an id before another's task got it.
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
        members = [m for m in self.members_of(session) if m.client_state.initialize is not None]
        is_of_a_task = message.method in tasks.NOTIFICATIONS or tasks.META_RELATED in message.meta
        if is_of_a_task:
            owner = self.task_owners.owner_of(session, message)
            members = [m for m in members if m is owner]
        if message.method == "notifications/resources/updated":
            uri = rpc.text_of(message.params.get("uri")) or ""
            return [m for m in members if _covers(m.client_state.subscriptions, uri)]
        if message.method != LOG_MESSAGE:
            return members
        # stdio does not say whose call a log line belongs to. With one caller, it is clear.
        callers = set() if is_of_a_task else self.callers(session)
        name = rpc.text_of(message.params.get("level"))
        level = LEVELS.index(name) if name in LEVELS else len(LEVELS)
        return [m for m in (callers if len(callers) == 1 else members) if (m.level or 0) <= level]


def _covers(subscriptions: tuple[str, ...], uri: str) -> bool:
    """An update may name a part of the resource that was subscribed to."""
    return any(uri == other or uri.startswith(other.rstrip("/") + "/") for other in subscriptions)
