import pytest

from mcptop.census import lsof
from tests.census.stage import Stage


@pytest.fixture
def any_backend(backend):
    if backend == "portable" and lsof.find_program() is None:
        pytest.skip("the portable back end needs lsof")
    return backend


@pytest.fixture(params=["pipes", "sockets"])
def stage(request, sandbox, any_backend):
    """On each wiring and each back end."""
    return Stage(sandbox, request.param)


@pytest.fixture
def plain_stage(sandbox):
    """For what depends on neither."""
    return Stage(sandbox)
