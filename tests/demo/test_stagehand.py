"""Clearing up after a demo whose stagehand was killed, and so adopts no orphans."""

import itertools
import time
from types import SimpleNamespace

import pytest

from mcptop.demo import stagehand
from mcptop.process.system import identity
from tests.support.fixtures import server_argv
from tests.support.leftovers import is_live
from tests.support.waiting import until


@pytest.fixture
def folder(sandbox):
    (path := sandbox.path / "demo").mkdir()
    return str(path)


@pytest.fixture
def killed(sandbox):
    """The identity of a stagehand that is dead, and has not been waited for."""
    process = sandbox.spawn(["sleep", "60"], start_new_session=True)
    name = identity.identify(process.pid)
    process.kill()
    until(lambda: not is_live(process.pid))
    return name


def detached(sandbox, home, *flags):
    options = {"env": sandbox.env | {"HOME": home}, "start_new_session": True}
    return sandbox.wire(server_argv(*flags), **options).open().process


def test_what_has_left_the_session_is_known_by_its_home(sandbox, folder, killed):
    escaped, stranger = detached(sandbox, folder), detached(sandbox, folder + "2")
    stagehand.clear(killed, folder)
    assert (is_live(escaped.pid), is_live(stranger.pid)) == (False, True)


def test_a_stall_past_every_deadline_does_not_skip_kill(sandbox, folder, killed, monkeypatch):
    stubborn = detached(sandbox, folder, "--ignore-term")
    clock = SimpleNamespace(monotonic=itertools.count(0, 60).__next__, sleep=time.sleep)
    monkeypatch.setattr(stagehand, "time", clock)
    stagehand.clear(killed, folder)
    assert not is_live(stubborn.pid)
