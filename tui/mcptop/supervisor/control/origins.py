"""Finds where a server is defined and where its code is, and sets its keys for the app."""

import asyncio
import glob
import os
from collections.abc import Sequence

from mcptop.catalog.key import LaunchKey
from mcptop.config.discovery import known_servers
from mcptop.config.model import ConfigError
from mcptop.config.policy_keys import POLICY_KEYS
from mcptop.control import messages
from mcptop.control.details import Origin
from mcptop.control.messages import Done, Refusal, Refused
from mcptop.supervisor.control.clients import describe_client
from mcptop.supervisor.servers.instance import Instance
from mcptop.supervisor.servers.server import Server
from mcptop.supervisor.supervisor import Supervisor

MAX_PLACES = 3
SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".mts", ".rb", ".php", ".go")
MANIFESTS = {"pyproject.toml": ".py", "tsconfig.json": ".ts", "package.json": ".js"}


async def origin_of(supervisor: Supervisor, server: Server, instance: Instance | None) -> Origin:
    """Describes the server as the given instance runs it, or else as its newest instance does."""
    instance = instance or next(reversed(server.instances.values()), None)
    launcher = instance.launcher if instance else server.configured
    key = launcher.key if launcher else None
    if server.configured is not None and not (instance and instance.is_wrapped):
        place = os.path.join(os.path.dirname(supervisor.file.path), server.configured.spec.origin)
    else:
        clients = map(describe_client, instance.clients() if instance else ())
        folders = [key.cwd if key else None, *(c.cwd for c in clients), *server.lifecycle.breakers]
        place = await asyncio.to_thread(
            _in_clients_files, server.name, key.argv if key else (), list(filter(None, folders))
        )
    code = await asyncio.to_thread(code_of, key) if key else None
    return Origin(
        defined_in=server.monitor.mask(place),
        cwd=server.monitor.mask(key.cwd) if key else None,
        watch=tuple(map(server.monitor.mask, server.lifecycle.policy.watch)),
        code=code if code and server.monitor.mask(code) == code else None,
    )


def _in_clients_files(name: str, argv: Sequence[str], folders: list[str]) -> str:
    """Returns the places in the clients' own config files that seem to define a wrapped server."""
    specs = known_servers(folders)
    named = [spec for spec in specs if spec.name == name]
    # The name alone must do if the client has expanded a variable in the command.
    found = [spec for spec in named or specs if spec.definition.argv == argv] or named
    places = dict.fromkeys(f'{spec.origin} ("{spec.name}")' for spec in found)
    return " or ".join(list(places)[:MAX_PLACES]) or "its client's config, through `mcptop run`"


def code_of(key: LaunchKey) -> str | None:
    """Returns a glob for the server's source, or None if it has none on disk.

    If the command names a script, the glob covers the files of that type in and below the script's
    folder. Otherwise it covers the project in the working folder.
    """
    for word in key.argv:
        path = os.path.normpath(os.path.join(key.cwd, word))
        if word.endswith(SCRIPTS) and os.path.isfile(path):
            folder = os.path.dirname(path)
            if folder in ("/", os.path.expanduser("~")):
                return glob.escape(path)
            return os.path.join(_within(folder, key.cwd), f"**/*{os.path.splitext(path)[1]}")
    kinds = (kind for name, kind in MANIFESTS.items() if os.path.isfile(f"{key.cwd}/{name}"))
    return next((f"**/*{kind}" for kind in kinds), None)


def _within(folder: str, cwd: str) -> str:
    """Returns the folder as a glob, relative to `cwd` if it is inside it."""
    is_inside = f"{folder}/".startswith(f"{cwd}/")
    return glob.escape(folder[len(cwd) + 1 :] if is_inside else folder)


async def set_watch(supervisor: Supervisor, command: messages.SetWatch) -> Done | Refused:
    server, globs = supervisor.registry.find(command.server), list(command.globs)
    try:
        POLICY_KEYS["watch"](globs)
    except ValueError as error:
        return Refused(code=Refusal.MALFORMED, message=f"watch must be {error}")
    effect = f"restarts when {', '.join(globs)} changes" if globs else "is no longer watched"
    return await _set_key(supervisor, server, "watch", globs, effect)


async def set_stateless(supervisor: Supervisor, command: messages.SetStateless) -> Done | Refused:
    server = supervisor.registry.find(command.server)
    return await _set_key(supervisor, server, "stateless", True, "now sleeps after calls too")


async def _set_key(
    supervisor: Supervisor, server: Server, key: str, value: object, effect: str
) -> Done | Refused:
    """Writes one of the server's keys into the config file, and reloads the config.

    `effect` is the words of the reply that follow the server's name.
    """
    # These are imported late because they load a TOML writer, which is seldom needed.
    from mcptop.config import setting
    from mcptop.config.adopt import save

    path, mask = supervisor.file.path, server.monitor.mask
    try:
        await asyncio.to_thread(
            save.rewrite, path, lambda old: setting.with_key(old, server.name, key, value)
        )
        supervisor.reload(f"{key} was set for {server.name}")
    except (ConfigError, save.SaveError) as error:
        return Refused(code=Refusal.CONFIG, message=mask(str(error)))
    return Done(message=mask(f"{server.name} {effect}. Saved in {path}."))
