from msgspec.structs import replace

import mcptop
from mcptop.cli import dispatch
from mcptop.cli.running.status import show
from mcptop.control.older import OUTDATED
from mcptop.lifecycle.states import BreakerState
from tests.support.fixtures import server_entry
from tests.support.fleet import fleet
from tests.support.supervised import wrapped
from tests.upgrade.installation import LATEST


def test_forty_instances_fit_one_screen_with_who_sleeps_and_what_that_saves(capsys):
    show(fleet(release=mcptop.__version__, footprint=60 * 10**6), verbose=True)
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) <= 24 and max(map(len, lines)) <= 80
    assert "8 servers, 38 connections asleep, 140 MB in use" in lines
    assert "mcptop itself holds 60 MB. After that, it saves at least 2.6 GB." in lines
    assert "playwright #2 awake: listens on a port" in lines
    assert "memory: connected to claude[5000], claude ×4 (asleep)" in lines
    row = next(line.split() for line in lines if line.startswith("git "))
    assert (row[1], row[-3:]) == ("asleep", ["5/5", "350", "MB"])


def test_a_server_that_needs_nobody_is_named_only_in_the_table(capsys):
    show(fleet(release=mcptop.__version__))
    assert capsys.readouterr().out.count("playwright") == 1


def test_an_older_supervisor_is_named_with_how_to_replace_it(capsys, monkeypatch):
    monkeypatch.setattr(mcptop, "__version__", "9.0.0")
    for on_demand, advice in ((True, "`kill 4100`"), (False, "Restart `mcptop serve`")):
        show(fleet(on_demand=on_demand, release="0.2.0"))
        said = capsys.readouterr().out
        assert "the supervisor is older (0.2.0) than this mcptop (9.0.0)" in said and advice in said


def test_a_running_supervisor_is_called_older_only_by_a_newer_mcptop(sandbox, capsys, monkeypatch):
    sandbox.serve()
    for version, is_older in ((mcptop.__version__, False), ("9.0.0", True)):
        monkeypatch.setattr(mcptop, "__version__", version)
        assert dispatch.main(["status"]) == 0
        assert ("the supervisor is older" in capsys.readouterr().out) == is_older


def test_an_older_supervisors_own_warning_is_part_of_the_one_notice(capsys):
    show(fleet(on_demand=True, release=LATEST, warnings=(f"{OUTDATED}It hands over soon.",)))
    said = " ".join(capsys.readouterr().out.split())
    assert said.count("is older") == 1 and said.endswith("servers restart. It hands over soon.")


def test_stderr_is_suggested_only_for_a_tripped_server_that_has_run(sandbox):
    unset = {"name": "unset", "command": "sh", "args": ["${NOT_SET_HERE}"]}
    absent = {"name": "absent", "command": "no-such-command"}
    servers = [unset, absent, server_entry("ran", "--exit-at-start")]
    sandbox.write_config(servers, defaults={"max_crashes": 1})
    sandbox.serve()
    for server in servers:
        sandbox.server_in(server["name"], "tripped")
    said = sandbox.run("status").stdout
    assert "unset: tripped after 1 failure" in said and "ran: tripped after 1 crash" in said
    assert said.count("It could not be launched") == 2
    assert said.count("mcptop logs") == said.count("mcptop logs ran") == 1


def test_failed_trials_do_not_take_the_tally_past_its_limit(capsys):
    status = fleet()
    breaker = replace(status.servers[0].breaker, state=BreakerState.OPEN, crashes=6, max_crashes=5)
    show(replace(status, servers=(replace(status.servers[0], breaker=breaker),)))
    said = capsys.readouterr().out
    assert " 5/5 " in said and "6 crashes" in said


def test_a_supervisor_of_the_last_release_is_called_older(capsys):
    show(fleet(release=LATEST))
    assert f"the supervisor is older ({LATEST})" in capsys.readouterr().out


def test_a_server_that_cannot_start_is_said_to_have_failed_and_not_to_be_idle(sandbox):
    sandbox.serve()
    client = wrapped(sandbox, name="s", argv=["no-such-command"])
    assert '"s" failed to start: command' in client.initialize()["error"]["message"]
    sandbox.server_in("s", "idle")
    lines = sandbox.run("status").stdout.splitlines()
    assert ["s", "failed", "1/5"] in [line.split()[:3] for line in lines]
    assert lines[-1].startswith("! s: its last start failed (1 recent crash): command")


def test_stateless_is_suggested_once_and_only_where_it_would_help(sandbox):
    sandbox.write_config(policy={"up": {"lazy": False}})
    sandbox.serve()
    for name, hints in (("up", 0), ("a", 1), ("b", 1)):
        wrapped(sandbox, name=name).open().text("echo")
        assert sandbox.run("status", "-v").stdout.count("stateless true") == hints


def test_plain_status_names_a_sign_of_work_that_keeps_a_server_awake(capsys):
    status = fleet(release=mcptop.__version__)
    server = next(each for each in status.servers if each.name == "playwright")
    instances = [replace(each, stays_for_work=True) for each in server.instances]
    show(replace(status, servers=[replace(server, instances=instances)]))
    assert "playwright #2 awake: listens on a port" in capsys.readouterr().out.splitlines()
