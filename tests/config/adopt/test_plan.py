import json
import sys

import pytest
import tomli
from hypothesis import given, settings
from hypothesis import strategies as st

from mcptop.config import jsonc
from mcptop.config.adopt import launcher
from mcptop.config.adopt.plan import Wrapper, plan_adopt, plan_restore
from mcptop.config.loader import load
from mcptop.config.model import ConfigError
from mcptop.config.source import Source, read_source
from tests.config.clients import BY_NAME, CLIENTS, SAVED_AS

WRAPPER = Wrapper(("mcptop",), "/state")


def adopted(text, path="/p/a.json", wrapper=WRAPPER):
    return plan_adopt(Source(path, text), wrapper)


@pytest.mark.parametrize("client", CLIENTS, ids=lambda client: client.name)
@pytest.mark.parametrize("saved_as", SAVED_AS)
def test_adopt_keeps_the_meaning_and_restore_gives_the_same_bytes(home, client, saved_as):
    data = SAVED_AS[saved_as](client.text)
    file = client.write(home, data)
    original, before = read_source(str(file)), load(str(file))

    plan = plan_adopt(original, WRAPPER)
    assert [change.words for change in plan.changes] == [
        ["mcptop", "run", "--name", "mail", "--", "npx", "-y", "mail-mcp"],
        ["mcptop", "run", "--name", "bare", "--", "bare-mcp"],
    ]
    assert "\r" not in original.text or "\n" not in plan.result.text.replace("\r\n", "")
    file.write_bytes(plan.result.encode())
    assert [s.definition for s in load(str(file)).servers] == [s.definition for s in before.servers]
    assert plan_adopt(read_source(str(file)), WRAPPER).result == plan.result
    assert plan_restore(read_source(str(file)), [original]).result.encode() == data


WORDS = st.text("ab \"'\\/#*,[]{}=é✉\n", max_size=6)
PROGRAMS = st.sampled_from(["npx", "/opt/é/x", "a#b", "a//b", 'q"'])
NAMES = st.sampled_from(["a", "b-c", "d.e f", "command", "args", "é"])
SERVERS = st.dictionaries(
    NAMES,
    st.fixed_dictionaries(
        {"command": PROGRAMS},
        optional={
            "args": st.lists(WORDS | st.integers(0, 9), max_size=3),
            "env": st.dictionaries(st.sampled_from(["command", "args", "K"]), WORDS),
            "url": st.just("http://x/#y"),
        },
    ).flatmap(lambda entry: st.permutations(list(entry.items())).map(dict)),
    min_size=1,
    max_size=3,
)


def write_json(value, draw):
    def gap():
        return draw(st.sampled_from(["", " ", "\n\t", "\r\n  ", ' /* "x", ] */ ', " // a, }\n"]))

    if isinstance(value, dict):
        items = [f"{json.dumps(key)}{gap()}:{write_json(value[key], draw)}" for key in value]
    elif isinstance(value, list):
        items = [write_json(item, draw) for item in value]
    else:
        return gap() + json.dumps(value, ensure_ascii=draw(st.booleans())) + gap()
    body = ",".join(gap() + item for item in items) + ("," if items and draw(st.booleans()) else "")
    return (f"{gap()}{{{body}{gap()}}}" if isinstance(value, dict) else f"[{body}{gap()}]") + gap()


def write_toml(servers, draw):
    def pick(*choices):
        return draw(st.sampled_from(choices))

    def text(word):
        basic = json.dumps(word, ensure_ascii=False)
        is_literal = "'" not in word and "\n" not in word
        return pick(basic, f'""{basic}""', *([f"'{word}'", f"'''{word}'''"] * is_literal))

    def key(word):
        return pick(f'"{word}"', f"'{word}'", *[word] * (word.isascii() and word.isalpha()))

    def value(item):
        if isinstance(item, dict):
            return "{ " + ", ".join(f"{key(k)} = {value(v)}" for k, v in item.items()) + " }"
        if isinstance(item, list):
            gap = pick("", " ", f"{newline}  ", f' # "x", ]{newline}')
            return f"[{gap}{f',{gap}'.join(map(value, item))}{pick('', ',') if item else ''}{gap}]"
        return text(item) if isinstance(item, str) else str(item)

    newline, style = pick("\n", "\r\n"), pick("tables", "dotted", "inline")
    lines = ["when = 2020-01-01 10:00:00", "note = '''", "[mcp_servers.decoy]'''"]
    lines += [] if style == "tables" else ["[mcp_servers]"]
    for name, entry in servers.items():
        if style == "inline":
            lines.append(f"{key(name)} = {value(entry)}")
            continue
        lines += ["[[between]]", f"[ mcp_servers . {key(name)} ]"] if style == "tables" else []
        for field, item in entry.items():
            prefix = f"{key(name)}." if style == "dotted" else ""
            comment = pick("", "  ", " # command = 'x'")
            lines.append(f"{pick('', '  ')}{prefix}{key(field)} = {value(item)}{comment}")
    return newline.join(lines) + pick("", newline)


@settings(max_examples=max(settings().max_examples, 100))
@given(SERVERS, st.booleans(), st.data())
def test_adopt_changes_only_command_and_args_and_restore_undoes_it(servers, is_toml, data):
    if is_toml:
        path, key, parse = "/p/a.toml", "mcp_servers", tomli.loads
        text = write_toml(servers, data.draw)
    else:
        path, key, parse = "/p/a.json", "mcpServers", jsonc.parse
        text = write_json({"command": "x", "mcpServers": servers}, data.draw)
    expected = parse(text)
    assert expected[key] == servers
    for name, entry in expected[key].items():
        if "url" not in entry:
            entry["args"] = ["run", "--name", name, "--", entry["command"], *entry.get("args", [])]
            entry["command"] = "mcptop"

    result = adopted(text, path).result
    assert parse(result.text) == expected
    characters = iter(result.text.replace('"mcptop"', ""))
    comments = "".join(c for c in text if c in "\n*")
    assert all(character in characters for character in comments)
    assert plan_adopt(result, WRAPPER).result == result
    assert plan_restore(result, [Source(path, text)]).result.text == text


def test_restore_keeps_the_edits_made_since():
    original = Source("/p/config.toml", BY_NAME["Codex"].text)

    def edit(text):
        text = text.replace('"mail-mcp"', '"mail-mcp@2", "--fast"').replace('"m"', '"n"')
        return text + '\n[mcp_servers.new]\ncommand = "new"\n'

    edited = Source(original.path, edit(plan_adopt(original, WRAPPER).result.text))
    assert plan_restore(edited, [original]).result.text == edit(original.text)


def test_restore_works_after_the_client_reformats_the_file_and_without_a_backup():
    original = Source("/p/a.json", BY_NAME["Cursor"].text)
    data = json.loads(plan_adopt(original, WRAPPER).result.text)
    reformatted = Source(original.path, json.dumps(data, indent=4))
    expected = json.loads(original.text)
    assert json.loads(plan_restore(reformatted, [original]).result.text) == expected
    expected["mcpServers"]["bare"]["args"] = []
    assert json.loads(plan_restore(reformatted, []).result.text) == expected


def test_restore_leaves_what_was_wrapped_by_hand_before_adopt():
    servers = {"a": {"command": "mcptop", "args": ["run", "--", "a"]}, "b": {"command": "b"}}
    original = Source("/p/a.json", json.dumps({"mcpServers": servers}))
    plan = plan_restore(plan_adopt(original, WRAPPER).result, [original])
    assert (plan.result, [entry.name for entry in plan.left_alone]) == (original, ["a"])


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ({"command": "mcptop", "args": ["connect", "a"]}, "launches mcptop itself"),
        ({"command": "uvx mcptop connect a"}, "launches mcptop itself"),
        ({"command": "npx -y a"}, "whole line"),
        ({"command": "~/a"}, "~ would not be expanded"),
        ({"command": ["a"], "args": ["b"]}, "are lists"),
        ({"command": "a", "args": None}, "null"),
        ({"command": "a", "args": "b"}, "must be a list"),
        ({"command": "a", "sandboxEnabled": True}, "sandbox"),
        ({"command": "a", "dev": {"debug": {"type": "node"}}}, "debugger"),
        ({"command": "a", "env": {"PYTHONHOME": "/x"}}, "PYTHONHOME"),
        ({"command": "a", "remote": True}, "another machine"),
    ],
)
def test_an_entry_that_wrapping_would_break_is_left_with_the_reason(entry, reason):
    text = json.dumps({"mcpServers": {"s": entry}})
    plan = adopted(text)
    assert plan.result.text == text
    assert reason in plan.left_alone[0].reason


def test_the_state_folder_is_named_when_the_host_would_lose_it():
    text = '{"mcpServers": {"a": {"command": "a"}, "b": {"command": "b", "env": {"HOME": "/h"}}}}'
    assert ["--home" in change.words for change in adopted(text).changes] == [False, True]
    moved = adopted(text, wrapper=Wrapper(("mcptop",), "/state", home_is_default=False))
    assert moved.changes[0].words == ["mcptop", "run", "--name", "a", "--home", "/state", "--", "a"]


def test_adopt_mends_an_entry_whose_mcptop_has_gone():
    text = '{"mcp": {"a": {"command": ["/gone/mcptop", "run", "--", "a"]}}}'
    assert adopted(text).result.text == text.replace("/gone/", "")


def test_mcptops_own_config_is_not_adopted():
    with pytest.raises(ConfigError, match="mcptop connect"):
        adopted('[[servers]]\nname = "a"\ncommand = "a"', "/p/config.toml")


def with_launcher():
    return Wrapper((sys.executable,), "/state", launcher=launcher.path())


@pytest.mark.parametrize("client", CLIENTS, ids=lambda client: client.name)
@pytest.mark.parametrize("program", [("/bin/mcptop",), (sys.executable, "-m", "mcptop")])
def test_entries_at_mcptops_own_path_move_to_the_launcher_and_still_restore(home, client, program):
    original = read_source(str(client.write(home)))
    direct = plan_adopt(original, Wrapper(program, "/state")).result
    moved = plan_adopt(direct, with_launcher()).result
    assert moved == plan_adopt(original, with_launcher()).result != direct
    assert plan_restore(moved, [original, direct]).result == original


def test_restore_gives_an_entry_that_was_wrapped_by_hand_its_own_path_back(home):
    words = [sys.executable, "-m", "mcptop", "run", "--name", "a", "--", "a"]
    original = Source("/p/a.json", json.dumps({"mcp": {"a": {"command": words}}}))
    moved = plan_adopt(original, with_launcher()).result
    assert launcher.path() in moved.text
    assert plan_restore(moved, [original]).result == original


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"env": {"my-key": "1"}}, "my-key"),
        ({"env": {"DYLD_LIBRARY_PATH": "/lib"}}, "DYLD_LIBRARY_PATH"),
        ({"env": {"PWD": "/work"}}, "PWD"),
        ({"env_vars": ["A", {"name": "a.b"}]}, "a.b"),
        ({"envFile": "vars"}, "from-file"),
    ],
)
def test_an_entry_whose_variable_a_shell_would_lose_gets_mcptops_own_path(home, fields, name):
    (home / "vars").write_text("from-file=1\n")
    servers = {"odd": {"command": "a"} | fields, "plain": {"command": "a", "env": {"A_1": "1"}}}
    plan = adopted(json.dumps({"mcpServers": servers}), str(home / "a.json"), with_launcher())
    assert [change.words[0] for change in plan.changes] == [sys.executable, launcher.path()]
    (warning,) = plan.warnings
    assert warning.startswith("odd will not start") and name in warning


def test_an_inherited_variable_counts_only_for_a_client_that_passes_it_on(home, monkeypatch):
    monkeypatch.setenv("my-key", "1")
    for client, program in (("Claude Code", sys.executable), ("Codex", launcher.path())):
        plan = plan_adopt(read_source(str(BY_NAME[client].write(home))), with_launcher())
        assert {change.words[0] for change in plan.changes} == {program}
