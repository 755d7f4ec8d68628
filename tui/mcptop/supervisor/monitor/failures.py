"""Tells when most of a server's recent calls fail."""

import math
from collections import Counter
from collections.abc import Callable, Reversible
from itertools import islice

from mcptop.control.status import Outcome
from mcptop.gateway.session.calls import ANSWERED, CallRecord, is_call

WINDOW, LEAST_FAILURES = 20, 5
RECOVERED_AFTER = 5
"""So many good answers in a row end the warning."""
RECENT_SECONDS = 900.0
COMPLETE = "completion/complete"
"""An editor cancels a request for completions whenever its user types on."""


class Failures:
    """Counts a call as failed if the server answers with an error, or its client gives up.

    A crash or an open circuit is reported as that, and does not count here.
    """

    def __init__(self) -> None:
        self.expires_at = math.inf
        """At this time a counted call grows too old, so `update` has to be called again."""

    def update(
        self, now: float, log: Reversible[CallRecord], mask: Callable[[str], str]
    ) -> str | None:
        """Returns a warning if most of the latest calls in `log` have failed."""
        calls = (call for call in reversed(log) if _counts(call) and _expiry(call) > now)
        latest = list(islice(calls, WINDOW))
        failed = [call for call in latest if call.outcome is not Outcome.OK]
        self.expires_at = math.inf
        if len(failed) < LEAST_FAILURES or 2 * len(failed) <= len(latest):
            return None
        if all(call.outcome is Outcome.OK for call in latest[:RECOVERED_AFTER]):
            return None
        names = Counter(call.tool or call.method for call in failed).most_common(3)
        tools = ", ".join(mask(name)[:60] for name, _ in names)
        warning = f"{len(failed)} of its last {len(latest)} calls failed: {tools}"
        if given_up := sum(call.outcome is Outcome.CANCELLED for call in failed):
            warning += f" ({given_up} given up unanswered)"
        self.expires_at = min(map(_expiry, latest))
        return warning


def _counts(call: CallRecord) -> bool:
    """True if the way that the request ended says something about the server's health."""
    if call.outcome is Outcome.CANCELLED:
        return is_call(call.method) and call.method != COMPLETE
    return call.outcome in ANSWERED and is_call(call.method)


def _expiry(call: CallRecord) -> float:
    return call.began + call.duration + RECENT_SECONDS
