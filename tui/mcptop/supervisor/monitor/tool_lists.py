"""Reduces the lists of tools that pass through a session to each tool's size and digest."""

import json
from collections.abc import Callable

from mcptop.gateway.jsonrpc.lenient_json import digest
from mcptop.gateway.session.calls import MAX_NAME
from mcptop.gateway.session.client_state import ClientState
from mcptop.gateway.session.lists import TOOLS, WholeList, items_of
from mcptop.gateway.session.opening import identity_of
from mcptop.history.logbook import MAX_TOOLS
from mcptop.history.rows import Definition


class Definitions:
    """Pages are only kept as they pass, and read later, off the relay's path."""

    def __init__(self) -> None:
        self._unread: tuple[ClientState, WholeList] | None = None
        self._last_read: tuple[str, int] | None = None

    @property
    def has_news(self) -> bool:
        return self._unread is not None

    def note(self, asker: ClientState, tools: WholeList) -> None:
        if tools.pages and not tools.pages[0].is_error:
            self._unread = asker, tools

    def take(
        self, scope: str, mask: Callable[[str], str]
    ) -> tuple[str, dict[str, Definition]] | None:
        """Returns who asked and the tools, or None if the list is the same as before."""
        if self._unread is None:
            return None
        (client_state, tools), self._unread = self._unread, None
        pages, caller = tools.pages, identity_of(client_state)
        asker = digest([scope, caller and [caller.name, caller.capabilities, caller.revision]])
        content = hash(tuple(bytes(page.envelope.get("result", b"")) for page in pages))
        if self._last_read == (asker, content):
            return None
        self._last_read, definitions = (asker, content), {}
        for tool in items_of(TOOLS, pages)[:MAX_TOOLS]:
            if isinstance(tool, dict) and isinstance(name := tool.get("name"), str) and name:
                text = json.dumps(tool, separators=(",", ":"), ensure_ascii=False)
                size = len(text.encode(errors="replace"))
                definitions[mask(name[:MAX_NAME])] = Definition(size, digest(tool)[:10])
        return asker, definitions
