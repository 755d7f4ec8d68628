import pytest

from tests.census.stage import Stage


@pytest.fixture(params=["pipes", "sockets"])
def stage(request, sandbox, any_backend):
    """On each wiring and each back end."""
    return Stage(sandbox, request.param)


@pytest.fixture
def plain_stage(sandbox):
    """For what depends on neither."""
    return Stage(sandbox)
