"""A real server's `nohup` job outlives its host, and real helpers do not."""

import os
import shlex
import shutil
import signal
from contextlib import suppress

import psutil
import pytest

from tests.real import tools
from tests.support.fixtures import mcptop_argv
from tests.support.signals import kill
from tests.support.supervised import ended, ready, survivors
from tests.support.waiting import until
from tests.support.wire import text_of

pytestmark = [pytest.mark.real, pytest.mark.linux]


def connect(sandbox, namespace, backend, *argv):
    """The supervisor shares the server's network namespace, as it does on a user's machine."""
    env = tools.bare_env(sandbox, MCPTOP_BACKEND=backend, SHELL="/bin/bash")
    run = namespace.argv(mcptop_argv("run", "--name", "s", "--", *argv))
    sandbox.spawn(namespace.argv(mcptop_argv("serve")), env=env)
    until(sandbox.supervisor_pid, "the supervisor to answer")
    return sandbox.wire(run, env=env).open()


def tree(sandbox):
    """The keeper's descendants are not enough: without a subreaper, orphans have left it."""
    keeper = psutil.Process(ready(sandbox, "s").pid).parent()
    return [p for p in sandbox.descendants() if _is_marked(p)] + keeper.children(True)


def _is_marked(process):
    try:
        return process.environ().get("MCPTOP_GENERATION") not in (None, "supervisor", "warden")
    except psutil.Error:
        return False


def freeze(processes):
    """A stopped process cannot exit by itself at EOF, so only mcptop can have ended it."""
    for process in processes:
        with suppress(ProcessLookupError):
            kill(process.pid, signal.SIGSTOP)


def named(processes, word):
    found = []
    for process in processes:
        with suppress(psutil.Error):
            if word in " ".join(process.cmdline()):
                found.append(process)
    return found


def test_desktop_commanders_nohup_jobs_finish_and_its_language_server_ends(
    sandbox, namespace, backend
):
    client = connect(sandbox, namespace, backend, *tools.server("desktop-commander"))
    gate = sandbox.path / "gate"
    waits = {
        "sh": ["timeout", "100", "sh", "-c", 'until [ -e "$0" ]; do sleep 0.1; done; : >"$1"'],
        "node": [
            "node",
            "-e",
            "const [, gate, done] = process.argv; setTimeout(process.exit, 100000); setInterval("
            "() => fs.existsSync(gate) && process.exit(fs.writeFileSync(done, '')), 100)",
        ],
    }
    for name, argv in waits.items():
        job = shlex.join([*argv, str(gate), str(sandbox.path / name)])
        client.text("start_process", command=f"nohup {job} >/dev/null 2>&1 &", timeout_ms=500)
    server = tools.node_modules("language-server") / ".bin" / "typescript-language-server"
    client.text("start_process", command=f"setsid -w {server} --stdio", timeout_ms=500)
    until(lambda: len(named(tree(sandbox), str(gate))) >= 3, "both jobs")
    language_server = until(lambda: named(tree(sandbox), f"node {server}"), "the language server")
    grandchild = named(tree(sandbox), ".bin/desktop-commander")
    assert grandchild[-1].environ()["npm_command"] == "exec"
    freeze([*language_server, *grandchild])

    client.close()
    ended(sandbox, "s")
    assert survivors([*language_server, *grandchild]) == []
    assert [job.tool for job in sandbox.server("s").left_running] == ["start_process"] * 2
    gate.touch()
    until(lambda: all((sandbox.path / name).exists() for name in waits), "both jobs to finish")
    until(lambda: not sandbox.server("s").left_running, "them to be listed no more")


@pytest.mark.parametrize("ending", ["quit", "crash"])
def test_playwrights_browser_ends_with_its_server(sandbox, namespace, backend, ending):
    if not (chromium := shutil.which("chromium")):
        tools.lack("Playwright's test needs Debian's chromium")
    flags = ("--headless", "--isolated", "--no-sandbox", "--executable-path", chromium)
    client = connect(sandbox, namespace, backend, *tools.server("playwright", *flags))
    call = client.begin_call("browser_navigate", url="about:blank")
    assert "about:blank" in text_of(client.response(call, timeout=120))
    processes = tree(sandbox)
    *_, server = named(processes, ".bin/playwright-mcp")
    browser = named(processes, "/chromium/chrom")
    assert any(os.getsid(process.pid) == process.pid for process in server.children())
    freeze(browser)

    if ending == "crash":
        kill(server.pid)
    else:
        client.close()
    ended(sandbox, "s")
    assert (sandbox.server("s").left_running, survivors(processes)) == ((), [])
