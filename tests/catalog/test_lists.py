"""Whatever changes between two connections, each gets the list that a real start would give."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, event, given, settings
from hypothesis import strategies as st

from tests.support.listing import leave, opened

CHOICES = {
    "word": ["a", "b"],
    "file": ["one", "two", "six"],
    "library": ["", "TOOLS = ['x']", "TOOLS = ['y']"],
    "FLAVOUR": ["", "sweet"],
    "PAGE": ["100", "1", "3"],
    "ERA": ["", "legacy"],
    "TMUX_PANE": ["%1", "%2"],
    "cwd": ["here", "there"],
    "era": ["legacy", "modern"],
    "version": ["2025-11-25", "2025-06-18"],
    "name": ["codex", "claude"],
    "capabilities": [{}, {"roots": {}}, {"sampling": {}, "roots": {}}],
}
setups = st.fixed_dictionaries({key: st.sampled_from(values) for key, values in CHOICES.items()})
changes = st.sampled_from([(key, value) for key in CHOICES for value in CHOICES[key]])


def write_if_changed(file, text):
    if not file.exists() or file.read_text() != text:
        file.write_text(text)


def tools_for(listing, folder, setup, direct):
    write_if_changed(folder / "data", setup["file"])
    write_if_changed(listing.library, setup["library"])
    (cwd := folder / setup["cwd"]).mkdir(exist_ok=True)
    variables = {key: value for key, value in setup.items() if key.isupper()}
    client = listing.connect(setup["word"], folder / "data", cwd=cwd, direct=direct, **variables)
    opened(client, setup["era"], setup["capabilities"], setup["version"], setup["name"])
    leave(client)
    return client.tools


@pytest.mark.timeout(0 if settings().max_examples > 100 else 180)
def test_no_client_gets_a_list_that_a_real_start_would_not_have_given(sandbox, listing):
    sandbox.serve()
    hits = []

    @settings(max_examples=settings().max_examples // 6, suppress_health_check=list(HealthCheck))
    @given(setups, st.lists(changes, min_size=5, max_size=7))
    def check(setup, steps):
        folder = Path(tempfile.mkdtemp(dir=sandbox.path))
        for change in [{}, {}, *({key: value} for key, value in steps)]:
            setup, starts = setup | change, listing.starts
            through_mcptop = tools_for(listing, folder, setup, direct=False)
            hits.append(listing.starts == starts)
            event(f"a hit: {hits[-1]}")
            assert through_mcptop == tools_for(listing, folder, setup, direct=True)

    check()
    assert 0.2 < sum(hits) / len(hits) < 0.9
