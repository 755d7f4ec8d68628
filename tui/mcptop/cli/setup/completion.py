"""Implements `mcptop completion`, which prints a shell's completion script or server names."""

import os
from argparse import Namespace
from contextlib import suppress

from mcptop import home
from mcptop.cli import parser
from mcptop.config.names import is_server_name

# A server's name is untrusted text, so the scripts compare and quote it and never evaluate it.
SERVER_NAMES = {
    "bash": """
_mcptop_servers() {
  local name
  while IFS= read -r name; do
    printf -v name %q "$name"
    [[ $name == "$1"* ]] && printf '%s\\n' "$name"
  done < <("${COMP_WORDS[0]}" completion servers 2>/dev/null)
  return 0
}
""",
    "zsh": """
_mcptop_servers() {
  local -a names
  names=(${(f)"$(mcptop completion servers 2>/dev/null)"})
  compadd -a names
}
""",
}


def completion(args: Namespace) -> int:
    if args.shell == "servers":
        for name in sorted(filter(is_server_name, _server_names())):
            print(name)
        return 0
    import shtab

    print(shtab.complete(parser.build()[0], args.shell, preamble=SERVER_NAMES[args.shell]))
    return 0


def _server_names() -> set[str]:
    """Returns the names in state.db and the config, so that a key never waits for a supervisor."""
    from mcptop.cli import stored
    from mcptop.config.loader import load
    from mcptop.config.model import ConfigError

    names, path = set(stored.server_names()), home.default_config()
    if os.path.exists(path):
        with suppress(ConfigError):
            config = load(path)
            names.update(config.policies, (spec.name for spec in config.servers))
    return names
