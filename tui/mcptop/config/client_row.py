"""The columns of the table in `clients.py`."""

from enum import Flag, auto

from msgspec import Struct

from mcptop.config.syntax import Syntax

APP_FOLDERS = ("~/Library/Application Support", "~/.config", "$XDG_CONFIG_HOME")


class Variables(Flag):
    NONE = 0
    SHELL = auto()  # ${NAME}, ${NAME:-default}
    BARE = auto()  # $NAME
    EDITOR = auto()  # ${env:NAME}, ${userHome}, ${workspaceFolder}, ${input:id}
    BRACES = auto()  # {env:NAME}, {file:path}
    ESCAPE = auto()  # $${ for a literal ${
    TEMPLATE = auto()  # ${{ secrets.NAME }}
    PLUGIN = auto()  # ${CLAUDE_PLUGIN_ROOT}, ${extensionPath}, ${__dirname}, ${user_config.key}


class HostKind(Struct, frozen=True):
    """How a program that launches servers looks in a process list."""

    name: str
    programs: tuple[str, ...] = ()
    """Names of its executable or entry script."""
    marks: tuple[str, ...] = ()
    """Parts of the path of that file, or of its process title."""
    configs: tuple[str, ...] = ()
    """Parts of the paths of its config files. The census takes them from the rows."""
    is_editor: bool = False
    """It runs all sorts of helpers on pipes, so being its child says little."""


class Format(Struct, frozen=True, kw_only=True):
    client: str
    hosts: tuple[HostKind, ...] = ()
    """The programs that launch these files' servers."""
    syntax: Syntax = Syntax.JSON
    maps: tuple[tuple[str, ...], ...] = (("mcpServers",),)
    """The keys under which its servers stand. `*` is the folder of any project."""
    sole_entry: tuple[str, ...] = ()
    """The keys of the only server in a manifest, which has the manifest's name."""
    marks: tuple[str, ...] = ()
    """Keys, at the top or in an entry, that tell it from the formats with the same map."""
    variables: Variables = Variables.NONE
    user_files: tuple[str, ...] = ()
    """Globs. One that opens with a variable counts only if that is set."""
    project_files: tuple[str, ...] = ()
    read_only: str = ""
    """Why `adopt` must not edit these files, and what to do. Only its place marks such a file."""
    exclusive_keys: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """Each key, with the keys that make the client reject its file if an entry has them too."""
    expands_home_in_args: bool = False
    reads_command_as_line: bool = False
    """It splits `command` at spaces, or hands it to a shell."""
    passes_on_env: bool = True
    """Its servers get all of its own variables, and not just a few usual ones."""
