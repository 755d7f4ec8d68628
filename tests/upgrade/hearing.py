"""Has a real shim, keeper, warden or supervisor say its lines, while the test plays the other side.

The recorder runs these against a release, and the tests against the working tree. Each takes the
Python of that mcptop and its package's folder, and returns what it heard. A line is a list of words
with its hex undone, and a value that differs between runs is a `<name>`.
"""

import json
import socket
import subprocess

import psutil

from mcptop.process.system.identity import identify, start_of
from tests.http.web import hello
from tests.support import sharing
from tests.support.waiting import until
from tests.upgrade.peers import (
    BARE_PYTHON,
    Peer,
    dial,
    json_line,
    line,
    listen,
    start_keeper,
    stdio,
    words,
)

CAT = line("launch", "", 0, 1, "/bin/cat", "A=b").decode().strip()


def named(value, **names):
    """Returns `value` with `<name>` in place of each text that equals that name's value."""
    if isinstance(value, dict):
        return {key: named(each, **names) for key, each in value.items()}
    if isinstance(value, list):
        return [named(each, **names) for each in value]
    return next((f"<{name}>" for name, each in names.items() if str(each) == str(value)), value)


def lines_until(peer, verb):
    heard = [words(peer.read())]
    while heard[-1][0] != verb:
        heard.append(words(peer.read()))
    return heard


def hear_shim(sandbox, python, package):
    accept, heard = listen(sandbox), {}
    env = {"A": "b", "LC_ALL": "C", "MCPTOP_HOME": str(sandbox.state)}
    commands = {
        "connect": ["connect", "notes"],
        "run": ["run", "--name", "notes", "--", "/bin/cat"],
    }
    for name, arguments in commands.items():
        shim = sandbox.wire([python, "-m", "mcptop", *arguments], cwd="/", env=env).process
        control = accept()
        first = json.loads(control.read())
        fresh = {key: first[key] for key in ("id", "opened", "release")}
        launch = "launch" if name == "run" else "env"
        control.send(line("ok", "/c.toml") + b"start c0ffee\n")
        lifeline = accept()
        keeper_hello = json.loads(lifeline.read())
        shell = psutil.Process(shim.pid)
        said = {
            "hello": first | {launch: words(first[launch].encode())},
            "fds": len(control.fds),
            "shell": shell.cmdline()[3:],
            "MCPTOP_SHIM": words(shell.environ()["MCPTOP_SHIM"].encode()),
            "MCPTOP_LAUNCH_0": words(shell.environ()["MCPTOP_LAUNCH_0"].encode()),
            "keeper": shell.children()[0].cmdline()[1:],
            "keeper's hello": keeper_hello,
        }
        lifeline.socket.close()
        said["after its keeper failed"] = control.read().decode()
        control.send(b"exit 7\n")
        said["exit code"] = shim.wait(30)
        # The line has six decimals of the time, and the variable has all of them.
        said["MCPTOP_SHIM"][5] = float(f"{float(said['MCPTOP_SHIM'][5]):f}")
        scripts = {"keeper": package / "process/keeper.py", "resume": package / "shim/resume.py"}
        heard[name] = named(said, **fresh, **scripts, interpreter=python)
    return heard


def hear_keeper(sandbox, python, package):
    """The keeper's server exits, and leaves a daemon that is in use."""
    keeper, lifeline = start_keeper(sandbox, package)
    earliest = start_of(identify(keeper.pid))
    argv = sharing.sharing_argv(sandbox.path, ["/bin/sleep", "100"])
    lifeline.send(line("start", "c0ffee", 2.0, "*spared*"), stdio(sandbox)[1])
    lifeline.send(line("launch", "/", 64, len(argv), *argv))
    started = words(lifeline.read())
    daemon = until(lambda: sharing.pid_of(sandbox.path))
    with sharing.dial(sandbox.path):
        lifeline.send(line("stop", 0, 2))
        lines = [started, *lines_until(lifeline, "empty")]
        keeper.wait(30)
        (warden,) = (process for process in sandbox.descendants() if process.pid != daemon)
        # A warden takes no process that is older than this for one of its own.
        born = int(warden.cmdline()[5])
        assert earliest <= born <= start_of(identify(daemon))
        heard = named(
            {"lines": lines, "warden": warden.cmdline()[1:]},
            server=started[1],
            keeper=keeper.pid,
            born=born,
            daemon=identify(daemon),
            warden=identify(warden.pid),
            script=package / "process/warden.py",
        )
    _, lifeline = start_keeper(sandbox, package)
    lifeline.send(line("start", "c0ffee", 2.0), stdio(sandbox)[1])
    lifeline.send(line("launch", "", 0, 1, "/no/such/program"))
    # The reason is for people, and may be worded anew.
    heard["a failed start"] = [verb for verb, *_ in lines_until(lifeline, "empty")]
    return heard


def shim_hello(name, launch):
    """Returns the first line of a shim of 0.2.0, as a dict. For `connect`, `launch` is None."""
    fields = {"op": "shim", "version": 1, "id": name.encode().hex(), "opened": 1700000000.5}
    return fields | {"name": name.encode().hex(), "cwd": "2f", "launch": launch, "release": "0.2.0"}


def call_as_keeper(sandbox, ticket):
    """Calls in from a process of its own, since a supervisor takes the caller for the keeper."""
    lifeline = Peer(sandbox, socket.socket(socket.AF_UNIX))
    fd = lifeline.socket.fileno()
    code = "import socket,sys,time; s=socket.socket(fileno=int(sys.argv[1])); "
    code += "s.connect(sys.argv[2]); print(flush=True); time.sleep(100)"
    options = {"pass_fds": [fd], "stdout": subprocess.PIPE, "start_new_session": True}
    keeper = sandbox.spawn([*BARE_PYTHON, "-c", code, fd, sandbox.socket], **options)
    keeper.stdout.readline()
    lifeline.send(json_line({"op": "keeper", "version": 1, "ticket": ticket}))
    return keeper, lifeline


def hear_supervisor(sandbox, python, package):
    """The supervisor starts a private and a pooled server, and each is killed by force."""
    defaults = {"stop_timeout": 6, "spare": ["*daemon*"]}
    sandbox.write_config(defaults=defaults, policy={"pooled": {"pool": "project"}})
    sandbox.spawn([python, "-m", "mcptop", "serve"])
    until(sandbox.supervisor_pid)
    heard = {}
    for name in ("private", "pooled"):
        (client, fds), control = stdio(sandbox), dial(sandbox)
        control.send(json_line(shim_hello(name, CAT)), fds)
        to_shim = [words(control.read())]
        client.send(json_line(hello()))
        verb, ticket = control.read().decode().split()
        marker, *options = ticket.split("+")
        to_shim.append([verb, marker, *options])

        keeper, lifeline = call_as_keeper(sandbox, marker)
        to_keeper = lines_until(lifeline, "launch" if "launch" in options else "start")
        server = sandbox.spawn(["/bin/sleep", 100])
        lifeline.send(line("started", server.pid, keeper.pid))
        until(lambda: sandbox.server(name).generations[0].pid == server.pid)  # noqa: B023
        killing = sandbox.spawn([python, "-m", "mcptop", "kill", "--force", name])
        # When a supervisor names the processes that it has seen is a matter of timing.
        to_keeper += [each for each in lines_until(lifeline, "stop") if each[0] != "watch"]
        server.kill()
        lifeline.send(line("exited", -9) + line("empty", 0))
        lifeline.socket.close()
        keeper.kill()
        client.socket.close()
        control.socket.close()
        assert killing.wait(30) == 0
        said = {"to the shim": to_shim, "to the keeper": to_keeper, "fds": len(lifeline.fds)}
        heard[name] = named(said, marker=marker)
    return heard


SPEAKERS = {"shim": hear_shim, "keeper": hear_keeper, "supervisor": hear_supervisor}
