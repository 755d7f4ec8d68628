"""Defines the circuit breaker, which counts crashes across generations so that a crash loop ends.

A generation is one spawn of a server, so each restart begins a new generation.

closed ──max_crashes──▶ open ──a request, after the cooldown──▶ half-open ──stable──▶ closed
                          ▲───────────────── a crash ──────────────┘

The circuit opens at `max_crashes` within `crash_window`, or at `max_crashes` in a row with no
stable generation between them. A handshake proves nothing: only `stable_after` seconds of readiness
do. A trial needs no cooldown if the definition is not the one that crashed, or if the server may
have been mended since. If the server's files have changed, the crashes were of other code, so one
handshake does clear them.

A breaker is immutable, and each `after_` method returns its successor. Its fields are stored.
"""

from msgspec import Struct
from msgspec.structs import replace

from mcptop.lifecycle.holder import Holder
from mcptop.lifecycle.policy import Policy
from mcptop.lifecycle.reasons import Crash
from mcptop.lifecycle.states import BreakerState

LONGEST_COOLDOWN = 900.0
MAX_CHANGES = 1
"""So many changed definitions may fail a trial before the next has to wait for the cooldown."""
SAME_MOMENT = 1.0
"""Stable generations that die this close together have one cause, and count once."""


class Breaker(Struct, frozen=True, kw_only=True):
    state: BreakerState = BreakerState.CLOSED
    times: tuple[float, ...] = ()
    """These are the times of the latest crashes, oldest first."""
    streak: int = 0
    """So many crashes have come since the last stable generation."""
    doubts: int = 0
    """This counts deaths on a version probe, which become crashes unless a start succeeds."""
    failed_trials: int = 0
    last_was_stable: bool = False
    reason: str | None = None
    client_reason: str | None = None
    """This is `reason` without the tools that were running. Releases up to 0.2.0 stored none."""
    fingerprint: str = ""
    """This identifies the definition that crashed last."""
    changes: int = 0
    """Once this is over MAX_CHANGES, the definition is taken to change with every launch."""
    mended: bool = False
    """True if, since the latest crash, files changed, the holder went or the user retried."""
    edited: bool = False
    """True if the server's files have changed since the latest crash."""
    holder: Holder | None = None
    """This other copy was running when the latest start failed, and is still running."""

    def crashes(self, policy: Policy, now: float) -> int:
        if self.state is not BreakerState.CLOSED:
            return max(len(self.times), self.streak)
        window = policy.crash_window
        recent = 0 if window is None else sum(now - time < window for time in self.times)
        return max(recent, self.streak)

    def is_clean(self, policy: Policy, now: float) -> bool:
        return not self.doubts and not self.crashes(policy, now)

    def span(self, policy: Policy, now: float) -> float | None:
        """Returns the seconds from the first counted crash to the latest."""
        crashes = self.crashes(policy, now)
        counted = self.times[-crashes:] if crashes else ()
        return counted[-1] - counted[0] if counted else None

    def may_be_a_fix(self, fingerprint: str) -> bool:
        """True if the definition is new, unless it changes with every launch, as a token may."""
        return fingerprint != self.fingerprint and self.changes <= MAX_CHANGES

    def retry_at(self, policy: Policy, fingerprint: str) -> float | None:
        """Returns when an open circuit gives this definition one trial, or None for never."""
        if self.state is not BreakerState.OPEN:
            return None
        return (
            self.times[-1]
            if self.may_be_a_fix(fingerprint)
            else self.cooled_at(policy, fingerprint)
        )

    def cooled_at(self, policy: Policy, fingerprint: str) -> float | None:
        """Returns the end of the cooldown, which doubles with each failed trial."""
        if self.mended:
            return self.times[-1]
        if policy.cooldown is None:
            return None
        doublings = min(self.failed_trials, 32) if fingerprint == self.fingerprint else 0
        doubled: float = policy.cooldown * 2**doublings
        return self.times[-1] + min(doubled, max(LONGEST_COOLDOWN, policy.cooldown))

    def may_excuse_probe(self, policy: Policy, now: float) -> bool:
        """True if a death on a version probe need not count as a crash yet.

        Without a bound, a server that dies of everything would restart for every probe.
        """
        if self.state is not BreakerState.CLOSED:
            return self.doubts == 0
        crashes = self.crashes(policy, now)
        allowed_doubts = policy.max_crashes - crashes if crashes else 2 * policy.max_crashes
        return self.doubts + 1 < allowed_doubts

    def after_probe_death(self) -> "Breaker":
        return replace(self, doubts=self.doubts + 1)

    def after_crash(
        self,
        policy: Policy,
        now: float,
        *,
        stable: bool,
        crash: Crash,
        fingerprint: str,
        holder: Holder | None = None,
    ) -> "Breaker":
        if self.state is BreakerState.OPEN:
            return self
        if stable and self.last_was_stable and now - self.times[-1] < SAME_MOMENT:
            return self
        count = 1 + self.doubts
        counted = replace(
            self,
            times=(self.times + (now,) * count)[-policy.max_crashes :],
            streak=(0 if stable else self.streak) + count,
            doubts=0,
            mended=False,
            edited=False,
            holder=holder,
            last_was_stable=stable,
            reason=crash.for_user,
            client_reason=crash.for_clients,
            fingerprint=fingerprint,
            changes=self._changes_after(fingerprint),
        )
        if self.state is BreakerState.HALF_OPEN:
            return replace(counted, state=BreakerState.OPEN, failed_trials=self.failed_trials + 1)
        if counted.crashes(policy, now) >= policy.max_crashes:
            return replace(counted, state=BreakerState.OPEN)
        return counted

    def _changes_after(self, fingerprint: str) -> int:
        is_same = self.fingerprint in ("", fingerprint)
        if self.state is BreakerState.HALF_OPEN:
            return self.changes + (not is_same)
        # Two crashes in a row of one definition show that it does not change with every launch.
        # Crashes of two different ones suggest that it does.
        return min(self.changes, MAX_CHANGES) if is_same else MAX_CHANGES + 1

    def after_mending(self, *, edited: bool) -> "Breaker":
        mended = self.state is not BreakerState.CLOSED
        return replace(self, mended=mended, edited=edited or self.edited)

    def after_holder_ended(self) -> "Breaker":
        return replace(self.after_mending(edited=False), holder=None)

    def after_trial_start(self) -> "Breaker":
        return replace(self, state=BreakerState.HALF_OPEN)

    def after_ready(self) -> "Breaker":
        return Breaker() if self.edited else replace(self, doubts=0, holder=None)

    def after_stable(self, *, trial: bool) -> "Breaker":
        if self.state is BreakerState.CLOSED:
            return replace(self, streak=0)
        return Breaker() if trial and self.state is BreakerState.HALF_OPEN else self

    def shifted(self, seconds: float) -> "Breaker":
        """Returns the same breaker, with its times moved to another clock."""
        return replace(self, times=tuple(time + seconds for time in self.times))
