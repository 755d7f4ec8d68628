"""Defines the types of the table in `clients.py`, which describes every known MCP client."""

import sys
from enum import Flag, auto

from msgspec import Struct

from mcptop.config.layout import Syntax

APP_FOLDERS = (
    "$APPDATA" if sys.platform == "win32" else "~/Library/Application Support",
    *("~/.config", "$XDG_CONFIG_HOME"),
)
"""Desktop apps store their settings in these folders. The first is not used on Linux."""


class Variables(Flag):
    """The flags say which kinds of variable reference a client expands in its config."""

    NONE = 0
    SHELL = auto()  # ${NAME}, ${NAME:-default}
    BARE = auto()  # $NAME
    EDITOR = auto()  # ${env:NAME}, ${userHome}, ${workspaceFolder}, ${input:id}
    BRACES = auto()  # {env:NAME}, {file:path}
    ESCAPE = auto()  # $${ for a literal ${
    TEMPLATE = auto()  # ${{ secrets.NAME }}
    PLUGIN = auto()  # ${CLAUDE_PLUGIN_ROOT}, ${extensionPath}, ${__dirname}, ${user_config.key}


class HostKind(Struct, frozen=True):
    """Describes how a host, a program that launches MCP servers, looks in a process list."""

    name: str
    programs: tuple[str, ...] = ()
    """The host's executable or entry script has one of these names."""
    marks: tuple[str, ...] = ()
    """The host's executable path or process title contains one of these strings."""
    configs: tuple[str, ...] = ()
    """The paths of the host's config files contain these strings.

    The census adds more from the globs of each `Format` that lists the host.
    """
    is_editor: bool = False
    """True if the host runs many helpers on pipes, so that its child need not be a server."""


class Format(Struct, frozen=True, kw_only=True):
    """Describes one kind of config file: where a client stores it, and how the client reads it."""

    client: str
    """This name is shown to the user."""
    hosts: tuple[HostKind, ...] = ()
    """These programs launch the servers that such a file defines."""
    syntax: Syntax = Syntax.JSON
    maps: tuple[tuple[str, ...], ...] = (("mcpServers",),)
    """Each key path leads to a collection of servers.

    `*` stands for any project's folder, and an empty path means that the servers are at the top of
    the file.
    """
    sole_entry: tuple[str, ...] = ()
    """For a manifest that defines a single server, this key path leads to that server."""
    marks: tuple[str, ...] = ()
    """These keys, at the top or in an entry, tell this format from others with the same `maps`."""
    variables: Variables = Variables.NONE
    user_files: tuple[str, ...] = ()
    """These globs match the user-wide files.

    A glob that starts with an unset variable is skipped.
    """
    project_files: tuple[str, ...] = ()
    """These globs are relative to a project's folder."""
    read_only: str = ""
    """If `adopt` must not edit these files, this text says why and what to do instead.

    A file is given a read-only format by its path alone, never by its content.
    """
    exclusive_keys: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """The client rejects the file if one entry has both a key and any of the keys paired with it.
    """
    expands_home_in_args: bool = False
    reads_command_as_line: bool = False
    """True if the client splits `command` at spaces, or hands it to a shell."""
    passes_on_env: bool = True
    """True if servers inherit the client's whole environment, and not just a few variables."""
