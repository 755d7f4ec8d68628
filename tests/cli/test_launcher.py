"""Adopted entries outlast the installation that adopted them."""

import ast
import json
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

import mcptop
from mcptop.census.hosts import is_mcptop
from mcptop.cmdline.parse import read_launch
from mcptop.config.adopt import launcher
from tests.support.fixtures import server_argv

SCRIPT = "import sys\nfrom mcptop.__main__ import main\nsys.exit(main())\n"


class Installation:
    """A copy of mcptop in a virtual environment of its own, as an installer lays it out."""

    def __init__(self, sandbox, name):
        self.sandbox = sandbox
        self.folder = sandbox.path / name
        venv.create(self.folder, symlinks=True)
        self.python, self.script = self.folder / "bin/python", self.folder / "bin/mcptop"
        (self.packages,) = self.folder.glob("lib/*/site-packages")
        (self.packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
        shutil.copytree(Path(mcptop.__file__).parent, self.packages / "mcptop")
        self.script.write_text(f"#!{self.python}\n{SCRIPT}")
        self.script.chmod(0o755)

    def adopt(self):
        done = subprocess.run([self.script, "adopt", "--yes"], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout


@pytest.fixture
def file(sandbox):
    command, *args = server_argv()
    file = sandbox.home / ".claude.json"
    file.write_text(json.dumps({"mcpServers": {"fin": {"command": command, "args": args}}}))
    return file


def argv_in(file):
    entry = json.loads(file.read_text())["mcpServers"]["fin"]
    return [entry["command"], *entry["args"]]


def runs_bare(sandbox, file):
    client = sandbox.wire(argv_in(file)).open()
    is_bare = client.whoami()["pid"] == client.process.pid
    client.close()
    return is_bare


def test_a_server_runs_bare_while_any_part_of_the_installation_is_missing(sandbox, file):
    installed = Installation(sandbox, "venv")
    installed.adopt()
    for part in (
        installed.folder,
        installed.script,
        installed.python,
        installed.packages / "mcptop",
    ):
        away = part.rename(sandbox.path / "away")
        assert runs_bare(sandbox, file), part
        away.rename(part)
    assert not runs_bare(sandbox, file)


def test_an_upgrade_that_moves_the_package_keeps_the_server_supervised(sandbox, file):
    installed = Installation(sandbox, "venv")
    installed.adopt()
    (sandbox.path / "new").mkdir()
    (installed.packages / "mcptop").rename(sandbox.path / "new/mcptop")
    (installed.packages / "moved.pth").write_text(str(sandbox.path / "new"))
    assert not runs_bare(sandbox, file)


def test_adopt_from_a_new_installation_renews_the_launcher_and_no_file(sandbox, file):
    old = Installation(sandbox, "old")
    old.adopt()
    shutil.rmtree(old.folder)
    adopted = file.read_bytes()
    assert "is for another release or installation" in sandbox.run("adopt").stdout
    assert runs_bare(sandbox, file)
    assert "now launches this installation" in sandbox.run("adopt", "--yes").stdout
    assert not runs_bare(sandbox, file)
    Path(launcher.path()).unlink()
    assert sandbox.run("adopt", "--yes").returncode == 0
    assert Path(launcher.path()).exists()
    assert file.read_bytes() == adopted


def test_a_variable_that_only_the_host_has_arrives_whatever_its_name(sandbox, file):
    assert sandbox.run("adopt", "--yes").returncode == 0
    (code := sandbox.path / "code").write_text("exit 9")
    client = sandbox.wire(argv_in(file), env=sandbox.env | {"my-key": "1", "BASH_ENV": str(code)})
    assert client.open().whoami("my-key")["env"] == {"my-key": "1"}


def test_another_file_in_the_launchers_place_is_kept(sandbox, file):
    other = Path(launcher.path())
    other.parent.mkdir(parents=True)
    other.write_text("mine")
    assert "another file is in its place" in sandbox.run("adopt", "--yes").stdout
    assert other.read_text() == "mine"
    assert not runs_bare(sandbox, file)


@pytest.mark.linux
@pytest.mark.parametrize("shell", [["sh"], ["bash", "--posix"]], ids=" ".join)
@pytest.mark.parametrize("folder", [{}, {"PWD": "/not here"}], ids=str)
@pytest.mark.parametrize("is_installed", [True, False])
def test_arguments_stdin_and_variables_pass_unchanged(sandbox, shell, folder, is_installed):
    report = "import sys; print(ascii([sys.argv[-3:], input(), open('/proc/self/environ').read()]))"
    command, words = [sys.executable, "-c", report], ["", "--", "a $b 'c' *\n"]
    script = sandbox.path / "launcher"
    script.write_bytes(launcher.script(command if is_installed else ["/it's gone/mcptop"]))
    env = {"KEY": "two\nlines $x", "EMPTY": "", "OLDPWD": "/", "python": "3"} | folder
    argv = [
        shutil.which(shell[0]),
        *shell[1:],
        script,
        "run",
        "--name",
        "s",
        "--",
        *command,
        *words,
    ]
    done = subprocess.run(argv, env=env, input="hello\n", capture_output=True, text=True)
    seen_words, line, environ = ast.literal_eval(done.stdout)
    seen = dict(entry.split("=", 1) for entry in environ.split("\0")[:-1])
    assert (seen_words, line) == (words, "hello")
    assert {name: seen[name] for name in seen.keys() - {"SHLVL", "_"}} == env
    assert ("runs without it" in done.stderr) if not is_installed else not done.stderr


def test_check_and_the_census_see_through_the_launcher(sandbox, file):
    def servers():
        return json.loads(sandbox.run("check", "--json", "--config", file).stdout)["servers"]

    before = servers()
    assert sandbox.run("adopt", "--yes").returncode == 0
    assert argv_in(file)[0] == launcher.path()
    assert servers() == before
    for shell in (["/bin/sh"], ["/bin/bash", "-p"]):
        starting = (*shell, *argv_in(file))
        assert is_mcptop(starting, read_launch(starting))
