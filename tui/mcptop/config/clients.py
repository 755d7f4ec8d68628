"""Every client that mcptop knows, in one table: its files, their format, and its processes.

A client has more than one row if its files differ in syntax, or in whether `adopt` may edit them.
"""

from mcptop.config.client_row import APP_FOLDERS, Format, HostKind, Variables
from mcptop.config.syntax import Syntax

_XDG = APP_FOLDERS[1:]
_CODES = ("Code", "Code - Insiders", "VSCodium")
_USUAL = Variables.SHELL | Variables.EDITOR
_PLUGIN = Variables.SHELL | Variables.PLUGIN
_OVERWRITTEN = (
    "an update would overwrite its file. To supervise such a server, switch it off in {}, "
    "copy its entry to {} with another name and its variables written out, and adopt again"
)


def _within(folders: tuple[str, ...], *names: str) -> tuple[str, ...]:
    return tuple(f"{folder}/{name}" for folder in folders for name in names)


def _in_editors(name: str) -> tuple[str, ...]:
    """A file that an extension keeps in any of the editors that can run it."""
    editors = (*_within(APP_FOLDERS, *_CODES, "Cursor", "Windsurf"), "~/.vscode-server/data")
    return _within(editors, f"User/globalStorage/{name}")


def _editor(name: str, programs: tuple[str, ...], *marks: str) -> HostKind:
    return HostKind(name, programs, marks, is_editor=True)


_CLAUDE = HostKind(
    "claude",
    ("claude", "claude-code"),
    ("/claude/versions/", "/@anthropic-ai/claude-code/", "/@anthropic-ai/claude-agent-sdk/"),
)
_CLAUDE_DESKTOP = HostKind(
    "claude-desktop", ("claude-desktop",), ("/Claude.app/Contents/MacOS/", "/Claude Helper")
)
_CODEX = HostKind("codex", ("codex",), ("/codex-x86_64-", "/codex-aarch64-"))
_CONTINUE = HostKind("continue", ("cn", "continue-binary"), ("/@continuedev/cli/",))
_COPILOT = HostKind("copilot", ("copilot",), ("/@github/copilot/",))
_GEMINI = HostKind("gemini", ("gemini", "gemini-cli"), ("/@google/gemini-cli/",))
_QWEN = HostKind("qwen", ("qwen", "qwen-code"), ("/@qwen-code/qwen-code/",))
_QWEN_HOMES = ("~/.qwen", "$QWEN_HOME")
_VS_CODE = _editor(
    "vscode",
    ("code", "code-insiders", "codium"),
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

# Of the formats that fit a file equally well, the first is taken.
FORMATS = (
    MCPTOP,
    MCPLEX,
    Format(
        client="Codex",
        hosts=(_CODEX,),
        syntax=Syntax.TOML,
        maps=(("mcp_servers",),),
        user_files=_within(("~/.codex", "$CODEX_HOME"), "config.toml", "*.config.toml"),
        project_files=(".codex/config.toml",),
        exclusive_keys=(
            ("command", ("url", "bearer_token_env_var", "http_headers", "env_http_headers")),
            ("url", ("args", "env", "env_vars", "cwd")),
        ),
        passes_on_env=False,
    ),
    Format(client="mcpServers", variables=_USUAL),
    Format(client="mcpServers", syntax=Syntax.YAML, variables=_USUAL | Variables.TEMPLATE),
    Format(
        client="Claude Code",
        hosts=(_CLAUDE,),
        maps=(("mcpServers",), ("projects", "*", "mcpServers")),
        marks=("projects", "numStartups"),
        variables=Variables.SHELL,
        user_files=("~/.claude.json", "$CLAUDE_CONFIG_DIR/.claude.json"),
        project_files=(".mcp.json",),
    ),
    Format(
        client="Claude Desktop",
        hosts=(_CLAUDE_DESKTOP,),
        marks=("globalShortcut", "preferences"),
        user_files=_within(APP_FOLDERS, "Claude/claude_desktop_config.json"),
        passes_on_env=False,
    ),
    Format(
        client="Cursor",
        hosts=(
            HostKind("cursor-agent", ("cursor-agent",), ("/cursor-agent/versions/",)),
            _editor("cursor", ("cursor", "Cursor"), "Cursor Helper", "/.cursor-server/bin/"),
        ),
        variables=Variables.EDITOR,
        user_files=("~/.cursor/mcp.json",),
        project_files=(".cursor/mcp.json",),
        reads_command_as_line=True,
    ),
    Format(
        client="VS Code",
        hosts=(_VS_CODE,),
        maps=(("servers",), ("mcp", "servers")),
        marks=("inputs",),
        variables=Variables.EDITOR,
        user_files=(
            *_within(
                _within(APP_FOLDERS, *_CODES),
                *("User/mcp.json", "User/settings.json", "User/profiles/*/mcp.json"),
            ),
            *_within(("~/.vscode-server", "~/.vscode-server-insiders"), "data/User/mcp.json"),
        ),
        project_files=(".vscode/mcp.json",),
        expands_home_in_args=True,
    ),
    Format(
        client="Gemini CLI",
        hosts=(_GEMINI,),
        marks=("general", "security", "mcp", "selectedAuthType", "trust", "httpUrl"),
        variables=Variables.SHELL | Variables.BARE,
        user_files=("~/.gemini/settings.json", "$GEMINI_CLI_HOME/.gemini/settings.json"),
        project_files=(".gemini/settings.json",),
    ),
    Format(
        client="OpenCode",
        hosts=(HostKind("opencode", ("opencode", ".opencode")),),
        maps=(("mcp",), ("mcp", "servers")),
        marks=("environment", "$schema"),
        variables=Variables.BRACES,
        user_files=(
            *_within(
                (*_within(_XDG, "opencode"), "~/.opencode", "$OPENCODE_CONFIG_DIR"),
                *("opencode.json", "opencode.jsonc"),
            ),
            *_within(_XDG, "opencode/config.json"),
            "$OPENCODE_CONFIG",
        ),
        project_files=(
            *(".opencode/opencode.json", ".opencode/opencode.jsonc"),
            *("opencode.json", "opencode.jsonc"),
        ),
    ),
    Format(
        client="Zed",
        hosts=(_editor("zed", ("zed", "zed-editor")),),
        maps=(("context_servers",),),
        user_files=_within(_XDG, "zed/settings.json"),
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
            ),
        ),
        marks=("serverUrl",),
        variables=_USUAL,
        user_files=("~/.codeium/windsurf/mcp_config.json", "~/.codeium/mcp_config.json"),
    ),
    Format(
        client="Amp",
        hosts=(HostKind("amp", ("amp",), ("/@sourcegraph/amp/", "/@ampcode/cli/")),),
        maps=(("amp.mcpServers",),),
        variables=Variables.SHELL,
        user_files=_within(_XDG, "amp/settings.json"),
        project_files=(".amp/settings.json",),
    ),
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
        user_files=_within(("~/.gemini/antigravity", "~/.gemini/config"), "mcp_config.json"),
    ),
    Format(
        client="Cline",
        hosts=(HostKind("cline", ("cline",)), _VS_CODE),
        variables=_USUAL,
        user_files=(
            "~/.cline/data/settings/cline_mcp_settings.json",
            "$CLINE_MCP_SETTINGS_PATH",
            *_in_editors("saoudrizwan.claude-dev/settings/cline_mcp_settings.json"),
        ),
    ),
    Format(
        client="Continue",
        hosts=(_CONTINUE, _VS_CODE),
        syntax=Syntax.YAML,
        marks=("schema", "models"),
        variables=Variables.TEMPLATE,
        user_files=_within(
            ("~/.continue",), "config.yaml", "mcpServers/*.yaml", "mcpServers/*.yml"
        ),
        project_files=(".continue/mcpServers/*.yaml", ".continue/mcpServers/*.yml"),
    ),
    Format(
        client="Continue",
        hosts=(_CONTINUE, _VS_CODE),
        variables=_USUAL,
        user_files=("~/.continue/mcpServers/*.json",),
        project_files=(".continue/mcpServers/*.json",),
    ),
    Format(
        client="Copilot CLI",
        hosts=(_COPILOT,),
        variables=Variables.SHELL | Variables.BARE,
        user_files=("~/.copilot/mcp-config.json", "$COPILOT_HOME/mcp-config.json"),
        project_files=(".github/mcp.json",),
    ),
    Format(
        client="Devin",
        hosts=(_editor("devin", ("devin", "devin-desktop", "Devin"), "Devin Helper"),),
        variables=_USUAL,
        user_files=_within(_XDG, "devin/mcp_config.json"),
        project_files=(".devin/mcp_config.json", ".devin/mcp_config.local.json"),
    ),
    Format(
        client="Factory",
        hosts=(HostKind("droid", ("droid",)),),
        variables=_USUAL,
        user_files=("~/.factory/mcp.json",),
        project_files=(".factory/mcp.json",),
    ),
    Format(
        client="Goose",
        hosts=(HostKind("goose", ("goose", "goosed")),),
        syntax=Syntax.YAML,
        maps=(("extensions",),),
        user_files=_within(_XDG, "goose/config.yaml"),
    ),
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
        user_files=_within(("~/.kimi", "~/.kimi-code", "$KIMI_CODE_HOME"), "mcp.json"),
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
        hosts=(_editor("lm-studio", ("lm-studio", "LM Studio"), "LM Studio Helper"),),
        variables=_USUAL,
        user_files=("~/.lmstudio/mcp.json", "~/.cache/lm-studio/mcp.json"),
    ),
    Format(
        client="Qwen Code",
        hosts=(_QWEN,),
        variables=Variables.SHELL | Variables.BARE,
        user_files=_within(_QWEN_HOMES, "settings.json"),
        project_files=(".qwen/settings.json",),
    ),
    Format(
        client="Roo Code",
        hosts=(_VS_CODE,),
        variables=_USUAL,
        user_files=_in_editors("rooveterinaryinc.roo-cline/settings/mcp_settings.json"),
        project_files=(".roo/mcp.json",),
    ),
    Format(
        client="Trae",
        hosts=(_editor("trae", ("trae", "Trae"), "Trae Helper", "Trae CN Helper"),),
        variables=_USUAL,
        user_files=_within(APP_FOLDERS, "Trae/User/mcp.json", "Trae CN/User/mcp.json"),
        project_files=(".trae/mcp.json",),
        reads_command_as_line=True,
    ),
    Format(
        client="Claude Code plugin",
        hosts=(_CLAUDE,),
        maps=(("mcpServers",), ()),
        variables=_PLUGIN,
        user_files=_within(
            ("~/.claude/plugins", "$CLAUDE_CONFIG_DIR/plugins", "$CLAUDE_CODE_PLUGIN_CACHE_DIR"),
            *("cache/*/*/*/.mcp.json", "cache/*/*/*/.claude-plugin/plugin.json"),
            "cache/*/*/.mcp.json",
        ),
        read_only=_OVERWRITTEN.format("/plugin", "~/.claude.json"),
    ),
    Format(
        client="Claude Desktop extension",
        hosts=(_CLAUDE_DESKTOP,),
        maps=(),
        sole_entry=("server", "mcp_config"),
        variables=_PLUGIN,
        user_files=_within(APP_FOLDERS, "Claude/Claude Extensions/*/manifest.json"),
        read_only=_OVERWRITTEN.format("Claude's settings", "claude_desktop_config.json"),
    ),
    Format(
        client="Codex system config",
        hosts=(_CODEX,),
        syntax=Syntax.TOML,
        maps=(("mcp_servers",),),
        user_files=("/etc/codex/config.toml",),
        read_only="every user of this machine reads this file. To supervise such a server, "
        "copy its entry to ~/.codex/config.toml, and adopt again",
    ),
    Format(
        client="Copilot CLI plugin",
        hosts=(_COPILOT,),
        maps=(("mcpServers",), ()),
        variables=_PLUGIN,
        user_files=_within(
            ("~/.copilot/installed-plugins/*/*", "$COPILOT_HOME/installed-plugins/*/*"),
            *(".mcp.json", "plugin.json", ".claude-plugin/plugin.json"),
        ),
        read_only=_OVERWRITTEN.format("/mcp", "~/.copilot/mcp-config.json"),
    ),
    Format(
        client="Gemini CLI extension",
        hosts=(_GEMINI,),
        variables=_PLUGIN | Variables.BARE,
        user_files=_within(("~", "$GEMINI_CLI_HOME"), ".gemini/extensions/*/gemini-extension.json"),
        read_only=_OVERWRITTEN.format("/mcp", "~/.gemini/settings.json"),
    ),
    Format(
        client="Qwen Code extension",
        hosts=(_QWEN,),
        variables=_PLUGIN | Variables.BARE,
        user_files=_within(_QWEN_HOMES, "extensions/*/qwen-extension.json"),
        read_only=_OVERWRITTEN.format("/mcp", "~/.qwen/settings.json"),
    ),
)
