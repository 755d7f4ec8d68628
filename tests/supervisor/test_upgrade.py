"""A supervisor makes way for a newly installed mcptop, once that costs nobody anything."""

import shutil
import subprocess
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

import pytest

import mcptop
from mcptop.control import messages
from mcptop.control.client import NoSupervisor
from tests.support.fixtures import server_argv
from tests.support.signals import kill
from tests.support.supervised import ended
from tests.support.waiting import until


class Installation:
    """A copy of the package, in an environment that borrows the tests' libraries."""

    def __init__(self, sandbox):
        self.sandbox = sandbox
        venv = sandbox.path / "venv"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
        self.python = venv / "bin" / "python"
        self.paths = next(venv.glob("lib/*/site-packages")) / "paths.pth"
        self.package = Path(mcptop.__file__).parent
        self.move_to("site", shutil.copytree)

    def move_to(self, name, how=shutil.move):
        folder = self.sandbox.path / name
        folder.mkdir()
        self.package = Path(how(self.package, folder / "mcptop"))
        self.paths.write_text(f"{folder}\n{sysconfig.get_path('purelib')}\n")

    def upgrade(self):
        with open(self.package / "__init__.py", "a") as file:
            file.write('__version__ = "99.0"\n')

    def wrapped(self, name):
        argv = [self.python, "-m", "mcptop", "run", "--name", name, "--", *server_argv()]
        return self.sandbox.wire(argv).open()


@pytest.fixture
def installed(sandbox):
    return Installation(sandbox)


def warning(sandbox):
    return " ".join(sandbox.status().supervisor.warnings)


def release(sandbox):
    with suppress(NoSupervisor):
        return sandbox.ask(messages.Hello()).release


@pytest.mark.parametrize("kind", ["on demand", "serve"])
def test_it_says_that_it_is_older_and_hands_over_once_no_server_holds_state(
    sandbox, installed, kind
):
    if kind == "serve":
        served = sandbox.spawn([installed.python, "-m", "mcptop", "serve"])
        until(sandbox.supervisor_pid)
    used, unused = installed.wrapped("used"), installed.wrapped("unused")
    pid = used.whoami()["pid"]
    installed.upgrade()
    until(lambda: "older than the installed" in warning(sandbox))
    assert "older than the installed" in sandbox.run("status").stdout
    assert (used.text("slow", seconds=2.5), used.whoami()["pid"]) == ("done", pid)

    used.close()
    until(lambda: release(sandbox) == "99.0", "the newer supervisor")
    if kind == "serve":
        until(lambda: sandbox.supervisor_pid() == served.pid, "serve to keep its pid")
    assert unused.whoami()["initialized"]
    assert warning(sandbox) == ""


def test_an_older_supervisor_answers_the_app_without_the_new_files(sandbox, installed):
    installed.wrapped("s").whoami()
    for path in installed.package.glob("supervisor/control/*.py"):
        path.write_text("raise ImportError")
    installed.upgrade()
    server = sandbox.ask(messages.GetTools(server="s")).tools
    assert [(tool.name, tool.calls) for tool in server.tools] == [("whoami", 1)]
    assert sandbox.ask(messages.GetInfo(server="s")).origin.cwd == str(sandbox.path)


def test_a_shim_finds_a_package_that_has_moved(sandbox, installed):
    client = installed.wrapped("s")
    old = sandbox.supervisor_pid()
    client.whoami()
    installed.move_to("elsewhere")
    client.call("crash")
    assert ended(sandbox, "s").cause == "crashed"
    until(lambda: sandbox.supervisor_pid() not in (None, old), "a successor")
    assert client.whoami()["initialized"]


def test_with_the_package_removed_both_say_so_in_plain_words(sandbox, installed):
    client = installed.wrapped("s")
    shutil.rmtree(installed.package)
    until(lambda: "moved or removed" in warning(sandbox))
    assert client.text("echo", text="still up") == "still up"
    kill(sandbox.supervisor_pid())
    assert client.process.wait(30) == 127
    assert client.stderr().startswith("mcptop: it was moved or removed.")
