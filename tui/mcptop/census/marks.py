"""Reads the marks that agent hosts put in the environment of every process that they start.

A host is a program that launches MCP servers itself, such as Claude Code. A *mark* is one of the
variables in `HOST_VARIABLES`, and outlives its host. Tokens stand beside the marks, so a process's
environment is reduced at once to a `Marks`, from which nothing but a host's name is ever shown.
"""

import os
import re
from contextlib import suppress

from msgspec import Struct

from mcptop.census.recognise.table import ProcessId, ProcessTable
from mcptop.cmdline.launchers import words
from mcptop.process.system import backend
from mcptop.redaction import secret_values

HOST_VARIABLES = {
    b"CLAUDE_PID": "claude",
    b"CLAUDE_CODE_SESSION_ID": "claude",
    b"CODEX_THREAD_ID": "codex",
    b"GEMINI_CLI": "gemini",
    b"OPENCODE_PID": "opencode",
}
"""`CLAUDECODE` is no mark, since an editor's extension may set it in the user's own terminals."""
PID_VARIABLES = (b"CLAUDE_PID", b"OPENCODE_PID")
MAX_PID_DIGITS = 10

EDITOR = "editor"
_WORKSPACES = {
    "tmux": ("tmux tmux: tmate", "TMUX"),
    "screen": ("screen SCREEN", "STY"),
    "zellij": ("zellij", "ZELLIJ"),
    "vim": ("vi vim nvim gvim mvim MacVim neovide", "NVIM VIMRUNTIME"),
    "emacs": ("emacs Emacs emacsclient", "INSIDE_EMACS"),
    EDITOR: (
        "nano micro hx helix kak subl sublime_text gedit kate idea pycharm webstorm goland",
        "VSCODE_PID VSCODE_GIT_IPC_HANDLE VSCODE_INJECTION ZED_TERM TERMINAL_EMULATOR",
    ),
    "terminal": (
        "xterm kitty alacritty wezterm wezterm-gui ghostty konsole foot gnome-terminal-server "
        "dtach abduco iTerm2",
        "XTERM_VERSION KITTY_PID ALACRITTY_WINDOW_ID WEZTERM_PANE GHOSTTY_RESOURCES_DIR "
        "KONSOLE_VERSION GNOME_TERMINAL_SCREEN ABDUCO_SESSION ITERM_SESSION_ID",
    ),
}
"""A *workspace* is a program in which the user starts other programs. Each row has the names of one
kind of workspace, and the variables that such a workspace sets for the programs inside.
"""
WORKSPACE_PROGRAMS = {name: kind for kind, row in _WORKSPACES.items() for name in words(row[0])}
_WORKSPACE_VARIABLES = {
    name.encode(): kind for kind, row in _WORKSPACES.items() for name in words(row[1])
}
_SERVER_PID = re.compile(rb"TMUX=.*,(\d{1,10}),-?\d+|STY=(\d{1,10})\..*", re.DOTALL)
"""Matches the variables by which tmux and screen tell a program which server it runs in."""
_PREFIXES = tuple(name + b"=" for name in HOST_VARIABLES)


class Marks(Struct, frozen=True):
    """Holds all that the census remembers of one process's environment."""

    hosts: dict[str, int | None] = {}
    """This maps the name of each host that marked the process to that host's pid, if it is told."""
    digests: frozenset[int] = frozenset()
    """These are hashes of the marks, which are equal for processes of one agent session."""
    workspaces: frozenset[str] = frozenset()
    """The process was started inside a workspace of each of these kinds."""
    servers: dict[str, int] = {}
    """This maps such a kind to the pid of that workspace, if the kind's variable tells it."""
    is_hidden: bool = False
    """True if the environment cannot be read, as that of the `vim` and `screen` of macOS."""


UNMARKED, HIDDEN = Marks(), Marks(is_hidden=True)


class MarkReader:
    """Reads each process's environment at most once, and only when it is asked for."""

    def __init__(self) -> None:
        self._known: dict[ProcessId, Marks] = {}
        self.secrets: set[str] = set()
        """These secrets from environments also stand in command lines, where they need masking."""

    def forget_ended(self, table: ProcessTable) -> None:
        self._known = {each: marks for each, marks in self._known.items() if table.runs(each)}

    def of(self, table: ProcessTable, pid: int, *, is_listed: bool = False) -> Marks:
        """Returns the process's marks. `is_listed` says that it is shown even if it has none."""
        process = table.id_of(pid)
        if (marks := self._known.get(process)) is None:
            entries: list[bytes] = []
            with suppress(OSError):
                entries = backend.system.environment(pid)
            marks = self._known[process] = _marks_in(entries, pid)
            if marks.hosts or is_listed:
                self.secrets |= _secrets_on_show(entries, table, pid)
        return marks


def _marks_in(entries: list[bytes], pid: int) -> Marks:
    marks = [entry for entry in entries if entry.startswith(_PREFIXES)]
    if not marks:
        return UNMARKED if any(entries) else HIDDEN
    hosts: dict[str, int | None] = {}
    for mark in marks:
        name, _, value = mark.partition(b"=")
        hosts.setdefault(HOST_VARIABLES[name], None)
        is_pid = name in PID_VARIABLES and value.isdigit() and len(value) <= MAX_PID_DIGITS
        if is_pid and _has_our_pids(pid):
            hosts[HOST_VARIABLES[name]] = int(value)
    names = {entry.partition(b"=")[0] for entry in entries} & _WORKSPACE_VARIABLES.keys()
    workspaces = frozenset(_WORKSPACE_VARIABLES[name] for name in names)
    servers = {
        _WORKSPACE_VARIABLES[found[0].partition(b"=")[0]]: int(found[1] or found[2])
        for found in map(_SERVER_PID.fullmatch, entries if workspaces else ())
        if found and _has_our_pids(pid)
    }
    return Marks(hosts, frozenset(map(hash, marks)), workspaces, servers)


def _has_our_pids(pid: int) -> bool:
    """True if a pid means the same to the process as to the caller, unlike in a container."""
    try:
        return os.readlink(f"/proc/{pid}/ns/pid") == os.readlink("/proc/self/ns/pid")
    except OSError:
        # macOS has no such namespaces.
        return True


def _secrets_on_show(entries: list[bytes], table: ProcessTable, pid: int) -> set[str]:
    """Returns the environment's secrets that the command lines of the process's tree repeat."""
    pairs = (os.fsdecode(entry).partition("=") for entry in entries)
    shown = " ".join(word for each in table.tree([pid]) for word in table.argv(each))
    secrets = secret_values((), {name: value for name, _, value in pairs})
    return {secret for secret in secrets if secret in shown}
