"""Decides, at each launch, what an override of a project's server runs.

A team commits its servers in `.mcp.json`, which `adopt` must not edit. In Claude Code, a private
entry of the same name in `~/.claude.json` wins over the team's. `adopt` writes such an override as
`mcptop run --follow PROJECT --name NAME`, with no command of its own. This module then does what
Claude Code would have done without the override: it reads the checkout's `.mcp.json`, checks that
the user has approved the server, and expands its variables. The rules are those observed in Claude
Code 2.1.358.

`adopt` also copies this file beside the launcher script, which runs the copy once mcptop has been
uninstalled. So the file imports only the standard library, and must run on macOS's Python 3.9.
"""

from __future__ import annotations

import glob
import json
import os
import re
import shlex
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NoReturn

FLAG = "--follow"
SYSTEM_FOLDERS = ("/etc/claude-code", "/Library/Application Support/ClaudeCode")

_REFERENCE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)(?::-([^}]*))?\}")
"""Captures the name and the default of `${NAME}` or `${NAME:-default}`."""
# Claude Code sets these for a server only after it has expanded the server's entry.
_SET_LATER = ("CLAUDE_PROJECT_DIR", "CLAUDE_CODE_SESSION_ID", "CLAUDECODE")
_FAILED_START = -31000


class NotRun(Exception):
    """Claude Code would not start a process for this server. The message says why."""


class Unreadable(NotRun):
    """A file that decides whether the server runs has an error, which may soon be mended."""


class Checkout:
    """Holds what Claude Code reads about a project's servers when it is started in `folder`.

    `project` is the key under which Claude Code stores the folder's private settings: the root of
    the repository's main checkout. `user_config` is the data of `~/.claude.json`.
    """

    def __init__(self, folder: str, project: str, user_config: dict[str, Any]) -> None:
        self.errors: dict[str, str] = {}
        """This says, by path, what is wrong with each file that had to be ignored."""
        self._folder = folder
        self._user_config = user_config
        private = table(user_config, "projects", project)
        own = os.environ.get("CLAUDE_CONFIG_DIR") or os.path.expanduser("~/.claude")
        user = [self._read(f"{own}/settings.json")]
        in_project = [
            self._read(f"{folder}/.claude/settings.json"),
            # Older releases of Claude Code stored approvals in the project's private table.
            private,
            self._read(f"{folder}/.claude/settings.local.json"),
            self._read(f"{project}/.claude/settings.local.json"),
        ]
        managed = [*map(self._read, _managed_files()), self._read(f"{own}/remote-settings.json")]
        # Both lists are in rising order of precedence.
        self._settings = [*user, *in_project, *managed]
        is_trusted = private.get("hasTrustDialogAccepted") is True
        self._approving = self._settings if is_trusted else [*user, *managed]

    def servers(self) -> dict[str, tuple[str, Any]]:
        """Returns each server's file and entry by name. The nearest `.mcp.json` wins."""
        found: dict[str, tuple[str, Any]] = {}
        for folder in folder_and_parents(self._folder):
            path = os.path.join(folder, ".mcp.json")
            for name, entry in table(self._read(path), "mcpServers").items():
                found.setdefault(name, (path, entry))
        return found

    def why_not_used(self, name: str) -> str | None:
        """Says why Claude Code would ignore the project's server of this name, or returns None."""
        if name not in self.servers():
            return "no valid .mcp.json of this checkout defines it"
        if name in _joined(self._settings, "disabledMcpjsonServers"):
            return "you have disabled it in Claude Code"
        key = "enableAllProjectMcpServers"
        switches = [settings[key] for settings in self._approving if key in settings]
        if switches[-1:] == [True] or name in _joined(self._approving, "enabledMcpjsonServers"):
            return None
        return "you have not approved it in Claude Code"

    def command(self, name: str) -> tuple[list[str], dict[str, str]]:
        """Returns the argv and the added variables that Claude Code would run. Raises NotRun."""
        reason = self.why_not_used(name)
        # The override also hides a user-wide server of this name, which is next in line.
        user_wide = table(self._user_config, "mcpServers", name)
        if reason and not user_wide:
            raise Unreadable(self.error) if self.errors else NotRun(reason)
        argv, env = expanded(user_wide if reason else table(self.servers()[name][1]))
        for rule in _joined(self._settings, "deniedMcpServers"):
            denied = table(rule).get("serverCommand")
            if isinstance(denied, list) and [_expand(str(word)) for word in denied] == argv:
                raise NotRun("deniedMcpServers in Claude Code's settings blocks its command")
        return argv, env

    @property
    def error(self) -> str:
        """Names each file that `servers` and the settings had to ignore, with the cause."""
        return "; ".join(f"{path} {cause}" for path, cause in self.errors.items())

    def _read(self, path: str) -> dict[str, Any]:
        data, cause = _read(path)
        if cause:
            self.errors[path] = cause
        return data


def expanded(entry: dict[str, Any]) -> tuple[list[str], dict[str, str]]:
    """Returns an entry's argv and env with their variables expanded. Raises NotRun."""
    if entry.get("type", "stdio") != "stdio":
        raise NotRun("it is a remote server, which has no process to run")
    command, args, env = entry.get("command"), entry.get("args", []), entry.get("env", {})
    if not command or not isinstance(args, list) or not isinstance(env, dict):
        raise NotRun('its entry needs a "command", a list as "args" and an object as "env"')
    if not all(
        isinstance(text, str) and "\0" not in text for text in (command, *args, *env.values())
    ):
        raise NotRun('its "command", "args" and "env" must hold only strings')
    argv = [_expand(word) for word in (command, *args)]
    return argv, {name: _expand(value) for name, value in env.items()}


def resolve(arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Returns the argv and added variables for `run --follow PROJECT --name NAME ...`.

    If the server is not to run, this function tells the client why, and exits.
    """
    project, name = arguments[2], arguments[4]
    try:
        return Checkout(os.getcwd(), project, _read(user_config_path())[0]).command(name)
    except Unreadable as error:
        _refuse(f"{name} was not started: {error}. Mend that, and reconnect the server.")
    except NotRun as reason:
        _refuse(
            f"{name} was not started: {reason}. To hand it back to Claude Code, run "
            f"`claude mcp remove -s local {shlex.quote(name)}` in this project."
        )


def is_following(arguments: Sequence[str]) -> bool:
    """True if these arguments of mcptop are those that `adopt` writes into an override."""
    is_long_enough = len(arguments) >= 5
    return is_long_enough and [*arguments[:2], arguments[3]] == ["run", FLAG, "--name"]


def run_bare(argv: list[str], env: dict[str, str]) -> NoReturn:
    """Replaces this process by the server."""
    # Python ignores these signals, and the server would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(argv[0], argv, {**os.environ, **env})
    except OSError as error:
        _refuse(f"cannot run {argv[0]}: {error.strerror}.")


def user_config_path() -> str:
    folder = os.environ.get("CLAUDE_CONFIG_DIR") or os.path.expanduser("~")
    return os.path.join(folder, ".claude.json")


def folder_and_parents(folder: str) -> Iterator[str]:
    yield folder
    if os.path.dirname(folder) != folder:
        yield from folder_and_parents(os.path.dirname(folder))


def table(value: Any, *keys: str) -> dict[str, Any]:
    """Returns the table under `keys`, or an empty table, since these files can hold anything."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def _read(path: str) -> tuple[dict[str, Any], str | None]:
    """Returns a JSON file's data and what is wrong with the file. A missing file is only empty."""
    # Opening a named pipe would wait for a writer.
    if not os.path.isfile(path):
        return {}, None
    try:
        with open(path, "rb") as file:
            return table(json.load(file)), None
    except OSError as error:
        return {}, f"cannot be read: {error.strerror}"
    except json.JSONDecodeError as error:
        if error.doc.startswith("<<<<<<<", error.pos):
            return {}, f"has a merge conflict at line {error.lineno}"
        return {}, f"is not valid JSON at line {error.lineno} ({error.msg})"
    except (ValueError, RecursionError):
        return {}, "is not valid JSON"


def _managed_files() -> Iterator[str]:
    for folder in SYSTEM_FOLDERS:
        yield f"{folder}/managed-settings.json"
        yield from sorted(glob.glob(f"{folder}/managed-settings.d/*.json"))


def _joined(settings: list[dict[str, Any]], key: str) -> list[Any]:
    """Returns the items of the list at `key` in all the settings files."""
    lists = (data.get(key) for data in settings)
    return [item for items in lists if isinstance(items, list) for item in items]


def _expand(text: str) -> str:
    """Expands `${NAME}` and `${NAME:-default}`.

    Unlike a shell, Claude Code uses an empty value in preference to the default, and leaves an
    unset variable as it was written.
    """

    def value(match: re.Match[str]) -> str:
        name, default = match.groups()
        if name in os.environ and name not in _SET_LATER:
            return os.environ[name]
        return match[0] if default is None else default

    return _REFERENCE.sub(value, text)


def _refuse(reason: str) -> NoReturn:
    """Answers the client's opening with the reason, because Claude Code does not show stderr."""
    message = f"mcptop: {reason}"
    print(message, file=sys.stderr, flush=True)
    with suppress(OSError, ValueError):
        for line in sys.stdin.buffer:
            request = table(json.loads(line))
            if "id" in request:
                error = {"code": _FAILED_START, "message": message, "data": {"source": "mcptop"}}
                print(
                    json.dumps({"jsonrpc": "2.0", "id": request["id"], "error": error}), flush=True
                )
            if request.get("method") == "initialize":
                break
    sys.exit(1)


if __name__ == "__main__":
    run_bare(*resolve(sys.argv[1:]))
