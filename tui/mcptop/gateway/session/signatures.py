"""Reduces a tool's definition to what the meaning of a call depends on. No I/O.

A tool's *signature* covers its parameters' names and types at every depth, which of them are
required, the values that they allow, and the default of each flag. Order, descriptions and other
defaults are left out, because some servers change those at every start.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.lenient_json import digest
from mcptop.gateway.jsonrpc.message import Message
from mcptop.gateway.session.calls import MAX_NAME
from mcptop.gateway.session.lists import TOOLS, items_of, next_cursor

MAX_TOOLS = 16384
MAX_DEPTH = 32
_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_SCHEMAS = ("items", "additionalProperties", "anyOf", "oneOf", "allOf", "not", "if", "then", "else")
_SETS = ("type", "required", "enum", "const", "$ref")


def key_of(name: str) -> str:
    """Returns the key for a tool's name. The name itself could be long, or hold a secret."""
    return _remembered_key(name) if len(name) <= MAX_NAME else _key(name)


def _key(name: str) -> str:
    return digest(name)[:12]


# Every call needs its tool's key, and hashing the name anew would take a tenth of the relay's time.
_remembered_key = lru_cache(maxsize=256)(_key)


def signature_of(tool: dict[str, Any]) -> str:
    return digest(_shape(tool.get("inputSchema"), MAX_DEPTH))[:12]


def form_of(call: Message) -> str:
    """Returns a digest of the names and types of a call's arguments, without their values."""
    return digest(sorted([name, type(each).__name__] for name, each in _arguments_of(call).items()))


def fits(call: Message, tool: dict[str, Any]) -> bool:
    """True if the tool has each of the call's arguments, and the call has each required one."""
    schema, names = tool.get("inputSchema"), list(_arguments_of(call))
    if not isinstance(schema, dict):
        return False
    known = schema.get("properties")
    are_known = all(isinstance(known, dict) and name in known for name in names)
    return are_known and all(name in names for name in _as_list(schema.get("required", [])))


def tools_in(page: Message) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields the key and the definition of each tool in one page of a list."""
    for tool in items_of(TOOLS, [page])[:MAX_TOOLS]:
        if isinstance(tool, dict) and isinstance(tool.get("name"), str):
            yield key_of(tool["name"]), tool


def after_page(known: dict[str, str], request: Message, page: Message) -> dict[str, str]:
    """Returns the signatures that a client has once it has read one more page."""
    is_whole = "cursor" not in request.params and next_cursor(page) is None
    added = {key: signature_of(tool) for key, tool in tools_in(page)}
    return added if is_whole or len(known) > MAX_TOOLS else known | added


def instructions_in(greeting: Message) -> str:
    instructions = rpc.decode(greeting.result.get("instructions"))
    return instructions if isinstance(instructions, str) else ""


def _arguments_of(call: Message) -> dict[str, Any]:
    arguments = rpc.decode(call.params.get("arguments"))
    return arguments if isinstance(arguments, dict) else {}


def _shape(schema: Any, depth: int) -> dict[str, object]:
    """Returns the parts of a schema that belong to a signature, in an order of their own."""
    if not isinstance(schema, dict) or not depth:
        return {}
    shape: dict[str, object] = {}
    for word, value in schema.items():
        if word in _NAMED_SCHEMAS and isinstance(value, dict):
            shape[word] = {name: _shape(each, depth - 1) for name, each in value.items()}
        elif word in _SCHEMAS:
            inner = (_shape(each, depth - 1) for each in _as_list(value))
            shape[word] = sorted(digest(each) for each in inner if each)
        elif word == "prefixItems":
            shape[word] = [_shape(each, depth - 1) for each in _as_list(value)]
        elif word in _SETS:
            shape[word] = sorted(repr(each) for each in _as_list(value) if _is_scalar(each))
        elif word == "default" and isinstance(value, bool):
            shape[word] = str(value)
    # An empty `required` says the same as none.
    return {word: value for word, value in shape.items() if value}


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _is_scalar(value: Any) -> bool:
    return not isinstance(value, dict | list)
