"""Finds the servers that Claude Code's installed plugins provide."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

from mcptop.config.adopt.settings import ClientSettings, SettingsFile, items, table


def plugin_commands(
    settings: ClientSettings, folder: str, switches: Sequence[SettingsFile]
) -> Iterator[tuple[str, list[str]]]:
    """Yields a plugin's name and a command line for each server of the plugins in `folder`.

    `switches` are the settings files that may enable or disable a plugin. A plugin is skipped if
    some file disables it and no file enables it.
    """
    installed = table(settings.read(f"{folder}/installed_plugins.json"), "plugins")
    for name, installs in installed.items():
        enabled = [table(data, "enabledPlugins").get(name) for _, data in switches]
        if False in enabled and not any(enabled):
            continue
        for install in items(installs):
            root = str(table(install).get("installPath"))
            for server in _servers(settings, root, _listing(settings, folder, name)):
                if server.get("command"):
                    words = map(str, [server["command"], *items(server.get("args"))])
                    yield name, [word.replace("${CLAUDE_PLUGIN_ROOT}", root) for word in words]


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
