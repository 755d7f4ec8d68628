import pytest

from mcptop.census import work
from tests.census.stage import Stage


@pytest.fixture
def short_watch(monkeypatch):
    """For a test in which nothing works."""
    monkeypatch.setattr(work, "MIN_OBSERVATION", 0.25)


@pytest.fixture(params=["pipes", "sockets"])
def stage(request, sandbox, any_backend):
    """On each wiring and each back end."""
    return Stage(sandbox, request.param)


@pytest.fixture
def plain_stage(sandbox):
    """For what depends on neither."""
    return Stage(sandbox)
