"""Describes the lists that a server offers, and reads their pages. No I/O."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.lenient_json import digest
from mcptop.gateway.jsonrpc.message import Message


class ListKind(NamedTuple):
    member: str
    """The member of a page's result that holds the items."""
    subject: str
    """The word for the list in the notification that it has changed."""

    @property
    def filter(self) -> str:
        """The flag with which a listen asks for that notification."""
        return f"{self.subject}ListChanged"


TOOLS, RESOURCES = "tools/list", "resources/list"
LISTS = {
    TOOLS: ListKind("tools", "tools"),
    "prompts/list": ListKind("prompts", "prompts"),
    RESOURCES: ListKind("resources", "resources"),
    "resources/templates/list": ListKind("resourceTemplates", "resources"),
}
MAX_COMPARED = 2**20
"""A list of more bytes than this counts as a list that could not be read."""
UNREAD, REFUSED = "failed", "refused"
"""These stand in place of a digest for a list that could not be read, or is not offered."""


class WholeList(Struct, frozen=True):
    """All pages of one list, as one generation gave them."""

    method: str
    pages: Sequence[Message]
    """The pages, or none if the list failed or has too many. "No such method" is one page."""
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
    """True if the answer is "no such method", which unlike other errors comes at every start."""
    return rpc.error_code(answer) == rpc.METHOD_NOT_FOUND


def items_of(method: str, pages: Sequence[Message]) -> list[Any]:
    """Returns the decoded items of all the pages."""
    lists = (rpc.decode(page.result.get(LISTS[method].member)) for page in pages)
    return [item for items in lists if isinstance(items, list) for item in items]


def notice_of_change(method: str) -> str:
    """Returns the method of the notification which says that this list has changed."""
    return f"notifications/{LISTS[method].subject}/list_changed"
