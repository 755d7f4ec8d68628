"""Gives mcptop and each peer an environment of its own under `.cache/benchmarks/`.

All have the same Python and compiled bytecode. mcptop is built from the checkout on every run, as
a wheel, so it starts as it does for a user. Files are copied, not linked, so that no two
environments share pages. npm runs no scripts. mcporter needs Node 24: if the one in PATH is older,
micromamba installs conda-forge's.
"""

import fcntl
import os
import shutil
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

from benchmarks.errors import BenchmarkError
from tests.real import install as real

CHECKOUT = Path(__file__).resolve().parents[1]
CACHE = CHECKOUT / ".cache" / "benchmarks"
PEERS = {
    # It sets no upper bound, and cannot import mcp 2.
    "mcp-proxy": ("mcp-proxy==0.13.0", "mcp<2"),
    "slm-mcp-hub": ("slm-mcp-hub==0.3.4",),
}
MCPORTER = "mcporter@0.12.3"
NODE = "24.16.0"
PROGRAMS = {"slm-mcp-hub": "bin/slm-hub", "mcporter": "node_modules/mcporter/dist/cli.js"}
PYTHON = str(CACHE / "mcptop" / "bin" / "python")


def program(name):
    if name != "htop":
        return str(CACHE / name / PROGRAMS.get(name, f"bin/{name}"))
    if path := shutil.which("htop"):
        return path
    raise BenchmarkError(
        "htop is not in PATH. Install it (`apt install htop`), or pass --no-peers."
    )


def node():
    """The one that runs mcporter."""
    return str(CACHE / "mcporter" / "node")


def version(name):
    if name == "mcporter":
        return f"{MCPORTER.replace('@', ' ')} on Node {_run(node(), '--version').strip()[1:]}"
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
    if name == "mcporter":
        _install_mcporter(CACHE / name)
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


def install_real(names):
    with redirect_stdout(sys.stderr):
        if real.main(names):
            raise BenchmarkError("the real servers could not be installed")


def _install_mcporter(folder):
    receipt, wanted = folder / "receipt", f"{MCPORTER} in {folder}\n"
    if receipt.exists() and receipt.read_text() == wanted and os.path.exists(node()):
        return
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    (folder / "package.json").write_text("{}\n")
    _run("npm", "install", *real.NPM_FLAGS, "--no-package-lock", "--prefix", folder, MCPORTER)
    os.symlink(_recent_node(folder / "conda"), node())
    receipt.write_text(wanted)


def _recent_node(folder):
    if int(_run("node", "--print", "parseInt(process.versions.node)")) >= int(NODE.split(".")[0]):
        return _run("node", "--print", "process.execPath").strip()
    if not shutil.which("micromamba"):
        raise BenchmarkError(
            "mcporter needs Node 24. Put that or micromamba in PATH, or pass --no-peers."
        )
    _run("micromamba", "create", "-y", "-p", folder, "-c", "conda-forge", f"nodejs={NODE}")
    return folder / "bin" / "node"


def _run(*words):
    argv = [str(word) for word in words]
    try:
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    except FileNotFoundError:
        raise BenchmarkError(f"{argv[0]} is not in PATH. Install it, and try again.") from None
    if done.returncode:
        raise BenchmarkError(f"`{' '.join(argv)}` exited {done.returncode}:\n{done.stderr}")
    return done.stdout
