"""Records the lists of tools that pass through one session, as each tool's size and digest."""

import asyncio
import json
from collections.abc import Callable

from mcptop.gateway.jsonrpc.lenient_json import digest
from mcptop.gateway.session.calls import MAX_NAME
from mcptop.gateway.session.client_state import ClientState
from mcptop.gateway.session.lists import TOOLS, WholeList, items_of
from mcptop.gateway.session.opening import identity_of
from mcptop.history.logbook import MAX_TOOLS, Logbook
from mcptop.history.rows import Definition

READ_DELAY = 0.5
"""A list is read only after so many seconds, so that a client's opening does not wait for that."""


class ToolLists:
    def __init__(
        self, logbook: Logbook, scope: str, on_read: Callable[[dict[str, bytes]], None]
    ) -> None:
        """`scope` is a wrapped server's folder, in which it may list other tools than elsewhere.

        `on_read` gets the JSON of each tool of a new list, which is never written to disk.
        """
        self._on_read = on_read
        self._logbook = logbook
        self._scope = scope
        self._unread: tuple[ClientState, WholeList, Callable[[str], str]] | None = None
        self._last_read: tuple[str, int] | None = None

    def add(self, asker: ClientState, tools: WholeList, mask: Callable[[str], str]) -> None:
        """Keeps the list to be read later, unless it is an error."""
        if tools.pages and not tools.pages[0].is_error:
            if self._unread is None:
                asyncio.get_running_loop().call_later(READ_DELAY, self.flush)
            self._unread = asker, tools, mask

    def flush(self) -> None:
        """Gives the logbook the latest list, unless that is the same as before."""
        if self._unread is None:
            return
        (client_state, tools, mask), self._unread = self._unread, None
        pages, client = tools.pages, identity_of(client_state)
        asker = digest(
            [self._scope, client and [client.name, client.capabilities, client.revision]]
        )
        content = hash(tuple(bytes(page.envelope.get("result", b"")) for page in pages))
        if self._last_read == (asker, content):
            return
        self._last_read, definitions, texts = (asker, content), {}, {}
        for tool in items_of(TOOLS, pages)[:MAX_TOOLS]:
            name = tool.get("name") if isinstance(tool, dict) else None
            if isinstance(name, str) and name:
                text = json.dumps(tool, separators=(",", ":"), ensure_ascii=False)
                name = mask(name[:MAX_NAME])
                texts[name] = text.encode(errors="replace")
                definitions[name] = Definition(len(texts[name]), digest(tool)[:10])
        self._on_read(texts)
        self._logbook.set_tool_list(asker, definitions)
