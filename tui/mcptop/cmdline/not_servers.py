"""Judges from a command line whether a process is a stdio MCP server or only resembles one.

Editors, filters and language servers also run on pipes, and may have "mcp" in a file argument.
"""

import re
import sys

from mcptop.cmdline.launchers import SHELLS, WINDOWS_SHELLS, words
from mcptop.cmdline.parse import CommandLine, program_name

if sys.platform == "win32":
    from mcptop.cmdline import windows

ORDINARY_TOOLS = words(
    # Editors and pagers
    "vi vim nvim view gvim ex ed nano pico emacs emacsclient micro hx helix kak joe mcedit subl "
    "less more most man bat "
    # Filters and file tools
    "cat tac tail head tee grep egrep fgrep rg ag ugrep sed awk gawk mawk jq yq cut tr sort uniq "
    "wc xargs find bfs fd fzf ls du df cp mv rm dd diff tar gzip zip unzip rsync sleep yes echo "
    "printf read true false test watch inotifywait fswatch watchman entr "
    # Sessions, networks and the system
    "ssh sshd scp sftp mosh tmux screen script expect sudo su login curl wget nc socat ps top "
    "htop lsof strace journalctl systemctl log caffeinate wl-copy xclip pbcopy sandbox-exec bwrap "
    # Development
    "git gh hg svn make cmake ninja bazel gradle mvn cargo rustc go gcc cc clang gdb lldb npm "
    "pnpm yarn pip uv poetry docker podman kubectl terraform pytest jest vitest mocha tsc eslint "
    "prettier esbuild vite webpack next nodemon mypy psql mysql sqlite3 redis-cli ipython "
    "ipykernel_launcher debugpy multiprocessing"
)
if sys.platform == "win32":
    # The first three stand behind a pseudo-terminal, on two pipes.
    ORDINARY_TOOLS |= words("conhost openconsole winpty-agent wsl wslhost findstr where robocopy")
LANGUAGE_SERVERS = words(
    "tsserver typescript gopls rust-analyzer clangd ccls pyright basedpyright pylsp pyls pyrefly "
    "ruff ty zls jdtls metals sourcekit marksman taplo texlab solargraph intelephense omnisharp "
    "csharp-ls terraform-ls elixir-ls lua-ls vtsls biome oxlint nixd nil tinymist typingsInstaller"
)
INTERPRETERS = SHELLS | words("python node nodejs bun deno ruby perl php")

_LANGUAGE_SERVER = re.compile(r"language[-_]?server|langserver|(?:^|[-_.])lsp(?:$|[-_.])", re.I)
_LANGUAGE_SERVER_ARGUMENT = re.compile(
    r"(?:--)?(?:lsp|language-server|langserver)$|--node-ipc|--clientProcessId|--type="
)
_NETWORK_ARGUMENT = re.compile(
    r"(?:^| )(?:(?:--transport[ =]|-t |--mode[ =]|--)?(?:https?|sse|streamable[-_]?http)"
    r"|(?:--)?daemon)(?: |$)",
    re.I,
)
"""Matches arguments such as `--transport sse`, `--http` or `daemon`, joined by spaces."""
_PLAIN_SERVER = re.compile(
    r"(?:mcp[-_]server[-_].+|.+-mcp|.+[-_]mcp[-_]server)(?:[-_]v?\d[\d.]*)?(?:\.[a-z]+)?", re.I
)
"""Matches `mcp-server-X`, `X-mcp` or `X-mcp-server`, with an optional version and extension."""
_PLAIN_PACKAGE = re.compile(r"@[^/]+/mcp(?:-server)?(?:[@/]|$)|@modelcontextprotocol/server-")
"""Matches the npm packages `@X/mcp`, `@X/mcp-server` and `@modelcontextprotocol/server-X`."""
# `--mcp` does not count before a file, a URL or JSON, since that is how clients use the flag.
_MCP_ARGUMENT = re.compile(
    r"(?:^| )(?:--mcp(?:-server|-stdio|-mode)?(?! [^ -]\S*[/.{:]| [/.{])"
    r"|(?:--mode[ =]|--protocol[ =]|serve |server |start )mcp|--transport[ =]stdio)(?: |$)"
)
# Coding agents wrap their model's commands in a shell snapshot or in `eval`.
_AGENT_SHELL = re.compile(r"shell[-_]snapshots|^eval |[;&] eval ")


def is_ordinary(launch: CommandLine) -> bool:
    """True if the command is a common tool, a language server or an interpreter with no script."""
    if launch.program in INTERPRETERS:
        return launch.program in SHELLS or all(word.startswith("-") for word in launch.args)
    return (
        (launch.program in ORDINARY_TOOLS and not (launch.is_script or launch.is_package))
        or (launch.is_package and launch.name in ORDINARY_TOOLS and not launch.says_mcp)
        or launch.name in LANGUAGE_SERVERS
        or bool(_LANGUAGE_SERVER.search(launch.name))
        or any(map(_LANGUAGE_SERVER_ARGUMENT.match, launch.args))
    )


def is_plainly_a_server(launch: CommandLine) -> bool:
    """True if the package or program is named like `mcp-server-x`, `x-mcp` or `@x/mcp`."""
    names = (launch.program, launch.name) if launch.is_package else (launch.program,)
    is_plain = any(map(_PLAIN_SERVER.fullmatch, names)) or _PLAIN_PACKAGE.search(launch.path)
    return launch.says_mcp and bool(is_plain)


def is_told_to_serve(launch: CommandLine) -> bool:
    """True if an argument such as `--mcp` or `serve mcp` makes a general program a server."""
    return bool(_MCP_ARGUMENT.search(" ".join(launch.args)))


def serves_network(launch: CommandLine) -> bool:
    """True if the arguments tell the program to serve over HTTP or as a daemon, not on stdio."""
    return not says_stdio(launch) and bool(_NETWORK_ARGUMENT.search(" ".join(launch.args)))


def says_stdio(launch: CommandLine) -> bool:
    return any(word in ("stdio", "--stdio", "--transport=stdio") for word in launch.args)


def is_shell(argv: tuple[str, ...]) -> bool:
    return bool(argv) and program_name(argv[0]) in SHELLS


def is_shell_command(argv: tuple[str, ...]) -> bool:
    """True if the command is a shell that was given code with `-c`."""
    if sys.platform == "win32" and is_shell(argv) and program_name(argv[0]) in WINDOWS_SHELLS:
        return windows.has_code(argv)
    return is_shell(argv) and any(re.fullmatch(r"-[a-z]*c[a-z]*", word) for word in argv[1:4])


def is_agent_command(argv: tuple[str, ...]) -> bool:
    """True if the command is a shell in which a coding agent runs what its model asked for."""
    return is_shell_command(argv) and any(map(_AGENT_SHELL.search, argv[2:]))
