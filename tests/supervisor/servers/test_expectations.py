"""No call runs on a process that lacks its client's state, or on a definition that is new to it."""

import json
import sys

import pytest

from mcptop.control import messages
from tests.http.web import Session, Web
from tests.support.fixtures import CHECKOUT, entry
from tests.support.listing import tools_of
from tests.support.supervised import connected, ended, generations, kill_generations, ready, wrapped
from tests.support.waiting import until
from tests.support.wire import LEGACY, text_of

STATE_LOST, CHANGED = -31008, -31009
DRY_RUN = {"type": "object", "properties": {"dry_run": {"type": "boolean"}}}
REHEARSE = {"type": "object", "properties": {"rehearse": {"type": "boolean"}}}
ROUTES = ("run", "run modern", "pool", "connect", "connect private", "http", "http private")


class HttpClient:
    """Gives an HTTP session the manners of a wire."""

    def __init__(self, web):
        self._session = Session(web, "s")

    def request(self, method, params=None):
        return self._session.request(method, params).answer()

    def call(self, tool, **arguments):
        return self._session.begin(tool, **arguments).answer()


class Project:
    def __init__(self, sandbox, route):
        self.sandbox, self.route, self.web = sandbox, route, Web(sandbox)
        script = CHECKOUT / "tests/support/project_server.py"
        self.argv = [sys.executable, "-IS", str(script), str(sandbox.path)]
        self.define(schema=DRY_RUN, instructions="Rehearse first.")

    def define(self, **definition):
        (self.sandbox.path / "definition.json").write_text(json.dumps(definition))

    def serve(self, **policy):
        route = self.route
        is_wrapped = route.startswith(("run", "pool"))
        servers = [] if is_wrapped else [entry("s", self.argv, share="private" not in route)]
        pool = {"pool": "project"} if route == "pool" else {}
        self.sandbox.write_config(servers, defaults={"max_crashes": 50, **pool, **policy})
        self.start()

    def start(self):
        is_http = self.route.startswith("http")
        self.supervisor = self.web.start().supervisor if is_http else self.sandbox.serve()

    def open(self):
        if self.route.startswith("http"):
            client = HttpClient(self.web)
        elif self.route.startswith("connect"):
            client = connected(self.sandbox, "s").open()
        else:
            era = "modern" if "modern" in self.route else "legacy"
            client = wrapped(self.sandbox, name="s", argv=self.argv).open(era)
        tools_of(client)
        return client

    def kill(self):
        number = ready(self.sandbox, "s").number
        self.sandbox.ask(messages.Kill(server="s", generation=number))
        ended(self.sandbox, "s", number)

    @property
    def ran(self):
        file = self.sandbox.path / "ran"
        return file.read_text().split() if file.exists() else []


@pytest.fixture(params=ROUTES)
def project(request, sandbox):
    return Project(sandbox, request.param)


@pytest.fixture
def run(sandbox):
    return Project(sandbox, "run")


def which(client):
    return text_of(client.call("which")).split()[0]


def error_of(answer, code):
    assert answer.get("error", {}).get("code") == code, answer
    return answer["error"]


def test_a_client_is_told_once_that_its_state_has_gone_and_its_call_is_not_run(project):
    project.serve()
    client = project.open()
    client.call("use", project="shop")
    project.kill()
    message = error_of(client.call("delete"), STATE_LOST)["message"]
    assert 'server "s" was restarted' in message and "killed by the user" in message
    assert "is gone" in message and "not run" in message and "send it again" in message
    assert (which(client), which(client)) == ("default", "default")
    assert project.ran == ["use", "which", "which"]


def test_a_crashs_own_error_says_it_and_no_second_error_follows(project):
    project.serve()
    client = project.open()
    client.call("use", project="shop")
    message = error_of(client.call("crash"), -31000)["message"]
    assert "RuntimeError: it broke" in message and "earlier calls had set up" in message
    assert which(client) == "default"


@pytest.mark.parametrize("how", ["terminate", "kill"])
def test_a_client_is_told_across_a_change_of_supervisor(project, how):
    project.serve()
    used, unused = project.open(), project.open()
    used.call("use", project="shop")
    used.request("ping")
    getattr(project.supervisor, how)()
    project.supervisor.wait()
    project.start()
    assert "supervisor" in error_of(used.call("delete"), STATE_LOST)["message"]
    assert (which(used), which(unused)) == ("default", "default")
    assert "delete" not in project.ran


@pytest.mark.parametrize("route", ["pool", "connect", "http"])
def test_each_client_of_one_process_is_told_if_it_had_called(sandbox, route):
    project = Project(sandbox, route)
    project.serve()
    crasher, bystander, idle = project.open(), project.open(), project.open()
    assert which(bystander) == "default"
    error_of(crasher.call("crash"), -31000)
    assert which(crasher) == which(idle) == "default"
    assert "crashed" in error_of(bystander.call("which"), STATE_LOST)["message"]
    assert which(bystander) == "default"


def test_stateless_tells_nobody(project):
    project.serve(stateless=True)
    client = project.open()
    client.call("use", project="shop")
    project.kill()
    assert which(client) == "default"
    assert "earlier calls" not in error_of(client.call("crash"), -31000)["message"]


def test_a_stateless_server_sleeps_after_use_and_any_other_stays(sandbox, run):
    run.serve(unused_timeout=0.1)
    sandbox.run("set", "light", "stateless", "true")
    kept, light = run.open(), wrapped(sandbox, name="light").open()
    kept.call("use", project="shop")
    light.text("echo")
    until(lambda: sandbox.server("light").instances[0].state == "sleeping", "it to sleep")
    assert generations(sandbox, "light")[-1].reason == "stateless and idle for 100 ms"
    assert (light.text("echo", text="again"), which(kept)) == ("again", "shop")


def test_a_restart_on_save_tells_nobody_of_state_but_does_of_a_new_definition(sandbox, run):
    run.serve(watch=["definition.json"])
    client = run.open()
    client.call("use", project="shop")
    run.define(schema=REHEARSE, instructions="Rehearse first.")
    ready(sandbox, "s", after=1)
    assert which(client) == "default"
    error_of(client.call("delete", dry_run=True), CHANGED)


@pytest.mark.parametrize("is_running", [False, True])
def test_calls_that_were_sent_together_are_all_refused(run, is_running):
    run.serve()
    client = run.open()
    client.call("use", project="shop")
    run.kill()
    if is_running:
        tools_of(client)
    calls = [
        {"jsonrpc": "2.0", "id": f"c{n}", "method": "tools/call", "params": {"name": "delete"}}
        for n in range(3)
    ]
    client.send(b"".join(json.dumps(call).encode() + b"\n" for call in calls))
    assert [client.response(call["id"])["error"]["code"] for call in calls] == [STATE_LOST] * 3
    assert (which(client), run.ran) == ("default", ["use", "which"])


def test_a_request_that_a_host_sends_by_itself_does_not_use_up_the_error(run):
    run.serve()
    client = run.open()
    client.call("use", project="shop")
    run.kill()
    for method in ("ping", "tools/list", "prompts/get", "completion/complete"):
        assert "result" in client.request(method)
    error_of(client.call("delete"), STATE_LOST)


@pytest.mark.parametrize("page", [1, 9])
def test_a_call_against_a_changed_definition_is_refused_once_with_the_new_one(project, page):
    project.define(schema=DRY_RUN, page=page)
    project.serve()
    client = project.open()
    project.define(schema=REHEARSE, page=page)
    project.kill()
    assert which(client) == "default"
    error = error_of(client.call("delete", dry_run=True), CHANGED)
    assert error["data"]["tool"] == {"name": "delete", "inputSchema": REHEARSE}
    assert '"rehearse"' in error["message"] and "not run" in error["message"]
    assert project.ran == ["which"]
    text_of(client.call("delete", rehearse=True))


def test_a_changed_definition_is_found_by_the_next_supervisor_too(project):
    project.serve()
    client = project.open()
    project.define(schema=REHEARSE, instructions="Rehearse first.")
    project.supervisor.kill()
    project.supervisor.wait()
    project.start()
    error_of(client.call("delete", dry_run=True), CHANGED)
    assert project.ran == []


def test_changed_instructions_hold_back_one_call_of_any_tool(project):
    project.serve()
    client = project.open()
    project.define(schema=DRY_RUN, instructions="This is production now.")
    project.kill()
    error = error_of(client.call("which"), CHANGED)
    assert "This is production now." in error["message"]
    assert (which(client), project.ran) == ("default", ["which"])


def test_a_first_discovery_that_comes_late_gets_the_instructions_that_calls_meet(sandbox, run):
    run.serve(unused_timeout=0.1)
    client = wrapped(sandbox, name="s", argv=run.argv)
    client.be_modern()
    for number in (1, 2):
        tools_of(client)
        ended(sandbox, "s", number)
    run.define(schema=DRY_RUN, instructions="This is production now.")
    assert client.request("server/discover")["result"]["instructions"] == "This is production now."
    assert which(client) == "default"


def test_a_client_that_has_listed_again_is_not_held_back(run):
    run.serve()
    client = run.open()
    run.define(schema=REHEARSE, instructions="Rehearse first.")
    run.kill()
    tools_of(client)
    text_of(client.call("delete", rehearse=True))


@pytest.mark.parametrize("route", ["run", "pool", "connect"])
@pytest.mark.parametrize("era", ["legacy", "modern"])
def test_listing_again_does_not_count_for_a_host_whose_model_lags(sandbox, route, era):
    project = Project(sandbox, route)
    project.serve()
    client = (
        connected(sandbox, "s")
        if route == "connect"
        else wrapped(sandbox, name="s", argv=project.argv)
    )
    host = {"name": "claude-code", "version": "1"}
    if era == "modern":
        client.be_modern()
        client.meta["io.modelcontextprotocol/clientInfo"] = host
    else:
        client.request(
            "initialize", {"protocolVersion": LEGACY, "capabilities": {}, "clientInfo": host}
        )
        client.notify("notifications/initialized")
    tools_of(client)
    project.define(schema=REHEARSE, instructions="Rehearse first.")
    kill_generations(sandbox, "s")
    tools_of(client)
    error_of(client.call("delete", dry_run=True), CHANGED)
    tools_of(client)
    text_of(client.call("delete", rehearse=True))
    assert project.ran == ["delete"]


def test_the_error_for_lost_state_quotes_a_definition_that_has_changed_too(run):
    run.serve()
    client = run.open()
    client.call("use", project="shop")
    run.define(schema=REHEARSE, instructions="Rehearse first.")
    run.kill()
    assert '"rehearse"' in error_of(client.call("delete", dry_run=True), STATE_LOST)["message"]
    error_of(client.call("delete", dry_run=True), CHANGED)
    assert run.ran == ["use"]


def test_a_retry_that_uses_the_quoted_definition_runs(project):
    project.serve()
    client = project.open()
    client.call("use", project="shop")
    project.define(schema=REHEARSE, instructions="This is production now.")
    project.kill()
    error = error_of(client.call("delete", dry_run=True), STATE_LOST)
    assert error["data"]["tool"] == {"name": "delete", "inputSchema": REHEARSE}
    assert [error["message"].count(words) for words in ("not run", "send it again")] == [1, 1]
    text_of(client.call("delete", rehearse=True))
    assert (which(client), project.ran) == ("default", ["use", "delete", "which"])


@pytest.mark.parametrize(
    ("schema", "retry"),
    [
        (REHEARSE, {"rehearse": True, "unknown": 1}),
        (REHEARSE | {"required": ["rehearse"]}, {}),
        ({"properties": {"dry_run": {"type": "boolean", "default": False}}}, {"dry_run": True}),
    ],
)
def test_a_retry_that_does_not_show_that_the_quote_was_read_is_refused(run, schema, retry):
    run.serve()
    client = run.open()
    client.call("use", project="shop")
    run.define(schema=schema, instructions="Rehearse first.")
    run.kill()
    error_of(client.call("delete", dry_run=True), STATE_LOST)
    error_of(client.call("delete", **retry), CHANGED)
    assert run.ran == ["use"]


def test_a_tool_that_has_gone_is_said_to_have_gone(run):
    run.serve()
    client = run.open()
    run.define(instructions="Rehearse first.")
    run.kill()
    assert 'does not list the tool "delete"' in error_of(client.call("delete"), CHANGED)["message"]
    assert run.ran == []


def test_a_stale_catalog_costs_an_error_and_no_wrong_call(sandbox, run):
    run.serve(lazy=True)
    run.open().close()
    ended(sandbox, "s")
    run.define(schema=REHEARSE, instructions="Rehearse first.")
    client = run.open()
    assert len(generations(sandbox, "s")) == 1
    error_of(client.call("delete", dry_run=True), CHANGED)
    assert run.ran == []
