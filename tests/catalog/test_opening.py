"""With `lazy = true`, a second opening starts nothing, and the first call starts the server."""

import json
import resource
import shutil
import subprocess

import psutil
import pytest

from mcptop.control import messages
from tests.support.fixtures import entry
from tests.support.listing import leave, opened, tools_of
from tests.support.supervised import connected, ended, generations, messages_of, wrapped
from tests.support.waiting import until

CHANGED = "notifications/tools/list_changed"
ERAS = {
    "legacy": {},
    "modern": {"era": "modern"},
    "refused probe": {"era": "modern", "ERA": "legacy"},
}
eras = pytest.mark.parametrize("how", ERAS.values(), ids=ERAS)


def restart(sandbox, supervisor):
    supervisor.terminate()
    supervisor.wait()
    return sandbox.serve()


@eras
def test_under_another_supervisor_and_terminal_nothing_starts_until_a_call(sandbox, listing, how):
    supervisor = sandbox.serve()
    tools = listing.warm(TMUX_PANE="%1", CLAUDE_CODE_SESSION_ID="one", PAGE="2", **how)
    restart(sandbox, supervisor)
    client = listing.open(TMUX_PANE="%2", CLAUDE_CODE_SESSION_ID="two", PAGE="2", **how)
    assert (client.tools, listing.starts) == (tools, 1)
    (instance,) = sandbox.server("s").instances
    assert (instance.state, instance.awake_because) == ("sleeping", None)
    assert instance.saved > 10**6
    assert len(sandbox.descendants()) == 2

    assert psutil.pid_exists(int(client.text("pid")))
    assert (tools_of(client), listing.starts, client.inbox) == (tools, 2, [])
    assert sandbox.server("s").instances[0].awake_because == "used just now"


def test_a_sleeper_that_the_catalog_does_not_know_still_shows_its_saving(sandbox):
    supervisor = sandbox.serve()
    wrapped(sandbox, name="s").open()
    until(lambda: generations(sandbox, "s")[0].peak, "a measurement")
    sandbox.run("set", "s", "unused_timeout", "0.1")
    ended(sandbox, "s")
    sandbox.ask(messages.Shutdown(handover=True))
    supervisor.wait()

    def sleepers():
        server = sandbox.supervisor_pid() and sandbox.server("s")
        return server and [each for each in server.instances if each.state == "sleeping"]

    assert until(sleepers)[0].saved > 10**6


@eras
def test_what_no_key_can_see_is_put_right_at_the_next_real_start(sandbox, listing, how):
    sandbox.serve()
    listing.warm(PAGE="2", **how)
    listing.unseen.write_text("second")
    client, other = listing.open(PAGE="2", **how), listing.open(PAGE="2", **how)
    assert "first" in client.tools
    for each in (client, other):
        each.text("pid")
        notice = each.incoming(CHANGED)
        assert ("listen" in json.dumps(notice)) == (each.meta is not None)
        assert "second" in tools_of(each) and each.inbox == []
    assert "second" in listing.open(PAGE="2", **how).tools
    assert listing.starts == 3


@eras
def test_a_client_that_has_had_a_newer_list_does_not_get_the_catalogs(sandbox, listing, how):
    supervisor = sandbox.serve()
    listing.warm(**how)
    client, catalog = listing.open(**how), sandbox.state / "catalog"
    older = shutil.copytree(catalog, sandbox.path / "older")
    listing.unseen.write_text("second")
    client.text("pid")
    assert "second" in tools_of(client)
    until(lambda: sandbox.run("sleep").returncode == 0 and not sandbox.status().servers[0].live)
    shutil.copytree(older, catalog, dirs_exist_ok=True)
    restart(sandbox, supervisor)
    assert "second" in tools_of(client)


def test_a_servers_own_notice_as_it_starts_is_not_passed_on_if_nothing_differs(sandbox, listing):
    sandbox.serve()
    listing.warm(SIGN="announces")
    for starts in (2, 3):
        client = listing.open(SIGN="announces")
        client.text("pid")
        assert (tools_of(client), client.inbox, listing.starts) == (client.tools, [], starts)


def test_a_miss_names_what_differed_and_never_a_value(sandbox, listing):
    sandbox.serve()
    (data := sandbox.path / "data").write_text("one")
    listing.warm(data, FLAVOUR="vanilla")
    listing.warm(data, FLAVOUR="pistachio")
    assert listing.last_start().endswith("not from the catalog: it differs in env.FLAVOUR")
    data.write_text("two")
    listing.warm(data, FLAVOUR="vanilla")
    assert listing.last_start().endswith("argument 3 changed")
    opened(listing.connect(data, FLAVOUR="vanilla"), capabilities={"roots": {}})
    assert listing.last_start().endswith("it differs in its capabilities")


def test_a_file_that_the_server_writes_itself_is_no_reason_to_miss(sandbox, listing):
    sandbox.serve()
    database = sandbox.path / "notes.db"
    client = listing.open(f"--store={database}")
    client.text("write", path=str(database))
    leave(client)
    listing.open(f"--store={database}")
    assert listing.starts == 1


def test_an_author_sees_the_new_tool_of_an_imported_module(sandbox, listing):
    sandbox.serve()
    listing.warm()
    listing.library.write_text("TOOLS = ['new']")
    assert "new" in listing.warm()


def test_a_deferred_start_that_fails_gives_its_cause_and_ends_the_entry(sandbox, listing):
    sandbox.write_config(defaults={"lazy": True, "max_crashes": 3})
    sandbox.serve()
    listing.warm()
    listing.unseen.write_text("broken")
    assert "the backend is down" in listing.open().call("pid")["error"]["message"]
    for code in (-31000, -31001, -31001):
        assert listing.connect().initialize()["error"]["code"] == code
    assert (listing.starts, sandbox.server("s").state) == (1 + 3, "tripped")
    sandbox.ask(messages.Reset(server="s"))
    assert "the backend is down" in listing.connect().initialize()["error"]["message"]


def test_an_answer_is_kept_no_longer_than_its_own_ttl(sandbox, listing):
    sandbox.serve()
    listing.warm(era="modern", TTL="3600000")
    assert 0 < listing.open(era="modern", TTL="3600000").ttl < 3600000
    assert listing.starts == 1
    listing.warm(era="modern", TTL="1")
    listing.warm(era="modern", TTL="1")
    assert listing.last_start().endswith("is older than its own ttlMs")


def test_a_probe_that_is_refused_with_any_code_starts_nothing_again(sandbox, listing):
    sandbox.serve()
    for _ in range(2):
        listing.warm(era="modern", ERA="legacy", REFUSAL="0")
    assert listing.starts == 1


@pytest.mark.parametrize("pool", ["off", "project"])
def test_terminals_with_links_and_ids_of_their_own_count_as_one(sandbox, listing, pool):
    sandbox.write_config(defaults={"lazy": True, "pool": pool})
    sandbox.serve()
    for shell in ("1", "2"):
        (link := sandbox.path / f"shell-{shell}").symlink_to(listing.folder)
        own = {"FNM_MULTISHELL_PATH": str(link), "CMUX_SURFACE_ID": shell}
        listing.open(PATH=f"{link}:/usr/bin:/bin", **own)
    assert listing.starts == 1
    assert len(sandbox.server("s").instances) == (2 if pool == "off" else 1)


def test_a_pinned_server_is_still_refused(sandbox, listing):
    sandbox.serve()
    listing.warm()
    earlier = listing.open()
    sandbox.ask(messages.Pin(server="s"))
    assert listing.connect().initialize()["error"]["code"] == -31002
    assert earlier.request("tools/list")["error"]["code"] == -31002


@pytest.mark.parametrize("how", ["restart", "catalog_age", "lazy", "empty"])
def test_an_entry_ends(sandbox, listing, how):
    policy = {"catalog_age": 0.001, "lazy": False}
    sandbox.write_config(defaults={"lazy": True} | ({how: policy[how]} if how in policy else {}))
    listing.unseen.write_text("logged out" if how == "empty" else "first")
    sandbox.serve()
    listing.warm()
    if how == "restart":
        sandbox.ask(messages.Restart(server="s"))
    listing.warm()
    assert listing.starts == 2


def test_only_a_connections_first_resources_list_comes_from_the_catalog(sandbox, listing):
    sandbox.serve()
    listing.warm()
    client = listing.open()
    assert (tools_of(client), listing.starts) == (client.tools, 1)
    client.request("resources/list")
    assert listing.starts == 2


@pytest.mark.parametrize("damage", ["flipped", "cut", "folder is a file"])
def test_a_damaged_catalog_only_causes_a_miss(sandbox, listing, damage):
    supervisor = sandbox.serve()
    tools = listing.warm()
    supervisor.terminate()
    supervisor.wait()
    (file,) = (sandbox.state / "catalog").iterdir()
    data = file.read_bytes()
    assert b"first" in data
    file.write_bytes(data[:-9] if damage == "cut" else data.replace(b"first", b"fir5t"))
    if damage == "folder is a file":
        shutil.rmtree(file.parent)
        file.parent.touch()
    sandbox.serve()
    assert (listing.warm(), listing.warm(), listing.starts) == (tools, tools, 2)
    assert messages_of(sandbox, "warning") == []


@pytest.mark.linux
def test_on_a_full_disk_no_outdated_entry_is_left(sandbox, listing):
    supervisor = sandbox.serve(stderr=subprocess.DEVNULL)
    listing.warm()
    psutil.Process(supervisor.pid).rlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
    listing.unseen.write_text("second")
    client = listing.open()
    client.text("pid")
    client.incoming(CHANGED)
    leave(client)
    restart(sandbox, supervisor)
    assert "second" in listing.warm()


@pytest.mark.parametrize("secret", ['s3cr"et\\value-é', "ghp_" + "Ab1" * 12])
def test_an_answer_with_a_secret_is_replayed_exactly_and_never_written(sandbox, listing, secret):
    listing.unseen.write_text(secret)
    known = {} if secret.startswith("ghp_") else {"API_TOKEN": secret}
    supervisor = sandbox.serve()
    assert secret in listing.warm(OTHER_TOKEN="unlisted-0123456789", **known)
    assert (secret in listing.warm(OTHER_TOKEN="unlisted-0123456789", **known), listing.starts) == (
        True,
        1,
    )
    supervisor.terminate()
    supervisor.wait()
    files = [file for file in sandbox.state.rglob("*") if file.is_file()]
    assert "catalog" in {file.parent.name for file in files}
    for file in files:
        assert not [word for word in (b"s3cr", b"Ab1Ab1", b"unlisted") if word in file.read_bytes()]
        assert file.stat().st_mode & 0o077 == 0
    sandbox.serve()
    assert secret in listing.warm(OTHER_TOKEN="unlisted-0123456789", **known)
    assert listing.last_start().endswith("tools/list may hold a secret, so is not stored")


def test_restart_needs_no_supervisor_to_end_an_entry(sandbox, listing):
    supervisor = sandbox.serve()
    listing.warm()
    supervisor.terminate()
    supervisor.wait()
    listing.unseen.write_text("second")
    assert [sandbox.run("restart", name).returncode for name in ("s", "other")] == [0, 3]
    sandbox.serve()
    assert "second" in listing.warm()


def test_a_list_that_names_its_session_is_given_to_no_other(sandbox, listing):
    sandbox.serve()
    listing.unseen.write_text("session-0123456789")
    listing.warm(CLAUDE_CODE_SESSION_ID="session-0123456789")
    listing.unseen.write_text("session-9876543210")
    assert "session-9876543210" in listing.warm(CLAUDE_CODE_SESSION_ID="session-9876543210")


def test_an_example_in_a_description_is_no_secret(sandbox, listing):
    listing.unseen.write_text('headers, as in {"Authorization": "Bearer token"}')
    supervisor = sandbox.serve()
    listing.warm()
    restart(sandbox, supervisor)
    listing.warm()
    assert listing.starts == 1


@eras
@pytest.mark.parametrize("share", [True, False])
def test_a_lazy_configured_server_is_answered_for_too(sandbox, listing, how, share):
    era, variables = how.get("era", "legacy"), listing.variables | {"ERA": how.get("ERA", "")}
    sandbox.write_config([entry("s", listing.argv(), env=variables, lazy=True, share=share)])
    supervisor = sandbox.serve()
    assert (sandbox.server("s").state, listing.starts) == ("idle", 0)
    first = opened(connected(sandbox, "s"), era)
    leave(first)
    restart(sandbox, supervisor)
    starts = listing.starts
    clients = [opened(connected(sandbox, "s"), era) for _ in range(2)]
    assert ([client.tools for client in clients], listing.starts) == ([first.tools] * 2, starts)
    assert len({client.text("pid") for client in clients}) == (1 if share else 2)


def test_a_configured_server_starts_as_ever_unless_it_is_lazy(sandbox, listing):
    sandbox.write_config([entry("s", listing.argv(), env=listing.variables, unused_timeout=0.1)])
    sandbox.serve()
    sandbox.server_in("s", "running")
    assert sandbox.server("s").instances[0].awake_because == "configured to stay up"
    assert sandbox.run("set", "s", "lazy", "true").returncode == 0
    assert ended(sandbox, "s").reason == "unused for 100 ms"
    assert not generations(sandbox, "s", "starting", "ready")
