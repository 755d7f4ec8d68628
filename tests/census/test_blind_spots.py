"""What could not be seen is said, and is never a clean machine."""

import os
from argparse import Namespace

import psutil
import pytest

from mcptop.census.census import Census
from mcptop.cli.machine import doctor
from mcptop.measure import lsof
from mcptop.process.system import procfs, sockets_linux
from tests.census.stage import Stage, alive

pytestmark = pytest.mark.linux


@pytest.fixture
def orphan(sandbox):
    stage = Stage(sandbox, "sockets")
    host = stage.host()
    pid = host.start(stage.program("fin-mcp"))
    host.kill()
    return pid


def assert_said(words, orphan, capsys):
    options = {"json": False, "verbose": False, "yes": True, "superseded": False, "pids": []}
    for command in (doctor.doctor, doctor.reap):
        assert command(Namespace(under=os.getpid(), **options)) == 1
        assert words in " ".join("".join(capsys.readouterr()).split())
    assert alive([orphan]) == [orphan]


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("#!/bin/sh\necho 'lsof: no luck' >&2; exit 1", "gave no list (exit 1: lsof: no luck)"),
        ("#!/bin/sh\necho p1; kill -9 $$", "gave no list (signal 9)"),
        ("#!/bin/sh\nexit 0", "gave no list (exit 0)"),
        ("#!/bin/sh\nexec /bin/sleep 30", "did not finish"),
        ("#!/nowhere", "could not be run"),
    ],
)
def test_an_lsof_that_fails_is_named(sandbox, orphan, monkeypatch, capsys, script, words):
    program = sandbox.path / "lsof"
    program.write_text(script)
    program.chmod(0o755)
    monkeypatch.setenv("MCPTOP_BACKEND", "portable")
    monkeypatch.setattr(lsof, "find_program", lambda: str(program))
    if "sleep" in script:
        monkeypatch.setattr(lsof, "TIMEOUT", 0.1)
    assert_said(f"lsof {words}", orphan, capsys)


def refuse(*_):
    raise PermissionError(1, "Operation not permitted")


def test_a_refused_process_list_is_explained(any_backend, orphan, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr(psutil, "pids", refuse)
        patch.setattr(procfs, "pids", list)
        assert_said("refused to list the processes", orphan, capsys)


def test_a_kernel_that_does_not_name_peers_is_explained(any_backend, orphan, monkeypatch, capsys):
    monkeypatch.setattr(sockets_linux, "unix_ends", refuse)
    assert_said("servers on socket pairs could not be judged", orphan, capsys)


def test_a_server_that_hides_its_fds_is_named(any_backend, orphan):
    census = Census(os.getpid())
    snapshot = census.snapshot()
    # Root may read any process, so the refusal is played here.
    snapshot.files.target = snapshot.files.targets = lambda *_: None
    (note,) = census.describe(snapshot).notes
    assert f"1 process named for MCP could not be read ({orphan})" in note
