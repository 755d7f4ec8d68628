"""Interleaving, so that whatever else the machine does falls on every contender alike."""

import statistics


def interleave(actions, rounds):
    """Each action's results by name. The order rotates, so that none always goes first."""
    names = list(actions)
    results = {name: [] for name in names}
    for number in range(rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            results[name].append(actions[name]())
    return results


def warm_medians(actions, rounds):
    """Returns each action's median by name, after one round that is thrown away."""
    interleave(actions, 1)
    return {name: statistics.median(each) for name, each in interleave(actions, rounds).items()}
