from mcptop.config.discovery import known_servers, own_files
from tests.config.clients import BY_NAME, CLIENTS


def test_every_clients_own_file_is_found_once(home, monkeypatch):
    files = {str(client.write(home)) for client in CLIENTS if client.name != "mcplex"}
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home / ".config"))
    assert sorted(own_files()) == sorted(files)
    assert {spec.origin for spec in known_servers() if spec.name == "mail"} == files


def test_a_moved_codex_home_is_followed(home, monkeypatch):
    file = BY_NAME["Codex"].write(home / "else[where]")
    monkeypatch.setenv("CODEX_HOME", str(file.parent))
    assert own_files() == [str(file)]


def test_project_files_count_only_in_the_folders_given_and_edits_are_seen(home):
    file = home / "project" / ".mcp.json"
    file.parent.mkdir()
    for name in ("first", "and second"):
        file.write_text(f'{{"mcpServers": {{"{name}": {{"command": "x"}}}}}}')
        assert [spec.name for spec in known_servers([str(file.parent), "/none"])] == [name]
    assert known_servers() == []


def test_a_broken_file_hides_no_other(home):
    BY_NAME["Cursor"].write(home, b'{"mcpServers": \xff')
    BY_NAME["Zed"].write(home, b'{"context_servers": 7}')
    BY_NAME["Codex"].write(home)
    assert [spec.name for spec in known_servers()] == ["mail", "bare"]
