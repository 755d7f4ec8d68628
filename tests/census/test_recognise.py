"""Which trees are servers, whose they are, and which are leaked."""

import os
import shlex
import sys

import pytest

from tests.census.stage import child, copies, findings, only_copy
from tests.support.signals import kill
from tests.support.waiting import until

# Without a subreaper an orphan leaves the test's tree.
pytestmark = pytest.mark.linux

BIN = "_npx/1f2e/node_modules/.bin"


def npx_chain(stage, host, **part):
    """`npm exec`, `sh -c` and the package's own program, linked as npm links it."""
    real = stage.program("_npx/1f2e/node_modules/@acme/weather/dist/index.js")[3]
    link = stage.sandbox.home / "bin" / BIN / "mcp-server-weather"
    if not link.exists():
        link.parent.mkdir()
        link.symlink_to(real)
    node = stage.program(f"{BIN}/mcp-server-weather")
    shell = ["/bin/sh", "-c", f"{shlex.join(node)}; exit"]
    npm = stage.program("npm", "exec", "@acme/weather@1.2")
    return host.start(npm, actors=2, children=[child(shell, **part)])


def test_older_copies_under_a_live_host_are_one_suspicion(stage):
    host = stage.host()
    pids = [host.start(stage.program("fin.py")) for _ in range(3)]
    mail = host.start(stage.program("mail.py"))

    machine = stage.scan()

    assert copies(machine) == {
        ("codex", "fin"): list(zip(pids, ["superseded", "superseded", "live"], strict=True)),
        ("codex", "mail"): [(mail, "live")],
    }
    assert findings(machine) == [("superseded", set(pids[:2]))]
    assert "may be leaked" in machine.findings[0].summary
    assert machine.hosts[0].pid == host.pid


def test_a_rotated_token_does_not_hide_a_copy(plain_stage):
    stage = plain_stage
    host = stage.host()
    old, _ = (host.start(stage.program("fin.py", "--token", t)) for t in ("a1B2c3D4", "e5F6g7H8"))
    assert findings(stage.scan()) == [("superseded", {old})]


def test_copies_with_other_work_to_do_do_not_supersede_each_other(plain_stage):
    stage = plain_stage
    host, other_host = stage.host(), stage.host()
    host.start(stage.program("files-mcp", "/a"))
    host.start(stage.program("files-mcp", "/b"))
    host.start(stage.program("files-mcp", "/b"), cwd=stage.sandbox.home)
    other_host.start(stage.program("files-mcp", "/a"))
    host.start(stage.program("one/search.py"))
    host.start(stage.program("two/search.py"))

    machine = stage.scan()

    assert sum(len(s.generations) for host in machine.hosts for s in host.servers) == 6
    assert findings(machine) == []


def test_two_configured_servers_with_one_command_line_both_stay_live(plain_stage):
    stage = plain_stage
    argv = stage.program("github-mcp")
    stage.configure(work=argv, private=argv)
    host = stage.host()
    oldest = host.start(argv)
    host.start(argv)
    assert findings(stage.scan()) == []
    host.start(argv)
    assert findings(stage.scan()) == [("superseded", {oldest})]


def test_a_server_is_an_orphan_once_its_host_has_gone(stage):
    host = stage.host("client.py")
    helper = child(stage.program("browser"), detached=True)
    pid = host.start(stage.program("fin-mcp"), actors=2, children=[helper])
    assert copies(stage.scan()) == {("client", "fin-mcp"): [(pid, "live")]}

    host.kill()
    machine = stage.scan()

    assert copies(machine) == {("no host", "fin-mcp"): [(pid, "orphan")]}
    assert only_copy(machine).processes[0].ppid == os.getpid()
    assert findings(machine) == [("orphan", {pid, *stage.ready("browser")})]


def test_a_server_whose_host_has_closed_every_end_is_an_orphan_under_it(stage):
    host = stage.host()
    pid = host.start(stage.program("fin-mcp"))
    host.order("close", pid, [0])
    assert copies(stage.scan()) == {("codex", "fin-mcp"): [(pid, "live")]}
    host.order("close", pid, [1])
    assert copies(stage.scan()) == {("codex", "fin-mcp"): [(pid, "orphan")]}


def test_copies_that_outlive_eof_are_seen_under_an_unknown_host_too(stage):
    host = stage.host("client.py")
    pids = [host.start(stage.program("fin-mcp")) for _ in range(3)]
    for pid in pids:
        host.order("close", pid, [0])
    assert findings(stage.scan()) == [("superseded", set(pids[:2]))]


def test_a_copy_that_got_eof_does_not_supersede_one_in_use(stage):
    host = stage.host()
    _, newer = (host.start(stage.program("fin-mcp")) for _ in range(2))
    host.order("close", newer, [0])
    assert findings(stage.scan()) == [("superseded", {newer})]


def test_finding_no_holder_of_its_ends_does_not_make_an_orphan(stage):
    host = stage.host("client.py")
    pids = [host.start(stage.program("fin-mcp")) for _ in range(2)]
    for pid in pids:
        host.order("send_away", pid)

    machine = stage.scan()

    assert copies(machine) == {("no host", "fin-mcp"): [(pid, "live") for pid in pids]}
    assert findings(machine) == []


def test_asking_the_kernel_takes_nothing_from_a_pipe(plain_stage):
    host = plain_stage.host()
    pid = host.start(plain_stage.program("fin-mcp"))
    host.order("write", pid, "unread")
    host.kill()

    assert findings(plain_stage.scan()) == [("orphan", {pid})]
    with open(f"/proc/{pid}/fd/0") as stdin:
        assert stdin.read() == "unread"


def test_an_unnamed_orphan_is_known_only_by_the_users_config(stage):
    host = stage.host()
    argv = stage.program("fin.py", "--live")
    pid = host.start(argv)
    host.kill()
    assert copies(stage.scan()) == {}

    stage.configure(finance=argv)
    machine = stage.scan()

    assert copies(machine) == {("no host", "finance"): [(pid, "orphan")]}
    assert "it matches an entry in ~/.codex/config.toml" in only_copy(machine).evidence


def test_a_relative_path_in_a_config_does_not_match_another_projects_file(plain_stage):
    stage = plain_stage
    argv = [*stage.program("other/server.py")[:3], "server.py"]
    stage.configure(finance=argv)
    host = stage.host()
    host.start(argv, cwd=stage.sandbox.home / "bin/other")
    host.kill()
    assert copies(stage.scan()) == {}


def test_a_chain_of_launchers_is_one_copy_named_after_the_server(stage):
    host = stage.host()
    npm = npx_chain(stage, host)
    python = child(stage.program("archive-v0/Xy/bin/mcp-server-time"))
    uvx = stage.program("uv", "tool", "uvx", "mcp-server-time==1.0")
    uv = host.start(uvx, actors=2, children=[python])
    script = stage.sandbox.path / "launch.sh"
    script.write_text(f"exec {shlex.join(stage.program('fin.py'))}\n")
    fin = host.start(["/bin/sh", str(script)])

    machine = stage.scan()

    assert copies(machine) == {
        ("codex", "weather"): [(npm, "live")],
        ("codex", "mcp-server-time"): [(uv, "live")],
        ("codex", "fin"): [(fin, "live")],
    }
    trees = {s.name: s.generations[0].processes for s in machine.hosts[0].servers}
    assert [len(trees[name]) for name in ("weather", "mcp-server-time", "fin")] == [3, 2, 1]
    assert [p.ppid for p in trees["weather"]] == [host.pid, *(p.pid for p in trees["weather"][:2])]


def test_a_server_that_lost_its_launcher_still_counts_for_the_host_that_holds_its_pipes(stage):
    stage.configure(forecast=["npx", "-y", "@acme/weather@latest"])
    host = stage.host()
    npm = npx_chain(stage, host)
    shell, node = (process.pid for process in only_copy(stage.scan()).processes[1:])
    host.end_child(npm)
    kill(shell)
    os.waitpid(shell, 0)
    newer = npx_chain(stage, host)

    machine = stage.scan()

    assert copies(machine) == {("codex", "forecast"): [(node, "superseded"), (newer, "live")]}
    assert machine.hosts[0].servers[0].generations[0].processes[0].ppid == os.getpid()


def test_a_helper_that_lost_its_wrapper_stays_with_the_server(stage):
    host = stage.host()
    both = [child(stage.program("fin-mcp")), child(stage.program("indexer"))]
    host.end_child(host.start(stage.program("npx", "fin-mcp"), actors=3, children=both))
    host.kill()
    assert findings(stage.scan()) == [
        ("orphan", {*stage.ready("fin-mcp"), *stage.ready("indexer")})
    ]


def test_a_server_that_has_moved_its_stdio_to_other_fds_is_recognised(stage):
    host = stage.host()
    older, newer = (host.start(stage.program("fin.py"), move_stdio=True) for _ in range(2))
    assert copies(stage.scan()) == {("codex", "fin"): [(older, "superseded"), (newer, "live")]}


def test_a_server_on_the_python_sdk_is_recognised(stage):
    file = stage.sandbox.home / "real_mcp.py"
    file.write_text(
        "import signal\nfrom mcp.server import MCPServer\nsignal.alarm(170)\nMCPServer('x').run()\n"
    )
    host = stage.host("client.py")
    pid = host.start([sys.executable, str(file)], actors=0)
    until(lambda: os.readlink(f"/proc/{pid}/fd/1") == os.readlink(f"/proc/{pid}/fd/2"), "serving")
    assert copies(stage.scan()) == {("client", "real_mcp"): [(pid, "live")]}


def test_an_editor_shows_only_the_children_that_something_marks_as_servers(plain_stage):
    stage = plain_stage
    host = stage.host("code")
    for _ in range(2):
        host.start(stage.program("extensions/spell/worker.js"))
    pid = host.start(stage.program("fin-mcp"))
    assert copies(stage.scan()) == {("vscode", "fin-mcp"): [(pid, "live")]}


def test_what_mcptop_runs_is_not_reported_again_but_its_host_is(stage):
    host = stage.host()
    keeper = stage.program("mcptop/process/keeper.py")
    waiter = f"{shlex.join(stage.program('fin-mcp'))}; exit"
    for _ in range(2):
        host.start(keeper, actors=2, children=[child(stage.program("fin-mcp"))])
        host.start(["/bin/sh", "-c", waiter, "mcptop-shim"])
    host.order("limit_fds", 256)
    host.order("leak_pipes", 100)

    machine = stage.scan()

    assert copies(machine) == {}
    assert findings(machine) == [("fd-pressure", {host.pid})]


def test_a_server_that_escaped_its_keeper_is_still_the_supervisors(plain_stage):
    supervisor = plain_stage.host("mcptop")
    for _ in range(2):
        supervisor.start(plain_stage.program("fin-mcp"))
    assert plain_stage.scan().hosts == ()


def test_a_host_below_a_server_is_never_part_of_it(plain_stage):
    stage = plain_stage
    host = stage.host("client.py")
    agent = child(stage.program("agents/claude"), detached=True)
    pid = host.start(stage.program("agent-mcp"), actors=2, children=[agent])
    host.kill()
    assert findings(stage.scan()) == [("orphan", {pid})]


def test_memory_to_reclaim_counts_shared_pages_once(stage):
    host, ballast = stage.host(), 40 * 2**20
    host.start(stage.program("fin-mcp"), ballast=ballast, forks=3)
    host.kill()

    machine = stage.scan()

    assert sum(process.memory for process in only_copy(machine).processes) > 4 * ballast
    assert 0 < machine.reclaimable < 1.5 * ballast
    assert machine.reclaimable == machine.findings[0].reclaimable
