import json

import pytest

from mcptop.config.loader import load


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("MCPTOP_HOME", str(tmp_path / "state"))
    return tmp_path


@pytest.fixture
def read(home):
    """Write text, or data as JSON, to a file in the home, and load it."""

    def write_and_load(content, name="config.toml"):
        file = home / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content if isinstance(content, str) else json.dumps(content, indent=1))
        return load(str(file))

    return write_and_load
