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
from mcptop.gateway.session.lists import TOOLS, items_of

MARK = "x-mcp-header"
MAX_TOOLS = 4096
_FIELD_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_NUMERAL = re.compile(r"-?[0-9]+(\.[0-9]+)?")

Marks = dict[tuple[str, ...], str]
"""The name of each marked argument's header, by the argument's path."""


class MirroredArguments:
    def __init__(self) -> None:
        self._tools: dict[str | None, Marks] = {}

    def learn(self, listing: Message) -> None:
        """Records the marks in one page of a list of tools."""
        if not self._tools and MARK.encode() not in listing.line:
            return
        for tool in items_of(TOOLS, [listing]):
            if type(tool) is dict and type(tool.get("name")) is str:
                self._tools.pop(tool["name"], None)
                marks = _marks_in(tool.get("inputSchema"))
                if marks and len(self._tools) < MAX_TOOLS:
                    self._tools[tool["name"]] = marks

    def check(self, request: Message, headers: Headers) -> None:
        """Raises HttpError if a header of a tool call differs from its argument."""
        for path, name in self._tools.get(request.tool, {}).items():
            argument = request.params.get("arguments")
            for key in path:
                argument = rpc.members(argument).get(key)
            if not _agree(rpc.decode(argument), decoded_header(headers, name)):
                raise mismatch(f'the {name} header must repeat the argument "{".".join(path)}"')


def _marks_in(schema: Any) -> Marks:
    """Returns a schema's marks, or none if one is malformed: a client then sends no headers."""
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
        properties = node.get("properties")
        if type(properties) is dict:
            pending += [((*path, key), value) for key, value in properties.items()]
    return marks if len({name.lower() for name in marks.values()}) == len(marks) else {}


def _agree(value: object, header: str | None) -> bool:
    """True if the header is how a client would write the argument's value."""
    if isinstance(value, bool):
        return header == str(value).lower()
    if isinstance(value, int | float):
        is_numeral = header is not None and _NUMERAL.fullmatch(header)
        return header == str(value) or bool(is_numeral and Decimal(header or 0) == value)
    return header == (value if isinstance(value, str) else None)
