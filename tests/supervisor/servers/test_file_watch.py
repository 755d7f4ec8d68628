"""`watch`, and the restart that a user asks for after mending a server."""

import os
import sys

import pytest

from mcptop.control import messages
from mcptop.control.client import RefusedError
from mcptop.supervisor.servers.watch import file_globs
from mcptop.supervisor.servers.watch.file_globs import TooManyFiles, stamp_files
from mcptop.supervisor.servers.watch.file_watch import MAX_ECHOES, STILL_PAUSES, Echoes
from tests.support.editable import EditableServer
from tests.support.fixtures import entry, server_argv, server_entry
from tests.support.supervised import connected, ended, generations, messages_of, ready, wrapped
from tests.support.waiting import until

FILES = [
    "a.py",
    "b.txt",
    ".hidden.py",
    "a.py~",
    "src/c.py",
    "src/deep/d.py",
    "src/.git/e.py",
    "node_modules/f.py",
]


@pytest.mark.parametrize(
    ("glob", "expected"),
    [
        ("*.py", "a.py"),
        ("**/*.py", "a.py src/c.py src/deep/d.py"),
        ("./src/*", "src/c.py"),
        ("src", "src/c.py src/deep/d.py"),
        ("src/**", "src/c.py src/deep/d.py"),
        ("*", "a.py b.txt"),
        (".*.py", ".hidden.py"),
        ("node_modules/*.py", "node_modules/f.py"),
        ("{root}/s?c/[cd].py", "src/c.py"),
        ("missing/**/*.py", ""),
    ],
)
def test_a_glob_names_the_files_that_a_developer_means(tmp_path, glob, expected):
    for name in FILES:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "src/circle").symlink_to(tmp_path)
    found = stamp_files(str(tmp_path), [glob.format(root=tmp_path)])
    assert sorted(os.path.relpath(path, tmp_path) for path in found) == expected.split()


def test_a_search_of_too_many_files_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr(file_globs, "MAX_ENTRIES", 3)
    for name in "abcd":
        (tmp_path / name).touch()
    with pytest.raises(TooManyFiles):
        stamp_files(str(tmp_path), ["**/*.py"])


def test_a_save_restarts_a_wrapped_server_and_the_fix_of_a_typo_gets_a_trial(sandbox):
    code = EditableServer(sandbox.path / "project")
    policy = {"watch": ["*.py"], "max_crashes": 1, "cooldown": "off"}
    sandbox.write_config(policy={"mine": policy})
    sandbox.serve()
    client = wrapped(sandbox, name="mine", argv=code.argv, cwd=code.folder).open()
    client.request("tools/list")

    code.save_typo()
    sandbox.server_in("mine", "tripped")
    assert "SyntaxError" in client.call("echo")["error"]["message"]
    code.save(tool="added")
    client.incoming("notifications/tools/list_changed")
    assert client.text("added", text="hi") == "hi"
    assert messages_of(sandbox, "started", "mine")[-1] == "one trial: server.py changed"
    late = wrapped(sandbox, name="mine", argv=code.argv, cwd=code.folder).open()
    assert late.text("added", text="too") == "too"
    assert len(generations(sandbox, "mine")) == 4


@pytest.mark.parametrize("max_crashes", [1, 5], ids=["open", "closed"])
def test_a_save_that_starts_cleanly_clears_a_typos_crashes(sandbox, max_crashes):
    code = EditableServer(sandbox.path / "project")
    policy = {"watch": ["*.py"], "max_crashes": max_crashes, "cooldown": "off"}
    sandbox.write_config([entry("s", code.argv, cwd=str(code.folder), **policy)])
    sandbox.serve()
    ready(sandbox, "s")
    code.save_typo()
    until(lambda: sandbox.server("s").breaker.crashes)
    code.save()
    until(lambda: not sandbox.server("s").breaker.crashes, "the count to be cleared")
    assert sandbox.server_in("s", "running").breaker.state == "closed"


def serve_with_early_suspicion(sandbox, pause):
    """Every change is an echo to this supervisor, and the first one calls for a pause."""
    code = f"""import sys
from mcptop.supervisor.servers.watch import file_watch
file_watch.MAX_ECHOES, file_watch.STILL_PAUSES = 1, 1
file_watch.ECHO, file_watch.PAUSE = 1e12, {pause}
from mcptop.__main__ import main
sys.exit(main())"""
    sandbox.spawn([sys.executable, "-c", code, "serve"])
    until(sandbox.supervisor_pid)


def test_every_autosave_restarts_the_server_and_no_call_waits_for_a_pause(sandbox):
    code = EditableServer(sandbox.path / "project")
    sandbox.write_config([entry("s", code.argv, cwd=str(code.folder), watch=["*.py"])])
    serve_with_early_suspicion(sandbox, pause=600)
    client = connected(sandbox, "s").open()

    def save_and_await_the_end(tool):
        number = ready(sandbox, "s").number
        code.save(tool=tool)
        ended(sandbox, "s", number)

    save_and_await_the_end("called_in_a_pause")
    assert client.text("called_in_a_pause", text="hi") == "hi"
    save_and_await_the_end("second")
    until(lambda: code.save(tool="third") or generations(sandbox, "s", "starting", "ready"))
    for tool in ("fourth", "fifth"):
        save_and_await_the_end(tool)
    until(lambda: "result" in client.call("fifth", text="hi"), "the last save to be served")
    assert messages_of(sandbox, "warning") == []


def test_a_file_that_the_server_writes_is_left_out_and_its_source_is_not(sandbox):
    (folder := sandbox.path / "project").mkdir()
    argv = ["/bin/sh", "-c", 'sleep 0.1; echo started >> own.log; exec "$@"', "sh", *server_argv()]
    sandbox.write_config([entry("s", argv, cwd=str(folder), watch=["*"])])
    (folder / "source").touch()
    serve_with_early_suspicion(sandbox, pause=0.3)
    warning = f"watch now leaves out {folder / 'own.log'}, which the server itself writes"
    until(lambda: warning in messages_of(sandbox, "warning"), "the warning")
    number = ready(sandbox, "s").number
    (folder / "source").write_text("edited")
    assert ready(sandbox, "s", after=number).number == number + 1
    assert messages_of(sandbox, "started", "s")[-1].endswith(": source changed")


def test_only_stillness_in_pauses_in_a_row_makes_a_file_the_servers_own():
    echoes = Echoes()
    for _ in range(10 * MAX_ECHOES):
        assert echoes.record_change(["log", "saved"], is_echo=True) == []
    assert echoes.suspects == {"log", "saved"}
    echoes.record_pause(changed=["saved"])
    echoes.record_change(["log"], is_echo=False)
    assert echoes.suspects == set()
    pauses = 0
    while not echoes.record_change(["log", "saved"], is_echo=True):
        if echoes.suspects:
            pauses += 1
            echoes.record_pause(changed=[])
    assert (echoes.own, echoes.suspects, pauses) == ({"log"}, set(), STILL_PAUSES)


def test_a_save_does_not_wait_for_a_call_that_hangs(sandbox):
    code = EditableServer(sandbox.path / "project")
    policy = {"watch": ["*.py"], "slow_call": 0.2, "drain_timeout": "off"}
    sandbox.write_config(policy={"mine": policy})
    sandbox.serve()
    client = wrapped(sandbox, name="mine", argv=code.argv, cwd=code.folder).open()
    hung = client.begin_call("wait", path=str(sandbox.path / "never"))
    until(lambda: "silent" in sandbox.server("mine").troubles)
    code.save(tool="added")
    assert "server.py changed" in client.response(hung)["error"]["message"]
    assert client.text("added", text="hi") == "hi"


def test_a_restart_with_a_trial_gets_past_an_open_circuit_but_not_past_a_pin(sandbox):
    code = EditableServer(sandbox.path / "project")
    code.save_typo()
    sandbox.write_config([entry("s", code.argv, max_crashes=1, watch=["nothing/*.py"])])
    sandbox.serve()
    sandbox.server_in("s", "tripped")
    with pytest.raises(RefusedError, match=r"is tripped.*\)\. Run: mcptop reset s$"):
        sandbox.ask(messages.Restart(server="s"))
    with pytest.raises(RefusedError, match=r"#2 failed.*SyntaxError"):
        sandbox.ask(messages.Restart(server="s", trial=True))
    code.save()
    assert "#3 is ready" in sandbox.ask(messages.Restart(server="s", trial=True)).message
    assert sandbox.server("s").breaker.state == "half-open"
    sandbox.ask(messages.Pin(server="s"))
    with pytest.raises(RefusedError, match="pinned off"):
        sandbox.ask(messages.Restart(server="s", trial=True))
    until(lambda: any("watch matches no file" in m for m in messages_of(sandbox, "warning")))


def test_a_drain_tells_its_deadline_and_a_restart_can_cut_it_short(sandbox):
    sandbox.write_config([server_entry("s", slow_call=0.2, drain_timeout=100)])
    sandbox.serve()
    client = connected(sandbox, "s").open()
    hung = client.begin_call("wait", path=str(sandbox.path / "never"))
    silent_since = until(lambda: ready(sandbox, "s").silent_since)
    assert ready(sandbox, "s").ready - 0.1 <= silent_since <= sandbox.status().time
    with pytest.raises(TimeoutError):
        sandbox.ask(messages.Restart(server="s"), timeout=0.2)
    [draining] = until(lambda: generations(sandbox, "s", "draining"))
    assert 60 < draining.drains_until - sandbox.status().time <= 100.1

    assert "#2 is ready" in sandbox.ask(messages.Restart(server="s", drain=False)).message
    assert "restarted by the user" in client.response(hung)["error"]["message"]
