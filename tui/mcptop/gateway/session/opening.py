"""Recognises a client's opening: the handshake, the log level, a listen for changes, and the lists.

A *question* is one of these requests without its id. A *caller* is all that a server can know of
its client when it answers one. No I/O.
"""

from typing import Any

from msgspec import Struct

from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.lenient_json import digest
from mcptop.gateway.jsonrpc.message import Message
from mcptop.gateway.session.client_state import (
    CAPABILITIES,
    CLIENT_INFO,
    ClientState,
    JsonObject,
    essential_meta,
)
from mcptop.gateway.session.lists import LISTS

GREETINGS = (rpc.INITIALIZE, rpc.DISCOVER)
LIST_FILTERS = {f"{word}ListChanged" for _, word in LISTS.values()}
MAX_QUESTION = 65536


class ClientIdentity(Struct, frozen=True):
    revision: str
    name: str
    """A digest, as is `capabilities`."""
    capabilities: str


def identity_of(script: ClientState) -> ClientIdentity | None:
    """Returns None while the script's era is open."""
    if (params := script.initialize) is not None:
        return _caller(
            params.get("protocolVersion"), params.get("clientInfo"), params.get("capabilities")
        )
    if (meta := script.meta) is not None:
        return _caller(meta.get(rpc.META_REVISION), meta.get(CLIENT_INFO), meta.get(CAPABILITIES))
    return None


def _caller(revision: Any, info: Any, capabilities: Any) -> ClientIdentity:
    name = info.get("name") if isinstance(info, dict) else None
    return ClientIdentity(str(revision)[:64], digest(name), digest(capabilities))


def state_at(request: Message, script: ClientState) -> ClientState | None:
    """Returns what a server knows of its client at this request, or None if it is out of turn."""
    if len(request.line) > MAX_QUESTION:
        return None
    if request.method == rpc.INITIALIZE:
        params = {name: rpc.decode(value) for name, value in request.params.items()}
        return None if script.is_settled else ClientState(initialize=params)
    if rpc.META_REVISION in request.meta:
        return None if script.initialize is not None else ClientState(meta=essential_meta(request))
    return None if script.initialize is None else ClientState(initialize=script.initialize)


def question_of(request: Message) -> str | None:
    """Returns None for a request that is no part of an opening."""
    method = request.method
    if method in GREETINGS:
        return method
    if method in LISTS:
        return method if request.params.keys() <= {"cursor", "_meta"} else None
    if method == rpc.SET_LEVEL:
        return f"{method} {digest(rpc.text_of(request.params.get('level')))}"
    if method == rpc.LISTEN and len(request.line) <= MAX_QUESTION:
        wanted = rpc.decode(request.params.get("notifications"))
        return f"{method} {digest(wanted)}" if _is_for_lists_only(wanted) else None
    return None


def listens_for_more_than_lists(listen: JsonObject) -> bool:
    params = listen.get("params")
    return not isinstance(params, dict) or not _is_for_lists_only(params.get("notifications"))


def _is_for_lists_only(wanted: Any) -> bool:
    return isinstance(wanted, dict) and all(n in LIST_FILTERS or not wanted[n] for n in wanted)
