import pytest

from tests.real import tools


@pytest.fixture
def sandbox(sandbox, monkeypatch):
    """One in which npx and uvx start the installed servers offline."""
    tools.furnish(sandbox.home)
    monkeypatch.setenv("PATH", tools.PATH)
    return sandbox


@pytest.fixture
def namespace(sandbox):
    return tools.namespace(sandbox)
