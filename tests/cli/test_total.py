"""`doctor`, `status`, the app and the report give one total for wrapped and unwrapped servers."""

import re

import pytest

from benchmarks.usage import MIB, pss
from mcptop.control.summary import Sleep
from tests.census.stage import Stage
from tests.cli.test_bill import MB, configure
from tests.support.supervised import wrapped
from tests.ui.viewer import viewing

TOTAL = r"Servers hold (\d+) MB in all: (\d+) MB under mcptop, (\d+) MB outside\."
BALANCE = r"mcptop itself holds (\d+) MB\. After that, it saves at least (\d+) MB\."


@pytest.mark.linux
async def test_every_place_gives_the_same_total(sandbox, monkeypatch):
    monkeypatch.chdir(sandbox.home)
    stage = Stage(sandbox)
    bare = stage.program("bare")
    configure(stage, {"bare": bare})
    stage.host("claude").start(bare, ballast=200 * MB)
    sandbox.serve()
    wrapped(sandbox).open().text("leak", megabytes=100)

    async with viewing(sandbox) as viewer:
        await viewer.sees(" in all")
        totals = [int(re.search(r"(\d+) MB in all", viewer.text)[1])]
        await viewer.press("E")
        await viewer.sees("saved the report")
    [exported] = sandbox.home.glob("mcptop-report-*.md")
    outputs = [sandbox.run(command).stdout for command in ("doctor", "status", "report")]

    for output in (*outputs, exported.read_text()):
        total, under, outside = map(int, re.search(TOTAL, " ".join(output.split())).groups())
        assert 100 < under < 150 and 200 < outside < 250
        totals.append(total)
    # Each command's own Python shares a few pages with the servers while it measures them.
    assert totals == pytest.approx([under + outside] * 5, rel=0.02)


def test_the_report_offers_sleep_and_stateless_with_what_each_would_free(sandbox):
    sandbox.serve()
    wrapped(sandbox, name="notes").open().text("leak", megabytes=100)
    report = sandbox.run("report").stdout
    assert re.search(r"`mcptop sleep` frees up to 1\d\d MB", report)
    assert re.search(r"`mcptop set notes stateless true` frees up to 1\d\d MB", report)
    assert sandbox.run("sleep").returncode == 0
    assert "frees up to" not in sandbox.run("report").stdout


@pytest.mark.linux
async def test_every_place_counts_down_to_sleep_and_then_nets_mcptop_out_of_the_saving(sandbox):
    sandbox.serve()
    wrapped(sandbox, name="notes").open().text("leak", megabytes=200)
    wrapped(sandbox, name="idle").open()
    assert re.search(r"in use, next sleep in \d+ s", sandbox.run("status").stdout)
    async with viewing(sandbox) as viewer:
        await viewer.sees("z sleep frees", "L stateless frees")
        sandbox.run("sleep", "notes")
        await viewer.sees("next sleep in ", " saved")

    status = sandbox.status()
    own, gross = status.supervisor.footprint, Sleep.of(status.servers).saved
    processes = {process.pid for process in sandbox.descendants()}
    mcptops = processes - {p.pid for server in status.servers for p in server.processes}
    assert len(mcptops) > 3 and own == pytest.approx(sum(map(pss, mcptops)) * MIB, rel=0.1)
    assert 200 * MB < gross < 240 * MB
    for command in ("status", "report"):
        figures = re.search(BALANCE, " ".join(sandbox.run(command).stdout.split())).groups()
        assert sum(map(int, figures)) == pytest.approx(gross / MB, abs=2)
