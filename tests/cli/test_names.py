"""Every name under which a server is listed works in the commands."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcptop.cli.arguments import server_name
from mcptop.config.names import listed_name
from tests.support.fixtures import mcptop_argv, server_entry
from tests.support.supervised import wrapped

TRICKY = st.sampled_from("a -\t\x1b[m\x00\x9b\xa0\xad\u200d\u2028\u202e\ufeff\udcff\ue000")


@given(st.text(TRICKY) | st.text())
def test_the_command_line_takes_whatever_a_name_is_listed_as(written):
    assert server_name(listed_name(written)) == listed_name(written)


@pytest.mark.parametrize(
    "written",
    ["team\xa0notes \N{WOMAN}\u200d\N{MICROSCOPE}", "-with\ta/tab", "long" * 40],
    ids=["unprintable", "dash-and-tab", "long"],
)
def test_a_configured_server_answers_to_its_listed_name(sandbox, written):
    sandbox.write_config([server_entry(written)])
    sandbox.serve()
    [name] = [server.name for server in sandbox.status().servers]
    client = sandbox.wire(mcptop_argv("connect", "--", name)).open()
    assert client.text("echo", text="here") == "here"
    assert sandbox.run("completion", "servers").stdout == f"{name}\n"
    for command in ("logs", "events"):
        assert sandbox.run(command, "--", name).returncode == 0
    assert sandbox.run("set", "--", name, "enabled", "false").stderr == ""
    assert sandbox.server(name).state == "disabled"


@pytest.mark.parametrize("written", ["team\xa0notes", "\x07"], ids=["no-break-space", "nothing"])
def test_a_wrapped_server_answers_to_its_listed_name(sandbox, written):
    sandbox.serve()
    wrapped(sandbox, name=written).open()
    [name] = [server.name for server in sandbox.status().servers]
    assert sandbox.run("pin", name).returncode == 0
    assert sandbox.server(name).state == "pinned"
