"""Runs the tests in `native/` with a Windows Python under Wine, each file in its own prefix."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.real import namespace
from tests.windows import install

NATIVE = Path("tests/windows/native")
FILES = sorted(path.name for path in (install.CHECKOUT / NATIVE).glob("test_*.py"))
TIMEOUT = 280


def lack(reason):
    if os.environ.get("REQUIRE_WINE") == "1":
        pytest.fail(f"REQUIRE_WINE is set: {reason}", pytrace=False)
    pytest.skip(reason)


@pytest.fixture
def prefix(tmp_path):
    """A Wine prefix with its own wineserver, which sees no other test's processes."""
    if sys.platform != "linux" or not shutil.which("wine"):
        lack("Wine is not installed")
    if not install.is_installed():
        lack("there is no Windows Python. Run `python -m tests.windows.install`.")
    folder = tmp_path / "prefix"
    shutil.copytree(install.PREFIX, folder, symlinks=True, ignore=lambda *_: ["windows"])
    (folder / "drive_c" / "windows").symlink_to(install.PREFIX / "drive_c" / "windows")
    yield folder
    install.stop_wine(folder)


@pytest.fixture
def loopback(sandbox):
    try:
        return namespace.Namespace(sandbox)
    except namespace.Unavailable as error:
        lack(str(error))


@pytest.mark.timeout(TIMEOUT + 10)
@pytest.mark.parametrize("name", FILES)
def test_the_native_tests_pass(loopback, prefix, name):
    report = prefix / "report.txt"
    pytest_line = f"python -m pytest -c nul --rootdir . --confcutdir {NATIVE} {NATIVE / name}"
    options = "-p no:cacheprovider --import-mode=importlib --tb=short -raP --timeout 240"
    # Python takes no Unix file for its stdio, so cmd opens the report.
    line = f"{pytest_line} {options} >{install.as_windows(report)} 2>&1 <nul"
    env = {"PYTHONPATH": install.as_windows(install.CHECKOUT / "tui"), "DISPOSABLE_MACHINE": "1"}
    done = subprocess.run(
        loopback.argv(["wine", "cmd", "/c", line]),
        cwd=install.CHECKOUT,
        env=install.wine_env(prefix) | env,
        stdin=subprocess.DEVNULL,
        timeout=TIMEOUT,
    )
    text = report.read_text(errors="replace")
    print(text)
    assert done.returncode == 0
    assert "SKIPPED" not in text
