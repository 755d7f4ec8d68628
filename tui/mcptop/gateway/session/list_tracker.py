"""Follows the lists of one generation, and fetches those that no client fetches. No I/O.

A generation is one spawn of a server, and its lists are the answers to `tools/list` and the like.

The tracker sees each page that a client is given. It fetches a whole list itself when a client
stops after the first page, when the server says that a list has changed, and when a new generation
has to be compared with the one that its clients knew. Each whole list goes to `on_list`.

A server may give each client another list. So a list is fetched for an *asker*: a state that has
only the handshake, or only the `_meta`, of the client that asked.
"""

import json
from collections.abc import Callable
from functools import partial

from msgspec import Raw, Struct

from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.message import Message
from mcptop.gateway.session import signatures
from mcptop.gateway.session.client_state import ClientState
from mcptop.gateway.session.lists import (
    TOOLS,
    WholeList,
    is_unoffered,
    next_cursor,
    notice_of_change,
)
from mcptop.gateway.session.own_requests import OnAnswer, OwnRequests

MAX_PAGES = 100
MAX_FETCHED = 4 * 2**20

OnList = Callable[[ClientState, WholeList, bool], None]
"""Takes the asker, the list, and whether clients are to hear if the list differs from theirs."""


class Tool(Struct, frozen=True):
    signature: str
    definition: Raw


class _Fetch(Struct):
    """One list that is being fetched page by page."""

    method: str
    asker: ClientState
    is_fresh: bool
    announces: bool
    pages: list[Message] = []
    is_outdated: bool = False
    """True if the server has said meanwhile that the list has changed."""


class ListTracker:
    def __init__(self, own: OwnRequests, on_list: OnList) -> None:
        self.tools: dict[str, Tool] = {}
        """The latest definitions that the generation has given, by `signatures.key_of`."""
        self.has_all_tools = False
        """True once the list of tools has ended or failed, so that waiting would add nothing."""
        self.is_fresh = True
        """True until a call reaches the generation, since a call may change the lists."""
        self._ask: Callable[[str, object, OnAnswer], None] = own.ask
        self._on_list = on_list
        self._fetches: dict[tuple[str, str], _Fetch] = {}

    def close(self) -> None:
        """Lets go of the session once the generation has gone, so that no cycle remains."""
        self.tools, self._fetches = {}, {}
        self._ask = lambda method, params, on_answer: None
        self._on_list = lambda asker, listing, announces: None

    def mark_used(self) -> None:
        self.is_fresh = False

    def give_up_tools(self) -> None:
        self.has_all_tools = True

    def record_page(self, asker: ClientState | None, request: Message, page: Message) -> None:
        """Takes a page that a client asked for. `asker` is None if mcptop cannot repeat the
        request.
        """
        method, is_first = request.method, "cursor" not in request.params
        if asker is not None and is_first and next_cursor(page) is None:
            self._finish(_Fetch(method, asker, self.is_fresh, False, [page]))
            return
        if method == TOOLS and len(self.tools) <= signatures.MAX_TOOLS:
            self.tools |= _tools_in([page])
        if asker is not None and is_first:
            # Many clients never ask for a second page.
            self.fetch(method, asker, announces=False)

    def compare(self, state: ClientState) -> None:
        """Asks a new generation for each list that the clients have had."""
        for method, meta, _ in state.lists:
            self.fetch(method, _asker(state, meta), announces=True)

    def refresh(self, state: ClientState, notice: Message) -> bool:
        """Fetches the lists that a `list_changed` is about. True if clients are to get the notice.

        Many servers send this notice as they start. If a comparison is under way, its result
        decides whether clients hear of a change.
        """
        lists = [(m, meta) for m, meta, _ in state.lists if notice.method == notice_of_change(m)]
        is_compared = any(key in self._fetches and self._fetches[key].announces for key in lists)
        for method, meta in lists:
            self.fetch(method, _asker(state, meta), announces=is_compared)
        return not is_compared

    @property
    def is_fetching_tools(self) -> bool:
        return any(method == TOOLS for method, _ in self._fetches)

    def fetch(self, method: str, asker: ClientState, *, announces: bool) -> None:
        """Fetches a list, or fetches it again afterwards if a fetch is under way.

        So a flood of notices causes no flood of requests.
        """
        key = (method, asker.meta_text)
        if key in self._fetches:
            self._fetches[key].is_outdated = True
        else:
            self._fetches[key] = _Fetch(method, asker, self.is_fresh, announces)
            self._ask_page(self._fetches[key], None)

    def _ask_page(self, fetch: _Fetch, cursor: str | None) -> None:
        params = {"_meta": fetch.asker.meta, "cursor": cursor}
        given = {name: value for name, value in params.items() if value is not None}
        self._ask(fetch.method, given, partial(self._on_page, fetch))

    def _on_page(self, fetch: _Fetch, page: Message) -> None:
        fetch.pages.append(page)
        cursor, size = next_cursor(page), sum(len(each.line) for each in fetch.pages)
        if cursor is not None and len(fetch.pages) < MAX_PAGES and size <= MAX_FETCHED:
            self._ask_page(fetch, cursor)
            return
        del self._fetches[fetch.method, fetch.asker.meta_text]
        if fetch.is_outdated:
            self.fetch(fetch.method, fetch.asker, announces=fetch.announces)
        self._finish(fetch)

    def _finish(self, fetch: _Fetch) -> None:
        pages, last = fetch.pages, fetch.pages[-1]
        is_whole = next_cursor(last) is None and not last.is_error
        is_whole |= len(pages) == 1 and is_unoffered(last)
        if fetch.method == TOOLS:
            self.tools = _tools_in(pages) if is_whole else self.tools | _tools_in(pages)
            self.has_all_tools = True
        listing = WholeList(fetch.method, pages if is_whole else [], fetch.is_fresh)
        self._on_list(fetch.asker, listing, fetch.announces)


def _asker(state: ClientState, meta: str) -> ClientState:
    return ClientState(meta=json.loads(meta)) if meta else ClientState(initialize=state.initialize)


def _tools_in(pages: list[Message]) -> dict[str, Tool]:
    return {
        key: Tool(signatures.signature_of(tool), rpc.encode(tool))
        for page in pages
        for key, tool in signatures.tools_in(page)
    }
