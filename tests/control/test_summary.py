import pytest

import mcptop
from mcptop.control.older import older_notice
from tests.support.fleet import fleet


@pytest.mark.parametrize(
    ("theirs", "ours", "is_older"),
    [
        ("0.1.9", "0.2.0.dev0", True),
        ("0.2.0.dev0", "0.2.0.dev0", False),
        ("0.2.0.dev3", "0.2.0rc1", True),
        ("0.2.0rc1", "0.2.0", True),
        ("0.9.0", "0.10.0", True),
        ("0.2.0", "0.2.0.dev0", False),
        ("from-the-future", "0.2.0", False),
    ],
)
def test_only_an_earlier_release_is_called_older(monkeypatch, theirs, ours, is_older):
    monkeypatch.setattr(mcptop, "__version__", ours)
    assert bool(older_notice(fleet(release=theirs).supervisor)) == is_older
