"""`doctor`, `status`, the app and the report give one total for wrapped and unwrapped servers."""

import re

import pytest

from tests.census.stage import Stage
from tests.cli.test_bill import MB, configure
from tests.support.supervised import wrapped
from tests.ui.viewer import viewing

TOTAL = r"Servers hold (\d+) MB in all: (\d+) MB under mcptop, (\d+) MB outside\."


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
