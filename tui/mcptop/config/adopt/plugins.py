"""Finds the servers that Claude Code's installed plugins provide, and the files to adopt."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

from mcptop.config.adopt.follow import table
from mcptop.config.adopt.settings import ClientSettings, SettingsFile, items, own_folder

_FETCHED = ("github", "git", "url", "npm")
"""Claude Code runs a plugin from its installed copy if the marketplace has one of these sources."""


def adoptable_files() -> list[str]:
    """Returns the files of installed plugins that `adopt` may edit.

    An update installs a fresh copy, so it only undoes the edit. A plugin with hooks is left out,
    because a hook may find the plugin's server by the pid of the server's parent.
    """
    settings, folder = ClientSettings(), _plugins_folder()
    cache = os.path.realpath(f"{folder}/cache")
    files = []
    for name, root in _installs(settings, folder):
        marketplaces = settings.read(f"{folder}/known_marketplaces.json")
        source = table(marketplaces, name.rpartition("@")[2], "source").get("source")
        manifest_path = f"{root}/.claude-plugin/plugin.json"
        manifest = settings.read(manifest_path)
        declares_hooks = manifest.get("hooks") or _listing(settings, folder, name).get("hooks")
        if source not in _FETCHED or declares_hooks or os.path.exists(f"{root}/hooks/hooks.json"):
            continue
        if settings.read(f"{root}/.mcp.json"):
            files.append(f"{root}/.mcp.json")
        if table(manifest, "mcpServers"):
            files.append(manifest_path)
    # A link that leads out of the cache leads to somebody's source.
    return [path for path in files if os.path.realpath(path).startswith(f"{cache}/")]


def plugin_commands(
    settings: ClientSettings, switches: Sequence[SettingsFile]
) -> Iterator[tuple[str, list[str]]]:
    """Yields a plugin's name and a command line for each server of the installed plugins.

    `switches` are the settings files that may enable or disable a plugin. A plugin is skipped if
    some file disables it and no file enables it.
    """
    folder = _plugins_folder()
    for name, root in _installs(settings, folder):
        enabled = [table(data, "enabledPlugins").get(name) for _, data in switches]
        if False in enabled and not any(enabled):
            continue
        for server in _servers(settings, root, _listing(settings, folder, name)):
            if server.get("command"):
                words = map(str, [server["command"], *items(server.get("args"))])
                yield name, [word.replace("${CLAUDE_PLUGIN_ROOT}", root) for word in words]


def _plugins_folder() -> str:
    claude = own_folder("CLAUDE_CONFIG_DIR", "~/.claude")
    return own_folder("CLAUDE_CODE_PLUGIN_CACHE_DIR", f"{claude}/plugins")


def _installs(settings: ClientSettings, folder: str) -> Iterator[tuple[str, str]]:
    """Yields the name and the folder of each installed copy of a plugin."""
    installed = table(settings.read(f"{folder}/installed_plugins.json"), "plugins")
    for name, installs in installed.items():
        for install in items(installs):
            yield name, str(table(install).get("installPath"))


def _servers(
    settings: ClientSettings, root: str, listing: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    """Yields the server tables in the plugin's `.mcp.json`, manifest and marketplace listing."""
    manifest = settings.read(f"{root}/.claude-plugin/plugin.json")
    declared = [*items(manifest.get("mcpServers")), *items(listing.get("mcpServers"))]
    for given in (".mcp.json", *declared):
        is_file = isinstance(given, str) and given.endswith(".json")
        data = settings.read(os.path.join(root, given)) if is_file else table(given)
        yield from map(table, (table(data, "mcpServers") or data).values())


def _listing(settings: ClientSettings, folder: str, name: str) -> dict[str, Any]:
    """Returns the plugin's entry in its marketplace, which can define servers too."""
    plugin, _, marketplace = name.rpartition("@")
    known = table(settings.read(f"{folder}/known_marketplaces.json"), marketplace)
    index = settings.read(f"{known.get('installLocation')}/.claude-plugin/marketplace.json")
    listed = map(table, items(index.get("plugins")))
    return next((listing for listing in listed if listing.get("name") == plugin), {})
