"""Leaks that are harder to see than a server on two dead pipes, and what they add up to."""

import json
import os
import pty
import subprocess
import sys

import psutil
import pytest

from mcptop.census import timelines
from mcptop.census.census import Census
from tests.census.stage import alive, child, copies, doubts, findings
from tests.support.signals import kill
from tests.support.waiting import until

pytestmark = pytest.mark.linux


@pytest.fixture
def stage(plain_stage, any_backend):
    return plain_stage


def test_orphans_on_thin_evidence_are_doubtful(stage):
    host = stage.host()
    flagged = host.start(stage.program("grapher", "serve", "--mcp"))
    listening = host.start(stage.program("mcp-remote"), listen=True)
    fed = host.start(stage.program("fin-mcp"))
    heir = host.order("bequeath", fed, ["sleep", "170"])
    host.kill()

    machine = stage.scan()

    assert doubts(machine) == {
        flagged: "only a word in its command line says that it is a server",
        listening: "it listens on a TCP port, so it may be serving over HTTP",
        fed: f"process {heir} holds its stdin, and may have only inherited it",
    }
    assert {(f.kind.value, f.doubtful) for f in machine.findings} == {("orphan", True)}
    assert all(doubts(machine)[f.pids[0]] in f.summary for f in machine.findings)


def test_a_pile_up_inside_another_server_is_found_and_counted_once(stage):
    piled = [child(stage.program("vector-mcp"), piped=True)] * 3
    single = child(stage.program("single-mcp"), piped=True)
    worker = child(stage.program("worker.py"), detached=True, children=[*piled, single])
    stage.host().start(stage.program("memory-mcp"), actors=6, children=[worker])

    machine = stage.scan()

    assert findings(machine) == [("superseded", set(sorted(stage.ready("vector-mcp"))[:2]))]
    assert machine.findings[0].doubtful
    assert set(copies(machine)) == {("codex", "memory-mcp"), ("worker", "vector-mcp")}
    assert (machine.totals.generations, machine.totals.processes) == (4, 6)


def test_a_copy_from_before_its_entry_was_edited_is_doubtfully_superseded(stage):
    host = stage.host()
    lines = [
        ("files-mcp", "/old"),
        ("files-mcp", "/new"),
        ("db-mcp", "--limit", "1"),
        ("db-mcp", "--limit", "2"),
        ("mail-mcp", "--account=a"),
        ("mail-mcp", "--account=b"),
        ("mcp-remote", "http://127.0.0.1/a"),
        ("mcp-remote", "http://127.0.0.1/b"),
    ]
    argvs = [stage.program(*line) for line in lines]
    stage.configure(files=argvs[1], a=argvs[4], b=argvs[5], remote=argvs[7])
    pids = [host.start(argv) for argv in argvs]

    found = doubts(stage.scan())

    assert set(found) == {pids[0], pids[2]}
    assert all("its entry was edited" in doubt for doubt in found.values())


def test_a_watch_finds_the_helpers_that_outlive_their_server(stage):
    host, census = stage.host(), Census(os.getpid())
    helper = child(stage.program("indexer"), detached=True)
    server = host.start(stage.program("fin-mcp"), actors=2, children=[helper])
    assert census.scan().findings == ()
    host.end_child(server)

    machine = census.scan()

    assert findings(machine) == [("orphan", set(stage.ready("indexer")))]
    assert (machine.findings[0].server, machine.findings[0].doubtful) == ("fin-mcp", True)


def test_one_look_finds_a_servers_browser_and_abandoned_inline_code(stage):
    def leave(argv, part):
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        return stage.spawn(argv, part, start_new_session=True, **quiet).pid

    inline = [sys.executable, "-I", "-S", "-c", f"exec(open({stage.program('x')[3]!r}).read())"]
    browser = leave(stage.program("chrome", "--user-data-dir=/c/mcp-chrome-1f"), {"forks": 1})
    abandoned = leave(inline, {"forks": 1})
    leave(stage.program("chrome", "--user-data-dir=/c/work"), {"forks": 1})
    leave(stage.program("daemon.py"), {"forks": 1})
    leave(inline, {})

    machine = stage.scan()

    assert set(doubts(machine)) == {browser, abandoned}
    assert [(f.doubtful, len(f.pids)) for f in machine.findings] == [(True, 2)] * 2


def test_defunct_servers_are_found_under_any_parent(stage, monkeypatch):
    monkeypatch.setattr(timelines, "LASTING", 0)
    piled, few = stage.host("unheard-of"), stage.host("other")
    pids = [host.start(stage.program("fin-mcp")) for host in (piled, piled, piled, few)]
    pids += [few.order("spawn", ["true"], "pipes", {}, None) for _ in range(3)]
    for pid in pids:
        kill(pid)
    until(lambda: not alive(pids), "the zombies")

    machine = stage.scan()

    assert findings(machine) == [("zombies", set(pids[:3]))]
    assert (machine.findings[0].host, machine.findings[0].doubtful) == (piled.pid, True)


def test_copilots_pile_up_and_a_versioned_interpreters_orphan_are_found(stage):
    argv = stage.program("kb/server.py")
    file = stage.sandbox.home / ".copilot" / "mcp-config.json"
    file.parent.mkdir()
    file.write_text(json.dumps({"mcpServers": {"notes": {"command": argv[0], "args": argv[1:]}}}))
    php = stage.sandbox.home / "php84"
    php.symlink_to(os.path.realpath(sys.executable))
    copilot, dead = stage.host("copilot"), stage.host()
    older, newer = copilot.start(argv), copilot.start(argv)
    orphan = dead.start([str(php), stage.program("tool-mcp.phar")[3]])
    dead.kill()

    machine = stage.scan()

    assert findings(machine) == [("orphan", {orphan}), ("superseded", {older})]
    assert copies(machine)["copilot", "notes"][1] == (newer, "live")


def test_totals_are_of_footprints_and_a_host_tells_where_it_runs(stage):
    terminal, tty = pty.openpty()
    for fd in (terminal, tty):
        stage.sandbox.cleanup.callback(os.close, fd)
    ballast, folder = 30 * 2**20, stage.sandbox.home / "shop"
    folder.mkdir()
    host = stage.host(cwd=folder, stderr=tty)
    server = child(stage.program("fin-mcp"), ballast=ballast, forks=2)
    launcher = host.start(stage.program("npx", "fin-mcp"), actors=2, children=[server])

    machine = stage.scan()

    (seen,), totals = machine.hosts, machine.totals
    assert (seen.cwd, f"/dev/{seen.terminal}") == ("~/shop", os.ttyname(tty))
    assert (totals.hosts, totals.generations, totals.processes) == (1, 1, 4)
    tree = [psutil.Process(launcher), *psutil.Process(launcher).children(recursive=True)]
    sizes = [process.memory_full_info().pss for process in tree]
    assert totals.footprint == pytest.approx(sum(sizes), rel=0.1)
    assert totals.launchers_footprint == pytest.approx(sizes[0], rel=0.3)
    assert sum(p.memory for p in seen.servers[0].generations[0].processes) > 3 * ballast
    assert totals.footprint < 2 * ballast


def test_a_live_listener_needs_a_known_host_or_a_stdio_argument(stage):
    known, other = stage.host(), stage.host("launcher.py")
    reported = [
        known.start(stage.program("a-mcp"), listen=True),
        other.start(stage.program("b-mcp", "--stdio"), listen=True),
    ]
    unsure = other.start(stage.program("c-mcp"), listen=True)
    known.start(stage.program("d-mcp", "--transport", "http"), listen=True)
    servers = [server for host in stage.scan().hosts for server in host.servers]
    assert sorted(copy.pid for each in servers for copy in each.generations) == sorted(reported)

    other.kill()

    assert "listens on a TCP port" in doubts(stage.scan())[unsure]


def test_the_advice_on_a_leak_names_the_flag_that_ends_it(stage):
    live, dead = stage.host(), stage.host()
    for host in (live, live, dead):
        host.start(stage.program("fin-mcp"))
    dead.kill()
    advice = {finding.kind.value: finding.advice for finding in stage.scan().findings}
    assert advice["orphan"] == "End it with `mcptop reap --yes`."
    assert "with `--yes` ends them" in advice["superseded"]
