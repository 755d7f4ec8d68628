"""Identical copies share the footprint that several of them agree on."""

from hypothesis import given
from hypothesis import strategies as st

from mcptop.measure.footprint_cache import WEIGHED, FootprintCache

MB = 10**6


def footprints(processes):
    """Each is a command, a resident size and a true footprint. Also tells who was weighed."""
    weighed = []

    def weigh(pid):
        weighed.append(pid)
        return processes[pid][2]

    cache = FootprintCache(weigh)
    sizes = [cache.footprint(pid, size, name) for pid, (name, size, _) in enumerate(processes)]
    return sizes, weighed


def test_of_a_pile_only_the_first_few_and_the_odd_ones_are_weighed():
    odd = [("fin", 900 * MB, 860 * MB), ("fin", 20 * MB, 5 * MB), ("mail", 80 * MB, 70 * MB)]
    processes = [("fin", 80 * MB, 40 * MB)] * 100 + odd
    sizes, weighed = footprints(processes)
    assert sizes == [size for _, _, size in processes]
    assert weighed == [*range(WEIGHED), 100, 101, 102]


def test_copies_that_disagree_or_do_not_tell_are_all_weighed():
    for sizes in ([40 * MB, 60 * MB] * 20, [None] * 40):
        processes = [("fin", 80 * MB, size) for size in sizes]
        assert footprints(processes) == (sizes, [*range(40)])


@given(st.lists(st.integers(39 * MB, 42 * MB) | st.integers(10 * MB, 90 * MB), max_size=60))
def test_a_borrowed_footprint_is_near_the_true_one(own_sizes):
    sizes, _ = footprints([("fin", 50 * MB + own, own) for own in own_sizes])
    assert all(abs(size - own) <= 0.07 * own for size, own in zip(sizes, own_sizes, strict=True))
