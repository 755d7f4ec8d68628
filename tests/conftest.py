"""Fixtures for the whole suite. No test sees the user's home, supervisor or processes."""

import os
import signal
import sys
import tempfile

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.configuration import set_hypothesis_home_dir
from hypothesis.internal.conjecture import providers

from mcptop.measure import lsof

# The tests start thousands of Pythons, and each would compile everything that it imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# A background job ignores the first two and `nohup` the third, and all that they start inherits it.
for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
    if signal.getsignal(number) is signal.SIG_IGN:
        signal.signal(number, lambda *_: None)

pytest.register_assert_rewrite("tests.support", "tests.http.web")

from tests.support import leftovers  # noqa: E402
from tests.support.sandbox import Sandbox  # noqa: E402

# They move a client's config out of the home folder.
CLIENT_VARIABLES = (
    "CODEX_HOME",
    "QWEN_HOME",
    "CLAUDE_CONFIG_DIR",
    "OPENCODE_CONFIG",
    "GEMINI_CLI_HOME",
)

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile(
    "thorough", settings.get_profile("quick"), derandomize=False, max_examples=5000
)
settings.load_profile("quick")
# It draws on the literals of all modules loaded so far, so a seed would not fix a test's examples.
providers._get_local_constants = lambda: providers._local_constants
# Hypothesis keeps a cache beside its examples, by default in whichever folder is current.
set_hypothesis_home_dir(os.path.join(os.path.dirname(os.path.dirname(__file__)), ".hypothesis"))


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    # Process tests mostly wait, so there can be more workers than cores.
    return min((os.cpu_count() or 1) + 4, 8)


def pytest_collection_modifyitems(items):
    if sys.platform != "linux":
        for item in items:
            if item.get_closest_marker("linux"):
                item.add_marker(pytest.mark.skip(reason="holds only on Linux"))


@pytest.fixture(scope="session", autouse=True)
def away_from_home():
    """Protects the user's files from a test that does not ask for a sandbox."""
    leftovers.become_subreaper()
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("MCPTOP_", "XDG_")) or name in CLIENT_VARIABLES:
                patch.delenv(name)
        patch.setenv("HOME", folder)
        patch.setenv("MCPTOP_HOME", os.path.join(folder, "state"))
        patch.setenv("MCPTOP_UNDER", str(os.getpid()))
        yield


@pytest.fixture
def sandbox():
    """A scratch home. The test fails if it leaves a process or an fd behind."""
    with Sandbox() as box:
        yield box


@pytest.fixture(params=[pytest.param("linux", marks=pytest.mark.linux), "portable"])
def backend(request, monkeypatch):
    monkeypatch.setenv("MCPTOP_BACKEND", request.param)
    return request.param


@pytest.fixture
def any_backend(backend):
    """For a test that looks at fds or takes a census."""
    if backend == "portable" and lsof.find_program() is None:
        pytest.skip("the portable back end needs lsof")
    return backend
