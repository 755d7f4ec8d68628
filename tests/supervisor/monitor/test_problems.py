"""Problems are raised, announced once and cleared, with no supervisor."""

from mcptop.lifecycle.problems import Problem, ProblemKind
from mcptop.supervisor.state.problems import Problems


class Journal(list):
    def record(self, kind, message, server, generation, *, alert, detail):
        self.append(message)


def test_a_lasting_problem_is_announced_once_and_again_after_it_was_cleared():
    problems = Problems(journal := Journal(), lambda: 0.0)
    for text in ("9 in use", "10 in use", None, "11 in use"):
        problems.set(ProblemKind.MAX_INSTANCES, text)
        assert problems.text_of(ProblemKind.MAX_INSTANCES) == text
    assert journal == ["9 in use", "11 in use"]


def test_failures_that_come_and_go_are_announced_once_in_a_quarter_of_an_hour():
    now = 0
    problems = Problems(journal := Journal(), lambda: now)
    for now in range(0, 1000, 100):
        problems.set(ProblemKind.FAILING, f"at {now}")
        problems.set(ProblemKind.FAILING, None)
    assert journal == ["at 0", "at 900"]


def test_a_tool_is_blamed_once_for_each_resource_in_each_generation():
    problems = Problems(journal := Journal(), lambda: 0.0)

    def blame(number, text, *resources):
        leaks = (Problem(ProblemKind.LEAKING, text, number, "query", each) for each in resources)
        problems.update(number, leaks)

    blame(1, "first", "fds", "memory")
    blame(1, "none")
    blame(1, "known", "fds")
    blame(1, "more", "fds", "processes")
    blame(2, "next", "fds")
    problems.forget(1)
    assert journal == ["first", "more", "next"]
    assert [problem.text for problem in problems] == ["next"]
