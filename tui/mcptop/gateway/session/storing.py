"""Turns a client's state into text and back, and leaves out what must not be stored. No I/O.

What is replayed has to be exact, so a secret is left out and not masked. A subscription or a listen
is left out whole. Of the handshake, only the members that hold a secret are left out. The state's
`withheld` then says what is missing.
"""

import json
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec.structs import replace

from mcptop.gateway.session.client_state import ClientState, JsonObject

MAX_DEPTH = 64

IsUnfit = Callable[[str, str], bool]
"""Takes a member's name and its text, and returns True if the text must not be stored."""


def as_text(state: ClientState) -> str:
    return json.dumps(msgspec.structs.asdict(state))


def from_text(text: str) -> ClientState:
    """Returns the stored state, or an empty state if the text is unreadable."""
    try:
        fields = json.loads(text)
        state = msgspec.convert(fields, ClientState)
    except ValueError:
        return ClientState()
    # 0.2.0 stored `used` in place of `called`, and only for clients that also have `lists`. No
    # generation has the number 0, so such a client is told of a loss at its next call.
    may_have_called = "called" not in fields and (fields.get("used") or not state.lists)
    return replace(state, called=0) if may_have_called else state


def without(state: ClientState, is_unfit: IsUnfit) -> ClientState:
    """Returns the state without each part that holds an unfit text or is nested too deeply."""

    def is_fit(value: Any, name: str = "", depth: int = 0) -> bool:
        if depth > MAX_DEPTH:
            return False
        if isinstance(value, dict):
            return all(is_fit(key) and is_fit(item, key, depth + 1) for key, item in value.items())
        if isinstance(value, list | tuple):
            return all(is_fit(item, name, depth + 1) for item in value)
        is_text = isinstance(value, str) and name != "progressToken"
        return not (is_text and is_unfit(name, value))

    def fit_members(value: JsonObject, depth: int = 0) -> JsonObject:
        fit = {}
        for key, item in value.items():
            if isinstance(item, dict) and depth < MAX_DEPTH and is_fit(key):
                fit[key] = fit_members(item, depth + 1)
            elif is_fit({key: item}, depth=depth):
                fit[key] = item
        return fit

    fit = replace(
        state,
        protocol=state.protocol if is_fit(state.protocol) else None,
        initialize=state.initialize and fit_members(state.initialize),
        meta=state.meta and fit_members(state.meta),
        level=state.level if is_fit(state.level) else None,
        subscriptions=tuple(filter(is_fit, state.subscriptions)),
        listens=tuple(filter(is_fit, state.listens)),
        lists=state.lists if is_fit(state.lists) else (),
    )
    lost = len(state.subscriptions + state.listens) - len(fit.subscriptions + fit.listens)
    losses = {
        "a part of the handshake": not (is_fit(state.initialize) and is_fit(state.meta)),
        "the log level": state.level is not None and fit.level is None,
        f"{lost} of its subscriptions": lost,
    }
    return replace(fit, withheld=(*state.withheld, *(what for what in losses if losses[what])))
