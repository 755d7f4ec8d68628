"""Installs a release, and has it make the samples in `samples/RELEASE/`.

    python -m tests.upgrade.record RELEASE

It needs Linux. Run it once for each new release, after adding what that release newly stores.
Never record a release again to make a test pass. Of 0.1.0 it makes only the config and the adopted
files: its `state.sql` and `state-facts.json` were saved at that release.
"""

import fcntl
import hashlib
import json
import os
import select
import signal
import socket
import sys

import psutil

from mcptop.process.system.identity import identify
from tests.http.web import Web, hello, message
from tests.support import sharing
from tests.support.sandbox import Sandbox
from tests.support.supervised import ended, ready
from tests.support.waiting import until
from tests.upgrade import scene
from tests.upgrade.hearing import SPEAKERS
from tests.upgrade.installation import Installation
from tests.upgrade.old_history import move_history, shifted
from tests.upgrade.peers import words
from tests.upgrade.pinned import CLIENT_FILES, Samples

FIRST_POLICY = {
    "enabled": True,
    "share": False,
    "spare": ["*daemon*"],
    "max_crashes": 3,
    "crash_window": "10m",
    "stable_after": 30,
    "cooldown": "off",
    "start_timeout": "1m 30s",
    "stop_timeout": "2500ms",
    "drain_timeout": 0.5,
    "hang_timeout": "45s",
    "unused_timeout": "2m",
    "superseded_timeout": "1h",
    "idle_timeout": "8h",
    "max_instances": 4,
    "max_processes": 64,
    "max_memory": "2GB",
    "max_fds": 500,
    "max_message": "16MiB",
}
FIRST_SETTINGS = {"max_starting": 2, "http": "off", "on_alert": ["true", "--quiet"]}
LATER_POLICY = {
    "watch": ["src/**/*.py"],
    "slow_call": "5m",
    "lazy": True,
    "catalog_age": "2d",
    "pool": "project",
}
LATER_SETTINGS = {
    "memory_budget": "4GB",
    "history": "7d",
    "notify": False,
    "scan": "5m",
    "reap_orphans": "off",
}
PIPE_SIZE = 4096


def record_config(sandbox, mcptop, samples, *, is_first):
    """Saves a config with every key of the release, and what the release's `check` read in it."""
    policy = FIRST_POLICY | ({} if is_first else LATER_POLICY)
    settings = FIRST_SETTINGS | ({} if is_first else LATER_SETTINGS)
    variables = sandbox.home / "mail.env"
    variables.write_text("REGION=north\n")
    mail = {"name": "mail", "command": "sample-server --name 'my mail'", "args": ["--lifetime", 60]}
    mail |= {"env": {"LEVEL": "${LEVEL:-3}"}, "env_file": "~/mail.env", "cwd": "/"}
    notes = {"name": "notes", "command": ["sample-server", "--crlf"], "enabled": False}
    servers = [mail | policy, notes, {"name": "remote", "url": "https://example.com/mcp"}]
    sandbox.write_config(servers, defaults=policy, policy={"browser": policy}, supervisor=settings)
    samples.write_files("config.json", [sandbox.config, variables])
    samples.write_json("config-check.json", json.loads(mcptop.run("check", "--json")))


def record_adoption(sandbox, mcptop, samples):
    paths = [sandbox.path / name for name in CLIENT_FILES]
    for path, name in zip(paths, CLIENT_FILES, strict=True):
        path.parent.mkdir()
        path.write_text(scene.ORIGINALS[name])
    mcptop.run("adopt", "--yes", *paths)
    made = [*sandbox.state.glob("backups/*/*"), *sandbox.home.glob(".local/share/mcptop/bin/*")]
    samples.write_files("adopted.json", [*paths, *made])


def use_servers(sandbox, mcptop):
    """Gives the history a crash, a pin, a blamed tool, and a server that a host runs itself."""
    ended(sandbox, "crasher", 2)
    ready(sandbox, "pinned")
    mcptop.run("pin", "pinned")
    own = sandbox.path / "fin-mcp"
    own.write_text("#!/bin/sh\nwhile read -r line; do :; done\n")
    own.chmod(0o755)
    sandbox.wire([own], cwd="/")
    leaky = mcptop.wrap("leaky", ["sample-server"], cwd="/").open()
    leaky.request("tools/list")
    leaky.call("fail")
    # The type of the leaked fds is known only against a measurement from before the leak.
    until(lambda: any(each.fds.by_type for each in ready(sandbox, "leaky").processes))

    def is_blamed():
        for _ in range(3):
            leaky.text("leak")
        (server,) = json.loads(mcptop.run("tools", "leaky", "--json"))["servers"]
        return any(tool["fd_type"] for tool in server["tools"])

    until(is_blamed)
    until(lambda: '"fin' in mcptop.run("history", "--json"), "the guard to see a host's server")
    leaky.call("crash")
    ended(sandbox, "leaky")


def leave_daemon(sandbox, mcptop, samples):
    argv = sharing.sharing_argv(sandbox.path, [str(sandbox.path / "sample-server")])
    client = mcptop.wrap("sharer", argv, cwd="/").open()
    sandbox.cleanup.enter_context(sharing.dial(sandbox.path))
    client.close_stdin()
    until(lambda: sandbox.server("sharer").in_use)
    (warden,) = running(sandbox, "warden.py")
    samples.values["daemon"] = identify(sharing.pid_of(sandbox.path))
    samples.values["warden"] = identify(warden.pid)
    return warden.cmdline()[4:]


def running(sandbox, script):
    return [p for p in sandbox.descendants() if any(w.endswith(script) for w in p.cmdline()[:4])]


def connect(mcptop, samples, name):
    """Returns a client with something to replay, and the fields of its shim's MCPTOP_SHIM."""
    client = mcptop.wrap(name, ["sample-server"], cwd="/").open(capabilities={"roots": {}})
    client.request("logging/setLevel", {"level": "debug"})
    client.request("resources/subscribe", {"uri": "test://note"})
    client.text("spawn")
    samples.values[f"{name} shim"] = identify(client.process.pid)
    return client, words(psutil.Process(client.process.pid).environ()["MCPTOP_SHIM"].encode())


def checkpoint_of(sandbox, variable):
    _, _name, _socket, _config, id, _opened = variable
    return sandbox.state / "connections" / hashlib.sha256(id.encode()).hexdigest()[:16]


def record_state(sandbox, mcptop, samples):
    """Saves the state folder as a SIGKILL would leave it, and returns the running supervisor."""
    sandbox.write_config(scene.SERVERS, **scene.POLICY, supervisor={"scan": "1s"})
    web = Web(sandbox)
    supervisor = mcptop.serve("--http", web.port)
    until(lambda: sandbox.status().supervisor.http)
    samples.values["boot"] = identify(os.getpid()).rpartition(":")[2]
    samples.values["token"] = web.token
    use_servers(sandbox, mcptop)
    known = {
        "opening": scene.open_listed(sandbox, [mcptop.program]),
        "http session": web.post("fine", hello()).header("mcp-session-id"),
        "warden": leave_daemon(sandbox, mcptop, samples),
    }
    modern = mcptop.wrap("modern", ["sample-server"], cwd="/").open("modern")
    modern.begin("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
    modern.incoming("notifications/subscriptions/acknowledged")
    client, known["MCPTOP_SHIM"] = connect(mcptop, samples, "killed")
    slow = {"name": "slow", "arguments": {"seconds": 100}}
    first, second, *batch = (message("tools/call", slow, id) for id in scene.OPEN_IDS)
    for each in (first, second, batch):
        client.send(each)
    client.request("ping")

    def is_saved():
        samples.write_database("state")
        return any(
            row["server"] == "killed" and row["seen"] for row in samples.rows("ledger").values()
        )

    until(is_saved)
    checkpoint = checkpoint_of(sandbox, known["MCPTOP_SHIM"])
    others = [sandbox.state / "token", sandbox.state / "owner"]
    samples.write_files("state-files.json", [checkpoint, *others])
    # The other entries name this machine's variables.
    listed = [path for path in sandbox.state.glob("catalog/*") if "find" in path.read_text()]
    samples.write_files("catalog.json", listed)
    samples.write_json("state-facts.json", known)
    for each in (modern, client):
        each.close()
        each.process.wait(60)
    return supervisor


def record_handover(sandbox, mcptop, samples, supervisor):
    """Ends the supervisor with a request half read and an answer half written."""
    client, variable = connect(mcptop, samples, "handed")
    client.request("resources/subscribe", {"uri": scene.SECRET_URI})
    fcntl.fcntl(client.read_fd, fcntl.F_SETPIPE_SZ, PIPE_SIZE)
    client.begin("tools/call", {"name": "big", "arguments": {"size": scene.BIG}}, "big")
    select.select([client.read_fd], [], [], 30)
    client.send(scene.CUT_REQUEST[0])
    # With every shim stopped, no successor comes.
    shims = running(sandbox, "mcptop-shim")
    for shim in shims:
        shim.send_signal(signal.SIGSTOP)
    supervisor.terminate()
    supervisor.wait(60)
    checkpoint = checkpoint_of(sandbox, variable)
    address = sandbox.state / f"{checkpoint.name[:8]}.rest"
    (courier,) = (each for each in running(sandbox, "courier.py") if str(address) in each.cmdline())
    handover = {"MCPTOP_SHIM": variable, "courier": courier.cmdline()[4:]}
    with socket.socket(socket.AF_UNIX) as link, link.makefile("rb") as parcel:
        link.connect(str(address))
        handover["parcel"] = parcel.read().hex()
    handover["already written"] = os.read(client.read_fd, PIPE_SIZE).decode()
    samples.write_json("handover.json", handover)
    samples.write_files("handover-files.json", [checkpoint])
    for shim in shims:
        shim.kill()


def record_history(sandbox, mcptop, samples):
    """Saves the file of a supervisor that has ended, and what the release reads in it."""
    samples.write_database("history")
    shift = move_history(sandbox.state / "history.db")
    read = {name: json.loads(mcptop.run(name, "--json")) for name in ("history", "tools")}
    del read["history"]["since"]
    samples.write_json("history-read.json", shifted(read, -shift))


def main(release):
    with Sandbox() as sandbox:
        mcptop, samples = Installation(sandbox, release), Samples(sandbox, release)
        os.environ["PATH"] = scene.install_server(sandbox)
        record_config(sandbox, mcptop, samples, is_first=release == "0.1.0")
        record_adoption(sandbox, mcptop, samples)
        if release == "0.1.0":
            return
        supervisor = record_state(sandbox, mcptop, samples)
        record_handover(sandbox, mcptop, samples, supervisor)
        record_history(sandbox, mcptop, samples)
        for name, hear in SPEAKERS.items():
            with Sandbox() as room:
                heard = hear(room, mcptop.python, mcptop.package)
                Samples(room, release).write_json(f"lines-{name}.json", heard)


if __name__ == "__main__":
    main(*sys.argv[1:])
