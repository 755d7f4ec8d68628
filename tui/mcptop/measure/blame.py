"""Names the tools whose calls leave fds, memory or processes behind.

The figures are those of one generation, which is one spawn of a server with its descendants. The
caller supplies the time.

A *step* lies between two readings of a generation: the calls that ended, the time that passed, and
what changed. A least-squares fit shares the changes among the *causes*, which are the tools and
time. A tool is blamed only if all of these hold:

- No fit without the tool comes close. So tools that are always called together are not blamed.
- The tool's early, middle and latest calls all leave their share, unlike a cache that levels off.
- The growth is still there after each large fall, unlike garbage that is collected.
- Time explains little, since a server that leaks while idle makes every tool look guilty.

A step with a tool's first call is a warm-up, and a step far off the fit is a one-time event.
Neither kind of step counts.

Only the latest steps are kept, and a small leak may not add up to much within those. So the log
also keeps the *creep*: the growth of the generation's whole life, without its large rises.
"""

from collections import Counter, deque
from collections.abc import Mapping, Sequence
from itertools import accumulate, combinations
from typing import NamedTuple

from msgspec import Struct

from mcptop.measure.fit import Fit, Problem, Row

MIN_CALLS = 15
MIN_STEPS = 4
MAX_STEPS = 256
MAX_TOOLS = 24
"""One fit has at most this many tools. Other tools' calls are pooled, and are never blamed."""
MAX_COUNTED_TOOLS = 1024
"""Calls are counted for this many tool names. After that no step is taken for a warm-up."""
MOST, NEARLY_ALL = 0.7, 0.9
"""These are shares of the predicted growth that must be left in the end."""
LASTING_FACTOR = 2.5
"""Growth of this many times the deepest fall so far is not expected to be collected."""
CLEARLY_BETTER = 16.0
"""The best fit without a tool has to be worse by this many variances: four standard errors."""
TIME, OTHERS = 0, 1
"""These are the indexes of the causes that are not tools."""
UNNAMED_TOOL = ""
"""Calls whose tool is not known by name are counted under this name, and are never blamed."""


class Reading(NamedTuple):
    """Holds what a whole generation uses at one moment, or the change between two moments."""

    fds: int
    memory: int
    processes: int


class _Scale(Struct, frozen=True):
    """Holds the thresholds for one resource."""

    noise: float
    """Every reading is assumed to have at least this error."""
    grain: float
    """The resource grows in lumps of up to this size, however evenly it is used."""
    fall: float
    """A fall of this much is a collection, or a pool being emptied."""
    least_amount: float
    """A tool is suspect if each call leaves this much, and all its calls `least_total`."""
    least_total: float
    sure_total: float
    """So much growth is a leak however little each call adds."""

    def total_to_suspect(self, amount: float) -> float:
        """Returns the total growth at which a cause that leaves `amount` per call is suspect."""
        return self.least_total if amount >= self.least_amount else self.sure_total

    def creep_after(self, creep: float, change: float, calls: int) -> float:
        """Adds a step to the creep. A fall counts in full, and a rise only as far as is small."""
        return max(creep + min(change, self.fall + calls * self.least_amount), 0)


_SCALES = {
    "fds": _Scale(noise=0.1, grain=1, fall=3, least_amount=0.2, least_total=6, sure_total=200),
    "memory": _Scale(
        noise=60e3, grain=600e3, fall=2e6, least_amount=600e3, least_total=8e6, sure_total=256e6
    ),
    "processes": _Scale(noise=0.1, grain=1, fall=3, least_amount=0.2, least_total=6, sure_total=50),
}


class _Step(Struct, frozen=True, gc=False):
    calls: Mapping[str, int]
    seconds: float
    change: Reading


Verdicts = dict[str, dict[str, float]]
"""This maps each judged tool to what a call leaves of each resource. A clean tool maps to {}."""


class GrowthLog:
    """Collects the steps of one generation, and judges its tools from them."""

    def __init__(self) -> None:
        self._steps: deque[_Step] = deque(maxlen=MAX_STEPS)
        self._calls: Counter[str] = Counter()
        self._latest: tuple[float, Reading] | None = None
        self._creep = dict.fromkeys(_SCALES, 0.0)

    def add(self, now: float, calls: Mapping[str, int], reading: Reading) -> None:
        """Adds a reading.

        `calls` counts by tool the calls that have ended since the previous reading.
        """
        earlier, self._latest = self._latest, (now, reading)
        has_room = len(self._calls) < MAX_COUNTED_TOOLS
        is_warm_up = has_room and any(tool not in self._calls for tool in calls)
        self._calls.update({t: n for t, n in calls.items() if has_room or t in self._calls})
        if earlier is None or is_warm_up:
            return
        change = Reading(*(new - old for new, old in zip(reading, earlier[1], strict=True)))
        for resource, amount in zip(Reading._fields, change, strict=True):
            scale, creep = _SCALES[resource], self._creep[resource]
            self._creep[resource] = scale.creep_after(creep, amount, sum(calls.values()))
        step, steps = _Step(calls, now - earlier[0], change), self._steps
        if len(steps) >= 8 and not calls and not any(steps[-n].calls for n in range(1, 9)):
            # After eight idle steps, further ones are merged, so that a long idle time does not
            # push the steps with calls out of the log.
            last = steps.pop()
            total = Reading(*map(sum, zip(last.change, change, strict=True)))
            step = _Step(calls, last.seconds + step.seconds, total)
        steps.append(step)

    def skip(self) -> None:
        """Records that a reading was missed, so that the next change is blamed on no tool."""
        self._latest = None

    def verdicts(self) -> Verdicts:
        """Judges each tool of which enough calls have been seen."""
        seen = Counter(tool for step in self._steps for tool in step.calls if tool != UNNAMED_TOOL)
        tools = [tool for tool, _ in seen.most_common(MAX_TOOLS)]
        cause_of = {tool: cause for cause, tool in enumerate(tools, OTHERS + 1)}
        verdicts: Verdicts = {
            tool: {} for tool in tools if self._calls[tool] >= MIN_CALLS and seen[tool] >= MIN_STEPS
        }
        for index, resource in enumerate(Reading._fields):
            scale, changes = _SCALES[resource], [step.change[index] for step in self._steps]
            if not verdicts or _rise_from_lowest(changes) < scale.least_total:
                continue
            rows = [Row(_causes_in(step, cause_of), step.change[index]) for step in self._steps]
            has_crept = self._creep[resource] >= scale.sure_total
            all_calls = {cause_of[tool]: self._calls[tool] for tool in tools} if has_crept else {}
            amounts = _blame(rows, OTHERS + 1 + len(tools), scale, all_calls)
            for tool, verdict in verdicts.items():
                if cause_of[tool] in amounts:
                    verdict[resource] = float(f"{amounts[cause_of[tool]]:.3g}")
        return verdicts


def _rise_from_lowest(changes: Sequence[float]) -> float:
    """Returns how far the running total of the changes ends above its lowest point."""
    return max(accumulate(reversed(changes), initial=0))


def _causes_in(step: _Step, cause_of: Mapping[str, int]) -> dict[int, float]:
    present = {TIME: step.seconds}
    for tool, number in step.calls.items():
        cause = cause_of.get(tool, OTHERS)
        present[cause] = present.get(cause, 0) + number
    return present


def _blame(
    rows: Sequence[Row], cause_count: int, scale: _Scale, all_calls: Mapping[int, int]
) -> dict[int, float]:
    """Returns, for one resource, the amount per call of each cause that passes every test.

    `all_calls` counts each cause's calls in the generation's life, if the creep shows a leak.
    """
    without_falls = [row for row in rows if row.change > -scale.fall]
    problem, fit, usual = _fit_without_one_time_events(without_falls, cause_count, scale)
    totals = {c: a * _units_of(c, usual) for c, a in fit.amounts.items()}
    # No tool is blamed if time alone explains over 30% of the growth.
    if totals.get(TIME, 0) > max(scale.least_total, 0.3 * sum(totals.values())):
        return {}
    suspects = {
        cause: amount
        for cause, amount in fit.amounts.items()
        if totals[cause] >= scale.least_total
        and max(totals[cause], amount * all_calls.get(cause, 0)) >= scale.total_to_suspect(amount)
    }
    return {
        cause: suspects[cause]
        for cause in _lasting_causes(_cut_at_falls(rows, usual, scale), suspects, scale)
        if cause > OTHERS
        and _repeats(cause, fit, without_falls, scale)
        and problem.solve(cause).unexplained - fit.unexplained >= CLEARLY_BETTER * fit.variance
    }


def _fit_without_one_time_events(
    rows: Sequence[Row], cause_count: int, scale: _Scale
) -> tuple[Problem, Fit, Sequence[Row]]:
    """Fits the rows, dropping outliers up to three times.

    The third result is the rows that remain.
    """
    usual = list(rows)
    for attempts_left in (3, 2, 1, 0):
        problem = Problem(usual, cause_count, scale.noise)
        fit = problem.solve()
        errors = sorted((abs(fit.error(row)), index) for index, row in enumerate(usual))
        if not attempts_left or len(usual) <= 2 * MIN_STEPS:
            break
        # An outlier is far above the upper quartile of the errors and the noise, and is at least
        # half the worst error. One round drops at most a twelfth of the rows, or one row.
        limit = max(4 * errors[len(errors) * 3 // 4][0], 10 * scale.noise, errors[-1][0] / 2)
        outliers = {index for error, index in errors[-max(len(rows) // 12, 1) :] if error > limit}
        if not outliers:
            break
        usual = [row for index, row in enumerate(usual) if index not in outliers]
    return problem, fit, usual


def _repeats(cause: int, fit: Fit, rows: Sequence[Row], scale: _Scale) -> bool:
    """True if the early, middle and latest calls of the cause each left 60% of their share."""
    amount = fit.amounts[cause]
    own = [(row.causes[cause], fit.error(row)) for row in rows if cause in row.causes]
    if len(own) < MIN_STEPS:
        return False
    third = len(own) // 3
    for part in (own[:third], own[third:-third], own[-third:]):
        # Each error is clipped, so that no single step makes up for the others. A leak of one fd in
        # ten calls comes in whole fds, so that much always counts.
        surplus = sum(
            min(max(error, -2 * amount * n), max(amount * n, scale.grain)) for n, error in part
        )
        if surplus < -0.4 * amount * sum(n for n, _ in part):
            return False
    return True


def _cut_at_falls(rows: Sequence[Row], usual: Sequence[Row], scale: _Scale) -> list[list[Row]]:
    """Cuts the rows after each large fall, and returns the spans that show what a fall leaves.

    The changes +2 +2 -4 +2 +2 -3 +2 give the one span +2 +2 -3. A rise that is not among the
    `usual` rows is a one-time event, and is left out.
    """
    # `usual` holds the same objects as `rows`. A row contains a dict, so it cannot be hashed.
    usual_ids = set(map(id, usual))
    spans: list[list[Row]] = [[]]
    for row in rows:
        if id(row) in usual_ids or row.change <= 0:
            spans[-1].append(row)
        if row.change <= -scale.fall:
            spans.append([])
    if len(spans) == 1:
        return spans
    # The last span may yet end in a fall, so it counts only once it has far outgrown the deepest.
    # The first span did not begin at a fall, so it is used only if there is no other.
    deepest = -min(row.change for row in rows)
    is_lasting = sum(row.change for row in spans[-1]) > LASTING_FACTOR * deepest
    return (spans[1:] if is_lasting else spans[1:-1]) or spans[:1]


def _lasting_causes(spans: list[list[Row]], suspects: dict[int, float], scale: _Scale) -> set[int]:
    """Returns the suspects whose growth outlasts the falls. `suspects` has each one's amount.

    Suppose that the calls of A add 10 MB in each span and those of B add 50 MB, but that each span
    ends only 10 MB higher. Then the group {A} predicts the spans best, and B made only garbage.
    """
    grown = [sum(row.change for row in span) for span in spans]
    shares = {
        cause: [amount * _units_of(cause, span) for span in spans]
        for cause, amount in suspects.items()
    }

    def misfit(group: Sequence[int]) -> float:
        return sum((g - sum(shares[c][i] for c in group)) ** 2 for i, g in enumerate(grown))

    # A fit chooses at most `fit.MAX_CHOSEN` causes, which is 8, so there are at most 256 groups.
    groups = (g for size in range(len(suspects) + 1) for g in combinations(suspects, size))
    misfits = {group: misfit(group) for group in groups}
    best = min(misfits, key=misfits.__getitem__)
    if sum(grown) < max(scale.least_total, MOST * sum(sum(shares[cause]) for cause in best)):
        return set()
    # One span cannot tell the groups apart, but if nearly all growth is left, none was garbage.
    if len(spans) == 1 and sum(grown) >= NEARLY_ALL * sum(map(sum, shares.values())):
        return set(suspects)
    # A suspect has to be in every group that predicts about as well as the best: within three times
    # its misfit, plus an error of one large fall in each span.
    close = 3 * misfits[best] + len(spans) * scale.fall**2
    return set(best).intersection(*(group for group in misfits if misfits[group] <= close))


def _units_of(cause: int, rows: Sequence[Row]) -> float:
    """Returns a cause's total in the rows: a tool's number of calls, or the seconds for `TIME`."""
    return sum(row.causes.get(cause, 0) for row in rows)
