"""A running keeper or shim of the latest release imports some modules only when it needs them.

After an upgrade it gets those from the new files, while their siblings in memory are the old ones.
So `process/watch.py`, `process/in_use.py`, `shim/starter.py`, `shim/alone.py`, and whatever they
are the first to import, must work with the release's other modules. Nothing here may be changed to
make it pass.
"""

import os
import shutil
import signal
import sys

import psutil
import pytest

from tests.support import sharing
from tests.support.fixtures import CHECKOUT, server_argv
from tests.support.leftovers import is_live
from tests.support.waiting import until
from tests.upgrade.installation import LATEST, export, tool
from tests.upgrade.peers import BARE_PYTHON, line, listen, start_keeper, stdio, words


@pytest.fixture
def package(sandbox):
    """The release's files. Keepers and shims need no library, so nothing is installed."""
    assert tool(sandbox, "tar", "-xf", export(sandbox, LATEST)).returncode == 0
    return sandbox.path / "release/tui/mcptop"


def upgrade(package):
    shutil.rmtree(package)
    shutil.copytree(CHECKOUT / "tui/mcptop", package)


def launch(sandbox, lifeline, argv):
    """Has the keeper start `argv`, and returns the server's pid."""
    lifeline.send(line("start", "c0ffee", 2), stdio(sandbox)[1])
    lifeline.send(line("launch", "", 0, len(argv), *argv))
    verb, pid, _ = words(lifeline.read())
    assert verb == "started"
    return int(pid)


def stop(lifeline):
    """Returns the verbs with which the keeper reports its teardown."""
    lifeline.send(line("stop", 0, 2))
    verbs = []
    while "empty" not in verbs:
        verbs.append(words(lifeline.read())[0])
    return verbs


@pytest.mark.parametrize("moment", ["before its server starts", "while its server runs"])
def test_an_old_keeper_ends_its_generation_but_leaves_a_daemon_in_use(
    sandbox, backend, package, moment
):
    accept = listen(sandbox)
    keeper = sandbox.spawn(
        [*BARE_PYTHON, package / "process/keeper.py", sandbox.socket, "c0ffee+launch"]
    )
    # A keeper calls in only when it has loaded all that it needs to start a server.
    lifeline = accept()
    lifeline.read()
    if moment == "before its server starts":
        upgrade(package)
    script = f"/bin/sleep 100 & echo $! >{sandbox.path}/child; exec /bin/sleep 100"
    server = launch(
        sandbox, lifeline, sharing.sharing_argv(sandbox.path, ["/bin/sh", "-c", script])
    )
    note = sandbox.path / "child"
    child = int(until(lambda: note.exists() and note.read_text()))
    if moment == "while its server runs":
        # The bytecode shows that the keeper has read the release's watch.
        until(lambda: list(package.glob("process/__pycache__/teardown.*.pyc")))
        upgrade(package)

    with sharing.dial(sandbox.path) as link:
        assert "kept" in stop(lifeline)
        assert keeper.wait(30) == 0
        assert (is_live(server), is_live(child), sharing.echoes(link)) == (False, False, True)
    until(lambda: not sandbox.descendants(), "the new warden to end the daemon")


def test_an_old_keeper_ends_a_daemon_that_nobody_uses(sandbox, backend, package):
    keeper, lifeline = start_keeper(sandbox, package)
    launch(sandbox, lifeline, sharing.sharing_argv(sandbox.path, ["/bin/sleep", "100"]))
    daemon = until(lambda: sharing.pid_of(sandbox.path))
    until(lambda: list(package.glob("process/__pycache__/teardown.*.pyc")))
    upgrade(package)
    assert "kept" not in stop(lifeline)
    assert (keeper.wait(30), is_live(daemon)) == (0, False)


@pytest.mark.parametrize("ending", ["its peers go", "it is told to"])
def test_an_old_warden_ends_its_daemon_among_the_new_files(sandbox, backend, package, ending):
    keeper, lifeline = start_keeper(sandbox, package)
    launch(sandbox, lifeline, sharing.sharing_argv(sandbox.path, ["/bin/sleep", "100"]))
    daemon = until(lambda: sharing.pid_of(sandbox.path))
    link = sandbox.cleanup.enter_context(sharing.dial(sandbox.path))
    assert ("kept" in stop(lifeline), keeper.wait(30)) == (True, 0)
    (warden,) = (process for process in sandbox.descendants() if process.pid != daemon)
    upgrade(package)
    assert sharing.echoes(link)
    link.close() if ending == "its peers go" else warden.send_signal(signal.SIGTERM)
    until(lambda: not sandbox.descendants(), "the daemon and its warden to go")


def waiting_shim(sandbox, package):
    """Returns a client whose old shim waits for its first answer, and the supervisor's end."""
    accept = listen(sandbox)
    argv = [sys.executable, "-m", "mcptop", "run", "--name", "notes", "--", *server_argv()]
    client = sandbox.wire(argv, cwd=package.parent)
    control = accept()
    control.read()
    upgrade(package)
    return client, control


def test_an_old_shim_starts_a_new_supervisor(sandbox, package):
    client, control = waiting_shim(sandbox, package)
    os.unlink(sandbox.socket)
    control.socket.close()
    assert client.open().text("echo", text="hi") == "hi"
    assert sandbox.server("notes").traffic.calls == 1


def test_an_old_shim_that_is_refused_runs_its_server_contained(sandbox, backend, package):
    client, control = waiting_shim(sandbox, package)
    control.send(line("refused", 3, "no"))
    server = client.open().whoami()
    assert str(package / "process/keeper.py") in psutil.Process(server["ppid"]).cmdline()
    child = int(client.text("spawn"))
    client.close_stdin()
    client.process.wait(30)
    until(lambda: not is_live(server["pid"]) and not is_live(child), "the generation to end")
