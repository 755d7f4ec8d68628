"""Fixtures for the tests that run on Windows itself, or under Wine."""

import os

import pytest

from mcptop.__main__ import main

pytest.register_assert_rewrite("tests.windows.native.machine")

from tests.windows.native.machine import Machine  # noqa: E402


@pytest.fixture
def machine(tmp_path):
    """A scratch profile whose path has a space and an accent. What it has started ends with it."""
    machine = Machine(tmp_path / "Zoë Doe")
    yield machine
    machine.close()


@pytest.fixture
def disposable(machine):
    """For a test that reaps. An orphan has no ancestor, so `--under` cannot fence it in."""
    if os.environ.get("DISPOSABLE_MACHINE") != "1":
        pytest.skip("it would end your own leaked servers too. Set DISPOSABLE_MACHINE=1.")
    return machine


@pytest.fixture
def mcptop(machine, monkeypatch, capsys):
    """Runs a command in the test's own process, and returns its exit code, stdout and stderr."""
    monkeypatch.setattr(os, "environ", machine.env)

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["mcptop", *map(str, arguments)])
        try:
            code = main()
        except SystemExit as stop:
            code = stop.code
        return code, *capsys.readouterr()

    return run
