"""Gives mcptop and each peer an environment of its own under `.cache/benchmarks/`.

All have the same Python and compiled bytecode. mcptop is built from the checkout on every run, as
a wheel, so it starts as it does for a user. Files are copied, not linked, so that no two
environments share pages.
"""

import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.benchmarks.errors import BenchmarkError

CHECKOUT = Path(__file__).resolve().parents[2]
CACHE = CHECKOUT / ".cache" / "benchmarks"
PEERS = {
    # It sets no upper bound, and cannot import mcp 2.
    "mcp-proxy": ("mcp-proxy==0.13.0", "mcp<2"),
    "fastmcp": ("fastmcp==4.2.10",),
    "glances": ("glances==4.5.8",),
}
PYTHON = str(CACHE / "mcptop" / "bin" / "python")


def program(name):
    if name != "htop":
        return str(CACHE / name / "bin" / name)
    if path := shutil.which("htop"):
        return path
    raise BenchmarkError(
        "htop is not in PATH. Install it (`apt install htop`), or leave out the app section."
    )


def version(name):
    if name in PEERS:
        return PEERS[name][0].replace("==", " ")
    return _run(program(name), "--version").strip()


def lock():
    """Held for a whole run: a second one would replace mcptop under it, and skew its figures."""
    CACHE.mkdir(parents=True, exist_ok=True)
    file = open(CACHE / "lock", "w")  # noqa: SIM115
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        print("Waiting for another run of the benchmark to end.", file=sys.stderr)
        fcntl.flock(file, fcntl.LOCK_EX)
    return file


def install(name):
    if name == "htop":
        program(name)
        return
    folder, python = CACHE / name, os.path.realpath(sys.executable)
    receipt, wanted = folder / "receipt", f"{python} in {folder}: {PEERS.get(name)}\n"
    if not receipt.exists() or receipt.read_text() != wanted:
        _run("uv", "venv", "--clear", "--python", python, folder)
    elif name in PEERS:
        return
    packages = PEERS.get(name) or ("--reinstall-package", "mcptop", CHECKOUT)
    _run("uv", "pip", "install", "-p", folder, "--compile-bytecode", "--link-mode=copy", *packages)
    receipt.write_text(wanted)


def _run(*words):
    argv = [str(word) for word in words]
    try:
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    except FileNotFoundError:
        raise BenchmarkError(f"{argv[0]} is not in PATH. Install it, and try again.") from None
    if done.returncode:
        raise BenchmarkError(f"`{' '.join(argv)}` exited {done.returncode}:\n{done.stderr}")
    return done.stdout
