import pytest

from tests.support.listing import Listing


@pytest.fixture
def listing(sandbox):
    sandbox.write_config(defaults={"lazy": True})
    return Listing(sandbox)
