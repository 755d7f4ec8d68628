"""Hypothesis strategies for input that is nearly right."""

import json

from hypothesis import strategies as st


def json_values(keys, words):
    """Any JSON, with these keys and strings often enough to reach deep into a parser."""
    text = st.sampled_from([*words, "\ud83d", ""]) | st.text(max_size=5)
    scalars = st.none() | st.booleans() | st.integers(0, 3) | st.integers() | st.floats() | text
    return st.recursive(
        scalars,
        lambda inner: st.dictionaries(st.sampled_from(keys), inner) | st.lists(inner, max_size=2),
        max_leaves=6,
    )


def junk_lines(values):
    """Those values as lines: whole, cut short, or with stray bytes in them."""
    whole = values.map(lambda value: json.dumps(value).encode() + b"\n")
    damaged = st.builds(
        lambda line, at, stray, rest: line[:at] + stray + (line[at:] if rest else b"\n"),
        whole,
        st.integers(0, 80),
        st.binary(max_size=3),
        st.booleans(),
    )
    return st.one_of(whole, whole, whole, damaged, st.binary(min_size=1))
