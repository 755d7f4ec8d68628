"""A script as text, and without what must not be stored. No I/O.

What is replayed has to be exact, so nothing is masked. A subscription or a listen is left out
whole, and of the handshake each member by itself. `withheld` then says what is missing.
"""

import json
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec.structs import replace

from mcptop.gateway.session.client_state import ClientState, JsonObject

MAX_DEPTH = 64

IsUnfit = Callable[[str, str], bool]
"""Of a text, given after the name of the member that holds it."""


def as_text(script: ClientState) -> str:
    return json.dumps(msgspec.structs.asdict(script))


def from_text(text: str) -> ClientState:
    try:
        fields = json.loads(text)
        script = msgspec.convert(fields, ClientState)
    except ValueError:
        return ClientState()
    # 0.2.0 stored no `called`. Its `used` was kept up only by sessions that also kept `lists`.
    may_have_called = "called" not in fields and (fields.get("used") or not script.lists)
    return replace(script, called=0) if may_have_called else script


def without(script: ClientState, is_unfit: IsUnfit) -> ClientState:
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
        kept = {}
        for key, item in value.items():
            if isinstance(item, dict) and depth < MAX_DEPTH and is_fit(key):
                kept[key] = fit_members(item, depth + 1)
            elif is_fit({key: item}, depth=depth):
                kept[key] = item
        return kept

    fit = replace(
        script,
        protocol=script.protocol if is_fit(script.protocol) else None,
        initialize=script.initialize and fit_members(script.initialize),
        meta=script.meta and fit_members(script.meta),
        level=script.level if is_fit(script.level) else None,
        subscriptions=tuple(filter(is_fit, script.subscriptions)),
        listens=tuple(filter(is_fit, script.listens)),
        lists=script.lists if is_fit(script.lists) else (),
    )
    lost = len(script.subscriptions + script.listens) - len(fit.subscriptions + fit.listens)
    losses = {
        "a part of the handshake": not (is_fit(script.initialize) and is_fit(script.meta)),
        "the log level": script.level is not None and fit.level is None,
        f"{lost} of its subscriptions": lost,
    }
    return replace(fit, withheld=(*script.withheld, *(what for what in losses if losses[what])))
