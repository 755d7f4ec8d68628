"""Works out the detail of an event that a release up to 0.2.0 stored as a bare message.

The wording of those releases can no longer change, so their messages are told apart by their form.
No newer event passes through here.

    exit 1: THE SERVER'S LINE (while running TOOL, TOOL)
    wrote to stdout what is not MCP, so it goes to the log: THE SERVER'S LINE
"""

import re
from collections.abc import Collection

from msgspec.structs import replace

from mcptop.control.status import EventKind
from mcptop.history.figures import PastEvent
from mcptop.lifecycle.problems import EventDetail, ProblemKind
from mcptop.lifecycle.reasons import Crash


def detail_of(event: PastEvent, tools: Collection[str]) -> EventDetail:
    """Returns the detail that the event would have today. `tools` names its server's tools."""
    message = event.message
    if event.kind == EventKind.CRASHED:
        crash = Crash.from_old_reason(message)
        # A server's line can end in "(while running ...)" too, so only known names are kept.
        known = ", ".join(name for name in (crash.tools or "").split(", ") if name in tools)
        budget = re.search(r", over max_(\w+) \(", crash.cause)
        own_words = replace(crash, tools=known).for_report
        return EventDetail(resource=budget[1] if budget else None, own_words=own_words)
    if message.startswith("wrote to stdout what is not MCP"):
        return EventDetail(own_words=message.partition(": ")[0])
    if leak := re.match(r"leaking (\w+)|forking: ", message):
        return EventDetail(ProblemKind.LEAKING, resource=leak[1] or "processes")
    if silence := re.match(r"(?:unresponsive: )?(.*?) has been silent for ", message):
        return EventDetail(ProblemKind.SILENT, silence[1])
    if (tool := message.partition(" leaves ")[0]) in tools:
        return EventDetail(ProblemKind.LEAKING, tool)
    return EventDetail()
