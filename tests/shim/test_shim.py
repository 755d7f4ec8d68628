"""A wrapped server is never worse off than unwrapped."""

import json
import os
import pty
import resource
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from mcptop.shim import entry
from tests.support.fixtures import mcptop_argv, records, server_argv, server_entry
from tests.support.supervised import connected, ended, logged_pids, ready, survivors, wrapped
from tests.support.waiting import until

HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}}
SLOW = {"name": "slow", "arguments": {"seconds": 0.3}}
REQUESTS = "".join(
    json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params}) + "\n"
    for id, (method, params) in enumerate([("initialize", HELLO), ("tools/call", SLOW)])
)


def test_each_project_has_its_own_cwd_env_limits_and_stderr(sandbox):
    sandbox.serve()
    clients = {}
    for name, limit in (("one", 200), ("two", 300)):
        (folder := sandbox.path / name).mkdir()
        clients[name, limit] = wrapped(
            sandbox,
            cwd=folder,
            env=sandbox.env | {"PROJECT": name},
            umask=0o027,
            preexec_fn=lambda limit=limit: resource.setrlimit(resource.RLIMIT_NOFILE, (limit, 999)),
        ).open()
    for (name, limit), client in clients.items():
        client.call("crash", message=f"last words of {name}")
        context = client.whoami("PROJECT")
        assert (context["cwd"], context["env"]) == (str(sandbox.path / name), {"PROJECT": name})
        assert (context["fd_limit"], context["umask"]) == (limit, 0o027)
        assert client.stderr() == f"last words of {name}\n"
    hosts = [c.pid for instance in sandbox.server("wrapped").instances for c in instance.clients]
    assert hosts == [os.getpid()] * 2


@pytest.mark.linux
def test_the_env_arrives_exactly_and_stays_out_of_the_supervisor(sandbox):
    env = {name: sandbox.env[name] for name in ("HOME", "MCPTOP_HOME")}
    env |= {"my-key": "a b\n'$x", "EMPTY": "", "BYTES": "\udcff", "LARGE": "z" * 120_000}
    env |= {"API_TOKEN": "only-for-the-server"}
    client = wrapped(sandbox, env=env).open()
    for _ in range(2):
        pid, supervisor = client.whoami()["pid"], psutil.Process(sandbox.supervisor_pid())
        with open(f"/proc/{pid}/environ", "rb") as file:
            entries = os.fsdecode(file.read()).split("\0")[:-1]
        received = dict(entry.split("=", 1) for entry in entries)
        assert received.pop("MCPTOP_GENERATION")
        assert received == env
        assert set(supervisor.environ()) == {"HOME", "MCPTOP_HOME"}
        assert [os.readlink(f"/proc/{supervisor.pid}/fd/{fd}") for fd in range(3)] == [
            os.devnull
        ] * 3
        assert "server.py" not in " ".join(psutil.Process(pid).parent().cmdline())
        supervisor.kill()
        until(lambda supervisor=supervisor: not survivors([supervisor]))
        client.expect_loss()


@pytest.mark.linux
@pytest.mark.parametrize("own_proc", [True, False])
def test_a_sandboxed_hosts_server_stays_in_its_sandbox(sandbox, own_proc):
    unshare = ["unshare", "--net", "--uts", "--pid", "--fork", "--kill-child"]
    unshare += ["--mount-proc"] if own_proc else []
    if (
        not shutil.which("unshare")
        or subprocess.run([*unshare, "true"], capture_output=True).returncode
    ):
        pytest.skip("namespaces are not allowed here")
    sandbox.serve()
    argv = server_argv("--helper", "daemon,ignore-term")
    sandbox.write_config(defaults={"stop_timeout": 0.5})
    sandbox.run("reload")
    host = [*unshare, "sh", "-c", '"$@"; :', "sh"]
    inside = sandbox.wire([*host, *mcptop_argv("run", "--name", "s", "--", *argv)]).open()
    outside = wrapped(sandbox, name="s").open().whoami()["namespaces"]
    inside.call("crash")
    context = inside.whoami()
    assert ended(sandbox, "s").stragglers == 1
    assert all(context["namespaces"][kind] != outside[kind] for kind in ("net", "uts", "pid"))
    generation = ready(sandbox, "s", after=2)
    assert generation.pid != context["pid"]
    assert "server.py" in " ".join(psutil.Process(generation.pid).cmdline())


@pytest.mark.parametrize("how", ["pipes-close", "SIGTERM", "SIGKILL", "SIGINT"])
def test_a_generation_ends_with_its_client_even_in_a_call(sandbox, backend, how):
    log = sandbox.path / "log"
    sandbox.write_config(defaults={"stop_timeout": 0.5, "drain_timeout": "off"})
    sandbox.serve()
    client = wrapped(sandbox, "--log", log, "--on-eof", "ignore", "--helper", "setsid").open()
    client.begin_call("wait", path="/never")
    until(lambda: records(log, "received", tool="wait") and len(logged_pids(log)) == 2)
    client.close() if how == "pipes-close" else client.process.send_signal(getattr(signal, how))
    assert ended(sandbox, "wrapped").cause == "released"
    assert survivors(logged_pids(log)) == []
    client.process.wait(30)
    until(lambda: sandbox.server("wrapped").instances == ())


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_host_that_signals_the_whole_tree_as_it_leaves_causes_no_crash(sandbox, how):
    supervisor = sandbox.serve()
    client = wrapped(sandbox).open()
    server = psutil.Process(client.whoami()["pid"])
    tree = [server.parent(), server]
    # Stopped, so that it finds the server's death first and the client's leaving right after.
    supervisor.send_signal(signal.SIGSTOP)
    for process in tree:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(how)
    until(lambda: not survivors(tree))
    client.close()
    supervisor.send_signal(signal.SIGCONT)
    assert ended(sandbox, "wrapped").cause == "released"


@pytest.mark.parametrize("source", ["pipe", "file"])
def test_a_pipeline_gets_all_its_answers_and_then_nothing_is_left(sandbox, backend, source):
    (requests := sandbox.path / "requests").write_text(REQUESTS.rstrip())
    with open(requests) as stdin, open(sandbox.path / "answers", "w+") as stdout:
        given = {"input": REQUESTS} if source == "pipe" else {"stdin": stdin}
        result = sandbox.run("run", "--", *server_argv(), stdout=stdout, **given)
        stdout.seek(0)
        assert ["result" in json.loads(line) for line in stdout] == [True, True]
    assert result.returncode == 0
    until(lambda: not sandbox.descendants(), "the on-demand supervisor to exit")


def test_a_terminal_works_and_stays_blocking(sandbox):
    sandbox.serve()
    ours, theirs = pty.openpty()
    with open(ours, "r+b", buffering=0) as terminal, open(theirs, "rb") as line:
        shim = sandbox.spawn(mcptop_argv("run", "--", *server_argv()), stdin=line, stdout=line)
        terminal.write(REQUESTS.encode())
        seen = b""
        while b'"done"' not in seen:
            seen += terminal.read(4096)
        assert os.get_blocking(theirs)
        terminal.write(b"\x04")
        assert shim.wait(30) == 0


def test_many_shims_at_once_start_one_supervisor_and_no_configured_server(sandbox):
    log = sandbox.path / "log"
    sandbox.write_config([server_entry("configured", "--log", log)])
    for client in [wrapped(sandbox) for _ in range(6)]:
        client.open()
    assert sum("mcptop.supervisor" in process.cmdline() for process in sandbox.descendants()) == 1
    assert (sandbox.server("configured").state, records(log)) == ("idle", [])
    assert connected(sandbox, "configured").open().text("echo", text="a") == "a"


def test_a_variable_that_the_minimal_env_lacks_is_explained(sandbox):
    sandbox.write_config([server_entry("s", env={"KEY": "${MAIL_KEY}"})])
    wrapped(sandbox, env=sandbox.env | {"MAIL_KEY": "set"}).open()
    message = connected(sandbox, "s").initialize()["error"]["message"]
    assert "MAIL_KEY" in message and "`mcptop serve`" in message


def test_a_bad_config_does_not_take_a_wrapped_server_down(sandbox):
    sandbox.write_config().write_text("oops =\n")
    assert wrapped(sandbox).open().text("echo", text="up") == "up"
    assert "config.toml:1" in sandbox.status().supervisor.warnings[0]
    refused = sandbox.run("connect", "s", input="")
    assert (refused.returncode, "config.toml:1" in refused.stderr) == (2, True)


@pytest.mark.parametrize("ending", ["crash", "kill", "close"])
def test_without_a_supervisor_the_server_runs_under_a_keeper_alone(sandbox, backend, ending):
    log = sandbox.path / "log"
    sandbox.state.write_text("a file where the state folder should be")
    client = wrapped(sandbox, "--log", log, "--helper", "daemon").open()
    assert client.text("echo", text="up") == "up"
    assert "is not restarted" in client.stderr()
    until(lambda: len(logged_pids(log)) == 2)
    if ending == "crash":
        client.begin_call("crash", code=5)
    else:
        client.process.kill() if ending == "kill" else client.close()
    assert client.process.wait(30) == {"crash": 5, "kill": -9, "close": 0}[ending]
    until(lambda: not sandbox.descendants())


def test_a_mistyped_command_is_named_without_waiting_for_a_request(sandbox):
    sandbox.serve()
    done = sandbox.run("run", "--", "uvxx", "tool")
    assert (done.returncode, done.stderr.count('command "uvxx" not found')) == (127, 1)
    assert sandbox.run("run", "--", "true").returncode == 0


@pytest.mark.parametrize(
    ("line", "cause"),
    [("#!/no/python -u\n", 'interpreter "/no/python" is missing'), ("#!/bin/sh\r\n", "with LF")],
)
def test_a_script_that_cannot_start_is_explained_by_run_and_by_check(sandbox, line, cause):
    script = sandbox.path / "script"
    script.write_bytes(line.encode())
    script.chmod(0o755)
    sandbox.write_config([{"name": "s", "command": "./script", "cwd": str(sandbox.path)}])
    assert cause in sandbox.run("check").stdout
    assert cause in sandbox.run("run", "--", script).stderr


def test_connect_to_an_unknown_server_names_it(sandbox):
    sandbox.write_config([server_entry("email")])
    sandbox.serve()
    result = sandbox.run("connect", "emial", input="")
    assert result.returncode == 2
    assert 'Did you mean "email"' in result.stderr


@pytest.mark.parametrize(
    "words",
    ["run", "run --", "run x", "run --help", "run --name -- x", "connect", "connect a b"],
)
def test_what_the_quick_parser_does_not_know_is_left_to_the_full_one(words):
    assert entry.parse(words.split()) is None


def test_the_shim_and_the_keeper_import_only_the_standard_library_and_little_of_it():
    code = (
        "import sys; sys.path[:] = sys.argv[1:]\n"
        "import mcptop.shim.entry, mcptop.shim.starter, mcptop.process.keeper_main\n"
        "import mcptop.process.watch\n"
        "print(*sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-I", "-S", "-c", code, *sys.path], text=True)
    loaded = {name.partition(".")[0] for name in output.split()}
    assert loaded - sys.stdlib_module_names == {"__main__", "mcptop"}
    assert loaded.isdisjoint({"re", "enum", "typing", "json"})
