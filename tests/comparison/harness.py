"""Runs a case directly, and twice through `run`: with `lazy = true` the catalog answers once."""

from tests.comparison.compare import Comparison
from tests.comparison.host import Host
from tests.support.fixtures import mcptop_argv


def serve(sandbox, cases):
    sandbox.write_config(policy={case.name: case.policy for case in cases})
    sandbox.serve()


def compare(sandbox, case, argv):
    """The rows that it took to explain the differences, and those that no row explains."""
    try:
        return _compare(sandbox, case, argv)
    except Exception as error:
        error.add_note(f"in {case}")
        raise


def _compare(sandbox, case, argv):
    direct = Host(sandbox, case, argv, is_wrapped=False).play()
    used, unexplained = set(), []
    for opening in ("first", "second"):
        command = mcptop_argv("run", "--name", case.name, "--", *argv)
        comparison = Comparison(case, direct, Host(sandbox, case, command, is_wrapped=True).play())
        used |= comparison.used
        where = f"{case.name} ({case.theme}), {opening} opening"
        unexplained += [f"{where}: {what}" for what in comparison.unexplained]
    return used, unexplained
