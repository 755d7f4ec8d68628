"""A server that a real agent starts with its shell tool is listed once that agent is killed."""

import json
import os
import shlex
import subprocess
import sys

import pytest

from tests.real.hosts import ClaudeCode, Gemini, Opencode, PromptedCodex
from tests.support.fixtures import mcptop_argv
from tests.support.waiting import until

pytestmark = [pytest.mark.real, pytest.mark.linux]

PORT = 5173
DEV_SERVER = f"""import os, socket, time
if os.fork():
    os._exit(0)
os.setsid()
listener = socket.create_server(("127.0.0.1", {PORT}))
with open("pid", "w") as file:
    file.write(str(os.getpid()))
time.sleep(170)
"""


def doctor(host, backend):
    """Runs in the host's network namespace, since lsof sees the ports of no other."""
    argv = host.namespace.argv(mcptop_argv("doctor", "--json", "--under", os.getpid()))
    env = host.sandbox.env | {"MCPTOP_BACKEND": backend}
    process = host.sandbox.spawn(argv, env=env, stdout=subprocess.PIPE)
    machine = json.loads(process.communicate(timeout=60)[0])
    assert process.returncode == 0, machine
    return machine


@pytest.mark.parametrize(
    "kind", [ClaudeCode, PromptedCodex, Gemini, Opencode], ids=lambda k: k.name
)
def test_a_killed_agents_dev_server_is_a_leftover_on_both_back_ends(sandbox, namespace, kind):
    sandbox.cleanup.callback(sandbox.end_descendants)
    host = kind(sandbox, namespace)
    host.configure({})
    (host.project / "dev.py").write_text(DEV_SERVER)
    said = host.run_in_shell(f"nohup {shlex.quote(sys.executable)} dev.py > dev.log 2>&1")
    file = host.project / "pid"
    pid = int(until(lambda: file.exists() and file.read_text(), f"the server, after {said}"))

    machine = doctor(host, "linux")
    [session] = machine["sessions"]
    assert (session["host"], machine["leftovers"]) == (host.name, [])
    assert ([pid], [PORT]) in [(part["pids"], part["ports"]) for part in session["parts"]]

    host.kill()
    for backend in ("linux", "portable"):
        [left] = [each for each in doctor(host, backend)["leftovers"] if each["pid"] == pid]
        assert (left["host"], left["ports"]) == (host.name, [PORT])
        assert left["cwd"].endswith("/project") and left["footprint"] > 0
