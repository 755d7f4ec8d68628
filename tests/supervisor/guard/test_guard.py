"""`serve` watches other hosts' servers with no app attached."""

import json
import os
import tomllib

import pytest

from mcptop.control import messages
from mcptop.supervisor.guard.guard import WORKER
from tests.census.crowd import SPARE, Crowd
from tests.census.stage import Stage, alive
from tests.http.web import Web
from tests.support.fixtures import server_entry
from tests.support.signals import kill
from tests.support.supervised import connected, messages_of, wrapped
from tests.support.waiting import until

# Only on Linux do orphans stay under the test, where the scan is confined.
pytestmark = pytest.mark.linux

OFTEN = "200ms"


@pytest.fixture
def stage(sandbox):
    return Stage(sandbox)


class Served:
    """A supervisor with these `[supervisor]` keys, whose alerts are kept in a file."""

    def __init__(self, sandbox, *flags, servers=(), **settings):
        self._sandbox, self._servers = sandbox, servers
        self._alerts = sandbox.path / "alerts"
        self._alerts.touch()
        self.configure(**settings)
        self.web = Web(sandbox).start(*flags)

    def configure(self, **settings):
        on_alert = ["sh", "-c", f"cat >> {self._alerts}"]
        tables = tomllib.loads(SPARE) | {"supervisor": {"on_alert": on_alert} | settings}
        self._sandbox.write_config(self._servers, **tables)

    def alerts(self):
        return [json.loads(line) for line in self._alerts.read_text().split("\n")[:-1]]

    def metric(self, sample):
        """None if it is not given."""
        lines = (line.rpartition(" ") for line in self.web.metrics().splitlines())
        return next((float(value) for name, _, value in lines if name == sample), None)

    def wait_for_scans(self, number):
        def scans():
            return self.metric("mcptop_scans_total") or 0

        goal = scans() + number
        until(lambda: scans() >= goal, f"{number} more scans")

    def workers(self):
        children = (child.as_dict(["pid", "cmdline"]) for child in self.web.process.children())
        return [child["pid"] for child in children if WORKER in (child["cmdline"] or ())]


def test_a_pile_up_is_one_alert_and_afterwards_the_report_shows_its_growth(sandbox, stage):
    (shop := sandbox.home / "shop").mkdir()
    served = Served(sandbox, scan=OFTEN)
    host = stage.host(cwd=shop)
    copies = [host.start(stage.script("fin"))]
    until(lambda: served.metric('mcptop_host_copies{host="codex",server="fin"}') == 1)
    assert not served.alerts()

    for _ in range(4):
        copies += [host.start(stage.script("fin")) for _ in range(6)]
        served.wait_for_scans(2)
    until(served.alerts, "an alert")
    served.wait_for_scans(3)

    [alert] = served.alerts()
    assert (alert["kind"], alert["server"]) == ("finding", "fin")
    assert alert["message"].startswith(f"superseded: codex[{host.pid}] in ~/shop runs ")
    assert messages_of(sandbox, "finding", "fin") == [alert["message"]]
    assert served.metric('mcptop_findings{kind="superseded"}') == 1
    assert served.metric('mcptop_host_leaked_copies{host="codex",server="fin"}') == 24
    assert served.metric("mcptop_reclaimable_bytes") > 0
    assert alive(copies) == copies

    served.web.supervisor.terminate()
    assert served.web.supervisor.wait(60) == 0
    host.kill()
    until(lambda: not sandbox.descendants(), "the worker and the pile to have gone")
    report = sandbox.run("report").stdout
    assert "- `fin`, held by `codex` in `~/shop`, went from 1 copy (" in report
    assert ") to 25 copies (" in report and "Found `fin` at " in report
    [server] = json.loads(sandbox.run("history", "fin", "--json").stdout)["servers"]
    assert (server["host"], server["cwd"], server["peak_copies"]) == ("codex", "~/shop", 25)


def test_a_sure_orphan_ends_in_time_and_a_crowd_around_it_is_never_signalled(
    sandbox, stage, any_backend
):
    crowd = Crowd(stage, seed=f"guard on {any_backend}")
    dead, live = stage.host(), stage.host()
    sure = dead.start(stage.program("timer-mcp"), timer=True)
    under_a_host = [live.start(stage.program("mail-mcp"), tell_signals=True) for _ in range(2)]
    dead.kill()
    served = Served(sandbox, scan=OFTEN, reap_orphans="1h")
    until(lambda: "timer-mcp" in [alert["server"] for alert in served.alerts()], "its alert")
    served.wait_for_scans(1)
    assert alive([sure]) == [sure]

    served.configure(scan=OFTEN, reap_orphans=0)

    [reaped] = until(lambda: [event for event in sandbox.events() if event.kind == "reaped"])
    assert reaped.server == "timer-mcp" and reaped.message.startswith(f"ended pid {sure} (1 proc")
    assert "a sure orphan for " in reaped.message and "stdin" in reaped.message
    served.wait_for_scans(3)
    crowd.assert_never_signalled()
    assert alive([sure, *under_a_host]) == under_a_host
    assert served.metric("mcptop_orphans_reaped_total") == 1
    alerts = [alert for alert in served.alerts() if not alert["message"].startswith("spinning")]
    assert sorted(alert["server"] for alert in alerts) == ["mail-mcp", "timer-mcp"]
    assert any("doubtful" in text for text in messages_of(sandbox, "finding"))


def test_it_ends_nothing_outside_its_tree_or_while_the_config_is_bad(sandbox, stage):
    dead = stage.host()
    outside = dead.start(stage.program("fin-mcp"))
    dead.kill()
    host = stage.host()
    inside = host.start(stage.program("mail-mcp"))
    served = Served(sandbox, "--under", host.pid, scan=OFTEN, reap_orphans=0)
    good = sandbox.config.read_text()
    sandbox.config.write_text(f"{good}\n[policy.mail]\nspare = [")
    until(lambda: sandbox.status().supervisor.warnings)
    host.order("close", inside, [0, 1, 2])
    until(lambda: messages_of(sandbox, "finding"))
    served.wait_for_scans(7)
    assert alive([outside, inside]) == [outside, inside]

    sandbox.config.write_text(good)

    until(lambda: messages_of(sandbox, "reaped"))
    served.wait_for_scans(2)
    assert alive([outside, inside]) == [outside]


def test_a_failed_scan_is_one_warning_and_harms_nothing(sandbox, stage):
    host = stage.host()
    served = Served(sandbox, "--under", host.pid, servers=[server_entry("s")], scan=OFTEN)
    client = connected(sandbox, "s").open()
    served.wait_for_scans(1)
    [first] = served.workers()

    kill(first)

    until(lambda: served.metric("mcptop_scan_failures_total") == 1)
    until(lambda: not sandbox.status().supervisor.warnings, "the next scan to succeed")
    assert messages_of(sandbox, "warning") == ["the scan failed: its process has ended"]
    assert len(served.workers()) == 1

    host.kill()

    [warning] = until(lambda: sandbox.status().supervisor.warnings)
    assert f"the scan failed: cannot look under process {host.pid}" in warning
    served.wait_for_scans(3)
    assert messages_of(sandbox, "warning")[1:] == [warning]
    assert served.metric('mcptop_findings{kind="orphan"}') is None
    assert client.text("echo", text="still here") == "still here"

    served.configure(scan="off", reap_orphans="1m")

    until(lambda: not served.workers(), "the worker to exit")
    assert sandbox.status().supervisor.warnings == (
        'reap_orphans ends nothing while scan is "off"',
    )


def test_by_default_a_finding_is_an_event_but_no_alert(sandbox, stage, monkeypatch):
    (sandbox.path / "sitecustomize.py").write_text(
        "import sys\nif 'serve' in sys.orig_argv:\n"
        "    from mcptop.config import model\n    model.DEFAULT_SCAN = 0.2\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(sandbox.path), prepend=os.pathsep)
    host = stage.host()
    pids = [host.start(stage.program("fin-mcp")) for _ in range(2)]
    host.kill()
    served = Served(sandbox)
    until(lambda: messages_of(sandbox, "finding"))
    served.wait_for_scans(8)
    assert (served.alerts(), alive(pids)) == ([], pids)


def test_a_supervisor_that_was_started_on_demand_has_no_guard(sandbox):
    # `serve` would warn of these two at once.
    sandbox.write_config(supervisor={"scan": "off", "reap_orphans": 0})
    wrapped(sandbox).open()
    assert sandbox.ask(messages.Hello()).on_demand
    assert not sandbox.status().supervisor.warnings
    sandbox.serve()
    assert sandbox.status().supervisor.warnings
