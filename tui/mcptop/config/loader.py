"""Reads mcptop's own config, or any client's file, into a Config.

In mcptop's own file, an unknown key or a malformed entry is an error. In a client's file, unknown
keys are ignored, and a malformed entry only sets the `problem` of that one server.
"""

import os
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from mcptop.config.client_row import Format
from mcptop.config.clients import MCPLEX, MCPTOP
from mcptop.config.document import Document
from mcptop.config.entries import Entry, read_entries
from mcptop.config.formats import recognise
from mcptop.config.layout import KeyPath
from mcptop.config.model import Config, ServerSpec, Settings, Skipped
from mcptop.config.policy_keys import POLICY_KEYS, SUPERVISOR_KEYS, ValueReader
from mcptop.config.resolve import malformed_field, resolve
from mcptop.config.salvage import valid_keys
from mcptop.config.source import read_source
from mcptop.config.variables import Expansion
from mcptop.lifecycle.policy import Policy

_TOP_KEYS = ("servers", "defaults", "policy", "supervisor")
_SERVER_KEYS = (
    "name",
    "command",
    "args",
    "env",
    "env_file",
    "cwd",
    "url",
    "transport",
    *POLICY_KEYS,
)


def load(path: str, environ: Mapping[str, str] | None = None) -> Config:
    """Reads the file at `path`. Raises ConfigError, whose message names the line.

    Variables in the servers' entries are expanded from `environ`, or else from this process's
    environment. This function does not check that the servers' commands exist.
    """
    document = Document(read_source(os.path.expanduser(path)))
    row = recognise(document)
    if row is MCPTOP:
        _check_own_keys(document)
    config = _own_tables(document) if row in (MCPTOP, MCPLEX) else Config()

    servers: dict[str, ServerSpec] = {}
    skipped = []
    for entry in read_entries(document, row):
        spec = resolve(document, row, entry, environ=environ)
        if isinstance(spec, Skipped):
            skipped.append(spec)
            continue
        if row is MCPTOP and (fault := malformed_field(entry)):
            raise document.error((*entry.path, fault[0]), f'server "{entry.name}": {fault[1]}')
        name = _free_name(spec.name, entry, servers)
        servers[name] = replace(
            spec,
            name=name,
            policy=_server_policy(document, row, entry, config),
            origin=f"{os.path.basename(path)}:{document.line(entry.path)}",
        )
    return replace(
        config, servers=tuple(servers.values()), skipped=tuple(skipped), client=row.client
    )


def _check_own_keys(document: Document) -> None:
    """Raises ConfigError if mcptop's own file has an unknown or misplaced key."""
    for key in document.data:
        if key in POLICY_KEYS or key in SUPERVISOR_KEYS:
            table = "defaults" if key in POLICY_KEYS else "supervisor"
            raise document.error((key,), f'"{key}" is outside any table. Put it under [{table}].')
    document.reject_unknown_keys((), _TOP_KEYS)
    servers = document.data.get("servers", [])
    if not isinstance(servers, list) or not all(isinstance(table, dict) for table in servers):
        raise document.error(
            ("servers",), 'open each server with [[servers]], then give it name = "...".'
        )
    for index, table in enumerate(servers):
        subject = f'server "{table["name"]}": ' if "name" in table else ""
        document.reject_unknown_keys(("servers", index), _SERVER_KEYS, subject)


def _own_tables(document: Document) -> Config:
    """Reads `[defaults]`, `[policy.NAME]` and `[supervisor]` into a Config without servers."""
    defaults = Policy(**_table(document, ("defaults",), POLICY_KEYS))
    wrapped = document.data.get("policy", {})
    if not isinstance(wrapped, dict) or not all(isinstance(v, dict) for v in wrapped.values()):
        raise document.error(
            ("policy",), "a policy is for one server: write [policy.NAME], or [defaults] for all."
        )
    policies = {
        name: replace(defaults, **_table(document, ("policy", name), POLICY_KEYS))
        for name in wrapped
    }
    settings, keys = _settings(document), valid_keys(document.data)
    return Config(defaults=defaults, policies=policies, settings=settings, keys=keys)


def _settings(document: Document) -> Settings:
    settings = Settings(**_table(document, ("supervisor",), SUPERVISOR_KEYS))
    if settings.on_alert is None:
        return settings
    expansion = Expansion(MCPTOP.variables, folder=os.path.dirname(document.path), workspace=None)
    on_alert = tuple(map(expansion.expand, settings.on_alert))
    if expansion.problems:
        raise document.error(("supervisor", "on_alert"), f"on_alert: {expansion.problems[0]}")
    return replace(settings, on_alert=on_alert)


def _server_policy(document: Document, row: Format, entry: Entry, config: Config) -> Policy:
    """Returns the policy for the entry's name, overridden by the keys in the entry itself."""
    policy = config.wrapped_policy(entry.name)
    if row in (MCPTOP, MCPLEX) and entry.fields:
        subject = f'server "{entry.name}": '
        return replace(policy, **_values(document, entry.path, POLICY_KEYS, subject))
    return replace(policy, enabled=entry.enabled)


def _table(document: Document, path: KeyPath, readers: dict[str, ValueReader]) -> dict[str, Any]:
    """Returns the checked values of the table at `path`, in which every key must be known."""
    if document.get(path) is None:
        return {}
    title = f"[{'.'.join(map(str, path))}]"
    if not isinstance(document.get(path), dict):
        raise document.error(path, f'"{path[-1]}" must be a table. Open it with {title}.')
    document.reject_unknown_keys(path, readers, f"{title}: ")
    return _values(document, path, readers, f"{title}: ")


def _values(
    document: Document, path: KeyPath, readers: dict[str, ValueReader], subject: str
) -> dict[str, Any]:
    """Returns the checked values of the known keys at `path`. `subject` starts an error."""
    values = {}
    for key, value in document.get(path).items():
        if key in readers:
            try:
                values[key] = readers[key](value)
            except ValueError as error:
                raise document.error((*path, key), f"{subject}{key} must be {error}.") from None
    return values


def _free_name(name: str, entry: Entry, taken: dict[str, ServerSpec]) -> str:
    """Returns a name that is not taken. Two projects in one file may use the same name."""
    if name in taken and entry.project:
        name = f"{name}@{os.path.basename(entry.project)}"
    free, number = name, 1
    while free in taken:
        number += 1
        free = f"{name}-{number}"
    return free
