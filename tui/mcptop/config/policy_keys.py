"""Lists the keys of a policy and of `[supervisor]`, each with the function that reads its value.

A reader takes the value as TOML gave it, and returns it as mcptop uses it. For a bad value it
raises ValueError, whose text completes "KEY must be ...". The text never repeats the value, which
may be a secret.
"""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

ValueReader = Callable[[Any], Any]

_SECONDS = {
    name: seconds
    for names, seconds in (
        ("ms", 0.001),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hour hours", 3600),
        ("d day days", 86400),
    )
    for name in names.split()
}
_BYTES = {
    f"{prefix}{suffix}": base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("b", 1000), ("ib", 1024))
} | {"b": 1}
_AMOUNT = re.compile(r"(\d++(?:\.\d++)?|\.\d++)\s*+([a-z]*+)\s*+")
"""Captures a number and its unit, as in `1.5 gb`."""


def _word(value: Any) -> str:
    """Returns a string value in lower case, and "" for a value of any other type."""
    return value.strip().lower() if isinstance(value, str) else ""


def _quantity(value: Any, units: Mapping[str, float]) -> float:
    """Reads a number, or a string such as `90s` or `1h 30m`. Returns NaN for anything else.

    Every comparison with NaN is false, so a caller's check of the allowed range rejects it.
    """
    if isinstance(value, int | float) and not isinstance(value, bool):
        return float(value) if abs(value) < 2**62 else math.nan
    text = value.strip().lower() if isinstance(value, str) and len(value) < 40 else ""
    parts = _AMOUNT.findall(text)
    if not parts or _AMOUNT.sub("", text):
        return math.nan
    if len(parts) == 1 and not parts[0][1]:
        return float(parts[0][0])
    return sum(float(number) * units.get(unit, math.nan) for number, unit in parts)


def _duration(value: Any) -> float:
    seconds = _quantity(value, _SECONDS)
    if not seconds >= 0:
        raise ValueError('a duration: seconds, or a string such as "500ms", "30s" or "5m"')
    return seconds


def _timeout(value: Any) -> float:
    if (seconds := _duration(value)) == 0:
        raise ValueError("longer than 0")
    return seconds


def _size(value: Any) -> int:
    if not (size := _quantity(value, _BYTES)) >= 1:
        raise ValueError('a size: bytes, or a string such as "500MB" or "2GiB"')
    return round(size)


def _memory(value: Any) -> int:
    if (size := _size(value)) < 10**6:
        has_unit = isinstance(value, str) and value.strip()[-1].isalpha()
        raise ValueError('at least "1MB"' + ("" if has_unit else " (a bare number means bytes)"))
    return size


def _count(value: Any) -> int:
    if not ((number := _quantity(value, {})) >= 1 and number.is_integer()):
        raise ValueError("a whole number from 1 up")
    return int(number)


def _port(value: Any) -> int:
    number = _quantity(value, {})
    if not (1 <= number <= 65535 and number.is_integer()):
        raise ValueError("a port from 1 to 65535")
    return int(number)


QUOTES_HINT = ", without quotes"


def _switch(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"true or false{QUOTES_HINT}")
    return value


def _switch_or_auto(value: Any) -> bool | None:
    if _word(value) == "auto":
        return None
    if not isinstance(value, bool):
        raise ValueError(f'true or false{QUOTES_HINT}, or "auto"')
    return value


def _pool(value: Any) -> str:
    if (word := _word(value)) not in ("project", "machine"):
        raise ValueError('"project", "machine"')
    return word


def _globs(value: Any) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise ValueError('a list of patterns, such as ["*gradle*"]')
    return tuple(value)


def _file_globs(value: Any) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(
        isinstance(item, str) and item and "\0" not in item for item in value
    ):
        raise ValueError('a list of file patterns, such as ["src/**/*.py"]')
    return tuple(value)


def _argv(value: Any) -> tuple[str, ...]:
    if not (value and isinstance(value, list) and all(isinstance(item, str) for item in value)):
        raise ValueError('a program and its arguments, such as ["logger", "-t", "mcptop"]')
    return tuple(value)


def _or_off(read: ValueReader) -> ValueReader:
    """Returns a reader that also accepts `false` or "off", and reads both as None."""

    def read_or_off(value: Any) -> Any:
        if value is False or _word(value) == "off":
            return None
        try:
            return read(value)
        except ValueError as error:
            raise ValueError(f'{error}, or "off"') from None

    return read_or_off


def _or_auto(read: ValueReader) -> ValueReader:
    """Returns a reader that also accepts "auto", and returns that word."""

    def read_or_auto(value: Any) -> Any:
        if _word(value) == "auto":
            return "auto"
        try:
            return read(value)
        except ValueError as error:
            raise ValueError(f'{error}, or "auto"') from None

    return read_or_auto


def read_period(text: str) -> float:
    """Reads a duration from the command line, such as `12h`, as seconds. Raises ValueError."""
    return _timeout(text)


POLICY_KEYS: dict[str, ValueReader] = {
    "max_crashes": _count,
    "crash_window": _or_off(_timeout),
    "stable_after": _or_off(_duration),
    "cooldown": _or_off(_duration),
    "start_timeout": _or_auto(_or_off(_timeout)),
    "stop_timeout": _timeout,
    "drain_timeout": _or_off(_duration),
    "enabled": _switch,
    "spare": _globs,
    "share": _switch,
    "unused_timeout": _or_off(_duration),
    "superseded_timeout": _or_auto(_or_off(_duration)),
    "idle_timeout": _or_off(_timeout),
    "hang_timeout": _or_off(_timeout),
    "slow_call": _or_off(_timeout),
    "max_instances": _or_off(_count),
    "max_processes": _or_auto(_or_off(_count)),
    "max_memory": _or_off(_memory),
    "max_fds": _or_off(_count),
    "max_message": _or_off(_size),
    "lazy": _switch_or_auto,
    "stateless": _switch,
    "catalog_age": _or_off(_timeout),
    "pool": _or_off(_pool),
    "watch": _file_globs,
}

SUPERVISOR_KEYS: dict[str, ValueReader] = {
    "max_starting": _count,
    "http": _or_off(_port),
    "on_alert": _or_off(_argv),
    "memory_budget": _or_off(_memory),
    "history": _or_off(_timeout),
    "scan": _or_off(_timeout),
    "reap_orphans": _or_off(_duration),
    "notify": _switch,
}
