"""Collects what a session learns of one generation from the messages that pass. No I/O.

A generation is one spawn of a server. The session with its clients outlives each generation.

The supervisor reads these facts to decide when the generation is ready and whether it may sleep.
`expectations.py` reads them to decide whether a call may run.
"""

from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.lenient_json import digest
from mcptop.gateway.jsonrpc.message import Message
from mcptop.gateway.session import opening, signatures, tasks
from mcptop.gateway.session.calls import is_call
from mcptop.gateway.session.client_state import ClientState
from mcptop.gateway.session.interfaces import NoUpstream, Upstream
from mcptop.gateway.session.list_tracker import ListTracker, OnList
from mcptop.gateway.session.lists import LISTS, TOOLS, WholeList
from mcptop.gateway.session.own_requests import OwnRequests
from mcptop.gateway.session.requests import OpenRequest

PROMPT = 1.0
"""A server that answers within this many seconds had finished starting before it was asked."""
ROUTINE_REQUESTS = ("roots/list", rpc.PING)
"""A server that sends only these requests is not at work."""
ROUTINE = frozenset(
    (
        *(*ROUTINE_REQUESTS, *tasks.NOTIFICATIONS),
        *(rpc.CANCELLED, rpc.LISTENING, rpc.LOG_MESSAGE, rpc.PROGRESS, rpc.INITIALIZED),
        *("notifications/resources/updated", "notifications/elicitation/complete"),
    )
)
"""These messages follow from a start, a call or a subscription, so they count as no push."""
PUSH_CAPABILITIES = ("claude/channel",)


class GenerationFacts:
    def __init__(
        self, number: int | None, upstream: Upstream, own: OwnRequests, on_list: OnList
    ) -> None:
        self.number = number
        """The generation's number, or None once the generation has gone."""
        self.opened = upstream.now()
        self.lists = ListTracker(own, self._on_list)
        self.tasks = tasks.OpenTasks()
        self.is_ready = False
        self.first_method: str | None = None
        self.instructions = ""
        self.instructions_digest: str | None = None
        """The digest of `instructions`, or None until the generation has answered a greeting."""
        self.start_seconds = 0.0
        """How long clients had to wait for the handshake and the first list of tools."""
        self.pushes: str | None = None
        """A phrase for `status` if the generation has shown that it sends unsolicited messages."""
        self.last_spoke: float | None = None
        """When the generation last sent something of its own accord with no call in flight."""
        self._has_listed_tools = False
        self._upstream = upstream
        self._pass_list_on = on_list

    @property
    def was_used(self) -> bool:
        """True if the generation has had a request that does more than list."""
        return not self.lists.is_fresh

    def close(self) -> None:
        """Lets go of the session and the instance, so that both are freed without the collector."""
        self.number = None
        self.lists.close()
        self.tasks.clear()
        self._upstream = NoUpstream(self._upstream.now())
        self._pass_list_on = lambda asker, listing, announces: None

    def become_ready(self) -> None:
        if not self.is_ready and self.number is not None:
            self.is_ready = True
            self._upstream.handshake_succeeded()

    def record_request(self, method: str) -> None:
        """Takes the method of a client's request that is about to be sent."""
        self.first_method = self.first_method or method
        # OpenCode gets every prompt as it opens, which is no use of the server.
        if not self.was_used and is_call(method) and method != "prompts/get":
            self.lists.mark_used()
            self._upstream.about_to_be_used()

    def record_answer(self, entry: OpenRequest, answer: Message, state: ClientState) -> None:
        """Takes the answer to a client's request. `state` is the client's from before that."""
        request = entry.request
        self.tasks.record_answer(request, answer, self._upstream.now())
        if request.method != rpc.TOOL_CALL:
            self._record_wait(entry.began)
            if request.method in opening.GREETINGS:
                self._read_greeting(answer)
            self.record_opening(request, answer, state)

    def record_opening(self, request: Message, answer: Message, state: ClientState) -> None:
        """Passes an answer on to the list tracker or the instance, if it is part of an opening."""
        question = opening.question_of(request)
        asker = opening.state_at(request, state) if question else None
        if request.method in LISTS:
            self.lists.record_page(asker, request, answer)
        elif asker is not None and question is not None:
            self._upstream.on_opening_answer(asker, question, answer)

    def record_own_greeting(self, state: ClientState, method: str, answer: Message) -> None:
        """Takes the answer to a greeting that mcptop has sent for a client with this state."""
        self._read_greeting(answer)
        self._record_wait(self.opened)
        self._upstream.on_opening_answer(state, method, answer)

    def record_unsolicited(self, message: Message) -> None:
        """Takes a request or a notification that the server sent with no call in flight."""
        if message.method not in ROUTINE and not message.method.endswith("/list_changed"):
            self.pushes = "pushes messages"
        if message.method not in ROUTINE_REQUESTS:
            self.last_spoke = self._upstream.now()

    def _read_greeting(self, answer: Message) -> None:
        self.pushes = self.pushes or _declared_push(answer)
        if not answer.is_error and self.instructions_digest is None:
            self.instructions = signatures.instructions_in(answer)
            self.instructions_digest = digest(self.instructions)

    def _record_wait(self, asked: float) -> None:
        """Extends the start to now if an answer was slow. A client's own pauses do not count."""
        now, is_starting = self._upstream.now(), not (self.was_used or self._has_listed_tools)
        if is_starting and now - max(asked, self.opened) > PROMPT:
            self.start_seconds = now - self.opened

    def _on_list(self, asker: ClientState, listing: WholeList, announces: bool) -> None:
        if listing.method == TOOLS:
            if announces:
                self._record_wait(self.opened)
            self._has_listed_tools = True
        self._pass_list_on(asker, listing, announces)


def _declared_push(greeting: Message) -> str | None:
    """Returns a phrase for `status` if the server declares a capability to push messages."""
    capabilities = rpc.members(greeting.result.get("capabilities"))
    offered = rpc.members(capabilities.get("experimental"))
    offered |= rpc.members(capabilities.get("extensions"))
    return next((f"declares {name}" for name in PUSH_CAPABILITIES if name in offered), None)
