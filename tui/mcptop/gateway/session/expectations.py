"""Checks, before a call runs, that the server is still the one that its client knows. No I/O.

A client knows two things that a new generation can make untrue: what its earlier calls have set
up, and the definitions and instructions that it was given. The client's script records both. If
either no longer holds, the call is refused with an error that a model can act on, and the script
is changed so that the client is told only once.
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

UNSEEN_BY_THE_MODEL = ("prompts/get", "completion/complete", rpc.SUBSCRIBE, rpc.UNSUBSCRIBE)
"""A host sends these by itself. If one of them got the error, the model would never read it."""
SUPERVISOR_REPLACED = "ended: mcptop's supervisor was replaced"
STATE_IS_GONE = (
    "Whatever earlier calls had set up in it, such as a selected project, an open page or a "
    "login, is gone."
)
MAX_QUOTED = 32768
MAX_NAME = 200


class Refusal(Struct, frozen=True):
    code: int
    predicate: str
    """The error's text, as words that follow the server's name."""
    told: Callable[[ClientState], ClientState]
    """Changes a script into that of a client which has had this error."""
    data: dict[str, object] = {}


def acts_on_state(request: Message) -> bool:
    method = request.method
    return method == rpc.TOOL_CALL or (is_call(method) and method not in UNSEEN_BY_THE_MODEL)


def without_state(script: ClientState) -> ClientState:
    """Returns the script of a client that expects nothing of its earlier calls."""
    return script if script.called is None else replace(script, called=None, loss=None)


def cut_off(predicate: str) -> str:
    """Extends the error of a call that was at the server when the server ended."""
    ending = "This call may have run in part. The next one starts the server again."
    return f"{predicate.rstrip('.')}. {STATE_IS_GONE} {ending}"


def lost_state(loss: str | None, change: Refusal | None = None) -> Refusal:
    """Also quotes a changed definition, which a host may list before its model tries again."""
    predicate = (
        f"was restarted since your last call (it {loss or SUPERVISOR_REPLACED}). {STATE_IS_GONE} "
        "This call was not run. Set up again what it needs, and then send it again."
    )
    if change is not None:
        predicate += f" Also, it {change.predicate}"
    return Refusal(rpc.STATE_LOST, predicate, without_state)


def has_lost_state(script: ClientState, server: GenerationFacts) -> bool:
    return script.called is not None and script.called != server.number


def needs_tools(script: ClientState, call: Message, server: GenerationFacts) -> bool:
    """True if the call can be checked only once the generation has listed its tools."""
    if call.tool is None or server.lists.has_all_tools:
        return False
    key = signatures.key_of(call.tool)
    return key in script.tools and key not in server.lists.tools


def changed_definition(
    script: ClientState, call: Message, server: GenerationFacts
) -> Refusal | None:
    """Returns None if the client has seen all that the generation says about this call."""
    key = signatures.key_of(call.tool) if call.tool is not None else ""
    tool, digest = server.lists.tools.get(key), server.instructions_digest
    has_other_tool = key in script.tools and (tool is None or tool.signature != script.tools[key])
    has_other_instructions = None not in (script.instructions, digest)
    has_other_instructions &= script.instructions != digest
    if not (has_other_tool or has_other_instructions):
        return None

    sentences = ["has changed since you read its definitions. This call was not run."]
    data: dict[str, object] = {}
    if has_other_tool and tool is None:
        name = (call.tool or "")[:MAX_NAME]
        sentences.append(f'The server does not list the tool "{name}" now.')
    elif has_other_tool and tool is not None:
        definition = _quoted(bytes(tool.definition).decode(errors="replace"))
        sentences.append(f"The tool's definition is now: {definition}\n")
        data["tool"] = tool.definition
    if has_other_instructions:
        sentences.append(f"Its instructions are now: {_quoted(server.instructions) or '(none)'}\n")
        data["instructions"] = server.instructions
    sentences.append("Check the call against this, and then send it again.")

    def told(script: ClientState) -> ClientState:
        tools = {other: each for other, each in script.tools.items() if other != key}
        if tool is not None:
            tools[key] = tool.signature
        return replace(script, tools=tools, instructions=digest or script.instructions)

    return Refusal(rpc.DEFINITION_CHANGED, " ".join(sentences).replace("\n ", "\n"), told, data)


def _quoted(text: str) -> str:
    return text if len(text) <= MAX_QUOTED else f"{text[:MAX_QUOTED]}... (error.data has the rest)"
