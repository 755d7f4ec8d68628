"""Whatever goes wrong, a command gives a clear message and the right exit code."""

import os
import socket
import subprocess
import threading

import pytest

from mcptop import __version__
from mcptop.cli import dispatch, parser
from tests.support.fixtures import CHECKOUT, mcptop_argv
from tests.support.terminal import Terminal

COMMANDS = parser.build()[1]


def fails(done, code, *words):
    assert done.returncode == code, done
    assert "Traceback" not in done.stderr and "internal error" not in done.stderr
    assert all(word in done.stderr for word in words), done.stderr


def test_the_help_lists_each_command_once_under_its_purpose(capsys):
    with pytest.raises(SystemExit):
        dispatch.main(["--help"])
    listing = capsys.readouterr().out.partition("\ncommands:\n")[2].partition("\n\n")[0]
    words = [line.split()[0] if line.startswith("    ") else line for line in listing.splitlines()]
    headings = ["  look", "  act", "  set up", "  for clients"]
    assert sorted(words) == sorted([*headings, *COMMANDS])
    order = ["  look", "doctor", "  act", "kill", "  set up", "adopt", "  for clients", "run"]
    assert [word for word in words if word in order] == order


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_and_a_place_in_the_docs(command, capsys):
    with pytest.raises(SystemExit) as exit:
        dispatch.main([command, "--help"])
    assert exit.value.code == 0
    assert f"usage: mcptop {command}" in capsys.readouterr().out
    assert f"`mcptop {command}" in (CHECKOUT / "docs/commands.md").read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["stauts"], "Did you mean `mcptop status`?"),
        (["stop"], "Did you mean `mcptop shutdown`?"),
        (["stop", "mail"], "Did you mean `mcptop pin`?"),
        (["kill"], "required: SERVER"),
        (["kill", "a", "last"], "'last' is not a generation's number"),
        (["pin", "bad\udcff"], "is not a server's name"),
        (["serve", "--http", "70000"], "70000 is not a port"),
        (["reap", "0"], "0 is not a process id"),
        (["status", "--token=hunter2"], "unexpected argument '--token'\n"),
        (["--config", "a.toml", "status"], "unexpected argument '--config'"),
    ],
)
def test_bad_usage_exits_2_and_names_the_mistake(words, message, capsys):
    with pytest.raises(SystemExit) as exit:
        dispatch.main(words)
    assert exit.value.code == 2
    assert message in capsys.readouterr().err


def test_a_limit_on_reap_is_never_dropped(monkeypatch):
    monkeypatch.setenv("MCPTOP_UNDER", "7")
    assert parser.parse(["reap"]).under == 7
    assert parser.parse(["--under", "8", "reap"]).under == 8
    assert parser.parse(["reap", "--under", "9"]).under == 9
    monkeypatch.setenv("MCPTOP_UNDER", "me")
    with pytest.raises(SystemExit, match="2"):
        parser.parse(["reap"])


@pytest.mark.parametrize("words", ["status", "attach", "kill a", "reset a", "reload"])
def test_a_missing_supervisor_exits_3_and_says_how_to_start_one(sandbox, words, capsys):
    assert dispatch.main(words.split()) == 3
    error = capsys.readouterr().err
    assert sandbox.socket in error and "`mcptop serve`" in error


def test_shutdown_with_no_supervisor_does_not_advise_starting_one(sandbox, capsys):
    assert dispatch.main(["shutdown"]) == 3
    assert capsys.readouterr().err.endswith(
        f"{sandbox.socket}, so there is nothing to shut down.\n"
    )


@pytest.mark.parametrize("words", ["events", "logs a"])
def test_this_machines_journal_does_not_answer_for_another_socket(sandbox, words, capsys):
    assert dispatch.main([*words.split(), "--socket", str(sandbox.path / "far.sock")]) == 3
    assert "far.sock" in capsys.readouterr().err


def test_a_socket_path_that_is_too_long_is_named_as_the_cause(sandbox):
    fails(sandbox.run("status", "--socket", sandbox.path / ("x" * 200)), 3, "too long")


@pytest.mark.parametrize("answer", [b"", b"HTTP/1.1 400\r\n", b"\xff\n", b'{"type": "welcome"}\n'])
def test_a_malformed_reply_exits_3(sandbox, answer):
    path = str(sandbox.path / "other.sock")
    with socket.create_server(path, family=socket.AF_UNIX) as listener:
        listener.settimeout(30)

        def reply():
            with listener.accept()[0] as connection:
                connection.recv(4096)
                connection.sendall(answer)

        thread = threading.Thread(target=reply)
        thread.start()
        fails(sandbox.run("status", "--socket", path), 3, path)
        thread.join()


@pytest.mark.parametrize("command", ["serve", "check"])
def test_a_bad_config_exits_2_and_names_the_file(sandbox, command):
    (sandbox.path / "bad.toml").write_text("[[servers]\n")
    fails(sandbox.run(command, "--config", "bad.toml"), 2, "bad.toml")
    fails(sandbox.run(command, "--config", "absent.toml"), 2, "absent.toml")


def test_the_app_refuses_a_bad_config_before_it_draws(sandbox):
    (sandbox.path / "bad.toml").write_text("[[servers]\n")
    terminal = Terminal(sandbox, mcptop_argv("--config", "bad.toml"))
    assert terminal.exit_code() == 2
    assert "bad.toml" in terminal.text() and "Traceback" not in terminal.text()


def test_without_a_terminal_the_app_points_at_text_output(sandbox):
    fails(sandbox.run(), 2, "stdout is not", "`mcptop status`")
    fails(sandbox.run("demo"), 2, "--headless")
    sandbox.serve()
    fails(sandbox.run("attach"), 2, "`mcptop status`")


def test_run_without_a_command_shows_an_example(sandbox):
    fails(sandbox.run("run", "--"), 2, "mcptop run -- uvx")


def test_a_closed_pipe_ends_a_command_quietly(sandbox):
    reader, writer = os.pipe()
    os.close(reader)
    done = sandbox.run("completion", "bash", stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, "")


@pytest.mark.linux
def test_a_full_disk_is_an_error_and_not_a_traceback(sandbox):
    with open("/dev/full", "w") as full:
        done = sandbox.run("demo", "--list", stdout=full)
    assert (done.returncode, done.stderr) == (1, "mcptop: No space left on device\n")


def test_the_version_needs_no_heavy_import(sandbox):
    done = sandbox.run("--version", env=sandbox.env | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.stdout == f"mcptop {__version__}\n"
    assert "argparse" in imported
    assert not imported & {"asyncio", "mcp", "msgspec", "psutil", "rich", "textual"}


def test_bash_completes_a_command(sandbox):
    script = sandbox.run("completion", "bash").stdout
    script += '\nCOMP_WORDS=(mcptop unp); COMP_CWORD=1; _shtab_mcptop; echo "${COMPREPLY[@]}"'
    done = subprocess.run(["bash", "-c", script], capture_output=True, text=True)
    assert done.stdout == "unpin\n"
