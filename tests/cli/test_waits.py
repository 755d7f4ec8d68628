"""The time that a call waits for its server to wake is shown apart from its tool's latency."""

import json

from tests.support.supervised import wrapped

START = 2


def test_a_wake_is_no_part_of_a_tools_latency(sandbox):
    sandbox.serve()
    client = wrapped(sandbox, "--start-delay", str(START)).open()
    assert sandbox.run("sleep").returncode == 0

    client.text("echo")

    traffic = sandbox.server("wrapped").traffic
    [server] = json.loads(sandbox.run("tools", "--json").stdout)["servers"]
    [echo] = [tool for tool in server["tools"] if tool["name"] == "echo"]
    assert traffic.start_wait_p50 >= START
    assert max(traffic.latency_p50, echo["latency_p50"]) < traffic.start_wait_p50
    assert "wait for a start " in sandbox.run("status", "-v").stdout
