"""Holds what is wrong now with one server, or with the supervisor, and announces each problem once.

Whoever finds problems is a *source*, and reports all that it finds each time it looks. Whatever a
source no longer reports is cleared.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator

from mcptop.lifecycle.problems import EventDetail, Problem, ProblemKind
from mcptop.lifecycle.states import EventKind
from mcptop.supervisor.state.journal import Journal

QUIET_SECONDS = {
    ProblemKind.FAILING: 900.0,
    ProblemKind.SILENT: math.inf,
    ProblemKind.LEAKING: math.inf,
}
"""These kinds come and go, so a source's problem is announced at most once in this time."""
_RANKS = {kind: rank for rank, kind in enumerate(ProblemKind)}


class Problems:
    def __init__(
        self, journal: Journal, now: Callable[[], float], server: str | None = None
    ) -> None:
        self._journal = journal
        self._now = now
        self._server = server
        self._current: dict[Hashable, list[Problem]] = {}
        self._announced_at: dict[Hashable, dict[Hashable, float]] = {}

    def __iter__(self) -> Iterator[Problem]:
        """Yields what is stuck, then each generation's problems, then the rest."""

        def rank(problem: Problem) -> tuple[bool, float, int]:
            is_stuck = problem.kind is ProblemKind.STUCK
            return not is_stuck, problem.generation or math.inf, _RANKS[problem.kind]

        return iter(sorted((p for found in self._current.values() for p in found), key=rank))

    def text_of(self, kind: ProblemKind) -> str | None:
        return next((problem.text for problem in self if problem.kind is kind), None)

    def set(
        self,
        kind: ProblemKind,
        text: str | None,
        subject: str | None = None,
        *,
        alerts: bool = True,
    ) -> None:
        """Raises the only problem of its kind, or clears it if `text` is None.

        A problem that is raised already is announced again only if its `subject` has changed.
        """
        self.update(kind, [Problem(kind, text, subject=subject, alerts=alerts)] if text else [])

    def clear(self, kind: ProblemKind) -> bool:
        """Clears what `set` raised. True if there was such a problem."""
        return self._current.pop(kind, None) is not None

    def update(self, source: Hashable, found: Iterable[Problem]) -> None:
        """Replaces the problems of one source, and announces the new ones."""
        known = {_identity(problem) for problem in self._current.pop(source, ())}
        if not (problems := list(found)):
            return
        self._current[source] = problems
        new = [each for each in problems if _identity(each) not in known]
        # One text can stand for several problems, as for a tool that leaks both fds and memory.
        due = {each.text: each for each in new if self._take_turn(source, each)}
        for problem in due.values():
            self._announce(problem)

    def forget(self, source: Hashable) -> None:
        """Clears the problems of a source that has gone for good, such as an ended generation."""
        self._current.pop(source, None)
        self._announced_at.pop(source, None)

    def _take_turn(self, source: Hashable, problem: Problem) -> bool:
        """True if the problem may be announced now, which starts its quiet time."""
        if problem.kind not in QUIET_SECONDS:
            return True
        now, announced_at = self._now(), self._announced_at.setdefault(source, {})
        if now - announced_at.get(_identity(problem), -math.inf) < QUIET_SECONDS[problem.kind]:
            return False
        announced_at[_identity(problem)] = now
        return True

    def _announce(self, problem: Problem) -> None:
        if problem.message != "":
            resource = problem.subject if problem.kind is ProblemKind.LEAKING else None
            self._journal.record(
                EventKind.WARNING,
                problem.message or problem.text,
                self._server,
                problem.generation,
                alert=problem.alerts,
                detail=EventDetail(problem.kind, problem.tool, resource),
            )


def _identity(problem: Problem) -> Hashable:
    return problem.kind, problem.tool, problem.subject
