"""Checks `Mcp-Param-*` headers against the arguments that a tool marks with `x-mcp-header`.

The marks are learned from the tool lists that pass, which is where the client learns them too.
"""

import re
from decimal import Decimal
from typing import Any

from mcptop.gateway.http.envelope import decoded_header, mismatch
from mcptop.gateway.http.exchange import Headers
from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.message import Message

MARK = "x-mcp-header"
MAX_TOOLS = 4096
_FIELD_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_NUMERAL = re.compile(r"-?[0-9]+(\.[0-9]+)?")

Marks = dict[tuple[str, ...], str]
"""Each marked argument's path, with the name of its header."""


class MirroredArguments:
    def __init__(self) -> None:
        self._tools: dict[str | None, Marks] = {}

    def learn(self, listing: Message) -> None:
        if not self._tools and MARK.encode() not in listing.line:
            return
        tools = rpc.decode(listing.result.get("tools"))
        for tool in tools if type(tools) is list else ():
            if type(tool) is dict and type(name := tool.get("name")) is str:
                self._tools.pop(name, None)
                if (marks := _marks_in(tool.get("inputSchema"))) and len(self._tools) < MAX_TOOLS:
                    self._tools[name] = marks

    def check(self, request: Message, headers: Headers) -> None:
        if not self._tools or request.method != "tools/call":
            return
        for path, name in self._tools.get(rpc.text_of(request.params.get("name")), {}).items():
            argument = request.params.get("arguments")
            for key in path:
                argument = rpc.members(argument).get(key)
            if not _agree(rpc.decode(argument), decoded_header(headers, name)):
                raise mismatch(f'the {name} header must repeat the argument "{".".join(path)}"')


def _marks_in(schema: Any) -> Marks:
    """None at all if one is malformed: a client then drops the tool, or sends no headers."""
    marks: Marks = {}
    pending: list[tuple[tuple[str, ...], Any]] = [((), schema)]
    while pending:
        path, node = pending.pop()
        if type(node) is not dict:
            continue
        if MARK in node:
            is_named = type(node[MARK]) is str and _FIELD_NAME.fullmatch(node[MARK])
            if not (path and is_named and node.get("type") in ("string", "integer", "boolean")):
                return {}
            marks[path] = f"Mcp-Param-{node[MARK]}"
        if type(properties := node.get("properties")) is dict:
            pending += [((*path, key), value) for key, value in properties.items()]
    return marks if len({name.lower() for name in marks.values()}) == len(marks) else {}


def _agree(value: object, header: str | None) -> bool:
    if isinstance(value, bool):
        return header == str(value).lower()
    if isinstance(value, int | float):
        is_numeral = header is not None and _NUMERAL.fullmatch(header)
        return header == str(value) or bool(is_numeral and Decimal(header or 0) == value)
    return header == (value if isinstance(value, str) else None)
