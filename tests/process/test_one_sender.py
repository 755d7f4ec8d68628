"""No place in the source but `send_signal` can signal another process.

Windows has no signals. There, only `freeze` and `terminate` act on a process, through one check.
"""

import ast
import os
import re
from pathlib import Path

import pytest

import mcptop
from mcptop.process.system.signals import send_signal

SOURCE = Path(mcptop.__file__).parent
SIGNALLING = {"kill", "killpg", "pidfd_send_signal", "pthread_kill", "tgkill", "sigqueue"}
SIGNALLING |= {"send_signal", "terminate", "suspend"}
KILLS_AT_TIMEOUT = {"run", "call", "check_call", "check_output"}
PROGRAMS = {"kill", "pkill", "killall", "taskkill"}
HARMLESS = {"commands.kill", "self.screen.app.suspend", "windows.terminate"}
"""The app's order to the supervisor, Textual's giving the terminal to a pager, and the checked
way to end a process on Windows."""
WINDOWS_CALL = re.compile(r"(TerminateProcess|TerminateJobObject|NtSuspendProcess)\(")


def signalling_in(code):
    """Yields the line of each place that could signal a process without `send_signal`."""
    for node in ast.walk(ast.parse(code)):
        match node:
            case ast.Attribute(attr=name) if name in SIGNALLING:
                if ast.unparse(node) not in HARMLESS:
                    yield node.lineno
            case ast.ImportFrom(module=module, names=names) if not module.startswith("mcptop"):
                banned = SIGNALLING | (KILLS_AT_TIMEOUT if module == "subprocess" else set())
                if banned & {each.name for each in names}:
                    yield node.lineno
            case ast.Call(func=ast.Attribute(ast.Name("subprocess"), name), keywords=keywords):
                if name in KILLS_AT_TIMEOUT and any(each.arg == "timeout" for each in keywords):
                    yield node.lineno
            case ast.List([ast.Constant(str(program)), *_]):
                if os.path.basename(program) in PROGRAMS:
                    yield node.lineno


@pytest.mark.parametrize(
    "code",
    [
        "os.kill(pid, 9)",
        "end = os.killpg",
        "from os import kill as end",
        "psutil.Process(pid).terminate()",
        "child.process.send_signal(9)",
        "subprocess.run(argv, timeout=1)",
        "Popen(['/usr/bin/pkill', name])",
    ],
)
def test_the_search_finds_each_way_to_signal(code):
    assert list(signalling_in(code)) == [1]


def test_no_other_place_in_the_source_signals():
    """Use `send_signal`, or `run_briefly` for a command with a time limit."""
    found = {
        (path.relative_to(SOURCE).as_posix(), line)
        for path in SOURCE.rglob("*.py")
        for line in signalling_in(path.read_text())
    }
    code = send_signal.__code__
    own = {("process/system/signals.py", line) for _, _, line in code.co_lines()}
    assert found & own
    assert sorted(found - own) == []


def test_on_windows_only_the_checked_functions_act_on_a_process():
    acting = set()
    for path in SOURCE.rglob("*.py"):
        if not WINDOWS_CALL.search(code := path.read_text()):
            continue
        for node in ast.parse(code).body:
            if WINDOWS_CALL.search(body := ast.unparse(node)):
                acting.add(
                    (path.relative_to(SOURCE).as_posix(), node.name, "_open_to_end(" in body)
                )
    assert acting == {("process/system/windows.py", name, True) for name in ("freeze", "terminate")}
