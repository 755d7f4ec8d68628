"""Finds the rules of a client that would treat a server differently once mcptop wraps it.

Some clients allow, block, sandbox or merge servers by their command, and `adopt` changes that
command to mcptop. Each such client has one method here. The method takes an entry and its original
command line, and returns why the entry must be left alone, or None.

Where several files can hold a rule, a rule in any of them counts, because the client's order of
precedence can change from release to release.
"""

import base64
import glob
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from mcptop.config import clients, discovery
from mcptop.config.adopt.follow import SYSTEM_FOLDERS, table
from mcptop.config.adopt.plugins import plugin_commands
from mcptop.config.adopt.settings import ClientSettings, SettingsFile, items, own_folder
from mcptop.config.client_row import Format, Variables
from mcptop.config.clients import within
from mcptop.config.document import Document
from mcptop.config.entries import Entry, wrapper_words
from mcptop.config.places import project_of, user_files
from mcptop.config.resolve import folder_of
from mcptop.config.variables import Expansion

_MANAGED = ("/Library/Managed Preferences", "/Library/Managed Preferences/*")
_CHATGPT_SERVER = re.compile(r"(?:^|/)(?:(?:ChatGPT|Codex[^/]*)\.app/|(?:node|cua)_repl\Z)")
_REMOTE_LIST = (
    "if your organisation limits {}'s servers by their commands, adopted ones will not start. "
    "Its list of allowed commands cannot be seen from here."
)


class ClientRules:
    """Checks the entries of one file. System-wide settings are looked for under `root`."""

    def __init__(self, document: Document, row: Format, root: str = "/") -> None:
        self._document = document
        self._row = row
        self._project = project_of(document.path, row)
        self._settings = ClientSettings(root)

    def obstacle(self, entry: Entry) -> str | None:
        """Says why the entry must not be wrapped, or returns None.

        An entry that is wrapped already is judged by its original command.
        """
        words = entry.words[wrapper_words(entry.words) :]
        if _CHATGPT_SERVER.search(words[0]):
            return "the ChatGPT app accepts its own servers only from a parent that it has signed"
        rules: dict[Format, Callable[[Entry, list[str]], str | None]] = {
            clients.AMP: self._amp,
            clients.CLAUDE_CODE: self._claude_code,
            clients.CLAUDE_PLUGIN: self._claude_code,
            clients.CLAUDE_DESKTOP: self._claude_desktop,
            clients.CODEX: self._codex,
            clients.COPILOT_CLI: self._copilot,
            clients.GEMINI_CLI: self._gemini,
            clients.GOOSE: self._goose,
            clients.OPENCODE: self._opencode,
            clients.QWEN_CODE: self._qwen,
            clients.VS_CODE: self._vs_code,
        }
        rule = rules.get(self._row)
        return rule(entry, words) if rule else None

    def warnings(self) -> Iterator[str]:
        """Yields the risks that cannot be checked from here.

        Call this after `obstacle`, since it reports the files which that method could not read.
        """
        for path in dict.fromkeys(self._settings.unreadable):
            yield f"{path} cannot be read. A rule in it that names a command would stop matching."
        if self._row in (clients.AMP, clients.COPILOT_CLI, clients.CURSOR, clients.VS_CODE):
            yield _REMOTE_LIST.format(self._row.client)
        if self._row is clients.GEMINI_CLI:
            yield "adopted servers will not start under `gemini --sandbox` in a container."
        if self._row is clients.CLAUDE_DESKTOP and self._is_on_macos():
            yield (
                "macOS gives privacy grants, such as Full Disk Access, to the command that Claude "
                "Desktop launches. A server that needs one may be refused once that is mcptop."
            )
        if self._project and os.path.exists(f"{self._project}/.devcontainer"):
            yield "adopted servers will not start inside this project's dev container."

    def _amp(self, _entry: Entry, _words: list[str]) -> str | None:
        folders = ("/etc/ampcode", "/Library/Application Support/ampcode")
        managed = self._settings.system(*within(folders, "managed-settings.json"))
        key = "amp.mcpPermissions"
        for path, data in self._settings.each([*self._own_files(), *managed]):
            for rule in items(data.get(key)):
                if table(rule, "matches").keys() & {"command", "args"}:
                    return f"{key} in {path} allows or blocks servers by their commands"
        return None

    def _claude_code(self, entry: Entry, words: list[str]) -> str | None:
        folder = own_folder("CLAUDE_CONFIG_DIR", "~/.claude")
        projects = self._projects(entry)
        paths = self._settings.system(
            *within(SYSTEM_FOLDERS, "managed-settings.json", "managed-settings.d/*.json"),
            *within(_MANAGED, "com.anthropic.claudecode.plist"),
        )
        paths += within([folder], "remote-settings.json", "settings.json")
        paths += within(projects, ".claude/settings.json", ".claude/settings.local.json")
        found = list(self._settings.each(paths))
        if reason := _list_obstacle(found, "allowedMcpServers", "deniedMcpServers", words):
            return reason
        if self._row is clients.CLAUDE_PLUGIN:
            return self._twin_of_plugin(words)
        for plugin, command in plugin_commands(self._settings, found):
            if _is_same(command, words):
                return f"the plugin {plugin} has the same command, and would run a second copy"
        return None

    def _twin_of_plugin(self, words: list[str]) -> str | None:
        """Names another entry with the plugin's command. Claude Code runs only one of the two."""
        root = folder_of(self._document.path)
        command = [word.replace("${CLAUDE_PLUGIN_ROOT}", root) for word in words]
        for spec in discovery.known_servers(discovery.opened_projects()):
            is_claudes = spec.origin.endswith(("/.claude.json", "/.mcp.json", "/plugin.json"))
            is_same_plugin = spec.origin.startswith(f"{os.path.dirname(root)}/")
            if is_claudes and not is_same_plugin and _is_same(command, [*spec.definition.argv]):
                return f"{spec.name} in {spec.origin} has the same command, and both would run"
        return None

    def _claude_desktop(self, _entry: Entry, words: list[str]) -> str | None:
        if ".app/Contents/" in words[0]:
            return "it is an app's, whose privacy grants apply only if it is launched directly"
        return None

    def _codex(self, entry: Entry, _words: list[str]) -> str | None:
        folder = own_folder("CODEX_HOME", "~/.codex")
        for path, requirements in self._codex_requirements(folder):
            if "mcp_servers" in requirements:
                return f"{path} allows servers only by their commands"
        layers = [
            *self._settings.system("/etc/codex/config.toml", "/etc/codex/managed_config.toml"),
            f"{folder}/config.toml",
            *sorted(glob.glob(f"{glob.escape(folder)}/*.config.toml")),
            *within(self._projects(entry), ".codex/config.toml"),
        ]
        # Codex merges an entry key by key, so one file's command can meet another's args.
        for path, data in self._settings.each(layers):
            keys = table(data, "mcp_servers", entry.name).keys() & {"command", "args"}
            is_other = os.path.realpath(path) != os.path.realpath(self._document.path)
            if is_other and (len(keys) == 1 or (keys and "args" not in entry.fields)):
                return f"Codex merges its command and args with those in {path}"
        return None

    def _codex_requirements(self, folder: str) -> Iterator[SettingsFile]:
        """Yields the requirements that an administrator has set by file, profile or cloud."""
        settings = self._settings
        yield from settings.each(settings.system("/etc/codex/requirements.toml"))
        profiles = settings.system(*within(_MANAGED, "com.openai.codex.plist"))
        for path, data in settings.each(profiles):
            with suppress(ValueError):
                text = base64.b64decode(str(data.get("requirements_toml_base64", ""))).decode()
                yield path, settings.embedded(path, text)
        for path, data in settings.each([f"{folder}/cloud-config-bundle-cache.json"]):
            for parts in table(data, "signed_payload", "bundle", "requirements_toml").values():
                for part in items(parts):
                    yield path, settings.embedded(path, str(table(part).get("contents", "")))

    def _copilot(self, _entry: Entry, words: list[str]) -> str | None:
        own = f"{own_folder('COPILOT_HOME', '~/.copilot')}/settings.json"
        found = list(self._settings.each([*self._copilot_managed(), own]))
        sandboxes = [(path, table(data, "sandbox")) for path, data in found]
        key = "sandboxMcpServers"
        switches = [sandbox[key] for _, sandbox in sandboxes if key in sandbox]
        for path, sandbox in sandboxes:
            if _is_on(sandbox) and (not switches or any(switches)):
                return f"{path} puts servers in Copilot's sandbox, which would keep it from mcptop"
        return _list_obstacle(found, "allowedMcpServers", "deniedMcpServers", words)

    def _copilot_managed(self) -> list[str]:
        folders = ("/etc/github-copilot", "/Library/Application Support/GitHubCopilot")
        return self._settings.system(*within(folders, "managed-settings.json"))

    def _gemini(self, _entry: Entry, _words: list[str]) -> str | None:
        return self._sandbox("Gemini", "/etc/gemini-cli", "/Library/Application Support/GeminiCli")

    def _qwen(self, _entry: Entry, _words: list[str]) -> str | None:
        return self._sandbox("Qwen", "/etc/qwen-code", "/Library/Application Support/QwenCode")

    def _sandbox(self, name: str, *system_folders: str) -> str | None:
        """Says what turns on the sandbox of Gemini CLI or its fork Qwen Code, or returns None."""
        reason = f"{{}} turns on {name}'s sandbox, which would keep it from mcptop"
        variable = f"{name.upper()}_SANDBOX"
        if chosen := os.environ.get(variable, "").strip():
            return reason.format(variable) if _is_on(chosen) else None
        system = within(system_folders, "settings.json", "system-defaults.json")
        paths = [*self._own_files(), *self._settings.system(*system)]
        for path, data in self._settings.each(paths):
            if _is_on(table(data, "tools").get("sandbox", data.get("sandbox"))):
                return reason.format(path)
        return None

    def _goose(self, entry: Entry, words: list[str]) -> str | None:
        if os.environ.get("GOOSE_ALLOWLIST") or self._document.data.get("GOOSE_ALLOWLIST"):
            return "GOOSE_ALLOWLIST allows servers only by their commands"
        program = os.path.basename(words[0])
        if program in ("npx", "uvx") and not wrapper_words(entry.words):
            return (
                f"Goose checks its package for malware only while its cmd is {program}. To do "
                f"without, make cmd mcptop's path, and start args with run, --name, {entry.name}, "
                f"--, {program}"
            )
        return None

    def _opencode(self, entry: Entry, words: list[str]) -> str | None:
        if words[0] == "opencode" and "BUN_BE_BUN" not in entry.fields.get("env", {}):
            return 'OpenCode acts as Bun only for this command: set BUN_BE_BUN to "1" for it first'
        return None

    def _vs_code(self, _entry: Entry, words: list[str]) -> str | None:
        managed = self._copilot_managed()
        beside = os.path.join(os.path.dirname(self._document.path), "settings.json")
        own = [path for path in user_files(self._row) if path.endswith("/settings.json")]
        each = self._settings.each
        if reason := _list_obstacle(each(managed), "allowedMcpServers", "deniedMcpServers", words):
            return reason
        found = each([beside, *own])
        return _list_obstacle(found, "chat.mcp.allowedServers", "chat.mcp.deniedServers", words)

    def _own_files(self) -> list[str]:
        return [self._document.path, *user_files(self._row)]

    def _projects(self, entry: Entry) -> list[str]:
        """Returns the entry's project or, for a user-wide entry, every project in the file."""
        project = entry.project or self._project
        return [project] if project else list(table(self._document.data, "projects"))

    def _is_on_macos(self) -> bool:
        return sys.platform == "darwin" or "/Library/Application Support/" in self._document.path


def _list_obstacle(
    found: Iterable[SettingsFile], allowed: str, denied: str, words: list[str]
) -> str | None:
    """Says which allow or deny list would stop matching the command `words`, or returns None.

    `allowed` and `denied` are the lists' keys. Any command in an allow list is an obstacle, because
    the client then no longer admits servers by name.
    """
    for path, data in found:
        if _commands(data.get(allowed)):
            return f"{allowed} in {path} allows servers only by their commands"
        if any(_is_same(command, words) for command in _commands(data.get(denied))):
            return f"{denied} in {path} blocks its command, and would stop matching"
    return None


def _commands(rules: Any) -> list[list[str]]:
    """Returns the command lines that the rules of an allow or deny list name."""
    commands = (items(table(rule).get("serverCommand")) for rule in items(rules))
    return [list(map(str, command)) for command in commands if command]


def _is_same(one: list[str], other: list[str]) -> bool:
    """True if two command lines are equal once their variables are expanded."""
    variables = Variables.SHELL | Variables.EDITOR
    expand = Expansion(variables, folder="/", workspace=None, read_files=False).expand
    return len(one) == len(other) and list(map(expand, one)) == list(map(expand, other))


def _is_on(sandbox: Any) -> bool:
    """True if a sandbox setting, which may be a switch, a word or a table, enables the sandbox."""
    chosen = sandbox.get("enabled") if isinstance(sandbox, dict) else sandbox
    return bool(chosen) and str(chosen).lower() not in ("0", "false")
