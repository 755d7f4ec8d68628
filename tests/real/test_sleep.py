"""Published servers that work while nobody calls them stay awake, beside one that sleeps."""

import pytest

from tests.real import install, tools
from tests.support.fixtures import mcptop_argv
from tests.support.waiting import until
from tests.support.wire import result_of

pytestmark = [pytest.mark.real, pytest.mark.linux, pytest.mark.timeout(280)]


def open_server(sandbox, namespace, name, *arguments, **variables):
    argv = mcptop_argv("run", "--name", name, "--", *tools.server(name, *arguments))
    client = sandbox.wire(namespace.argv(argv), env=tools.bare_env(sandbox, **variables))
    # A loaded machine can take longer over a start than a request's usual timeout.
    client.request("ping", timeout=120)
    result_of(client.open().request("tools/list"))
    return client


def why_awake(sandbox, name):
    [instance] = sandbox.server(name).instances
    return instance.awake_because


def test_context_mode_stays_awake_for_its_heartbeat(sandbox, namespace):
    # The heartbeat comes every 30 s, so this is the shortest timeout that can show it.
    sandbox.write_config(defaults={"unused_timeout": 31})
    sandbox.serve()
    open_server(sandbox, namespace, "context-mode")
    open_server(sandbox, namespace, "server-memory")
    until(lambda: why_awake(sandbox, "server-memory") is None, "the idle one to sleep", 120)
    until(lambda: (why_awake(sandbox, "context-mode") or "").startswith("writes "), "its write")
    assert [each.state for each in sandbox.server("context-mode").generations] == ["ready"]


def test_basic_memory_finds_a_note_that_was_written_while_it_was_idle(sandbox, namespace):
    if not install.is_installed("basic-memory"):
        pytest.skip("it needs Python 3.12: run `python -m tests.real.install basic-memory`")
    sandbox.write_config(defaults={"unused_timeout": 2})
    sandbox.serve()
    # Its semantic search would download a model.
    text_only = {"BASIC_MEMORY_SEMANTIC_SEARCH_ENABLED": "false"}
    client = open_server(sandbox, namespace, "basic-memory", "mcp", **text_only)
    until(lambda: why_awake(sandbox, "basic-memory") == "holds a file watch", "its watch", 60)
    open_server(sandbox, namespace, "server-memory")
    until(lambda: why_awake(sandbox, "server-memory") is None, "the idle one to sleep", 60)

    note = sandbox.home / "basic-memory" / "okapi.md"
    note.write_text("The okapi lives in the Ituri forest.\n")
    # It gives each note that it has indexed a permalink.
    until(lambda: "permalink" in note.read_text(), "the note to be indexed with no call", 60)
    until(lambda: "okapi" in client.text("search_notes", query="Ituri"), "the note to be found")
    assert len(sandbox.server("basic-memory").generations) == 1
