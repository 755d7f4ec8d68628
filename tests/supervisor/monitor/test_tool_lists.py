"""Lists of tools, reduced to sizes and digests."""

import asyncio
from types import SimpleNamespace

from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.session.client_state import ClientState
from mcptop.gateway.session.lists import TOOLS, WholeList
from mcptop.redaction import Mask
from mcptop.supervisor.monitor.tool_lists import ToolLists


def listing(*pages):
    return WholeList(TOOLS, [rpc.result(rpc.encode(1), {"tools": page}) for page in pages], True)


def recorded(tools, mask):
    """Returns the lists that reach the logbook."""
    found = []
    lists = ToolLists(
        SimpleNamespace(set_tool_list=lambda _, each: found.append(each)), "", lambda _: None
    )

    async def add():
        lists.add(ClientState(), tools, mask)

    asyncio.run(add())
    lists.flush()
    return found


def test_a_list_counts_with_all_its_pages_and_junk_in_it_is_left_out():
    pages = [{"name": "é"}, 7, {"name": 3}], [{"name": "b-hunter22\x1b[31m"}]
    [tools] = recorded(listing(*pages), Mask(["hunter22"]))
    assert list(tools) == ["é", "b-***"]
    assert tools["é"].size == len('{"name":"é"}'.encode())


def test_a_list_that_failed_is_not_taken_for_an_empty_one():
    assert recorded(listing(), Mask()) == []
