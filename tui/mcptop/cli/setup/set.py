"""Implements `mcptop set`, which writes a policy key into the config and has it applied."""

import asyncio
import os
import shlex
import sys
from argparse import Namespace

from mcptop import home
from mcptop.cli import stored
from mcptop.cli.errors import NO_SUPERVISOR, CommandError
from mcptop.cli.setup.installation import shorten
from mcptop.cmdline.targets import package_name
from mcptop.config import discovery, setting
from mcptop.config.adopt import save
from mcptop.config.loader import load
from mcptop.config.model import Config
from mcptop.config.source import Source
from mcptop.control import messages
from mcptop.control.client import ControlClient, NoSupervisor, RefusedError
from mcptop.control.status import Status
from mcptop.units import did_you_mean

DEFAULTS = "defaults"
"""This name stands for the config's `[defaults]` table, unless a server has the same name."""


def set_key(args: Namespace) -> int:
    """Writes or removes one key in the config, and has a supervisor that reads the file apply it.

    The name `defaults` stands for the `[defaults]` table, unless a server has that name. The key is
    written even for an unknown server, with a warning.
    """
    value = setting.read_value(args.key, args.value)
    client = ControlClient(args.socket)
    status = _status_if_running(client)
    in_use = status.supervisor.config if status else None
    path = os.path.expanduser(args.config or in_use or home.default_config())
    config = load(path) if os.path.exists(path) else Config()
    known = _known_names(config, status)
    server = None if args.server == DEFAULTS and DEFAULTS not in known else args.server
    subject = server or f"[{DEFAULTS}]"

    def change(old: Source) -> Source:
        if value is not None:
            return setting.with_key(old, server, args.key, value)
        if (new := setting.without_key(old, server, args.key)) == old:
            raise CommandError(f"{subject} has no {args.key} in {shorten(path)}.")
        return new

    try:
        save.rewrite(path, change)
    except save.SaveError as error:
        raise CommandError(str(error)) from None
    outcome = "is no longer set" if value is None else f"= {setting.as_toml(value)}"
    print(f"{subject}: {args.key} {outcome} in {shorten(path)}", flush=True)
    is_unseen = value is not None and server is not None and server not in known
    if server == DEFAULTS:
        print(f'That is the server named "{DEFAULTS}". For all servers, edit [{DEFAULTS}] there.')
    elif is_unseen:
        _warn_of_unseen(args.server, known)
    if status is None:
        print("No supervisor is running. The next one that reads this file applies it.")
    elif in_use is None or os.path.realpath(in_use) != os.path.realpath(path):
        print(f"Not applied: the running supervisor reads {shorten(in_use or 'no file')}.")
    else:
        _apply(client)
        if not is_unseen:
            print("Applied.")
    if is_unseen:
        undo = ["mcptop", "set", args.server, args.key, setting.UNSET]
        undo += ["--config", args.config] if args.config else []
        print(f"If the name is a mistake, `{shlex.join(undo)}` removes it.")
    return 0


def _status_if_running(client: ControlClient) -> Status | None:
    try:
        return asyncio.run(client.ask(messages.GetStatus(), messages.Update)).status
    except NoSupervisor as error:
        # A supervisor that exists but does not answer may read a file other than the default.
        if error.is_absent:
            return None
        raise


def _apply(client: ControlClient) -> None:
    """Has the supervisor reload its config. A failure says that the key was still written."""
    try:
        asyncio.run(client.ask(messages.Reload(), messages.Done))
    except NoSupervisor as error:
        raise CommandError(f"written, but not applied yet: {error}", NO_SUPERVISOR) from None
    except RefusedError as error:
        raise CommandError(f"written, but not applied: {error}") from None


def _known_names(config: Config, status: Status | None) -> set[str]:
    """Returns every server name in the config, the clients' files, the status and state.db.

    A name counts without its URL too, since a policy under that name covers every URL.
    """
    specs = [*config.servers, *discovery.known_servers([os.getcwd()])]
    names = {spec.name for spec in specs} | {entry.name for entry in config.skipped}
    names.update(server.name for server in (status.servers if status else ()))
    names.update(stored.server_names())
    return names.union(map(package_name, names))


def _warn_of_unseen(name: str, known: set[str]) -> None:
    advice = did_you_mean(name, {*known, DEFAULTS}) or "The key holds for any that takes that name."
    print(f'mcptop: warning: no server "{name}" has been seen. {advice}', file=sys.stderr)
