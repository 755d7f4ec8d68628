"""Debugging a server in the app alone, by its keys, on a small terminal and a large one."""

import base64
import os
import re

import pytest

import mcptop
from mcptop.control import messages
from mcptop.ui.panes.logs import copy_with_pbcopy
from tests.support.editable import EditableServer
from tests.support.fixtures import entry, mcptop_argv, server_entry
from tests.support.pipes import READ_END
from tests.support.supervised import connected, ready
from tests.support.terminal import Terminal
from tests.support.waiting import until
from tests.ui.viewer import serve, viewing

SECRET = "hunter2-9f8e7d6c5b4a"
TRACEBACK = 'Traceback (most recent call last):\n  File "db.py", line 7, in query\nDeadlock: [b]t1'
both_sizes = pytest.mark.parametrize("size", [(80, 24), (200, 55)], ids=["80x24", "200x55"])


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    for name in ("feed.REFRESH", "panes.fds_view.PAUSE", "panes.logs.PAUSE"):
        monkeypatch.setattr(f"mcptop.ui.{name}", 0.2)


@pytest.fixture
def pbcopy(sandbox, monkeypatch):
    """A stand-in that fails at first, and keeps the tests off a Mac's real clipboard."""
    program = sandbox.home / "bin" / "pbcopy"
    program.parent.mkdir()
    program.write_text("#!/bin/sh\nexit 1\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(program.parent), prepend=":")
    monkeypatch.delenv("SSH_CONNECTION", raising=False)
    return program


@both_sizes
async def test_fds_have_names_and_a_process_has_its_whole_story(sandbox, size):
    env = {"API_KEY": SECRET, "PLAIN": "plain-value"}
    serve(sandbox, server_entry("mine", "--token", SECRET, env=env, cwd=str(sandbox.home)))
    client = connected(sandbox, "mine").open()
    client.text("leak", sockets=5)
    async with viewing(sandbox, size) as viewer:
        await viewer.press("f")
        await viewer.sees(f"stdin: {READ_END}, other end in mcptop", "+0 since", "m mark")
        client.text("leak", sockets=3)
        await viewer.sees("8 +3    socket unix", "+3 since")
        await viewer.press("m")
        await viewer.sees("+0 since")
        client.text("leak", sockets=2)
        await viewer.sees("10 +2    socket unix")

        await viewer.press("i", "enter")
        await viewer.sees(f"{ready(sandbox, 'mine').pid} · ", "thread", f"cwd      {sandbox.home}")
        await viewer.sees(f"{sandbox.config}:", "***")
        # Where the command wraps depends on the checkout's path.
        assert "--token***" in re.sub(r"[│\s]", "", viewer.text)
        await viewer.press("G")
        await viewer.sees("API_KEY", "PLAIN")
        assert SECRET not in viewer.text and "plain-value" not in viewer.text


@both_sizes
async def test_a_log_is_searched_held_still_and_copied_from(sandbox, size, pbcopy):
    serve(sandbox, "mine", server_entry("other", "--say", "the other one speaks"))
    client = connected(sandbox, "mine").open()
    client.text("say", text=TRACEBACK)
    client.text("say", text="\n".join(f"line {n}" for n in range(990)))
    client.text("say", text="a second deadlock")
    async with viewing(sandbox, size) as viewer:
        await viewer.press("l")
        await viewer.sees("line 989", "/ search", "y copy trace", "v pager")
        await viewer.press("slash", *"deadlock", "enter")
        await viewer.sees("/deadlock 2 of 2")
        await viewer.press("n")
        await viewer.sees("1 of 2", "Deadlock: [b]t1")
        await viewer.press("y")
        await viewer.sees("Asked the terminal to copy the traceback: 3 lines")
        assert viewer.app.clipboard == f"{TRACEBACK}\n"
        pbcopy.write_text('#!/bin/sh\ncat > "$0.copied"\n')
        await viewer.press("y")
        await viewer.sees("Copied the traceback: 3 lines")
        assert pbcopy.with_suffix(".copied").read_text() == f"{TRACEBACK}\n"

        await viewer.press("escape")
        client.text("say", text="flood", times=2500)
        await viewer.sees("new lines below", "Deadlock: [b]t1")
        await viewer.press("G")
        await viewer.sees("flood")

        await viewer.press("4", "slash", *"speaks", "enter")
        await viewer.sees("other the other one speaks", "mine  flood", "1 of 1")


async def test_a_log_follows_again_once_its_zoom_is_left(sandbox):
    serve(sandbox, server_entry("mine", "--say", "\n".join(f"line {n}." for n in range(60))))
    async with viewing(sandbox) as viewer:
        await viewer.press("l")
        await viewer.sees("line 59.")
        await viewer.press("g")
        await viewer.sees("line 0.")
        await viewer.press("escape")
        await viewer.sees("SERVER", "line 59.")


@both_sizes
async def test_a_hung_call_is_at_the_top_and_is_cancelled_alone(sandbox, size):
    serve(sandbox, server_entry("mine", "--alias", "export=wait", slow_call=0.3))
    client, gate = connected(sandbox, "mine").open(), sandbox.path / "gate"
    call = {"name": "export", "arguments": {"path": str(gate)}, "_meta": {"progressToken": 1}}
    client.request("tools/list")
    hung = client.begin("tools/call", call)
    for _ in range(250):
        client.text("echo")
    spared = client.begin_call("wait", path=str(gate))
    async with viewing(sandbox, size) as viewer:
        await viewer.press("o")
        await viewer.sees_row("│ export ", "◐ 1 in flight")
        await viewer.sees("never called: ask, big, crash, fail")
        await viewer.press("a")
        await viewer.sees_row("▲ hung export for", "at 0 of 1")
        await viewer.sees_row("▲ hung wait for")
        assert viewer.row("hung export") < viewer.row("hung wait") < viewer.row("METHOD")
        assert f"[{os.getpid()}]" in "".join(viewer.lines[viewer.row("hung export") :][:2])
        await viewer.press("C")
        await viewer.sees("Cancel")
        await viewer.press("y")
        await viewer.sees("mine: cancelled export")
    assert "cancelled by the user" in client.response(hung)["error"]["message"]
    gate.touch()
    assert "result" in client.response(spared)


@both_sizes
async def test_one_key_makes_a_save_restart_the_server_a_typo_and_its_fix_included(sandbox, size):
    code = EditableServer(sandbox.path / "project")
    serve(sandbox, entry("mine", code.argv, cwd=str(code.folder), max_crashes=1))
    client = connected(sandbox, "mine").open()
    async with viewing(sandbox, size) as viewer:
        await viewer.press("i")
        await viewer.sees("defined")
        await viewer.press("d")
        await viewer.sees("'**/*.py'", "esc cancel")
        await viewer.press("escape")
        assert "Which files" not in viewer.text and "watch" not in sandbox.config.read_text()
        await viewer.press("d")
        await viewer.sees("'**/*.py'", " save  ")
        await viewer.press("enter")
        await viewer.sees("mine restarts when **/*.py changes")
        assert 'watch = ["**/*.py"]' in sandbox.config.read_text()
        code.save_typo()
        await viewer.sees("tripped", "SyntaxError")
        code.save(tool="added")
        await viewer.sees_row("#3", "ready")
    assert client.text("added", text="hi") == "hi"


async def test_a_pane_says_so_when_the_supervisor_is_too_old_for_it(sandbox, monkeypatch):
    def unknown_to_it(message, encode=messages.encode):
        return re.sub(rb'"op":"(fds|info|all-logs)"', rb'"op":"later"', encode(message))

    serve(sandbox, "mine")
    monkeypatch.setattr(messages, "encode", unknown_to_it)
    monkeypatch.setattr(mcptop, "__version__", "9.0.0")
    async with viewing(sandbox) as viewer:
        for key in "fi4":
            await viewer.press(key)
            await viewer.sees("the supervisor is older", "cannot do")


def test_in_a_real_terminal_a_copy_goes_by_osc_52_and_the_pager_gets_the_log(sandbox):
    serve(sandbox, server_entry("mine", "--say", TRACEBACK))
    paged = sandbox.path / "paged"
    env = sandbox.env | {"PAGER": f"cat > {paged}; echo PAGING; read line < /dev/tty"}
    terminal = Terminal(sandbox, mcptop_argv("attach"), env, columns=80, rows=24)
    terminal.wait_for("mine")
    terminal.type("l")
    terminal.wait_for("db.py")
    terminal.type("y")
    terminal.wait_for("\x1b]52;c;" + base64.b64encode(f"{TRACEBACK}\n".encode()).decode())
    terminal.type("v")
    terminal.wait_for("PAGING")
    assert paged.read_text().endswith(" #1 Deadlock: [b]t1\n")
    # Ctrl+C ends the pager alone.
    terminal.type("\x03")
    until(lambda: "db.py" in terminal.text().rpartition("PAGING")[2], "the app to come back")
    terminal.type("q")
    assert terminal.exit_code() == 0


async def test_a_pane_about_the_whole_server_is_not_titled_with_one_generation(sandbox):
    serve(sandbox, "mine")
    async with viewing(sandbox) as viewer:
        await viewer.press("G")
        for key in "hao":
            await viewer.press("s")
            await viewer.sees("── mine #1 ─")
            await viewer.press(key)
            await viewer.sees("── mine ─")


def test_over_ssh_nothing_goes_to_the_far_machines_clipboard(pbcopy, monkeypatch):
    pbcopy.write_text("#!/bin/sh\nexit 0\n")
    assert copy_with_pbcopy("é")
    monkeypatch.setenv("SSH_CONNECTION", "127.0.0.1 50000 127.0.0.1 22")
    assert not copy_with_pbcopy("é")
