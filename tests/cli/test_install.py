"""mcptop works when it is installed away from the checkout."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.fixtures import CHECKOUT, USER_ENV

pytestmark = [
    pytest.mark.real,
    pytest.mark.timeout(600),
    pytest.mark.skipif(not shutil.which("uv"), reason="needs uv to build and install"),
]


def tool(sandbox, *argv):
    env = {name: value for name, value in USER_ENV.items() if not name.startswith("GIT_")}
    done = subprocess.run(argv, env=env, cwd=sandbox.path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def from_wheel(sandbox):
    tool(sandbox, "uv", "build", "--python", sys.executable, "--out-dir", "dist", CHECKOUT)
    return next(sandbox.path.glob("dist/*.whl"))


def from_git(sandbox):
    if not (shutil.which("git") and (CHECKOUT / ".git").exists()):
        pytest.skip("needs a git checkout")
    tool(sandbox, "git", "clone", "--quiet", CHECKOUT, "clone")
    return f"git+file://{sandbox.path}/clone"


def shipped_files(package):
    files = (path for path in package.rglob("*") if path.suffix in (".py", ".tcss"))
    return {path.relative_to(package) for path in files}


@pytest.mark.parametrize("source", [from_wheel, from_git])
def test_the_installed_demo_runs(sandbox, source):
    requirement = source(sandbox)
    tool(sandbox, "uv", "venv", "--python", sys.executable, "venv")
    tool(sandbox, "uv", "pip", "install", "--python", "venv/bin/python", requirement)
    tree = CHECKOUT if source is from_wheel else sandbox.path / "clone"
    installed = next(sandbox.path.glob("venv/lib/*/site-packages/mcptop"))
    assert shipped_files(installed) == shipped_files(tree / "tui/mcptop")
    done = subprocess.run(
        [sandbox.path / "venv/bin/mcptop", "demo", "healthy", "--headless"],
        env={"PATH": os.defpath, "HOME": str(sandbox.home)},
        cwd=sandbox.path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done
    assert "seen      healthy: weather is ready" in done.stdout
