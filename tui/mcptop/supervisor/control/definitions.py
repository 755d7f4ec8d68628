"""Tells the app how a server defines one of its tools."""

import json

from mcptop.control import messages
from mcptop.supervisor.pacing import paced
from mcptop.supervisor.servers.server import Server

MAX_LINES, MAX_LINE = 500, 8000


async def describe_definition(server: Server | None, tool: str) -> messages.Definition:
    """Returns the tool as the server last listed it, masked, or an empty reply if it has not."""
    if server is None or (stored := server.monitor.definitions.get(tool)) is None:
        return messages.Definition()
    fields, mask = json.loads(stored), server.monitor.mask
    has_description = isinstance(fields.get("description"), str)
    description = fields.pop("description") if has_description else ""

    async def safe(text: str) -> tuple[str, ...]:
        lines = text.split("\n")
        # A line is cut again after masking, since the first cut may leave half of a secret.
        shown = await paced(mask(line[: 2 * MAX_LINE])[:MAX_LINE] for line in lines[:MAX_LINES])
        return (*shown, "…") if len(lines) > MAX_LINES else shown

    return messages.Definition(
        description=await safe(description),
        fields=await safe(json.dumps(fields, indent=2, ensure_ascii=False)),
    )
