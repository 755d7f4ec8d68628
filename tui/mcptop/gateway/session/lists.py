"""The lists that a server offers, and how their pages are read. No I/O."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.lenient_json import digest
from mcptop.gateway.jsonrpc.message import Message

TOOLS, RESOURCES = "tools/list", "resources/list"
LISTS = {
    TOOLS: ("tools", "tools"),
    "prompts/list": ("prompts", "prompts"),
    RESOURCES: ("resources", "resources"),
    "resources/templates/list": ("resourceTemplates", "resources"),
}
"""Each method with the member that holds its items, and the word in the notice of its change."""
MAX_COMPARED = 2**20
"""Bytes. A longer list counts as one that could not be read."""
UNREAD, REFUSED = "failed", "refused"


class WholeList(Struct, frozen=True):
    method: str
    pages: Sequence[Message]
    """Empty if the list failed or has too many pages. "No such method" is its only page."""
    is_fresh: bool
    """True if no call had reached the generation when the list was asked for."""

    @property
    def size(self) -> int:
        return sum(len(page.line) for page in self.pages)

    @property
    def content(self) -> str:
        """A digest that is equal for lists with the same items, whatever their pages."""
        if not self.pages or self.size > MAX_COMPARED:
            return UNREAD
        return REFUSED if self.pages[0].is_error else digest(items_of(self.method, self.pages))


def next_cursor(page: Message) -> str | None:
    return rpc.text_of(page.result.get("nextCursor"))


def is_unoffered(answer: Message) -> bool:
    """True for "no such method", which unlike any other error says the same at every start."""
    return rpc.error_code(answer) == rpc.METHOD_NOT_FOUND


def items_of(method: str, pages: Sequence[Message]) -> list[Any]:
    lists = (rpc.decode(page.result.get(LISTS[method][0])) for page in pages)
    return [item for items in lists if isinstance(items, list) for item in items]


def notice_of_change(method: str) -> str:
    """Returns the method of the notification which says that this list has changed."""
    return f"notifications/{LISTS[method][1]}/list_changed"
