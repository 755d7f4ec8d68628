"""Turns a client's state into text and back, and leaves out what must not be stored. No I/O.

What is replayed has to be exact, so a secret is left out and not masked. A subscription or a listen
is left out whole. Of the handshake, only the members that hold a secret are left out. The state's
`withheld` then says what is missing.
"""

import json
from collections.abc import Callable
from functools import partial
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


def _is_fit(is_unfit: IsUnfit, value: Any, name: str = "", depth: int = 0) -> bool:
    """True if the value holds no unfit text, and is not nested too deeply."""
    if depth > MAX_DEPTH:
        return False
    if isinstance(value, dict):
        return all(
            _is_fit(is_unfit, key) and _is_fit(is_unfit, item, key, depth + 1)
            for key, item in value.items()
        )
    if isinstance(value, list | tuple):
        return all(_is_fit(is_unfit, item, name, depth + 1) for item in value)
    is_text = isinstance(value, str) and name != "progressToken"
    return not (is_text and is_unfit(name, value))


def _fit_members(is_unfit: IsUnfit, value: JsonObject, depth: int = 0) -> JsonObject:
    fit = {}
    for key, item in value.items():
        if isinstance(item, dict) and depth < MAX_DEPTH and _is_fit(is_unfit, key):
            fit[key] = _fit_members(is_unfit, item, depth + 1)
        elif _is_fit(is_unfit, {key: item}, depth=depth):
            fit[key] = item
    return fit


def without(state: ClientState, is_unfit: IsUnfit) -> ClientState:
    """Returns the state without each part that holds an unfit text or is nested too deeply."""
    is_fit, fit_members = partial(_is_fit, is_unfit), partial(_fit_members, is_unfit)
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
