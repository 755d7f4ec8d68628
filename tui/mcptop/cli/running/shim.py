"""Implements `run` and `connect` for command lines that the shim's own parser does not accept.

Both commands are the shim, which a host, such as an editor, launches in place of a server.

Hosts wait for these commands, so `mcptop.shim.entry` parses their usual forms without argparse. Any
other form is parsed by argparse, and is rewritten here into a usual one.
"""

from argparse import Namespace

from mcptop.cli.errors import BAD_USAGE, CommandError
from mcptop.shim import entry


def run(args: Namespace) -> int:
    argv = args.argv[1:] if args.argv[:1] == ["--"] else args.argv
    if not argv:
        raise CommandError(
            "run needs the server's command, as in `mcptop run -- uvx mcp-server-time`.", BAD_USAGE
        )
    name = ["--name", args.name] if args.name else []
    return _attach(["run", *name, "--socket", args.socket, "--", *argv])


def connect(args: Namespace) -> int:
    config = ["--config", args.config] if args.config else []
    return _attach(["connect", "--socket", args.socket, *config, "--", args.server])


def _attach(words: list[str]) -> int:
    if (invocation := entry.parse(words)) is None:
        raise CommandError(f"bad arguments. Try `mcptop {words[0]} --help`.", BAD_USAGE)
    return entry.attach(invocation)
