"""Expands the variables in a config entry as its client would, and reports those it cannot."""

import os
import re
from collections.abc import Collection, Mapping

from mcptop.config.client_row import Variables
from mcptop.config.model import ConfigError
from mcptop.config.source import read_source
from mcptop.home import slashed
from mcptop.redaction import is_secret_name

_REFERENCE = re.compile(
    r"(?P<escape>\$\$\{)"
    r"|\$\{\{\s*+(?P<template>[^{}\s]++)\s*+\}\}"
    r"|\$\{(?P<braced>[^{}]++)\}"
    r"|\$(?P<bare>[A-Za-z_]\w*+)"
    r"|\{(?P<kind>env|file):(?P<target>[^{}]++)\}"
)
"""Matches the escape `$${`, or `${{ name }}`, `${NAME}`, `$NAME`, `{env:NAME}` or `{file:PATH}`."""
_SHELL = re.compile(r"([A-Za-z_]\w*)(?::-(.*))?", re.DOTALL)
_EDITOR_ONLY = re.compile(r"(?:input|config|command|workspaceFolder):.*|[a-z]+[A-Z][A-Za-z]*|cwd")
"""Matches the names that an editor fills in, such as `input:key`, `userHome` or `cwd`."""
_PLUGIN_ROOT = re.compile(r"(?:CLAUDE_|COPILOT_)?PLUGIN_ROOT|extensionPath|__dirname")
_DOTENV = re.compile(
    r"""^[^\S\n]*(?:export[^\S\n]+)?([\w.-]+)[^\S\n]*=[^\S\n]*"""
    r"""(?:"((?>(?:[^"\\]|\\.)*))"|'([^']*+)'|(.*))""",
    re.MULTILINE,
)
"""Captures the name of a `.env` line, and its value in double, single or no quotes."""


class Expansion:
    """Expands the values of one entry, and collects its `problems` and `secrets` on the way.

    `variables` says which kinds of reference the client understands. `folder` is where relative
    paths start, and `workspace` is the project's folder, if there is one. A reference that cannot
    be expanded stays as written, which the private methods signal by returning None.
    """

    def __init__(
        self,
        variables: Variables,
        *,
        folder: str,
        workspace: str | None,
        read_files: bool = True,
        environ: Mapping[str, str] | None = None,
    ) -> None:
        self.problems: list[str] = []
        self.secrets: list[str] = []
        self._variables = variables
        self._folder = folder
        self._workspace = workspace
        self._read_files = read_files
        self._environ = os.environ if environ is None else environ

    def expand(self, text: str, passed_on: Collection[str] = ()) -> str:
        """Returns the text with a leading `~` and its variables expanded.

        An unset variable whose name is in `passed_on` is no problem: the server gets that variable
        in its env, and may expand the reference itself.
        """
        return _REFERENCE.sub(lambda match: self._replace(match, passed_on), _with_home(text))

    def env_file(self, path: str) -> dict[str, str]:
        """Returns the variables in the dotenv file at `path`."""
        text = self._read(os.path.join(self._workspace or self._folder, self.expand(path)))
        lines = re.sub(r"\r\n?", "\n", text or "")
        return {
            name: double.replace("\\n", "\n").replace('\\"', '"')
            or single
            or re.split(r"(?:^|\s)#", bare)[0].strip()
            for name, double, single, bare in _DOTENV.findall(lines)
        }

    def secret(self, name: str) -> str | None:
        """Returns an environment variable's value, and records it as a secret whatever its name."""
        if value := self._variable(name, ()):
            self.secrets.append(value)
        return value

    def _replace(self, match: re.Match[str], passed_on: Collection[str]) -> str:
        value = None
        if match["escape"] and Variables.ESCAPE in self._variables:
            value = "${"
        elif match["template"] and Variables.TEMPLATE in self._variables:
            kind, _, name = match["template"].partition(".")
            value = self.secret(name) if kind == "secrets" else self._report_client_only(match[0])
        elif match["braced"]:
            value = self._braced(match["braced"], passed_on)
        elif match["bare"] and Variables.BARE in self._variables:
            # An unset $word inside other text is more likely part of a password or a script.
            if match["bare"] in self._environ or match[0] == match.string:
                value = self._variable(match["bare"], passed_on)
        elif match["kind"] and Variables.BRACES in self._variables:
            value = self._lookup(match["kind"], match["target"])
        return match[0] if value is None else value

    def _braced(self, name: str, passed_on: Collection[str]) -> str | None:
        """Returns the value of `${name}`."""
        if not self._variables & (Variables.SHELL | Variables.EDITOR):
            return None
        if Variables.PLUGIN in self._variables:
            if _PLUGIN_ROOT.fullmatch(name):
                return self._folder
            if name in ("/", "pathSeparator"):
                return "/"
            if name.startswith("user_config.") or name == "workspacePath":
                return self._report_client_only(f"${{{name}}}")
        if Variables.EDITOR in self._variables:
            kind, _, target = name.partition(":")
            if kind in ("env", "file") and target:
                return self._lookup(kind, target)
            if (value := self._editor_variable(name)) is not None:
                return value
        if Variables.SHELL in self._variables and (shell := _SHELL.fullmatch(name)):
            variable, default = shell.groups()
            if default is not None and not self._environ.get(variable):
                return default
            if variable in self._environ or not _EDITOR_ONLY.fullmatch(name):
                return self._variable(variable, passed_on)
        if _EDITOR_ONLY.fullmatch(name) or name.startswith("env:"):
            self.problems.append(
                f"${{{name}}} is filled in only by an editor. Write its value instead, "
                "or let the editor launch this server through `mcptop adopt`."
            )
        return None

    def _report_client_only(self, reference: str) -> str | None:
        """Records the problem that only the client knows the value of this reference."""
        self.problems.append(f"{reference} is filled in only by its client. Write its value.")
        return None

    def _editor_variable(self, name: str) -> str | None:
        return {
            "userHome": os.path.expanduser("~"),
            "workspaceFolder": self._workspace,
            "workspaceRoot": self._workspace,
            "workspaceFolderBasename": self._workspace and os.path.basename(self._workspace),
            "pathSeparator": "/",
            "/": "/",
        }.get(name)

    def _lookup(self, kind: str, target: str) -> str | None:
        """Returns the value of `env:NAME` or `file:PATH`. A file's content counts as a secret."""
        if kind == "env":
            return self._variable(target, ())
        text = self._read(os.path.join(self._folder, _with_home(target)))
        if text is None:
            return None
        self.secrets.append(text.strip())
        return text.strip()

    def _variable(self, name: str, passed_on: Collection[str]) -> str | None:
        """Returns an environment variable's value. An unset variable is recorded as a problem."""
        value = self._environ.get(name) if name.isprintable() else None
        if value is None and name in ("CLAUDE_PLUGIN_ROOT", "CLAUDE_PROJECT_DIR"):
            value = self._workspace
        if value is None and name not in passed_on:
            self.problems.append(
                f"variable {name} is not set. Set it where mcptop starts, or write its value."
            )
        if value and is_secret_name(name):
            self.secrets.append(value)
        return value

    def _read(self, path: str) -> str | None:
        if not self._read_files:
            return None
        try:
            return read_source(path).text
        except ConfigError as error:
            self.problems.append(str(error))
            return None


def _with_home(text: str) -> str:
    return os.path.expanduser("~") + text[1:] if slashed(text).partition("/")[0] == "~" else text
