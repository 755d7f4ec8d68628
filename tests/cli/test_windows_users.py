"""What `check` and `--help` tell a user of Windows, as far as any system can test it."""

import json
from types import SimpleNamespace

import pytest

from mcptop.cli import parser
from mcptop.cli.setup.check import launch_warning
from mcptop.config.loader import load


def warning_of(tmp_path, fields):
    path = tmp_path / "servers.json"
    path.write_text(json.dumps({"mcpServers": {"a": {"command": "sh", **fields}}}))
    [spec] = load(str(path)).servers
    assert spec.problem is None
    return launch_warning(spec)


@pytest.mark.parametrize(
    ("key", "fields"),
    [
        ("command", {"command": "C:\tools\node.exe"}),
        ("command", {"command": "sh C:\temp\run.sh"}),
        ("args", {"args": ["C:\temp\new\build.js"]}),
        ("args", {"args": ["--root=d:\\My Files\notes"]}),
        ("args", {"args": [".\build\run.js"]}),
        ("args", {"args": ["\\nas\files"]}),
        ("cwd", {"cwd": "C:\repos"}),
        ("env.DATA", {"env": {"DATA": "C:\\bin;D:\tools"}}),
    ],
)
def test_a_path_that_single_backslashes_have_ruined_is_a_warning(tmp_path, key, fields):
    warning = warning_of(tmp_path, fields)
    assert f'"{key}" holds a control character' in warning
    assert warning.endswith("Write a backslash in a string as two.")


@pytest.mark.parametrize(
    "arg", ["C:\\temp\\new", "for x in y:\n\tprint(x)", "a:\n  b: 1", "Note:\nread", "%TEMP%\\x"]
)
def test_a_sound_path_or_a_script_is_no_warning(tmp_path, arg):
    assert warning_of(tmp_path, {"args": [arg]}) is None


@pytest.mark.parametrize("key", ["command", "cwd"])
def test_a_percent_variable_is_said_not_to_be_expanded(tmp_path, key):
    warning = warning_of(tmp_path, {key: "%SystemRoot%\\system32"})
    assert "%SystemRoot% is not expanded. Write its value, or ${SystemRoot}" in warning


def test_help_on_windows_says_what_works_there(monkeypatch, capsys):
    def help_of(*words):
        with pytest.raises(SystemExit) as stop:
            parser.parse([*words, "--help"])
        assert stop.value.code == 0
        return " ".join(capsys.readouterr().out.split())

    assert "TERM, then KILL" in help_of("reap")
    monkeypatch.setattr(parser, "sys", SimpleNamespace(platform="win32", maxsize=2**63))
    assert "only these three commands work" in help_of()
    assert "TERM" not in help_of("reap")
    for name in parser.build()[1]:
        assert ("It needs WSL" in help_of(name)) == (name not in parser.ON_WINDOWS)
