"""Makes a config out of the valid keys of a file that has an error.

A supervisor that `mcptop run` starts must not fail over a typo, since every wrapped server would
fail with it. Nor may it forget the policies, which may disable a server or keep its state alive. So
each key has the valid value that the file gives it, or else its value in the last good file. No
server's definition is taken from a file with an error.
"""

import re
from contextlib import suppress
from typing import Any

import tomli
from msgspec.structs import replace

from mcptop.config.document import Document
from mcptop.config.entries import as_text
from mcptop.config.model import Config, ConfigError, Keys, Settings
from mcptop.config.names import listed_name
from mcptop.config.policy_keys import POLICY_KEYS, SUPERVISOR_KEYS, ValueReader
from mcptop.config.source import read_source
from mcptop.lifecycle.policy import Policy

MAX_BAD_LINES = 20
TRUSTING_KEYS = ("lazy", "stateless", "pool")
"""These keys waive a safeguard. A file with an error cannot turn one on under `[defaults]`, because
the line with the error may be the one that exempts a server."""
_ASSIGNMENT = re.compile(r"\s*[\w.-]+\s*=")


def valid_keys(data: dict[str, Any]) -> Keys:
    """Returns the policy and supervisor keys of a parsed file that are known and well formed."""
    tables, entries = data.get("policy"), data.get("servers")
    named = tables if isinstance(tables, dict) else {}
    policies = {name: _valid(table, POLICY_KEYS) for name, table in named.items()}
    if isinstance(entries, list):
        for entry in entries:
            if keys := _valid(entry, POLICY_KEYS):
                name = listed_name(as_text(entry.get("name", "")))
                policies[name] = policies.get(name, {}) | keys
    supervisor = _valid(data.get("supervisor"), SUPERVISOR_KEYS)
    supervisor.pop("on_alert", None)
    return Keys(_valid(data.get("defaults"), POLICY_KEYS), policies, supervisor)


def salvage(path: str, last_good: Keys | None) -> tuple[Config, str]:
    """Returns the config to use for a file that does not load, and says what is ignored."""
    data = _readable_part(path)
    found, last = valid_keys(data or {}), last_good or Keys()
    values = _read(found.defaults, POLICY_KEYS)
    withheld = [k for k in TRUSTING_KEYS if values.get(k) and values[k] != last.defaults.get(k)]
    safe = {key: value for key, value in found.defaults.items() if key not in withheld}
    defaults = Policy(**_read(last.defaults | safe, POLICY_KEYS))
    policies = {}
    for name in last.policies | found.policies:
        keys = last.policies.get(name, {}) | found.policies.get(name, {})
        policies[name] = replace(defaults, **_read(keys, POLICY_KEYS))
    settings = Settings(**_read(last.supervisor | found.supervisor, SUPERVISOR_KEYS))
    config = Config(defaults=defaults, policies=policies, settings=settings)

    rest = "keep their last good values" if last_good else "have their defaults"
    if data is None:
        return config, f"The whole file is ignored until that is mended, so policies {rest}."
    ignored = ["each line with an error", *(f"{key} under [defaults]" for key in withheld)]
    if "servers" in data:
        ignored.append("the commands in [[servers]]")
    if "on_alert" in _valid(data.get("supervisor"), SUPERVISOR_KEYS):
        ignored.append("on_alert")
    return config, (
        f"Ignored until that is mended: {', '.join(ignored)}. "
        f"The file's other keys apply, and keys that it lacks {rest}."
    )


def _readable_part(path: str) -> dict[str, Any] | None:
    """Parses the file without its lines that are not valid TOML. Returns None if that fails."""
    try:
        source = read_source(path)
    except ConfigError:
        return None
    lines = source.text.split("\n")
    for _ in range(MAX_BAD_LINES):
        text = "\n".join(lines)
        with suppress(ConfigError):
            return Document(replace(source, text=text)).data or None
        try:
            tomli.loads(text)
        except tomli.TOMLDecodeError as error:
            _remove_line(lines, error.lineno - 1)
        except (ValueError, RecursionError):
            break
    return None


def _remove_line(lines: list[str], index: int) -> None:
    """Removes a bad line, and the rest of its table unless the line is an assignment.

    Any other line may be a broken header, whose keys must not fall into the table before it.
    """
    if not _ASSIGNMENT.match(lines.pop(index)):
        while index < len(lines) and not lines[index].lstrip().startswith("["):
            del lines[index]


def _valid(table: Any, readers: dict[str, ValueReader]) -> dict[str, Any]:
    """Returns the keys of a table whose values can be read, with those values as written."""
    # A float is parsed into a subclass, which could not be stored.
    return {
        key: float(table[key]) if isinstance(table[key], float) else table[key]
        for key in _read(table, readers)
    }


def _read(table: Any, readers: dict[str, ValueReader]) -> dict[str, Any]:
    """Returns the checked values of a table, without those that are unknown or malformed."""
    values = {}
    if isinstance(table, dict):
        for key, value in table.items():
            with suppress(KeyError, ValueError):
                values[key] = readers[key](value)
    return values
