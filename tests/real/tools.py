"""Finding the installed third-party programs. Nothing here downloads.

A test that lacks one skips, or fails if `REQUIRE_REAL=1`, as in CI.
"""

import os
import tomllib

import pytest
import tomlkit

from tests.real import install
from tests.real.namespace import Namespace, Unavailable

PATH = f"{install.BIN}:/usr/bin:/bin"
PROGRAMS = {
    "claude": f"{install.CLAUDE}/claude",
    "codex": ".bin/codex",
    "copilot": ".bin/copilot",
    "gemini": ".bin/gemini",
    "inspector": ".bin/mcp-inspector",
    "opencode": f"{install.OPENCODE}/bin/opencode",
}


def lack(reason):
    if os.environ.get("REQUIRE_REAL") == "1":
        pytest.fail(f"REQUIRE_REAL is set: {reason}", pytrace=False)
    pytest.skip(reason)


def require(name):
    launcher = "uvx" if name in install.UVX_SERVERS else "node"
    if not install.is_installed(name):
        lack(f"{name} is not installed. Run `python -m tests.real.install`.")
    if not (install.BIN / launcher).exists():
        lack(f"{name} needs {launcher}. Install it, and run `python -m tests.real.install`.")


def node_modules(name):
    require(name)
    return install.CACHE / name / "node_modules"


def program(name):
    """The path of one of `PROGRAMS`. Run it with `PATH`."""
    return str(node_modules(name) / PROGRAMS[name])


def server(name, *arguments):
    """The command line that a user writes for this server. It needs `furnish` and `PATH`."""
    require(name)
    launch = ["npx", "-y", install.PINS[name]] if name in install.NPX_SERVERS else ["uvx", name]
    return [*launch, *map(str, arguments)]


def furnish(home):
    """Make npx and uvx work offline under this HOME. By files, since hosts filter the env."""
    registry = install.REGISTRY.read_text().strip() if install.REGISTRY.exists() else ""
    npm = {
        "cache": install.NPM_CACHE,
        "registry": registry,
        "offline": "true",
        "ignore-scripts": "true",
        "update-notifier": "false",
        "logs-max": 0,
    }
    (home / ".npmrc").write_text("".join(f"{key}={value}\n" for key, value in npm.items()))
    settings, data = home / ".config" / "uv", home / ".local" / "share" / "uv"
    for folder in (settings, data):
        folder.mkdir(parents=True, exist_ok=True)
    (settings / "uv.toml").write_text(tomlkit.dumps(_uv_options() | {"offline": True}))
    (data / "tools").symlink_to(install.UV_TOOLS)


def _uv_options():
    """uvx takes an installed tool only under the options, such as an index, that installed it."""
    for receipt in install.UV_TOOLS.glob("*/uv-receipt.toml"):
        return tomllib.loads(receipt.read_text())["tool"].get("options", {})
    return {}


def bare_env(sandbox, **variables):
    """All that a third-party program is told: no account, token or proxy of the user's."""
    own = {"MCPTOP_HOME": str(sandbox.state), "MCPTOP_UNDER": str(os.getpid())}
    return {"HOME": str(sandbox.home), "PATH": PATH} | own | variables


def namespace(sandbox):
    try:
        return Namespace(sandbox)
    except Unavailable as error:
        lack(str(error))
