import pytest

from mcptop.config.loader import load
from mcptop.config.model import ConfigError
from mcptop.lifecycle.definition import Definition
from tests.config.clients import CLIENTS, SAVED_AS, SECRET

every_client = pytest.mark.parametrize("client", CLIENTS, ids=lambda client: client.name)
EXPECTED = {
    "mail": Definition("npx", ("-y", "mail-mcp"), {"MAIL_KEY": SECRET}),
    "bare": Definition("bare-mcp"),
}


def definitions(config):
    return {spec.name: spec.definition for spec in config.servers}


@pytest.fixture
def one(read):
    """Load a file with a single entry."""

    def load_entry(entry, name="any.json", key="mcpServers"):
        (spec,) = read({key: {"s": entry}}, name).servers
        return spec

    return load_entry


@every_client
@pytest.mark.parametrize("saved_as", SAVED_AS)
def test_a_clients_file_reads_the_same_however_it_was_saved(home, client, saved_as):
    config = load(str(client.write(home, SAVED_AS[saved_as](client.text))))
    assert config.client == client.name
    assert definitions(config) == EXPECTED
    assert [(s.name, s.reason) for s in config.skipped] == [
        ("docs", "remote server: no process to run")
    ]


@every_client
def test_a_format_is_recognised_by_content_under_any_name(read, client):
    config = read(client.text, "copy.txt")
    assert definitions(config) == EXPECTED
    assert config.client == ("mcpServers" if client.name == "Cursor" else client.name)


@every_client
def test_numbers_booleans_and_any_alphabet_are_taken_as_written(read, client):
    name = '"почта ✉"' if client.name == "Codex" else "почта ✉"
    text = client.text.replace('"-y"', "3.10, 8, true").replace(f'"{SECRET}"', "false")
    text = text.replace('"mail"', '"почта ✉"').replace("servers.mail", f"servers.{name}")
    assert definitions(read(text, client.path))["почта ✉"] == Definition(
        "npx", ("3.10", "8", "true", "mail-mcp"), {"MAIL_KEY": "false"}
    )


@every_client
def test_a_syntax_error_names_its_line(read, client):
    line = client.text[: client.text.index('"mail-mcp"')].count("\n") + 1
    with pytest.raises(ConfigError, match=f":{line}: not valid"):
        read(client.text.replace('"mail-mcp"', "mail-mcp"), client.path)


@pytest.mark.parametrize(
    ("entry", "argv"),
    [
        ({"command": "npx -y 'a b'", "args": ["c"]}, ("npx", "-y", "a b", "c")),
        ({"command": ["npx", "a b"]}, ("npx", "a b")),
        ({"command": {"path": "npx", "args": ["a"]}}, ("npx", "a")),
        ({"command": "/My Apps/not installed"}, ("/My Apps/not installed",)),
        ({"command": "/not/installed --stdio"}, ("/not/installed", "--stdio")),
        ({"command": "/bin/sh -c x"}, ("/bin/sh", "-c", "x")),
        ({"command": "/a/mcptop", "args": ["run", "--", "npx", "--", "x"]}, ("npx", "--", "x")),
        ({"command": ["python", "-m", "mcptop", "run", "--name", "s", "--", "npx"]}, ("npx",)),
    ],
)
def test_a_command_is_understood_in_every_shape(one, entry, argv):
    spec = one(entry)
    assert (spec.definition.argv, spec.problem) == (argv, None)


def test_home_and_a_path_with_spaces_stay_one_word(one, home):
    (home / "my").touch()
    (home / "my server").touch()
    spec = one({"command": "~/my server", "args": ["~/a", "b~"], "cwd": "~"})
    assert spec.definition == Definition(f"{home}/my server", (f"{home}/a", "b~"), {}, str(home))


@pytest.mark.parametrize(
    ("file", "key", "written", "value"),
    [
        ("p/.mcp.json", "mcpServers", "${V} ${UNSET_V:-d} $V", "v d $V"),
        ("p/.cursor/mcp.json", "mcpServers", "${env:V}${/}${workspaceFolderBasename}", "v/p"),
        ("p/.vscode/mcp.json", "servers", "${workspaceFolder} ${userHome}", "HOME/p HOME"),
        ("p/.gemini/settings.json", "mcpServers", "$V ${V} pa$word", "v v pa$word"),
        ("p/opencode.json", "mcp", "{env:V} {file:~/key} ${V}", "v from-file ${V}"),
        (".codeium/mcp_config.json", "mcpServers", "${env:V}", "v"),
        ("p/.zed/settings.json", "context_servers", "${V}", "${V}"),
        ("Claude/claude_desktop_config.json", "mcpServers", "${V}", "${V}"),
    ],
)
def test_variables_are_expanded_as_that_client_does(
    one, home, monkeypatch, file, key, written, value
):
    monkeypatch.setenv("V", "v")
    (home / "key").write_text("from-file\n")
    spec = one({"command": "x", "args": [written]}, file, key)
    assert (spec.definition.args, spec.problem) == ((value.replace("HOME", str(home)),), None)
    assert spec.definition.cwd == (f"{home}/p" if file.startswith("p/") else None)


def test_a_variable_of_the_entrys_own_env_is_left_for_the_server(one):
    spec = one({"command": "x", "args": ["Auth:${HEADER}"], "env": {"HEADER": "h"}})
    assert (spec.definition.args, spec.problem) == (("Auth:${HEADER}",), None)


def test_an_env_file_lies_under_env(one, home):
    (home / ".env").write_text("# c\nexport A=1 # c\r\nB='x #y'\nC=\"l\\nm\"\nD=d\nE=e\nF=\n")
    spec = one({"command": "x", "envFile": "${workspaceFolder}/.env", "env": {"D": "2", "E": None}})
    assert spec.definition.env == {"A": "1", "B": "x #y", "C": "l\nm", "D": "2", "F": ""}


@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        ({"command": "x", "env": {"K": "${input:api-key}"}}, "${input:api-key} is filled in only"),
        ({"command": "x", "args": ["${workspaceFolder}"]}, "${workspaceFolder} is filled in only"),
        ({"command": "x", "args": ["${env:UNSET_V}"]}, "UNSET_V is not set"),
        ({"command": "x", "envFile": "none.env"}, "none.env: no such file"),
        ({"command": "cd a && x"}, "needs a shell"),
        ({"command": "x", "args": "-y"}, '"args" must be a list'),
        ({"command": "x", "args": ["\0"]}, "NUL"),
        ("npx -y x", 'no "command"'),
        ({"command": "x", "args": ["${file:\ud800}"]}, "no file can have this name"),
        ({"comand": "x"}, 'no "command"'),
    ],
)
def test_what_cannot_be_resolved_is_named(one, entry, problem):
    assert problem in one(entry, ".config/Code/User/mcp.json", "servers").problem


def test_entries_without_a_process_are_skipped_and_disabled_ones_are_listed(read):
    servers = {
        "off": {"command": "x", "enabled": False},
        "disabled": {"command": "x", "disabled": True},
        "excluded": {"command": "x"},
        "on": {"command": "x", "disabled": False},
        "extension": {"settings": {}},
        "loop": {"command": "mcptop", "args": ["connect", "on"]},
    }
    config = read({"mcpServers": servers, "mcp": {"excluded": ["excluded"]}}, "a.json")
    assert [spec.name for spec in config.servers if spec.policy.enabled] == ["on"]
    assert len(config.servers) == 4
    assert [entry.name for entry in config.skipped] == ["extension", "loop"]


def test_each_projects_servers_run_in_its_folder_under_a_name_of_their_own(read):
    servers = {"mcpServers": {"s": {"command": "x"}}}
    projects = {"/a": servers, "/b": servers | {"disabledMcpServers": ["s"]}}
    config = read(servers | {"projects": projects}, ".claude.json")
    assert [(s.name, s.definition.cwd, s.policy.enabled) for s in config.servers] == [
        ("s", None, True),
        ("s@a", "/a", True),
        ("s@b", "/b", False),
    ]


@pytest.mark.parametrize(
    "data",
    [
        {"s": {"command": "x"}},
        {"mcpServers": {"_comment": "mine", "s": {"command": "x"}}},
        {"editor.tabSize": 2, "mcp": {"inputs": [], "servers": {"s": {"command": "x"}}}},
        {"mcp": {"timeout": {}, "servers": {"s": {"type": "local", "command": ["x"]}}}},
    ],
)
def test_bare_and_nested_maps_are_found(read, data):
    assert definitions(read(data, "a.json")) == {"s": Definition("x")}
