"""Installs the third-party servers, clients and hosts that the `real` tests run.

`python -m tests.real.install [NAME...]` puts them in `.cache/real/`. npm runs no scripts, and
what is already there at its pinned version is left alone.
"""

import fcntl
import os
import platform
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CACHE = (Path(__file__).resolve().parents[2] / ".cache" / "real").resolve()
NPM_CACHE = CACHE / "npx-cache"
UV_TOOLS = CACHE / "uv-tools"
BIN = CACHE / "bin"
PYTHON = os.path.realpath(sys.executable)
REGISTRY = CACHE / "npm-registry"
"""npm finds a cached package only under the registry that it came from."""

_PROCESSOR = "arm64" if platform.machine() in ("arm64", "aarch64") else "x64"
# `opencode-ai` and `claude-code` are stubs whose install scripts pick one of these.
OPENCODE = f"opencode-{sys.platform}-{_PROCESSOR}"
CLAUDE = f"@anthropic-ai/claude-code-{sys.platform}-{_PROCESSOR}"

NPX_SERVERS = {
    "server-everything": "@modelcontextprotocol/server-everything@2026.8.31",
    "server-filesystem": "@modelcontextprotocol/server-filesystem@2026.8.31",
    "chrome-devtools": "chrome-devtools-mcp@1.13.0",
    "context-mode": "context-mode@1.0.169",
    "context7": "@upstash/context7-mcp@4.7.1",
    "mcp-remote": "mcp-remote@0.15.1",
    "playwright": "@playwright/mcp@0.0.86",
    "server-memory": "@modelcontextprotocol/server-memory@2026.8.31",
    "server-sequential-thinking": "@modelcontextprotocol/server-sequential-thinking@2026.8.31",
}
UVX_SERVERS = {
    "mcp-server-time": "mcp-server-time==2026.10.19",
    "mcp-server-git": "mcp-server-git==2026.10.19",
    # It sets no upper bound, and cannot import mcp 2.
    "mcp-telegram": "mcp-telegram==0.1.11 --with mcp<2",
    "mcp-server-fetch": "mcp-server-fetch==2026.10.24",
    "fastmcp": "fastmcp-slim[server]==4.2.10",
}
SURVEY_NPX = {
    "browsermcp": "@browsermcp/mcp@0.1.3",
    "desktop-commander": "@wonderwhy-er/desktop-commander@0.3.5",
    "exa": "exa-mcp-server@3.4.1",
    "figma": "figma-developer-mcp@0.13.2",
    "firecrawl": "firecrawl-mcp@3.26.0",
    "git-mcp-server": "@cyanheads/git-mcp-server@2.15.3",
    "gitlab": "@zereight/mcp-gitlab@3.5.3",
    "notion": "@notionhq/notion-mcp-server@2.5.2",
    "repomix": "repomix@1.19.0",
    "server-github": "@modelcontextprotocol/server-github@2025.4.8",
    "server-slack": "@modelcontextprotocol/server-slack@2025.4.25",
    "supabase": "@supabase/mcp-server-supabase@0.13.0",
    "tavily": "tavily-mcp@0.2.22",
    "xcodebuildmcp": "xcodebuildmcp@2.7.0",
}
NPX_SERVERS |= SURVEY_NPX
NPM_PACKAGES = {
    "claude": f"{CLAUDE}@2.1.358",
    "codex": "@openai/codex@0.177.3",
    "copilot": "@github/copilot@1.0.102",
    "gemini": "@google/gemini-cli@0.72.0",
    "opencode": f"{OPENCODE}@1.19.5",
    "inspector": "@modelcontextprotocol/inspector@2.12.0",
    "language-server": "typescript-language-server@6.1.0",
    "npm-10": "npm@10.9.11",
    "npm-11": "npm@11.19.1",
    "typescript-sdk": "@modelcontextprotocol/sdk@1.32.3",
    "typescript-client": "@modelcontextprotocol/client@2.6.0",
}
PINS = NPM_PACKAGES | NPX_SERVERS | UVX_SERVERS
DAY = (
    *("chrome-devtools", "context7", "mcp-remote", "playwright"),
    *("server-sequential-thinking", "mcp-server-fetch", "fastmcp"),
)
BY_NAME = {*DAY, *SURVEY_NPX} - {"desktop-commander", "playwright"}
"""Only the benchmark and `compare_npx` need these, so they are installed only by name."""
NPM_FLAGS = ("--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error")


class InstallError(Exception):
    pass


def is_installed(name):
    receipt = _receipt(name)
    return receipt.exists() and receipt.read_text() == _receipt_text(name)


def install(name):
    _receipt(name).unlink(missing_ok=True)
    if name in NPM_PACKAGES:
        _install_npm_package(name)
    elif name in NPX_SERVERS:
        _install_npx_server(name)
    else:
        _install_uvx_server(name)
    _receipt(name).write_text(_receipt_text(name))


def _receipt(name):
    return CACHE / f"{name}.installed"


def _receipt_text(name):
    # A Python environment does not survive a move, and uvx passes over one of another Python.
    return f"{PINS[name]} in {CACHE}{f' for {PYTHON}' if name in UVX_SERVERS else ''}\n"


def _install_npm_package(name):
    folder = CACHE / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    (folder / "package.json").write_text("{}\n")
    _run("npm", "install", *NPM_FLAGS, "--no-package-lock", "--prefix", folder, PINS[name])


def _install_npx_server(name):
    package = f"--package={PINS[name]}"
    _run("npm", "exec", *NPM_FLAGS, "--cache", NPM_CACHE, "--yes", package, "--", "true")
    REGISTRY.write_text(_run("npm", "config", "get", "registry"))


def _install_uvx_server(name):
    folders = {"UV_TOOL_DIR": UV_TOOLS, "UV_TOOL_BIN_DIR": CACHE / "uv-bin"}
    _run("uv", "tool", "install", "--force", "-p", PYTHON, *PINS[name].split(), **folders)


def _link_launchers():
    """The programs themselves: a version manager's stand-ins fail under a scratch HOME."""
    BIN.mkdir(exist_ok=True)
    found = {"python3": PYTHON}
    if shutil.which("node") and shutil.which("npm"):
        node = _run("node", "--print", "process.execPath").strip()
        npm = _run("npm", "exec", "--call", 'printf %s "$npm_execpath"').strip()
        found |= {"node": node, "npm": npm, "npx": Path(npm).with_name("npx-cli.js")}
    if shutil.which("uv"):
        uv = _run("uv", "run", "--no-project", "-p", sys.executable, "printenv", "UV").strip()
        found |= {"uv": uv, "uvx": Path(uv).with_name("uvx")}
    for name, target in found.items():
        (BIN / name).unlink(missing_ok=True)
        (BIN / name).symlink_to(target)


def _run(*words, **env):
    argv = [str(word) for word in words]
    try:
        done = subprocess.run(
            argv,
            cwd=CACHE,
            env=os.environ | {name: str(value) for name, value in env.items()},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=900,
        )
    except FileNotFoundError:
        raise InstallError(f"{argv[0]} is not in PATH. Install it, and try again.") from None
    except subprocess.TimeoutExpired:
        raise InstallError(f"`{' '.join(argv)}` took over 15 minutes") from None
    if done.returncode:
        raise InstallError(f"`{' '.join(argv)}` exited {done.returncode}:\n{done.stderr}")
    return done.stdout


def _attempt(step, *arguments):
    try:
        step(*arguments)
    except InstallError as error:
        print(*arguments, error, sep=": ", file=sys.stderr)
        return False
    return True


def main(names):
    if unknown := sorted(set(names) - set(PINS)):
        print(f"unknown: {', '.join(unknown)}. Choose from {', '.join(PINS)}.", file=sys.stderr)
        return 2
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / "install.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        wanted = names or [name for name in PINS if name not in BY_NAME]
        missing = [name for name in wanted if not is_installed(name)]
        linked = all((BIN / name).exists() for name in ("python3", "node", "npx", "uvx"))
        linked &= os.path.realpath(BIN / "python3") == PYTHON
        if not linked and not _attempt(_link_launchers):
            return 1
        if missing:
            print(f"Installing {', '.join(missing)} in {CACHE}", flush=True)
        with ThreadPoolExecutor(4) as pool:
            return int(not all(list(pool.map(lambda name: _attempt(install, name), missing))))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
