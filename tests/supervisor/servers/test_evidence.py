"""By default every opening is real, and a server sleeps only once it is seen to do nothing."""

import pytest

from mcptop.control import messages
from tests.support.listing import Listing, leave, tools_of
from tests.support.supervised import ended, generations, messages_of, ready, wrapped
from tests.support.waiting import until
from tests.support.wire import text_of

SIGNS = {
    "port": "listens on port ",
    "socket": "listens on starts.",
    "push": "pushes messages",
    "log": "sends messages unasked",
    "channel": "declares claude/channel",
    "cpu": "keeps using CPU",
    "write": "writes to disk",
    "file": "has starts.index open for writing",
    "reads once": "could not start again: unseen has gone",
    "warms up": "of CPU to warm up",
}


@pytest.fixture
def listing(sandbox):
    return Listing(sandbox)


def reasons(sandbox, name="s"):
    return [instance.awake_because for instance in sandbox.server(name).instances]


@pytest.mark.parametrize("era", ["legacy", "modern"])
def test_an_unused_server_sleeps_through_a_ping_and_wakes_for_a_list(sandbox, listing, era):
    sandbox.write_config(defaults={"unused_timeout": 0.1}, policy={"kept": {"lazy": False}})
    sandbox.serve()
    wrapped(sandbox, name="kept").open()
    wrapped(sandbox, name="used").open().text("echo")
    client = listing.open(era=era)
    until(lambda: reasons(sandbox) == [None], "it to sleep")
    assert generations(sandbox, "s")[-1].reason == "unused for 100 ms"
    assert (reasons(sandbox, "kept"), reasons(sandbox, "used")) == (
        ["lazy is off"],
        ["used just now"],
    )
    starts = listing.starts
    assert "result" in client.request("ping" if era == "legacy" else "server/discover")
    assert listing.starts == starts
    assert (tools_of(client), listing.starts, client.inbox) == (client.tools, starts + 1, [])
    client.text("pid")


@pytest.mark.parametrize("era", ["legacy", "modern"])
@pytest.mark.parametrize("pool", ["off", "project"])
def test_every_opening_is_a_real_start(sandbox, listing, era, pool):
    sandbox.write_config(defaults={"unused_timeout": 0.1, "pool": pool})
    sandbox.serve()
    assert "first" in listing.open(era=era).tools
    until(lambda: reasons(sandbox) == [None], "it to sleep")
    listing.unseen.write_text("second")
    assert "second" in listing.open(era=era).tools
    until(lambda: not any(reasons(sandbox)), "it to sleep again")
    listing.unseen.write_text("broken")
    client = listing.connect()
    if era == "modern":
        client.be_modern()
    answer = client.initialize() if era == "legacy" else client.request("server/discover")
    assert "the backend is down" in answer["error"]["message"]
    assert not (sandbox.state / "catalog").exists()


@pytest.mark.parametrize("pool", ["off", "project"])
def test_a_new_supervisor_starts_what_was_awake_and_leaves_what_slept(sandbox, listing, pool):
    sandbox.write_config(defaults={"unused_timeout": 0.1, "pool": pool})
    supervisor = sandbox.serve()
    listing.open(SIGN="push")
    wrapped(sandbox).open()
    assert ended(sandbox, "wrapped").cause == "slept"
    supervisor.kill()
    supervisor.wait()
    sandbox.serve()
    ready(sandbox, "s", after=1)
    until(lambda: sandbox.server("wrapped") and reasons(sandbox, "wrapped") == [None])
    assert [each for each in generations(sandbox, "wrapped") if each.number > 1] == []


def test_turning_lazy_off_starts_the_connection_that_a_host_still_uses(sandbox, listing):
    sandbox.write_config(defaults={"lazy": True})
    sandbox.serve()
    listing.warm()
    _superseded, newest = listing.open(), listing.open()
    until(lambda: sandbox.server("s").instances[0].clients[0].superseded)
    sandbox.run("set", "s", "lazy", "false")
    until(lambda: reasons(sandbox) == [None, "lazy is off"], "the newest to start")
    newest.text("pid")
    assert (reasons(sandbox), listing.starts) == ([None, "lazy is off"], 2)


def test_a_listen_for_more_than_list_changes_keeps_it_awake(sandbox, listing):
    sandbox.write_config(defaults={"unused_timeout": 0.1})
    sandbox.serve()
    client = listing.open(era="modern")
    client.begin("subscriptions/listen", {"notifications": {"resourceSubscriptions": ["a"]}})
    client.incoming("notifications/subscriptions/acknowledged")
    wrapped(sandbox).open()
    assert ended(sandbox, "wrapped").cause == "slept"
    assert reasons(sandbox) == ["has a subscription"]


@pytest.mark.parametrize("sign", SIGNS)
def test_a_server_with_a_sign_of_work_stays_awake_and_says_why(sandbox, listing, sign):
    sandbox.serve()
    listing.open(SIGN=sign)
    sandbox.write_config(defaults={"unused_timeout": 1})
    sandbox.ask(messages.Reload())
    until(lambda: SIGNS[sign] in reasons(sandbox)[0], "the sign")
    assert sandbox.server("s").instances[0].stays_for_work
    wrapped(sandbox).open()
    assert ended(sandbox, "wrapped").cause == "slept"
    assert len(generations(sandbox, "s", "ready")) == 1
    sandbox.run("set", "s", "lazy", "true")
    assert ended(sandbox, "s").cause == "slept"


def test_the_portable_back_end_tells_an_idle_server_from_a_listener(sandbox, any_backend, listing):
    sandbox.write_config(defaults={"unused_timeout": 0.1})
    sandbox.serve()
    listing.open(SIGN="port")
    wrapped(sandbox).open()
    assert ended(sandbox, "wrapped").cause == "slept"
    until(lambda: reasons(sandbox)[0].startswith(SIGNS["port"]), "the sign")


def test_a_timeout_that_the_user_set_spares_a_server_that_is_writing(sandbox, listing):
    sandbox.write_config(defaults={"idle_timeout": 1})
    sandbox.serve()
    listing.open(SIGN="write").text("pid")
    holder = listing.open(SIGN="file")
    holder.text("pid")
    until(lambda: reasons(sandbox) == [SIGNS["write"], None], "only the quiet one to sleep")
    assert holder.call("pid")["error"]["code"] == -31008


def test_a_job_that_goes_on_after_its_answer_gets_time_to_finish(sandbox, listing):
    sandbox.write_config(defaults={"idle_timeout": 2})
    sandbox.serve()
    done = sandbox.path / "done"
    listing.open().text("job", seconds=4, path=str(done))
    assert ended(sandbox, "s").cause == "slept"
    assert done.exists()


def test_over_the_budget_the_least_recently_used_sleeps_and_one_in_a_call_never(sandbox, listing):
    sandbox.serve()
    gate = sandbox.path / "gate"
    calling = wrapped(sandbox).open()
    call = calling.begin_call("wait", path=str(gate))
    first, second = listing.open(FLAVOUR="1"), listing.open(FLAVOUR="2")
    for client in (second, first):
        client.text("hoard", bytes=100 * 10**6)
    sandbox.write_config(supervisor={"memory_budget": "190MB"})
    slept = ended(sandbox, "s", 2)
    assert slept.cause == "slept"
    assert slept.reason.startswith("least recently used, with 2")
    assert slept.reason.endswith("over memory_budget (190 MB)")
    assert ready(sandbox, "s").number == 1
    assert sandbox.server("s").instances[1].saved > 100 * 10**6

    sandbox.write_config(supervisor={"memory_budget": "1MB"})
    until(lambda: "none of them may sleep" in " ".join(sandbox.status().supervisor.warnings))
    assert (reasons(sandbox), reasons(sandbox, "wrapped")) == ([None, None], ["in a call"])
    assert len([text for text in messages_of(sandbox, "warning") if "memory_budget" in text]) == 1
    assert "memory_budget" in second.call("pid")["error"]["message"]
    assert second.text("pid")
    gate.touch()
    assert text_of(calling.response(call)) == "done"
    until(lambda: not sandbox.status().supervisor.warnings, "all to sleep")
    leave(second)
