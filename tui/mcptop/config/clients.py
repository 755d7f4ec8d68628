"""Lists every MCP client that mcptop knows: its config files, their format, and its processes.

A client has more than one row if its files differ in syntax, or in whether `adopt` may edit them. A
row has a name of its own if other code, such as `adopt/client_rules.py`, refers to it.
"""

import sys
from collections.abc import Iterable

from mcptop.config.client_row import APP_FOLDERS, Format, HostKind, Variables
from mcptop.config.layout import Syntax

_XDG = APP_FOLDERS[1:]
_CODES = ("Code", "Code - Insiders", "VSCodium")
_USUAL = Variables.SHELL | Variables.EDITOR
_PLUGIN = Variables.SHELL | Variables.PLUGIN
_BY_HAND = (
    "To supervise such a server, switch it off in {}, "
    "copy its entry to {} with another name and its variables written out, and adopt again"
)
_OVERWRITTEN = f"an update would overwrite its file. {_BY_HAND}"


def within(folders: Iterable[str], *names: str) -> tuple[str, ...]:
    """Returns the path of each name in each folder."""
    return tuple(f"{folder}/{name}" for folder in folders for name in names)


def _on_windows(*texts: str) -> tuple[str, ...]:
    """Returns the paths or names on Windows, and none elsewhere."""
    return texts if sys.platform == "win32" else ()


def _in_editors(name: str) -> tuple[str, ...]:
    """Returns the paths of an extension's file in every editor that can run the extension."""
    editors = (*within(APP_FOLDERS, *_CODES, "Cursor", "Windsurf"), "~/.vscode-server/data")
    return within(editors, f"User/globalStorage/{name}")


def _editor(name: str, programs: tuple[str, ...], *marks: str) -> HostKind:
    return HostKind(name, programs, marks, is_editor=True)


_CLAUDE_HOST = HostKind(
    "claude",
    ("claude", "claude-code"),
    ("/claude/versions/", "/@anthropic-ai/claude-code/", "/@anthropic-ai/claude-agent-sdk/"),
)
_CLAUDE_DESKTOP_HOST = HostKind(
    "claude-desktop",
    ("claude-desktop",),
    (
        *("/Claude.app/Contents/MacOS/", "/Claude Helper"),
        *_on_windows("/AnthropicClaude/app-", "/WindowsApps/Claude_"),
    ),
)
# Windows redirects the %APPDATA% of an app that was installed as a package.
_CLAUDE_DESKTOP_FOLDERS = (
    *_on_windows("$LOCALAPPDATA/Packages/Claude_*/LocalCache/Roaming"),
    *APP_FOLDERS,
)
_CODEX_HOST = HostKind("codex", ("codex",), ("/codex-x86_64-", "/codex-aarch64-"))
_CONTINUE_HOST = HostKind("continue", ("cn", "continue-binary"), ("/@continuedev/cli/",))
_COPILOT_HOST = HostKind("copilot", ("copilot",), ("/@github/copilot/",))
_GEMINI_HOST = HostKind("gemini", ("gemini", "gemini-cli"), ("/@google/gemini-cli/",))
_QWEN_HOST = HostKind("qwen", ("qwen", "qwen-code"), ("/@qwen-code/qwen-code/",))
_QWEN_HOMES = ("~/.qwen", "$QWEN_HOME")
_VS_CODE_HOST = _editor(
    "vscode",
    ("code", "code-insiders", "codium", *_on_windows("code - insiders", "vscodium")),
    *("Code Helper", "Code - Insiders Helper", "VSCodium Helper", "/out/bootstrap-fork"),
)

MCPTOP = Format(
    client="mcptop",
    syntax=Syntax.TOML,
    maps=(("servers",),),
    variables=Variables.SHELL | Variables.ESCAPE,
)
MCPLEX = Format(
    client="mcplex",
    hosts=(HostKind("mcplex", ("mcplex",), configs=("mcplex",)),),
    syntax=Syntax.TOML,
    maps=(("servers",),),
    marks=("gateway", "router", "security", "roles"),
    variables=Variables.SHELL,
)
CODEX = Format(
    client="Codex",
    hosts=(_CODEX_HOST,),
    syntax=Syntax.TOML,
    maps=(("mcp_servers",),),
    user_files=within(("~/.codex", "$CODEX_HOME"), "config.toml", "*.config.toml"),
    project_files=(".codex/config.toml",),
    exclusive_keys=(
        ("command", ("url", "bearer_token_env_var", "http_headers", "env_http_headers")),
        ("url", ("args", "env", "env_vars", "cwd")),
    ),
    passes_on_env=False,
)
CLAUDE_CODE = Format(
    client="Claude Code",
    hosts=(_CLAUDE_HOST,),
    maps=(("mcpServers",), ("projects", "*", "mcpServers")),
    marks=("projects", "numStartups"),
    variables=Variables.SHELL,
    user_files=("~/.claude.json", "$CLAUDE_CONFIG_DIR/.claude.json"),
    project_files=(".mcp.json",),
)
CLAUDE_PLUGIN = Format(
    client="Claude Code plugin",
    hosts=(_CLAUDE_HOST,),
    maps=(("mcpServers",), ()),
    variables=_PLUGIN,
    user_files=within(
        ("~/.claude/plugins", "$CLAUDE_CONFIG_DIR/plugins", "$CLAUDE_CODE_PLUGIN_CACHE_DIR"),
        *("cache/*/*/*/.mcp.json", "cache/*/*/*/.claude-plugin/plugin.json"),
        "cache/*/*/.mcp.json",
    ),
    # `adopt/plugins.py` finds the files that are an exception.
    read_only="its plugin has hooks, or Claude Code does not read this copy of it. "
    + _BY_HAND.format("/plugin", "~/.claude.json"),
)
CLAUDE_DESKTOP = Format(
    client="Claude Desktop",
    hosts=(_CLAUDE_DESKTOP_HOST,),
    marks=("globalShortcut", "preferences"),
    user_files=within(_CLAUDE_DESKTOP_FOLDERS, "Claude/claude_desktop_config.json"),
    passes_on_env=False,
)
CURSOR = Format(
    client="Cursor",
    hosts=(
        HostKind("cursor-agent", ("cursor-agent",), ("/cursor-agent/versions/",)),
        _editor("cursor", ("cursor", "Cursor"), "Cursor Helper", "/.cursor-server/bin/"),
    ),
    variables=Variables.EDITOR,
    user_files=("~/.cursor/mcp.json",),
    project_files=(".cursor/mcp.json",),
    reads_command_as_line=True,
)
VS_CODE = Format(
    client="VS Code",
    hosts=(_VS_CODE_HOST,),
    maps=(("servers",), ("mcp", "servers")),
    marks=("inputs",),
    variables=Variables.EDITOR,
    user_files=(
        *within(
            within(APP_FOLDERS, *_CODES),
            *("User/mcp.json", "User/settings.json", "User/profiles/*/mcp.json"),
        ),
        *within(("~/.vscode-server", "~/.vscode-server-insiders"), "data/User/mcp.json"),
    ),
    project_files=(".vscode/mcp.json",),
    expands_home_in_args=True,
)
GEMINI_CLI = Format(
    client="Gemini CLI",
    hosts=(_GEMINI_HOST,),
    marks=("general", "security", "mcp", "selectedAuthType", "trust", "httpUrl"),
    variables=Variables.SHELL | Variables.BARE,
    user_files=("~/.gemini/settings.json", "$GEMINI_CLI_HOME/.gemini/settings.json"),
    project_files=(".gemini/settings.json",),
)
OPENCODE = Format(
    client="OpenCode",
    hosts=(HostKind("opencode", ("opencode", ".opencode")),),
    maps=(("mcp",), ("mcp", "servers")),
    marks=("environment", "$schema"),
    variables=Variables.BRACES,
    user_files=(
        *within(
            (*within(_XDG, "opencode"), "~/.opencode", "$OPENCODE_CONFIG_DIR"),
            *("opencode.json", "opencode.jsonc"),
        ),
        *within(_XDG, "opencode/config.json"),
        "$OPENCODE_CONFIG",
    ),
    project_files=(
        *(".opencode/opencode.json", ".opencode/opencode.jsonc"),
        *("opencode.json", "opencode.jsonc"),
    ),
)
AMP = Format(
    client="Amp",
    hosts=(HostKind("amp", ("amp",), ("/@sourcegraph/amp/", "/@ampcode/cli/")),),
    maps=(("amp.mcpServers",),),
    variables=Variables.SHELL,
    user_files=within((*_XDG, *_on_windows("$APPDATA")), "amp/settings.json"),
    project_files=(".amp/settings.json",),
)
COPILOT_CLI = Format(
    client="Copilot CLI",
    hosts=(_COPILOT_HOST,),
    variables=Variables.SHELL | Variables.BARE,
    user_files=("~/.copilot/mcp-config.json", "$COPILOT_HOME/mcp-config.json"),
    project_files=(".github/mcp.json",),
)
GOOSE = Format(
    client="Goose",
    hosts=(HostKind("goose", ("goose", "goosed")),),
    syntax=Syntax.YAML,
    maps=(("extensions",),),
    user_files=_on_windows("$APPDATA/Block/goose/config/config.yaml")
    + within(_XDG, "goose/config.yaml"),
)
QWEN_CODE = Format(
    client="Qwen Code",
    hosts=(_QWEN_HOST,),
    variables=Variables.SHELL | Variables.BARE,
    user_files=within(_QWEN_HOMES, "settings.json"),
    project_files=(".qwen/settings.json",),
)

# The order matters: if several formats fit a file equally well, the first is chosen.
FORMATS = (
    MCPTOP,
    MCPLEX,
    CODEX,
    Format(client="mcpServers", variables=_USUAL),
    Format(client="mcpServers", syntax=Syntax.YAML, variables=_USUAL | Variables.TEMPLATE),
    CLAUDE_CODE,
    CLAUDE_DESKTOP,
    CURSOR,
    VS_CODE,
    GEMINI_CLI,
    OPENCODE,
    Format(
        client="Zed",
        hosts=(_editor("zed", ("zed", "zed-editor")),),
        maps=(("context_servers",),),
        user_files=_on_windows("$APPDATA/Zed/settings.json") + within(_XDG, "zed/settings.json"),
        project_files=(".zed/settings.json",),
        reads_command_as_line=True,
    ),
    Format(
        client="Windsurf",
        hosts=(
            _editor(
                "windsurf",
                ("windsurf", "Windsurf"),
                *("Windsurf Helper", "/language_server_linux", "/language_server_macos"),
                *_on_windows("/language_server_windows"),
            ),
        ),
        marks=("serverUrl",),
        variables=_USUAL,
        user_files=("~/.codeium/windsurf/mcp_config.json", "~/.codeium/mcp_config.json"),
    ),
    AMP,
    Format(
        client="Antigravity",
        hosts=(
            _editor(
                "antigravity",
                ("antigravity", "agy"),
                *("Antigravity Helper", "/extensions/antigravity/bin/"),
            ),
        ),
        variables=_USUAL,
        user_files=within(("~/.gemini/antigravity", "~/.gemini/config"), "mcp_config.json"),
    ),
    Format(
        client="Cline",
        hosts=(HostKind("cline", ("cline",)), _VS_CODE_HOST),
        variables=_USUAL,
        user_files=(
            "~/.cline/data/settings/cline_mcp_settings.json",
            "$CLINE_MCP_SETTINGS_PATH",
            *_in_editors("saoudrizwan.claude-dev/settings/cline_mcp_settings.json"),
        ),
    ),
    Format(
        client="Continue",
        hosts=(_CONTINUE_HOST, _VS_CODE_HOST),
        syntax=Syntax.YAML,
        marks=("schema", "models"),
        variables=Variables.TEMPLATE,
        user_files=within(("~/.continue",), "config.yaml", "mcpServers/*.yaml", "mcpServers/*.yml"),
        project_files=(".continue/mcpServers/*.yaml", ".continue/mcpServers/*.yml"),
    ),
    Format(
        client="Continue",
        hosts=(_CONTINUE_HOST, _VS_CODE_HOST),
        variables=_USUAL,
        user_files=("~/.continue/mcpServers/*.json",),
        project_files=(".continue/mcpServers/*.json",),
    ),
    COPILOT_CLI,
    Format(
        client="Devin",
        hosts=(_editor("devin", ("devin", "devin-desktop", "Devin"), "Devin Helper"),),
        variables=_USUAL,
        user_files=within((*_XDG, *_on_windows("$APPDATA")), "devin/mcp_config.json"),
        project_files=(".devin/mcp_config.json", ".devin/mcp_config.local.json"),
    ),
    Format(
        client="Factory",
        hosts=(HostKind("droid", ("droid",)),),
        variables=_USUAL,
        user_files=("~/.factory/mcp.json",),
        project_files=(".factory/mcp.json",),
    ),
    GOOSE,
    Format(
        client="Junie",
        hosts=(HostKind("junie", ("junie",)),),
        variables=_USUAL,
        user_files=("~/.junie/mcp/mcp.json",),
        project_files=(".junie/mcp/mcp.json",),
    ),
    Format(
        client="Kimi",
        hosts=(HostKind("kimi", ("kimi", "kimi-cli", "kimi-code")),),
        variables=_USUAL,
        user_files=within(("~/.kimi", "~/.kimi-code", "$KIMI_CODE_HOME"), "mcp.json"),
        project_files=(".kimi-code/mcp.json",),
    ),
    Format(
        client="Kiro",
        hosts=(
            HostKind("kiro-cli", ("kiro-cli", "kiro-cli-chat")),
            _editor("kiro", ("kiro", "Kiro"), "Kiro Helper"),
        ),
        variables=_USUAL,
        user_files=("~/.kiro/settings/mcp.json",),
        project_files=(".kiro/settings/mcp.json",),
    ),
    Format(
        client="LM Studio",
        hosts=(_editor("lm-studio", ("lm-studio", "LM Studio", "lm studio"), "LM Studio Helper"),),
        variables=_USUAL,
        user_files=("~/.lmstudio/mcp.json", "~/.cache/lm-studio/mcp.json"),
    ),
    QWEN_CODE,
    Format(
        client="Roo Code",
        hosts=(_VS_CODE_HOST,),
        variables=_USUAL,
        user_files=_in_editors("rooveterinaryinc.roo-cline/settings/mcp_settings.json"),
        project_files=(".roo/mcp.json",),
    ),
    Format(
        client="Trae",
        hosts=(_editor("trae", ("trae", "Trae"), "Trae Helper", "Trae CN Helper"),),
        variables=_USUAL,
        user_files=within(APP_FOLDERS, "Trae/User/mcp.json", "Trae CN/User/mcp.json"),
        project_files=(".trae/mcp.json",),
        reads_command_as_line=True,
    ),
    CLAUDE_PLUGIN,
    Format(
        client="Claude Desktop extension",
        hosts=(_CLAUDE_DESKTOP_HOST,),
        maps=(),
        sole_entry=("server", "mcp_config"),
        variables=_PLUGIN,
        user_files=within(_CLAUDE_DESKTOP_FOLDERS, "Claude/Claude Extensions/*/manifest.json"),
        read_only=_OVERWRITTEN.format("Claude's settings", "claude_desktop_config.json"),
    ),
    Format(
        client="Codex system config",
        hosts=(_CODEX_HOST,),
        syntax=Syntax.TOML,
        maps=(("mcp_servers",),),
        user_files=_on_windows("$PROGRAMDATA/OpenAI/Codex/config.toml")
        or ("/etc/codex/config.toml",),
        read_only="every user of this machine reads this file. To supervise such a server, "
        "copy its entry to ~/.codex/config.toml, and adopt again",
    ),
    Format(
        client="Copilot CLI plugin",
        hosts=(_COPILOT_HOST,),
        maps=(("mcpServers",), ()),
        variables=_PLUGIN,
        user_files=within(
            ("~/.copilot/installed-plugins/*/*", "$COPILOT_HOME/installed-plugins/*/*"),
            *(".mcp.json", "plugin.json", ".claude-plugin/plugin.json"),
        ),
        read_only=_OVERWRITTEN.format("/mcp", "~/.copilot/mcp-config.json"),
    ),
    Format(
        client="Gemini CLI extension",
        hosts=(_GEMINI_HOST,),
        variables=_PLUGIN | Variables.BARE,
        user_files=within(("~", "$GEMINI_CLI_HOME"), ".gemini/extensions/*/gemini-extension.json"),
        read_only=_OVERWRITTEN.format("/mcp", "~/.gemini/settings.json"),
    ),
    Format(
        client="Qwen Code extension",
        hosts=(_QWEN_HOST,),
        variables=_PLUGIN | Variables.BARE,
        user_files=within(_QWEN_HOMES, "extensions/*/qwen-extension.json"),
        read_only=_OVERWRITTEN.format("/mcp", "~/.qwen/settings.json"),
    ),
)
