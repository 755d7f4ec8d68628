"""The proof that a test left nothing can fail."""

import os

import pytest

from tests.support.fixtures import server_argv
from tests.support.leftovers import is_live
from tests.support.sandbox import Sandbox


def test_an_escaped_process_fails_the_test_and_is_ended():
    with pytest.raises(pytest.fail.Exception, match=r"helper\.py daemon"), Sandbox() as sandbox:
        sandbox.grace = 0.2
        pid = int(sandbox.wire(server_argv()).open().text("spawn", traits="daemon"))
    assert not is_live(pid)
    assert not sandbox.path.exists()


def test_an_open_fd_fails_the_test():
    with pytest.raises(pytest.fail.Exception, match=r"fd \d+"), Sandbox():
        fd = os.open(os.devnull, os.O_RDONLY)
    os.close(fd)
