"""Decides whether a server is still the one that a client knows, and words the error if not.

Each restart gives a connected client a new generation, which is one spawn of the server.

A client knows two things that a new generation can make untrue: what its earlier calls have set up,
and the definitions and instructions that it was given. The client's state records both. If either
no longer holds, the call is refused with an error that a model can act on, and the state is changed
so that the client is told only once. No I/O.
"""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.message import Message
from mcptop.gateway.session import signatures
from mcptop.gateway.session.calls import is_call
from mcptop.gateway.session.client_state import ClientState
from mcptop.gateway.session.generation_facts import GenerationFacts
from mcptop.gateway.session.list_tracker import ListTracker, Tool

UNSEEN_BY_THE_MODEL = ("prompts/get", "completion/complete", rpc.SUBSCRIBE, rpc.UNSUBSCRIBE)
"""A host sends these requests by itself, so its model would never read an error on one of them."""
SUPERVISOR_REPLACED = "ended, and mcptop's supervisor was replaced"
"""This stands for a loss whose cause was not stored, which may be older than the replacement."""
STATE_IS_GONE = (
    "Whatever earlier calls had set up in it, such as a selected project, an open page or a "
    "login, is gone."
)
MAX_QUOTED = 32768
MAX_QUOTES = 32
MAX_NAME = 200


class Refusal(Struct, frozen=True):
    """The error that a call gets instead of being run."""

    code: int
    predicate: str
    """The error's text, as words that follow the server's name."""
    told: Callable[[ClientState], ClientState]
    """Returns a client's state as it is once the client has had this error."""
    data: dict[str, object] = {}


class Change(Struct, frozen=True):
    """How a generation differs, for one call, from the definitions that the client was given."""

    call: Message
    tool: Tool | None
    """The called tool as it is now, if the tool has changed and is still listed."""
    identity: str
    """The digests that tell this new definition, with the server's instructions, from any other."""
    news: str
    """The sentences that quote what is new, with a space or a line end after them."""
    data: dict[str, object]
    learnt: Callable[[ClientState], ClientState]
    """Returns a client's state as it is once the client knows of the change."""


def acts_on_state(request: Message) -> bool:
    """True if the request is a model's call, which may depend on what earlier calls set up."""
    method = request.method
    return method == rpc.TOOL_CALL or (is_call(method) and method not in UNSEEN_BY_THE_MODEL)


def cut_off(predicate: str) -> str:
    """Returns the longer error for a call that was at the server when the server ended."""
    ending = "This call may have run in part. The next one starts the server again."
    return f"{predicate.rstrip('.')}. {STATE_IS_GONE} {ending}"


def lost_state(loss: str | None, change: Change | None = None) -> Refusal:
    """Returns the refusal for a client whose generation ended as `loss` says.

    The text also quotes a `change` of definition, because a host may list the new definition before
    its model tries again, and the model would then never be told of it.
    """
    lost = f"was restarted since your last call (it {loss or SUPERVISOR_REPLACED}). {STATE_IS_GONE}"
    advice = "This call was not run. Set up again what it needs,"
    if change is None:
        predicate = f"{lost} {advice} and then send it again."
        return Refusal(rpc.STATE_LOST, predicate, ClientState.without_calls)

    def told(state: ClientState) -> ClientState:
        quoted = (*state.quoted, (change.identity, signatures.form_of(change.call)))
        return replace(state.without_calls(), quoted=quoted[-MAX_QUOTES:])

    predicate = (
        f"{lost} It has also changed since you read its definitions. {change.news}"
        f"{advice} check the call against this, and then send it again."
    )
    return Refusal(rpc.STATE_LOST, predicate, told, change.data)


def changed_definition(state: ClientState, change: Change | None) -> Refusal | None:
    """Returns the refusal for a call that meets a change, or None if the call may run."""
    if change is None or _was_read(state, change):
        return None
    predicate = (
        f"has changed since you read its definitions. This call was not run. {change.news}"
        "Check the call against this, and then send it again."
    )
    return Refusal(rpc.DEFINITION_CHANGED, predicate, change.learnt, change.data)


def _was_read(state: ClientState, change: Change) -> bool:
    """True if the change was quoted to the client, and the call shows that the client has read it.

    The same arguments again show nothing, even if they fit: a program may repeat a call after any
    error about lost state, while a flag's default has turned to its opposite.
    """
    refused = [form for identity, form in state.quoted if identity == change.identity]
    if not refused or change.tool is None or signatures.form_of(change.call) in refused:
        return False
    return signatures.fits(change.call, rpc.decode(change.tool.definition))


def needs_tools(state: ClientState, call: Message, lists: ListTracker) -> bool:
    """True if the call can be checked only once the generation has listed its tools."""
    if call.tool is None or lists.has_all_tools:
        return False
    key = signatures.key_of(call.tool)
    return key in state.tools and key not in lists.tools


def change_of(state: ClientState, call: Message, generation: GenerationFacts) -> Change | None:
    """Returns how the call's tool or the instructions differ from what the client has, or None."""
    key = signatures.key_of(call.tool) if call.tool is not None else ""
    tool, digest = generation.lists.tools.get(key), generation.instructions_digest
    has_other_tool = key in state.tools and (tool is None or tool.signature != state.tools[key])
    has_other_instructions = digest is not None and state.instructions not in (None, digest)
    if not (has_other_tool or has_other_instructions):
        return None

    news, identity = "", f"{key} {tool and tool.signature} {digest}"
    data: dict[str, object] = {}
    if has_other_tool and tool is None:
        name = (call.tool or "")[:MAX_NAME]
        news += f'The server does not list the tool "{name}" now. '
    elif has_other_tool and tool is not None:
        definition = _quoted(bytes(tool.definition).decode(errors="replace"))
        news += f"The tool's definition is now: {definition}\n"
        data["tool"] = tool.definition
    if has_other_instructions:
        instructions = _quoted(generation.instructions) or "(none)"
        news += f"Its instructions are now: {instructions}\n"
        data["instructions"] = generation.instructions

    def learnt(state: ClientState) -> ClientState:
        tools = {other: each for other, each in state.tools.items() if other != key}
        if tool is not None:
            tools[key] = tool.signature
        quoted = tuple(each for each in state.quoted if each[0] != identity)
        return replace(state, tools=tools, instructions=digest or state.instructions, quoted=quoted)

    return Change(call, tool if has_other_tool else None, identity, news, data, learnt)


def _quoted(text: str) -> str:
    return text if len(text) <= MAX_QUOTED else f"{text[:MAX_QUOTED]}... (error.data has the rest)"
