"""Installs what the tests need under Wine: a Windows Python and Node, two servers and a prefix.

`python -m tests.windows.install` puts them in `.cache/real/windows/`, unless they are there. It
needs Wine, micromamba, uv and npm. Only the Linux programs download anything.
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from tests.real.install import CACHE, NPM_FLAGS
from tests.windows.native.servers import PACKAGES

CHECKOUT = Path(__file__).resolve().parents[2]
FOLDER = CACHE / "windows"
PROGRAMS, PREFIX, NPM_CACHE = FOLDER / "programs", FOLDER / "prefix", FOLDER / "npm"
REGISTRY, RECEIPT = FOLDER / "registry", FOLDER / "installed"
PYTHON = "3.12"
CONDA_PACKAGES = (f"python={PYTHON}", "nodejs=22")
TEST_PACKAGES = ("pytest", "pytest-timeout")
LEAVES_THE_BATCH = b"endLocal & goto #_undefined_# 2>NUL || title %COMSPEC% & "
"""npm's shims avoid cmd's question at Ctrl-C by this trick, after which Wine's cmd runs nothing."""


def as_windows(path):
    return "Z:" + str(path).replace("/", "\\")


def wine_env(prefix):
    """Returns all that a program under Wine is told."""
    return {
        "PATH": "/usr/bin:/bin",
        "HOME": str(prefix),
        "LANG": "C.UTF-8",
        "WINEPREFIX": str(prefix),
        "WINEDEBUG": "-all",
        # Without the debugger, a program that crashes exits and does not wait.
        "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe,winedbg.exe=",
        "WINEPATH": ";".join(map(as_windows, (PROGRAMS, PROGRAMS / "Library" / "bin"))),
        "npm_config_cache": as_windows(NPM_CACHE),
        "npm_config_registry": REGISTRY.read_text().strip(),
        "npm_config_offline": "true",
        "npm_config_logs_max": "0",
        "NODE_COMPILE_CACHE": as_windows(FOLDER / "compiled"),
    }


def stop_wine(prefix):
    """Ends this prefix's own wineserver, with every program that it runs."""
    for flag in ("-k", "-w"):
        subprocess.run(["wineserver", flag], env=wine_env(prefix), timeout=60)


def is_installed():
    return RECEIPT.exists() and RECEIPT.read_text() == _receipt_text()


def _dependencies():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    return (*project["dependencies"], *TEST_PACKAGES)


def _receipt_text():
    wanted = repr((FOLDER, CONDA_PACKAGES, PACKAGES, _dependencies()))
    return hashlib.sha256(wanted.encode()).hexdigest()


def _run(*words, env=None):
    argv = [str(word) for word in words]
    done = subprocess.run(
        argv, cwd=FOLDER, env=env, input="", capture_output=True, text=True, timeout=600
    )
    if done.returncode:
        sys.exit(f"`{' '.join(argv)}` exited {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def _install_programs():
    create = ("micromamba", "create", "--yes", "--quiet", "--root-prefix", FOLDER / "mamba")
    where = ("--prefix", PROGRAMS, "--platform", "win-64", "--channel", "conda-forge")
    _run(*create, *where, *CONDA_PACKAGES, env=os.environ | {"CONDA_OVERRIDE_WIN": "10"})
    # Windows could not tell micromamba's `lib` from Python's `Lib`.
    for folder in (FOLDER / "mamba", PROGRAMS / "lib"):
        shutil.rmtree(folder, ignore_errors=True)
    _run(
        *("uv", "pip", "install", "--quiet", "--only-binary", ":all:", "--python", sys.executable),
        *("--python-platform", "x86_64-pc-windows-msvc", "--python-version", PYTHON),
        *("--target", PROGRAMS / "Lib" / "site-packages", *_dependencies()),
    )


def _install_servers():
    """Downloads the servers with this machine's npm, and has the Windows one write their shims."""
    REGISTRY.write_text(_run("npm", "config", "get", "registry"))
    for package in PACKAGES.values():
        options = ("--cache", NPM_CACHE, "--no-bin-links", "--yes", f"--package={package}")
        _run("npm", "exec", *NPM_FLAGS, *options, "--", "true")
    PREFIX.mkdir()
    try:
        # Node refuses the Windows 7 that a new prefix claims to be.
        _run("wine", "winecfg", "-v", "win10", env=wine_env(PREFIX))
        for folder in (NPM_CACHE / "_npx").iterdir():
            # Node takes no Unix pipe for its output.
            line = f"npm rebuild --ignore-scripts --prefix {as_windows(folder)} >npm.log 2>&1 <nul"
            _run("wine", "cmd", "/c", line, env=wine_env(PREFIX))
        for shim in NPM_CACHE.glob("_npx/*/node_modules/.bin/*.cmd"):
            shim.write_bytes(shim.read_bytes().replace(LEAVES_THE_BATCH, b""))
        # npm reads every package again at each start if a folder is newer than this file.
        for index in NPM_CACHE.glob("_npx/*/node_modules/.package-lock.json"):
            index.touch()
        # A first run, which ends at EOF, fills Node's cache of compiled code.
        for package in PACKAGES.values():
            _run("wine", "cmd", "/c", f"npx -y {package} >npm.log 2>&1 <nul", env=wine_env(PREFIX))
    finally:
        stop_wine(PREFIX)


def main():
    if missing := [name for name in ("wine", "micromamba", "uv", "npm") if not shutil.which(name)]:
        sys.exit(f"Not in PATH: {', '.join(missing)}. Install that, and try again.")
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / "windows.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not is_installed():
            print(f"Installing a Windows Python and Node in {FOLDER}", flush=True)
            shutil.rmtree(FOLDER, ignore_errors=True)
            FOLDER.mkdir()
            _install_programs()
            _install_servers()
            RECEIPT.write_text(_receipt_text())


if __name__ == "__main__":
    main()
