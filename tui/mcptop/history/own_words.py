"""Takes what a server wrote out of an event's message, for a report that is safe to paste.

A server's line can hold a query, a customer's name or a key that no mask recognises. The history
stores each message as one string, so the parts are found by the form in which they were joined:

    exit 1: THE SERVER'S LINE (while running TOOL, TOOL)
    wrote to stdout what is not MCP, so it goes to the log: THE SERVER'S LINE
"""

from collections.abc import Collection

from msgspec.structs import replace

from mcptop.control.status import EventKind
from mcptop.history.figures import PastEvent
from mcptop.lifecycle.reasons import while_running, without_tools

QUOTE_BEGINS = ": "
STRAY_OUTPUT = "wrote to stdout what is not MCP"


def without_server_text(event: PastEvent, tools: Collection[str]) -> PastEvent:
    """Returns the event without what its server wrote. `tools` names the server's tools."""
    if event.kind == EventKind.CRASHED:
        return replace(event, message=_own_reason(event.message, tools))
    if event.message.startswith(STRAY_OUTPUT):
        return replace(event, message=event.message.partition(QUOTE_BEGINS)[0])
    return event


def _own_reason(reason: str, tools: Collection[str]) -> str:
    """Returns a crash's cause and the tools that were running, without the server's line."""
    cause = without_tools(reason)
    own = cause.partition(QUOTE_BEGINS)[0]
    # A server's line can end in "(while running ...)" too, so only known names are kept.
    named = reason[len(cause) :].removeprefix(while_running("")[:-1]).removesuffix(")")
    running = [name for name in named.split(", ") if name in tools]
    return own + while_running(", ".join(running)) if running else own
