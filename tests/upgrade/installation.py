"""A release of mcptop in a virtual environment, over which the working tree can be installed."""

import shutil
import subprocess
import sys

import pytest

from tests.support.fixtures import CHECKOUT, USER_ENV
from tests.support.waiting import until

COMMITS = {"0.1.0": "e926c7c", "0.2.0": "6c33bf8"}
LATEST = "0.2.0"
"""Running processes of this release must work with the working tree's files."""


def tool(sandbox, *argv):
    env = {name: value for name, value in USER_ENV.items() if not name.startswith("GIT_")}
    return subprocess.run(argv, env=env, cwd=sandbox.path, capture_output=True, text=True)


def export(sandbox, release):
    """Returns an archive of the release's source, whose one folder is `release`."""
    archive, commit = sandbox.path / "release.tar.gz", COMMITS[release]
    command = ("git", "-C", CHECKOUT, "archive", "--prefix=release/", "-o", archive, commit)
    source = ("tui", "pyproject.toml", "README.md")
    if not shutil.which("git") or tool(sandbox, *command, *source).returncode:
        pytest.skip(f"needs git, and a clone with the release's commit {commit}")
    return archive


class Installation:
    def __init__(self, sandbox, release=LATEST):
        self._sandbox = sandbox
        self.program = sandbox.path / "venv/bin/mcptop"
        self.python = sandbox.path / "venv/bin/python"
        archive = export(sandbox, release)
        if not shutil.which("uv"):
            pytest.skip("needs uv to build and install")
        self._uv("venv", "--python", sys.executable, "venv")
        self.install(archive)

    @property
    def package(self):
        return next(self._sandbox.path.glob("venv/lib/*/site-packages/mcptop"))

    def install(self, source):
        self._uv("pip", "install", "-p", "venv", "--reinstall-package", "mcptop", source)

    def run(self, *arguments):
        """Returns the output of a command that must succeed."""
        done = subprocess.run([self.program, *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def serve(self, *arguments):
        supervisor = self._sandbox.spawn([self.program, "serve", *arguments])
        until(lambda: self._sandbox.supervisor_pid() == supervisor.pid, "the supervisor")
        return supervisor

    def wrap(self, name, argv, **options):
        """Returns a raw client on `mcptop run`."""
        return self._sandbox.wire([self.program, "run", "--name", name, "--", *argv], **options)

    def _uv(self, *arguments):
        done = tool(self._sandbox, "uv", *arguments)
        assert done.returncode == 0, done.stderr
