"""Turns a config entry, as written, into the command, env and cwd that would be run.

A mistake in an entry raises no error. It becomes the `problem` of that server, so that the file's
other servers can still run.
"""

import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from mcptop.config.client_row import Format
from mcptop.config.clients import MCPTOP
from mcptop.config.document import Document
from mcptop.config.entries import Entry, as_text, is_scalar, mcptop_words, wrapper_words
from mcptop.config.model import ServerSpec, Skipped
from mcptop.config.names import listed_name
from mcptop.config.places import is_user_file, project_of
from mcptop.config.variables import Expansion
from mcptop.config.windows_paths import is_ruined
from mcptop.home import slashed
from mcptop.lifecycle.definition import Definition
from mcptop.redaction import plain_text, secret_values

_SHELL_OPERATORS = frozenset(("&&", "||", "|", ";", ">", "<", "2>", "2>&1", "2>/dev/null"))
_SHELL = '"cmd", with "/c"' if sys.platform == "win32" else '"sh", with "-c"'
_UNPASSABLE = re.compile(r"[\0\ud800-\udc7f\udd00-\udfff]")


def malformed_field(entry: Entry) -> tuple[str, str] | None:
    """Returns the first key whose value has the wrong shape and advice on it, or None."""
    if fault := entry.fault or entry.conflict:
        return fault
    fields = entry.fields
    command, env = fields.get("command"), fields.get("env", {})
    if not command or (isinstance(command, str) and not command.strip()):
        key = "cmd" if "cmd" in entry.command_path or "envs" in fields else "command"
        return "command", f'it has no "{key}". Give the program to run.'
    if not isinstance(command, str) and not _is_scalar_list(command):
        return "command", '"command" must be a program, such as "npx".'
    if fields.get("args") is not None and not _is_scalar_list(fields["args"]):
        return "args", '"args" must be a list of strings, such as ["-y", "some-server"].'
    if not isinstance(env, dict) or any(isinstance(value, dict | list) for value in env.values()):
        return "env", '"env" must map each name to a string.'
    if any(not name or "=" in name for name in env):
        return "env", 'a name in "env" is empty or has an "=". Give name and value apart.'
    for key in ("cwd", "envFile", "env_file"):
        if not isinstance(fields.get(key), str | None):
            return key, f'"{key}" must be a path, as a string.'
    return None


def resolve(
    document: Document,
    row: Format,
    entry: Entry,
    *,
    read_files: bool = True,
    environ: Mapping[str, str] | None = None,
    folder: str | None = None,
) -> ServerSpec | Skipped:
    """Returns the entry's server, with the default policy and no origin, or why it is skipped.

    With `read_files`, `envFile` and `{file:...}` are read. `folder` overrides the folder from which
    relative paths start, for a file that belongs to a plugin.
    """
    name = listed_name(entry.name)
    if reason := entry.why_no_process:
        return Skipped(name, reason)
    if fault := malformed_field(entry):
        return ServerSpec(name=name, definition=Definition(""), problem=fault[1])

    folder = folder or folder_of(document.path)
    project = entry.project or project_of(document.path, row)
    is_for_any_project = bool(row.read_only) or is_user_file(document.path, row)
    expansion = Expansion(
        row.variables,
        folder=folder,
        workspace=project or (None if is_for_any_project else folder),
        read_files=read_files,
        environ=environ,
    )
    env = _env(entry, expansion)
    cwd = project
    if entry.fields.get("cwd"):
        cwd = os.path.normpath(
            os.path.join(project or folder, expansion.expand(entry.fields["cwd"]))
        )
    words = _words(entry, expansion, cwd or folder)
    words = words[wrapper_words(words) :]
    if row is not MCPTOP and mcptop_words(words):
        return Skipped(name, "launches mcptop itself")
    passed_on = () if row is MCPTOP else env
    command, *args = (expansion.expand(word, passed_on) for word in words)
    if cwd is None and "/" in slashed(command) and not expansion.problems:
        is_here = slashed(command).startswith("./")
        command = os.path.join(folder.replace("/", os.sep), command[2:] if is_here else command)
    if any(map(_UNPASSABLE.search, (command, *args, *env, *env.values(), cwd or ""))):
        expansion.problems.append("a value holds a NUL or half a character. Retype it.")
    return ServerSpec(
        name=name,
        definition=Definition(command, tuple(args), env, cwd),
        problem=plain_text(" ".join(dict.fromkeys(expansion.problems))) or None,
        secrets=tuple(dict.fromkeys((*_distinctive(expansion), *secret_values(args, env)))),
    )


def folder_of(path: str) -> str:
    """Returns the folder from which a file's relative paths start.

    For a manifest in `.claude-plugin/`, that is the plugin's folder, one level up.
    """
    return os.path.dirname(path).removesuffix("/.claude-plugin")


def hidden_values(argv: Sequence[str], env: Mapping[str, str]) -> tuple[str, ...]:
    """Returns what to mask when an entry is shown: its secrets, and env values that could be."""
    long = (value for value in env.values() if len(value) >= 8)
    values = (value for value in long if value[0] not in "/~$" and not os.path.isabs(value))
    return (*secret_values(argv, env), *values)


def is_command_line(command: str, folder: str) -> bool:
    """True if `command` is a whole line, as `npx -y server` is and `/My App/server` is not."""
    words = command.split()
    if len(words) < 2 or os.path.exists(os.path.join(folder, command)):
        return False
    has_flag = re.search(r"\s--?[a-z]", command) is not None
    is_bare = "/" not in slashed(words[0])
    return has_flag or is_bare or os.path.isfile(os.path.join(folder, words[0]))


def _words(entry: Entry, expansion: Expansion, folder: str) -> list[str]:
    """Returns the entry's argv, splitting a `command` that holds a whole command line."""
    command, *args = entry.words
    command = command.strip()
    if not isinstance(entry.fields["command"], str) or len(command.split()) < 2:
        return [command, *args]
    # A ruined path stays whole, since a split at its tabs would hide the mistake.
    if is_ruined(command) or not is_command_line(expansion.expand(command), folder):
        return [command, *args]
    try:
        # On Windows, a backslash separates folders and escapes nothing.
        words = shlex.split(command.replace("\\", "\\\\") if sys.platform == "win32" else command)
    except ValueError:
        expansion.problems.append('"command" has an unclosed quote. Close it.')
        return [command, *args]
    if _SHELL_OPERATORS.intersection(words) or re.match(r"\w+=", command):
        expansion.problems.append(
            f'"command" needs a shell. Make it {_SHELL} and the line as its args.'
        )
    return [*words, *args]


def _env(entry: Entry, expansion: Expansion) -> dict[str, str]:
    """Returns the entry's expanded env, laid over its env file. A null value removes a name."""
    env_file = entry.fields.get("envFile") or entry.fields.get("env_file")
    env = expansion.env_file(env_file) if env_file else {}
    for name, value in entry.fields.get("env", {}).items():
        if value is None:
            env.pop(name, None)
        else:
            env[name] = expansion.expand(as_text(value))
    # Goose fills in the variables that `env_keys` names from its environment or the keychain.
    names = entry.fields.get("env_keys")
    if isinstance(names, list):
        env |= {name: expansion.secret(name) or "" for name in map(str, names) if name not in env}
    return env


def _distinctive(expansion: Expansion) -> tuple[str, ...]:
    """Returns the secrets that variables supplied, except those too common to mask everywhere."""
    return secret_values((), {f"SECRET_{n}": value for n, value in enumerate(expansion.secrets)})


def _is_scalar_list(value: Any) -> bool:
    return isinstance(value, list) and all(map(is_scalar, value))
