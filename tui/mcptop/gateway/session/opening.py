"""Recognises the requests with which a client opens a server. No I/O.

An *opening* is the greeting (`initialize` or `server/discover`), the log level, a listen for
changes of lists, and the lists. A *question* is a text that is equal for two such requests if they
differ only in their ids.
"""

from typing import Any

from msgspec import Struct

from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.lenient_json import digest
from mcptop.gateway.jsonrpc.message import Message
from mcptop.gateway.session.client_state import ClientState, decoded_params, essential_meta
from mcptop.gateway.session.lists import LISTS

GREETINGS = (rpc.INITIALIZE, rpc.DISCOVER)
LIST_FILTERS = {kind.filter for kind in LISTS.values()}
MAX_QUESTION = 65536


class ClientIdentity(Struct, frozen=True):
    """All that a server can know of a client when it answers the client's opening."""

    revision: str
    name: str
    """A digest of the client's name."""
    capabilities: str
    """A digest of the client's capabilities."""


def identity_of(state: ClientState) -> ClientIdentity | None:
    """Returns the client's identity, or None if the client has not been answered yet."""
    if (params := state.initialize) is not None:
        return _identity(
            params.get("protocolVersion"), params.get("clientInfo"), params.get("capabilities")
        )
    if (meta := state.meta) is not None:
        return _identity(
            meta.get(rpc.META_REVISION),
            meta.get(rpc.META_CLIENT_INFO),
            meta.get(rpc.META_CAPABILITIES),
        )
    return None


def _identity(revision: Any, info: Any, capabilities: Any) -> ClientIdentity:
    name = info.get("name") if isinstance(info, dict) else None
    return ClientIdentity(str(revision)[:64], digest(name), digest(capabilities))


def state_at(request: Message, state: ClientState) -> ClientState | None:
    """Returns what the server knows of its client at this request.

    Returns None if the request is too long to store, or does not fit the client's era.
    """
    if len(request.line) > MAX_QUESTION:
        return None
    if request.method == rpc.INITIALIZE:
        return None if state.is_settled else ClientState(initialize=decoded_params(request))
    if rpc.META_REVISION in request.meta:
        return None if state.initialize is not None else ClientState(meta=essential_meta(request))
    return None if state.initialize is None else ClientState(initialize=state.initialize)


def question_of(request: Message) -> str | None:
    """Returns the request's question, or None if the request is no part of an opening."""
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


def awaits_events(state: ClientState) -> bool:
    """True if the client has subscribed to anything but the changes of lists."""
    params = (listen.get("params") for listen in state.listens)
    wanted = (each.get("notifications") if isinstance(each, dict) else None for each in params)
    return bool(state.subscriptions) or not all(map(_is_for_lists_only, wanted))


def _is_for_lists_only(wanted: Any) -> bool:
    """True if a listen's filter asks for nothing but the changes of lists."""
    return isinstance(wanted, dict) and all(n in LIST_FILTERS or not wanted[n] for n in wanted)
