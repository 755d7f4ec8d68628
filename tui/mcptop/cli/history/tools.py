"""Implements `mcptop tools`, which prints each tool's calls, its size and what its calls leak."""

import time
from argparse import Namespace

from mcptop.cli.history import query
from mcptop.control.history_messages import ServerTools, Tool
from mcptop.history.phrases import NOTHING, NOTHING_YET
from mcptop.history.reader import Reader
from mcptop.redaction import plain_text
from mcptop.units import (
    count,
    format_ago,
    format_bytes,
    format_duration,
    format_leaves,
    format_tokens,
)

HEADER = ("TOOL", "CALLS", "ERRORS", "P50", "LAST CALL", "DEFINITION", "LEAK/CALL")


def tools(args: Namespace) -> int:
    found = query.read_history(args, Reader.tools)
    if args.json:
        query.print_json(found)
        return 0
    if not found.servers:
        print(NOTHING_YET)
    for index, server in enumerate(found.servers):
        if index:
            print()
        print(_headline(server))
        if server.incomplete:
            print(f"Incomplete: {server.incomplete}.")
        shown = [tool for tool in server.tools if tool.last_call or args.server]
        if shown:
            query.print_table([HEADER, *map(_row, shown)], left=(0, 4, 6))
    if not args.server and any(not tool.last_call for each in found.servers for tool in each.tools):
        print("\n`mcptop tools SERVER` also lists those that were never called.")
    return 0


def _headline(server: ServerTools) -> str:
    name = plain_text(server.name)
    if server.definition_bytes is None:
        return f"{name}: no client has listed its tools, or the list is over 4 MiB"
    listed = [tool for tool in server.tools if tool.definition_bytes is not None]
    unused = sum(not tool.last_call for tool in listed)
    size = f"{format_bytes(server.definition_bytes)} of definitions"
    cost = f"about {format_tokens(server.definition_bytes)} tokens"
    return f"{name}: {count(len(listed), 'tool')}, {unused:,} never called; {size}, {cost}"


def _row(tool: Tool) -> tuple[str, ...]:
    return (
        tool.name,
        f"{tool.calls:,}",
        f"{tool.errors:,}",
        NOTHING if tool.latency_p50 is None else format_duration(tool.latency_p50),
        format_ago(tool.last_call, time.time()),
        NOTHING if tool.definition_bytes is None else format_bytes(tool.definition_bytes),
        format_leaves(tool.leaves.amounts, tool.fd_type or "fd"),
    )
