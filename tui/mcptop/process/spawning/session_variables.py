"""Lists the variables that differ between terminals or a host's sessions, and affect no server.

A host is the program that launches a server. The catalog stores a server's handshake and lists, and
a pool gives several clients one process.

These variables stay out of a catalog's key and out of a pooled server's environment. A `*` in a
name stands for any text.
"""

PER_SESSION = (
    # Shells
    *("_", "SHLVL", "OLDPWD", "COLUMNS", "LINES", "GPG_TTY", "TTY", "STARSHIP_SESSION_KEY"),
    *("ATUIN_SESSION", "ATUIN_HISTORY_ID", "P9K_TTY", "_P9K_TTY", "P9K_SSH", "_P9K_SSH_TTY"),
    *("POSH_SESSION_ID", "POSH_PID", "MCFLY_SESSION_ID", "MCFLY_HISTORY", "__MISE_SESSION"),
    # Terminals and multiplexers
    *("TMUX", "TMUX_PANE", "STY", "WINDOW", "ZELLIJ_PANE_ID", "ZELLIJ_SESSION_NAME"),
    *("TERM_SESSION_ID", "ITERM_SESSION_ID", "SHELL_SESSION_ID", "SECURITYSESSIONID", "WINDOWID"),
    *("KITTY_WINDOW_ID", "KITTY_PID", "KITTY_PUBLIC_KEY", "KITTY_LISTEN_ON", "WEZTERM_PANE"),
    *("WEZTERM_UNIX_SOCKET", "ALACRITTY_WINDOW_ID", "ALACRITTY_SOCKET", "ALACRITTY_LOG"),
    *("GNOME_TERMINAL_SCREEN", "GNOME_TERMINAL_SERVICE", "KONSOLE_DBUS_*", "TILIX_ID"),
    *("TERMINATOR_UUID", "WT_SESSION", "GHOSTTY_SURFACE_ID", "WARP_TERMINAL_SESSION_UUID"),
    *("CMUX_*_ID", "FNM_MULTISHELL_PATH"),
    # Logins and launches
    *("SSH_TTY", "SSH_CLIENT", "SSH_CONNECTION", "XDG_SESSION_ID", "XDG_ACTIVATION_TOKEN"),
    *("DESKTOP_STARTUP_ID", "GIO_LAUNCHED_DESKTOP_FILE_PID", "INVOCATION_ID", "JOURNAL_STREAM"),
    *("SYSTEMD_EXEC_PID", "WSL_INTEROP", "XPC_SERVICE_NAME", "LaunchInstanceID"),
    # Editors
    *("VSCODE_PID", "VSCODE_IPC_HOOK", "VSCODE_IPC_HOOK_CLI", "VSCODE_GIT_IPC_HANDLE"),
    *("VSCODE_NONCE", "CURSOR_TRACE_ID"),
    # Hosts
    *("CLAUDE_CODE_SESSION_ID", "CLAUDE_CODE_MESSAGING_*", "CLAUDE_CODE_CHILD_NOTES_DIR"),
    *("CLAUDE_CODE_LAUNCHED_BY_SESSION_IDS", "CLAUDE_CODE_SSE_PORT", "OPENCODE_PID"),
    *("CODEX_THREAD_ID", "GEMINI_CLI_IDE_PID", "COPILOT_AGENT_SESSION_ID", "MCPTOP_GENERATION"),
    "MCPTOP_COALITION",
)
NAMING_THE_FOLDER = ("PWD", "CLAUDE_PROJECT_DIR", "INIT_CWD", "VSCODE_CWD")
"""These variables hold the folder in which the host was started."""

_NAMES = frozenset(PER_SESSION)
_PATTERNS = [name.split("*") for name in PER_SESSION if "*" in name]


def is_per_session(name: str) -> bool:
    """True if the variable is one of PER_SESSION."""
    return name in _NAMES or any(name.startswith(a) and name.endswith(z) for a, z in _PATTERNS)
