"""Parses a JSON, TOML or YAML config file, and builds errors that name the line of a value."""

import os
import re
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import tomli

from mcptop.config.layout import KeyPath, Layout, Syntax, WrittenFloat
from mcptop.config.model import ConfigError
from mcptop.config.source import Source
from mcptop.config.toml_layout import TomlLayout
from mcptop.home import slashed
from mcptop.redaction import masked, plain_text
from mcptop.units import did_you_mean

if TYPE_CHECKING:
    from mcptop.config.yaml_layout import YamlLayout

MAX_DEPTH = 100
BACKSLASH_HINT = "Write a backslash in a string as two."

_SYNTAX_HINTS = (
    (r"[“”‘’]", "Replace the curly quotes with straight ones."),
    (r"^(<{7}|={7}|>{7})", "Resolve the merge conflict."),
    (r"[\xa0\u2000-\u200b\u202f\u3000]", "Retype the spaces: one is not an ordinary space."),
    (r"\r.", "Save the file with LF or CRLF line ends, not CR."),
    (r"^```", "Remove the Markdown fence."),
    (r'"[^"]*\\[^"\\/bfnrtu]', BACKSLASH_HINT),
)
_YAML_HINTS = (
    (r"^ *\t", "Indent with spaces, not tabs."),
    (r"(?:^\s*-|[:,\[])\s*[@`%]|[\[,]\s*\$\{", "Put the value in quotes."),
)
_YAML_SERVERS = re.compile(r"^(?:extensions|mcpServers|mcp_servers|servers):\s", re.MULTILINE)


class Document:
    """Holds a parsed file's `data`, and finds where each value stands in the text.

    The constructor raises ConfigError unless the top of the file is an object, table or mapping.
    """

    def __init__(self, source: Source) -> None:
        self.source = source
        self.path = slashed(os.path.abspath(source.path))
        self.syntax = _syntax_of(source)
        self.data = self._parse()

    @cached_property
    def layout(self) -> Layout:
        """Returns the index of the values' positions, which is built only when it is needed."""
        if self.syntax is Syntax.TOML:
            return TomlLayout(self.source.text)
        if self.syntax is Syntax.YAML:
            return _read_yaml(self.source)
        from mcptop.config.jsonc import JsonLayout

        return JsonLayout(self.source.text)

    def get(self, path: KeyPath) -> Any:
        """Returns the value at `path`, or None if there is none."""
        value: Any = self.data
        try:
            for key in path:
                value = value[key]
        except (LookupError, TypeError):
            return None
        return value

    def line(self, path: KeyPath) -> int:
        """Returns the line of the value at `path`, or of its nearest ancestor in the file."""
        while path and self.layout.find(path) is None:
            path = path[:-1]
        place = self.layout.find(path)
        return self.source.line_at(place.key) if place else 1

    def error(self, path: KeyPath, message: str) -> ConfigError:
        """Returns an error whose message starts with the file and the line of `path`."""
        return ConfigError(f"{self.source.path}:{self.line(path)}: {plain_text(message)}")

    def reject_unknown_keys(self, path: KeyPath, known: Iterable[str], subject: str = "") -> None:
        """Raises ConfigError if the table at `path` has a key that is not in `known`."""
        names = list(known)
        for key in self.get(path):
            if key not in names:
                message = f'{subject}unknown key "{masked(key)}". {suggest(key, names)}'
                raise self.error((*path, key), message)

    def _parse(self) -> dict[str, Any]:
        source = self.source
        try:
            if self.syntax is Syntax.YAML:
                # One pass over a YAML file gives both its data and its layout.
                self.layout = _read_yaml(source)
                data = {} if self.layout.data is None else self.layout.data
            else:
                data = _parse_toml(source) if self.syntax is Syntax.TOML else _parse_json(source)
            _check_depth(data)
        except RecursionError:
            raise ConfigError(
                f"{source.path}: nested more than {MAX_DEPTH} levels deep, too deep for a config. "
                "Check the path, or move its servers to a file of their own."
            ) from None
        except ValueError:
            raise ConfigError(f"{source.path}: a number is too long. Put it in quotes.") from None
        if isinstance(data, dict):
            return data
        if self.syntax is Syntax.YAML:
            raise ConfigError(f'{source.path}:1: expected keys, such as "mcpServers:".')
        raise ConfigError(f'{source.path}:1: expected an object, such as {{"mcpServers": {{}}}}.')


def suggest(word: str, known: list[str]) -> str:
    """Returns advice on a mistyped key: the closest known key, or else all of the known keys."""
    return did_you_mean(word.lower(), known) or f"The keys here are {', '.join(known)}."


def _syntax_of(source: Source) -> Syntax:
    """Returns the syntax that the suffix names, unless the text plainly has another syntax.

    The docs promise that the content decides, so a client's JSON may be pasted into `config.toml`.
    A file with an unknown suffix is TOML by default.
    """
    opening = source.text.lstrip()[:1]
    opens_with_toml_key = re.match(r"\s*+[\w.-]++ *=", source.text)
    if source.path.lower().endswith((".yaml", ".yml")):
        if opening not in ("/", "[") and not opens_with_toml_key:
            return Syntax.YAML
    elif opening not in ("{", "/", "[") and _YAML_SERVERS.search(source.text):
        return Syntax.YAML
    if source.path.endswith((".json", ".jsonc")):
        is_toml = opens_with_toml_key or re.match(r"\s*+(?:#|\[+[A-Za-z])", source.text)
        return Syntax.TOML if is_toml else Syntax.JSON
    return Syntax.JSON if opening in ("{", "/") else Syntax.TOML


def _parse_toml(source: Source) -> Any:
    try:
        return tomli.loads(source.text, parse_float=WrittenFloat)
    except tomli.TOMLDecodeError as error:
        hint = "Check the quotes, commas and brackets here; text needs quotes."
        if "twice" in error.msg or "overwrite" in error.msg:
            hint = "It is defined twice: rename or remove one."
        raise _syntax_error(source, Syntax.TOML, error.lineno, error.msg, hint) from None


def _parse_json(source: Source) -> Any:
    import json

    from mcptop.config import jsonc

    try:
        return jsonc.parse(source.text)
    except json.JSONDecodeError as error:
        hint = "Check the double quotes, commas and brackets here and on the line before."
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        raise _syntax_error(source, Syntax.JSON, error.lineno, cause, hint) from None


def _read_yaml(source: Source) -> "YamlLayout":
    from mcptop.config.yaml_layout import MAX_CHARACTERS, YamlError, YamlLayout

    if len(source.text) > MAX_CHARACTERS:
        raise ConfigError(
            f"{source.path}: over {MAX_CHARACTERS:,} characters, too large for a YAML config. "
            "Check the path, or move its servers to a file of their own."
        )
    try:
        return YamlLayout(source.text, MAX_DEPTH)
    except YamlError as error:
        line = source.line_at(error.offset)
        if error.hint:
            raise ConfigError(f"{source.path}:{line}: {error.cause}. {error.hint}") from None
        hint = 'Check the indent here and on the line before; text with ": " needs quotes.'
        raise _syntax_error(source, Syntax.YAML, line, error.cause, hint) from None


def _syntax_error(source: Source, syntax: Syntax, line: int, cause: str, hint: str) -> ConfigError:
    """Builds the error for a bad line. A known mistake on that line replaces the general `hint`."""
    # The line itself is never quoted: it may hold a secret.
    text = source.text.split("\n")[line - 1][:1000]
    hints = (*_SYNTAX_HINTS, *_YAML_HINTS) if syntax is Syntax.YAML else _SYNTAX_HINTS
    hint = next((fix for sign, fix in hints if re.search(sign, text)), hint)
    return ConfigError(f"{source.path}:{line}: not valid {syntax}: {plain_text(cause)}. {hint}")


def _check_depth(data: Any) -> None:
    """Raises RecursionError if the data is nested more than MAX_DEPTH levels deep."""
    level = [data] if isinstance(data, dict | list) else []
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
    if level:
        raise RecursionError
