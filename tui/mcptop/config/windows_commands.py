"""Finds, without starting it, why a server's command could not be started on Windows."""

import os

from mcptop.lifecycle.definition import Definition

DEFAULT_SUFFIXES = ".COM;.EXE;.BAT;.CMD"


def fault_of(definition: Definition) -> str | None:
    """Returns what is wrong with the command or the cwd, and what to do, or None."""
    command, cwd = definition.command, definition.cwd or ""
    if cwd and not os.path.isdir(cwd):
        return f'cwd "{cwd}": there is no such folder. Create it, or change cwd.'
    env = {name.upper(): value for name, value in (*os.environ.items(), *definition.env.items())}
    path = env.get("PATH", "")
    has_folder = bool(os.path.dirname(command))
    folders = [""] if has_folder else ["", *(each.strip('"') for each in path.split(";"))]
    suffixes = ["", *env.get("PATHEXT", DEFAULT_SUFFIXES).split(";")]
    files = (os.path.join(cwd, folder, command + end) for folder in folders for end in suffixes)
    if any(map(os.path.isfile, files)):
        return None
    if not has_folder:
        return f'command "{command}" not found in PATH. Give its full path, or set env.PATH.'
    if os.path.isdir(os.path.join(cwd, command)):
        return f'command "{command}" is a folder. Name the program in it.'
    return f'command "{command}" not found: there is no such file.'
