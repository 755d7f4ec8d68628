"""YAML gives the value that was written, or a message that names the cause."""

import subprocess
import sys

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from mcptop.config.adopt.plan import Wrapper, plan_adopt, plan_restore
from mcptop.config.document import Document
from mcptop.config.loader import load
from mcptop.config.model import ConfigError
from mcptop.config.source import Source, read_source
from mcptop.lifecycle.definition import Definition
from tests.config.clients import SAVED_AS, SECRET, Client

WRAPPER = Wrapper(("/bin/mcptop",), "/state")
GOOSE = Client(
    "Goose",
    ".config/goose/config.yaml",
    f"""\
GOOSE_MODEL: m  # почта ✉ 🙂
extensions:
  developer:
    enabled: true
    type: builtin
  mail:
    args:
    - -y   # keep me
    - mail-mcp
    cmd: bunx
    enabled: true
    env_keys: []
    envs:
      MAIL_KEY: {SECRET}
    type: stdio
  bare: {{type: stdio, cmd: 'bare-mcp', args: []}}
  docs:
    type: streamable_http
    uri: https://docs.example/mcp
""",
)
CONTINUE = Client(
    "Continue",
    ".continue/config.yaml",
    f"""\
---
name: é
schema: v1
mcpServers:
  - uses: someone/developer
  - name: mail
    command: bunx
    args: [-y, "mail-mcp"]
    env: {{MAIL_KEY: {SECRET}}}
  - command: bare-mcp # no args
    name: bare
  - name: docs
    url: https://docs.example/mcp
""",
)
every_client = pytest.mark.parametrize("client", [GOOSE, CONTINUE], ids=lambda client: client.name)


@pytest.fixture
def one(read):
    def load_entry(lines, top=""):
        (spec,) = read(f"{top}extensions:\n  s:\n    cmd: x\n    {lines}\n", "a.yaml").servers
        return spec

    return load_entry


@every_client
@pytest.mark.parametrize("saved_as", SAVED_AS)
def test_it_reads_adopts_and_restores_however_it_was_saved(home, client, saved_as):
    data = SAVED_AS[saved_as](client.text)
    file = client.write(home, data)
    original, config = read_source(str(file)), load(str(file))
    expected = [
        Definition("bunx", ("-y", "mail-mcp"), {"MAIL_KEY": SECRET}),
        Definition("bare-mcp"),
    ]
    assert (config.client, [spec.definition for spec in config.servers]) == (client.name, expected)
    assert [each.name.rpartition("/")[2] for each in config.skipped] == ["developer", "docs"]

    plan = plan_adopt(original, WRAPPER)
    assert [change.entry.name for change in plan.changes] == ["mail", "bare"]
    assert "\r" not in original.text or "\n" not in plan.result.text.replace("\r\n", "")
    file.write_bytes(plan.result.encode())
    assert [spec.definition for spec in load(str(file)).servers] == expected
    assert plan_restore(plan.result, [original]).result.encode() == data


@every_client
@pytest.mark.parametrize("name", ["config.yaml", "copy.txt", "config.toml"])
def test_yaml_is_recognised_under_any_name(read, client, name):
    assert read(client.text, name).client == client.name


@every_client
def test_restore_works_after_the_client_has_written_the_file_in_its_own_style(client):
    original = Source("/a.yaml", client.text)
    adopted = plan_adopt(original, WRAPPER).result
    rewritten = Source("/a.yaml", yaml.safe_dump(yaml.safe_load(adopted.text)))
    moved = plan_adopt(rewritten, Wrapper((sys.executable, "-m", "mcptop"), "/state")).result
    assert moved.text.count("-m") - rewritten.text.count("-m") >= 2
    for source in (rewritten, moved):
        plan = plan_restore(source, [original])
        assert sorted(change.words for change in plan.changes) == [
            ["bare-mcp"],
            ["bunx", "-y", "mail-mcp"],
        ]


WORDS = st.text("ab \"'\\/#*,[]{}=:-é🙂\n", max_size=6)
SERVERS = st.dictionaries(
    st.sampled_from(["a", "cmd", "args", "no", "é f"]),
    st.fixed_dictionaries(
        {"cmd": st.sampled_from(["x", "/é/x", "a#b", "a,b", 'q"', "1.10"])},
        optional={"args": st.lists(WORDS, max_size=3), "envs": st.just({"args": "a"})},
    ),
    min_size=1,
)
STYLES = st.fixed_dictionaries(
    {
        "default_flow_style": st.sampled_from([None, True, False]),
        "default_style": st.sampled_from([None, '"', "'", "|"]),
        "line_break": st.sampled_from(["\n", "\r\n"]),
        "indent": st.integers(2, 5),
        "width": st.sampled_from([20, 200]),
        "allow_unicode": st.booleans(),
        "sort_keys": st.booleans(),
    }
)


@given(SERVERS, STYLES)
def test_in_any_style_an_entry_is_adopted_and_restored_or_left_with_a_reason(servers, style):
    original = Source("/a.yaml", yaml.safe_dump({"extensions": servers}, **style))
    plan = plan_adopt(original, WRAPPER)
    after = yaml.safe_load(plan.result.text)["extensions"]
    for name in servers.keys() - {each.name for each in plan.left_alone}:
        args = ["run", "--name", name, "--", servers[name]["cmd"], *servers[name].get("args", [])]
        assert after.pop(name) == servers[name] | {"cmd": "/bin/mcptop", "args": args}
    assert after == {each.name: servers[each.name] for each in plan.left_alone}
    assert plan_restore(plan.result, [original]).result == original


@given(st.text("ab:-? \n\t[]{},&*!|>'\"#%<~\0", max_size=30))
def test_fuzzed_yaml_is_read_or_refused_with_a_message(text):
    try:
        plan_adopt(Source("/a.yaml", f"extensions:\n  s:\n    cmd: {text}"), WRAPPER)
    except ConfigError as error:
        assert str(error).startswith("/a.yaml:")


def test_every_value_is_the_text_that_was_written(one):
    words = ["no", "on", "0123", "1.10", "1e3", "0x1F", "12:30", "2026-01-01", "True", ".inf", "="]
    spec = one(f"args: [{', '.join(words)}, '~/a', !!str null]\n    envs: {{NO: off, 1: 007}}")
    assert spec.definition.args[:-2] == tuple(words) and spec.definition.args[-1] == "null"
    assert (spec.definition.env, spec.problem) == ({"NO": "off", "1": "007"}, None)


@pytest.mark.parametrize(
    ("line", "enabled"),
    [
        ("enabled: no", False),
        ("enabled: Off", False),
        ("enabled: on", True),
        ("disabled: yes", False),
    ],
)
def test_a_switch_is_understood_in_either_version_of_yaml(one, line, enabled):
    assert one(line).policy.enabled is enabled


def test_anchors_and_merges_are_followed_and_not_adopted(one, home):
    top = "a: &a {args: [1], cmd: y}\nb: &b {args: [2], envs: {K: v}}\n"
    assert one("<<: [*a, *b]", top).definition == Definition("x", ("1",), {"K": "v"})
    (left,) = plan_adopt(read_source(str(home / "a.yaml")), WRAPPER).left_alone
    assert "YAML anchor" in left.reason


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("args: [a, ~]", 'reads ~, null or nothing in "args"'),
        ("envs: {HOME: ~}", 'reads ~, null or nothing in "env"'),
        ("cwd: ~", 'reads ~ in "cwd"'),
        ("args:\n    - Authorization: Bearer x", 'text with ": " in "args"'),
        ("enabled: nein", '"enabled" must be true or false'),
        ("env_keys: [UNSET_V]", "UNSET_V is not set"),
    ],
)
def test_what_yaml_reads_otherwise_than_meant_is_that_servers_problem(one, line, problem):
    assert problem in one(line).problem


BOMB = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("extensions:\n  s: {}\n  s: {}\n", ":3: this key is given twice"),
        ("extensions:\n  s:\n\tcmd: x\n", ":3: not valid YAML.*spaces, not tabs"),
        ("extensions:\n  s:\n    cmd: x\n\targs: []\n", ":4: not valid YAML.*spaces, not tabs"),
        ("extensions: {}\n---\nextensions: {}\n", ":2: a second document"),
        ("a:\n- @scope/opensesame\n", ":2: not valid YAML.*in quotes"),
        ("a: 1\nb: 'opensesame\nc: 1\n", ":2: not valid YAML"),
        ("a:\n- *opensesame\n", r":2: a value that starts with \* is an alias"),
        ("a: &a [*a]\n", r":1: a value that starts with \* is an alias"),
        ("a: !!python/name:os.getcwd\n", ":1: a value that starts with ! is a tag"),
        ("a: {{ opensesame }}\n", ":1: a key that is not text"),
        ("é: 1\nb: \x1b\n", ":2: a control character"),
        ("a:\xa0b\nc: d\n", ":1: a space here is not an ordinary space"),
        ("extensions:\n\xa0\xa0s: {cmd: x}\n", ":2: a space here is not an ordinary space"),
        ("- a\n", ":1: expected keys"),
        ("a: 1\n", "no MCP servers here: expected one of the keys mcpServers, extensions"),
        pytest.param("a0: &a0 x\n" + BOMB, "aliases stand for more than", id="aliases"),
        pytest.param("a: " + "[" * 100_000, "levels deep", id="deep"),
        pytest.param("a: 1\n" * 300_000, "too large for a YAML config", id="large"),
    ],
)
def test_a_faulty_file_names_its_line_and_cause_and_no_value(read, text, message):
    with pytest.raises(ConfigError, match=message) as raised:
        read(text, "a.yaml")
    assert "opensesame" not in str(raised.value)


def test_an_empty_document_is_passed_over():
    assert Document(Source("/a.yaml", "---\n---\na: b\n---\n# c\n")).data == {"a": "b"}
    assert Document(Source("/a.yaml", "# c\n")).data == {}


def test_continues_secrets_come_from_the_environment_and_are_masked(read, monkeypatch):
    monkeypatch.setenv("V", SECRET)
    entry = "- name: {}\n  command: x\n  args:\n  - ${{{{ {} }}}}\n"
    text = (
        "schema: v1\nmcpServers:\n" + entry.format("a", "secrets.V") + entry.format("b", "inputs.V")
    )
    a, b = read(text, "a.yaml").servers
    assert (a.definition.args, a.secrets, a.problem) == ((SECRET,), (SECRET,), None)
    assert "filled in only by its client" in b.problem


def test_the_library_is_loaded_only_for_a_yaml_file(home):
    code = (
        "import sys, mcptop.supervisor.main; from mcptop.config.discovery import known_servers; "
        "known_servers(); print('yaml' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code]) == b"False\n"
    GOOSE.write(home)
    assert subprocess.check_output([sys.executable, "-c", code]) == b"True\n"
