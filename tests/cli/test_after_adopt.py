"""mcptop notices what the user adds and removes after `adopt`, and says what `adopt` would take."""

import json
import sys

import pytest

from mcptop.control import costs
from mcptop.control.machine import Copy, Host, HostServer, Machine, Verdict
from mcptop.control.status import Process
from mcptop.ui.feed import Readings
from mcptop.ui.widgets.alerts import alerts
from tests.census.stage import Stage
from tests.support.project import commit, decide, define, entry, write_json
from tests.support.waiting import until

pytestmark = pytest.mark.linux


@pytest.fixture
def user_file(sandbox):
    return sandbox.home / ".claude.json"


def change_servers(file, change):
    data = json.loads(file.read_text())
    change(data["mcpServers"])
    write_json(file, data)


def as_entry(argv, **keys):
    return {"command": argv[0], "args": argv[1:], **keys}


def test_status_and_the_app_name_the_servers_that_came_after_adopt(sandbox, user_file):
    project, mine = sandbox.path / "project", entry("mine")
    decide(project, approved=["team"])
    projects = {str(project): {"hasTrustDialogAccepted": True}}
    write_json(user_file, {"mcpServers": {"old": entry("old"), "mine": mine}, "projects": projects})
    sandbox.run("adopt", "--yes")
    for words in ("status", "sleep", "restart old"):
        done = sandbox.run(*words.split())
        assert "starts one by itself. Restart your clients if" in done.stderr
        assert "mcptop serve" not in done.stderr and (done.returncode, done.stdout) == (3, "")

    # The user has unwrapped `mine` by hand, and `far` has no process.
    added = {"new": entry("new"), "mine": mine, "far": {"type": "http", "url": "http://127.0.0.1"}}
    change_servers(user_file, lambda servers: servers.update(added))
    define(project, team=entry("team"), unapproved=entry("unapproved"))
    write_json(sandbox.home / ".cursor/mcp.json", {"mcpServers": {"other": entry("other")}})
    sandbox.serve()
    offer = (
        "not supervised yet: new, team, other",
        "Run `mcptop adopt --yes`, then restart the clients.",
    )
    assert "! {}\n  {}\n".format(*offer) in sandbox.run("status").stdout
    readings = Readings(status=sandbox.status(), machine=Stage(sandbox).doctor())
    assert [(alert.what, alert.why) for alert in alerts(readings, False)] == [offer]

    for command in ("adopt", "restore"):
        sandbox.run(command, "--yes")
        assert "not supervised yet" not in sandbox.run("status").stdout


def test_a_removed_server_goes_with_its_open_circuit_and_the_reports_advice(sandbox, user_file):
    broken = as_entry([sys.executable, "-c", "exit(3)"])
    write_json(user_file, {"mcpServers": {"gone": broken, "stays": broken}})
    sandbox.write_config(defaults={"max_crashes": 1})
    sandbox.run("adopt", "--yes")
    supervisor = sandbox.serve()
    for name, adopted in json.loads(user_file.read_text())["mcpServers"].items():
        client = sandbox.wire([adopted["command"], *adopted["args"]])
        client.initialize()
        sandbox.server_in(name, "tripped")
        client.close()

    def listed():
        return [server.name for server in sandbox.status().servers]

    change_servers(user_file, lambda servers: servers.pop("gone"))
    until(lambda: listed() == ["stays"], "the removed server to go")
    supervisor.terminate()
    supervisor.wait()
    report = sandbox.run("report").stdout
    assert "mcptop reset stays" in report and "mcptop reset gone" not in report
    sandbox.serve()
    assert listed() == ["stays"]


def test_the_estimate_counts_only_what_adopt_takes_and_what_would_sleep(sandbox, user_file):
    stage, project = Stage(sandbox), sandbox.home / "project"
    names = ("user", "approved", "unapproved", "-dash")
    scripts = {name: stage.script(f"mcp{name}") for name in names}
    holder = sandbox.home / "mcp-holder"
    holder.write_text(f'exec 5>{sandbox.path}/log; echo "$$ holder" >>"$STAGE/ready"; read -r _\n')
    scripts["holder"] = ["/bin/sh", str(holder)]
    entries = {name: as_entry(argv) for name, argv in scripts.items()}
    define(project, **{name: entries.pop(name) for name in ("approved", "unapproved")})
    decide(project, approved=["approved"])
    commit(project)
    projects = {str(project): {"hasTrustDialogAccepted": True}}
    write_json(user_file, {"mcpServers": entries, "projects": projects})
    claude, copilot = (
        stage.host("claude", cwd=project / ".claude"),
        stage.host("copilot", cwd=project),
    )
    for argv in scripts.values():
        claude.start(argv)
    copilot.start(scripts["approved"])

    machine = stage.doctor()

    marks = {
        (host.name, server.name): (copy.left_alone, bool(copy.awake_because))
        for host in machine.hosts
        for server in host.servers
        for copy in server.generations
    }
    assert marks == {
        ("claude", "user"): (False, False),
        ("claude", "approved"): (False, False),
        ("claude", "holder"): (False, True),
        ("claude", "unapproved"): (True, False),
        ("claude", "-dash"): (True, False),
        ("copilot", "approved"): (True, False),
    }


def test_a_copy_that_is_left_alone_or_stays_awake_saves_nothing():
    def saving(**marks):
        fields = {"pid": 9, "identity": "9:1", "verdict": Verdict.LIVE, "config": "file"}
        copies = (Copy(footprint=10**9, **fields), Copy(footprint=10**9, **fields, **marks))
        host = Host(pid=1, name="claude", servers=(HostServer(name="s", generations=copies),))
        return costs.saving(Machine(time=0, hosts=(host,), adoptable=("file",)))

    assert saving(awake_because="holds a lock") < saving(left_alone=True) < 10**9 < saving()
    npm = Process(pid=9, ppid=1, command="npm exec some-server", footprint=40)
    assert saving(awake_because="a lock", processes=(npm,)) == saving(awake_because="a lock") + 40


def test_doctor_calls_entries_with_one_command_by_their_own_names(sandbox, user_file):
    stage = Stage(sandbox)
    argv = stage.script("mcp-mail")
    accounts = {name: as_entry(argv, env={"ACCOUNT": name}) for name in ("home", "work")}
    write_json(user_file, {"mcpServers": accounts})
    pids = {}
    for name in accounts:
        stage.env["ACCOUNT"] = name
        pids[name] = stage.host("claude").start(argv)
    servers = (server for host in stage.doctor().hosts for server in host.servers)
    assert {server.name: server.generations[0].pid for server in servers} == pids
