"""Generated servers and clients differ through `run` only as guarantee 9 says.

For a long run: COMPARE_SEEDS=0:600 pytest -n2 tests/comparison/test_sloppy.py
"""

import json
import os
import sys

import pytest

from tests.comparison import harness, sloppy_server
from tests.comparison.allowed import Allowed
from tests.comparison.cases import THEMES, generate
from tests.support.fixtures import CHECKOUT

ROUND = len(THEMES)
SEEDS = range(*map(int, os.environ.get("COMPARE_SEEDS", f"0:{ROUND}").split(":")))


@pytest.mark.parametrize("first", SEEDS[::ROUND])
def test_a_sloppy_server_differs_only_as_documented(sandbox, first):
    cases = [generate(seed) for seed in range(first, min(first + ROUND, SEEDS.stop))]
    harness.serve(sandbox, cases)
    used, unexplained = set(), []
    for case in cases:
        argv = [sys.executable, "-ISB", sloppy_server.__file__, json.dumps(case.server)]
        rows, differences = harness.compare(sandbox, case, argv)
        if differences:
            print(case)
        used, unexplained = used | rows, unexplained + differences
    assert not unexplained, "\n".join(unexplained)
    if first == 0 and len(cases) == ROUND:
        # No drawn server is an npm package. tests/real/test_npx.py shows that difference.
        assert used == set(Allowed) - {Allowed.NPM}, "a row that no case needs is to be removed"


def test_the_documented_exceptions_are_exactly_those_that_are_allowed():
    section = (CHECKOUT / "docs/guarantees.md").read_text().split("\n## 9. ")[1].split("\n## ")[0]
    items = [item.split("\n\n")[0] for item in section.split("\n- ")[1:]]
    assert [" ".join(item.split()) for item in items] == [row.value for row in Allowed]
