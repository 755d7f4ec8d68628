"""The bill, with which `doctor` opens."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from benchmarks.usage import MIB, pss
from mcptop.cli.machine import doctor_costs, doctor_report, doctor_sessions
from mcptop.control import costs
from mcptop.control.machine import (
    Copy,
    Finding,
    FindingKind,
    Host,
    HostServer,
    Machine,
    Totals,
    Verdict,
)
from mcptop.control.messages import Shutdown
from mcptop.control.status import Process
from mcptop.units import format_bytes
from tests.census.stage import Stage
from tests.support.supervised import wrapped

MB = 10**6
SERVERS = ("playwright", "devtools", "context7", "memory", "thinking", "remote", "fetch", "sums")


@pytest.fixture
def stage(sandbox, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    return Stage(sandbox)


def configure(stage, servers):
    entries = {name: {"command": argv[0], "args": argv[1:]} for name, argv in servers.items()}
    (stage.sandbox.home / ".claude.json").write_text(json.dumps({"mcpServers": entries}))


def said(stage, *flags):
    return " ".join(stage.run("doctor", *flags).stdout.split())


@pytest.mark.linux
def test_five_terminals_with_eight_servers_each_fit_one_screen(sandbox, stage):
    servers = {name: stage.script(name) for name in SERVERS}
    servers["playwright"] = stage.script("npx", "browser", runs=stage.program("browser"))
    configure(stage, servers)
    hosts = []
    for number in range(5):
        (folder := sandbox.home / f"project-{number}").mkdir()
        hosts.append(stage.host("claude", cwd=folder))
        for argv in servers.values():
            hosts[-1].start(argv, ballast=60 * MB if number == 3 else MB)

    done = stage.run("doctor")
    document = json.loads(stage.run("doctor", "--json").stdout)

    lines = done.stdout.splitlines()
    assert done.returncode == 0 and len(lines) <= 24 and max(map(len, lines)) <= 80
    members = {process.pid for process in sandbox.descendants()} - {host.pid for host in hosts}
    summed, totals = sum(map(pss, members)) * MIB, document["totals"]
    assert (totals["hosts"], totals["generations"], totals["processes"]) == (5, 40, len(members))
    assert totals["footprint"] == pytest.approx(summed, rel=0.1)
    shown = re.fullmatch(r"40 copies of 8 servers hold (\d+) MB, <?\d+% of this .*", lines[0])
    assert int(shown[1]) * MB == pytest.approx(summed, rel=0.1)
    assert re.fullmatch(r"5 agent sessions hold \d+ MB, servers included\.", lines[1])
    assert re.fullmatch(r"playwright +5 +10 +\d+ MB +<?\d+%", lines[4])
    largest = lines[next(n for n, line in enumerate(lines) if line.startswith("HOST")) + 1]
    assert largest.split()[:3] == [f"claude[{hosts[3].pid}]", "~/project-3", "8"]
    assert "Estimate: `mcptop adopt` saves about " in done.stdout
    whole = document["sessions"][0]["footprint"]
    assert int(re.search(r"(\d+) MB", largest)[1]) * MB == pytest.approx(whole, rel=0.1)
    assert "evidence" not in done.stdout
    assert said(stage, "--verbose").count("evidence: ") == 40
    assert {host["cwd"] for host in document["hosts"]} == {f"~/project-{n}" for n in range(5)}


@pytest.mark.linux
def test_it_names_what_runs_unwrapped_since_the_last_adopt(sandbox, stage):
    old, new = stage.program("old"), stage.script("new")
    configure(stage, {"old": old})
    host = stage.host("claude")
    host.start(old, ballast=100 * MB)
    assert sandbox.run("adopt", "--yes").returncode == 0
    config = sandbox.home / ".claude.json"
    entries = json.loads(config.read_text())
    entries["mcpServers"]["new"] = {"command": new[0], "args": new[1:]}
    config.write_text(json.dumps(entries))
    client = wrapped(sandbox).open()
    client.text("echo")
    restart = f"Restart claude[{host.pid}], opened before the servers were adopted."
    text = said(stage)
    assert f"{restart} Estimate: a restart saves about " in text and "mcptop adopt" not in text
    host.start(new)
    host.start(stage.script("stray-mcp"))

    text = said(stage)

    assert re.search(r"Unwrapped since the last .* ago: new\. Run `mcptop adopt --yes`,", text)
    assert restart in text and "Estimate: `mcptop adopt` saves about " in text
    assert "not taken by `adopt`: stray-mcp." in text
    assert "Under mcptop: 1 awake, 0 asleep. mcptop itself holds " in text
    assert sandbox.run("restore", "--yes").returncode == 0
    assert "Unwrapped" not in said(stage)
    client.close()
    sandbox.ask(Shutdown())


@pytest.mark.linux
def test_a_finding_advises_adopt_only_until_its_server_is_adopted(sandbox, stage):
    def advice():
        [finding] = stage.doctor().findings
        return finding.advice

    argv = stage.script("mail")
    configure(stage, {"mail": argv})
    host = stage.host("codex")
    for _ in range(2):
        host.start(argv)
    assert advice().endswith("After `mcptop adopt`, unused copies sleep.")
    sandbox.run("adopt", "--yes")
    assert advice().endswith("Once its client is restarted, unused copies sleep.")


def copy(size, verdict=Verdict.LIVE, config="~/.claude.json", **fields):
    fields |= {"processes": (Process(pid=9, ppid=1, command="fin", footprint=size),)}
    return Copy(pid=9, identity="9:1", verdict=verdict, footprint=size, config=config, **fields)


def machine_of(*hosts, **fields):
    copies = list(costs.copies_of(hosts))
    totals = Totals(
        hosts=sum(host.pid is not None for host in hosts),
        generations=len(copies),
        footprint=costs.footprint(copies),
        machine_memory=16_000 * MB,
    )
    return Machine(time=99, hosts=hosts, totals=totals, adoptable=("~/.claude.json",), **fields)


def host_of(pid, *copies, name="claude", server="fin", cwd=None):
    return Host(pid=pid, name=name, cwd=cwd, servers=(HostServer(name=server, generations=copies),))


def test_the_estimate_leaves_out_what_adopt_cannot_wrap_and_what_mcptop_costs():
    wrappable = host_of(1, copy(400 * MB), copy(100 * MB, Verdict.SUPERSEDED))
    beyond = host_of(2, copy(900 * MB, config=None), copy(900 * MB, config="~/plugin/.mcp.json"))
    orphan = host_of(None, copy(900 * MB, Verdict.ORPHAN))
    assert costs.saving(machine_of(wrappable, beyond, orphan)) == 474 * MB
    assert costs.advice(machine_of(host_of(1, copy(5 * MB)), beyond)) == []
    headline = "5 copies of 1 server hold 3.2 GB, 20% of this machine's memory"
    assert costs.headline(machine_of(wrappable, beyond, orphan)) == headline


def test_doubts_and_what_could_not_be_seen_are_said(capsys):
    doubt = "it is in use: process 12 is connected"
    finding = Finding(kind=FindingKind.ORPHAN, pids=(9,), summary=doubt, advice="", doubtful=True)
    orphan = copy(None, Verdict.ORPHAN, doubt=doubt, reclaimable=MB)
    doctor_report.show(machine_of(host_of(None, orphan), findings=(finding,)), verbose=True)
    text = capsys.readouterr().out
    assert "1 server, whose memory could not be read." in text
    assert "1 finding (1 doubtful)\n" in text and f"9 is doubtful: {doubt}" in text
    doctor_report.show(machine_of(notes=("lsof failed",)))
    assert capsys.readouterr().out.startswith("! lsof failed\n\nNo findings in what could be seen.")


def test_common_advice_does_not_read_as_that_of_the_last_finding(capsys):
    found = [
        Finding(kind=FindingKind.ORPHAN, pids=(pid,), summary="fin", advice=advice)
        for pid, advice in enumerate(["Wait.", "End it.", "End it."], 1)
    ]
    doctor_report.show(machine_of(findings=tuple(found)))
    blocks = [" ".join(block.split()) for block in capsys.readouterr().out.split("\n\n")]
    assert blocks[1:5] == [
        "orphan fin pid 1 Wait.",
        "orphan fin pid 2",
        "orphan fin pid 3",
        "For each of these 2: End it.",
    ]


names = st.text(st.sampled_from("ab 漢/"), min_size=1, max_size=120)


@given(st.lists(st.tuples(names, names, names, st.integers(1, 10**11)), min_size=1, max_size=14))
def test_the_tables_fit_whatever_the_names_and_add_up_to_every_copy(rows):
    hosts = [
        host_of(4_000_000 + pid, copy(size, Verdict.SUPERSEDED), name=name, server=server, cwd=cwd)
        for pid, (name, server, cwd, size) in enumerate(rows)
    ]
    machine = machine_of(*hosts)
    by_server = doctor_costs.by_server(machine, 8)
    by_host = doctor_sessions.host_trees(machine, 8, 80)
    assert max(map(cell_len, by_server + by_host)) <= 80
    by_host = [line for line in by_host if not line.startswith("`- ")]
    assert len(by_server) <= 9 and len(by_host) <= 9
    assert sum(int(line.split()[-4]) for line in by_server[1:]) == len(rows)
    assert sum(int(line.split()[-5]) for line in by_host[1:]) == len(rows)
    assert format_bytes(max(size for *_, size in rows)) in by_host[1]
