"""Words what a user is told about a supervisor that is an earlier release than this program."""

import re

import mcptop
from mcptop.control.messages import UNDECODABLE, Refusal, Refused, Welcome
from mcptop.control.status import Supervisor

OUTDATED = "this supervisor is older than the installed mcptop. "
"""This begins the supervisor's own warning, whose remainder says when it will hand over."""

_STAGES = {"dev": 0, "a": 1, "b": 2, "rc": 3, "": 4, "post": 5}
_VERSION = re.compile(r"(\d{1,9})\.(\d{1,9})\.(\d{1,9})\.?(dev|a|b|rc|post|)(\d{0,9})")
"""Captures a version's three numbers, and the kind and number of a suffix such as `.dev0`."""


def older_notice(supervisor: Supervisor) -> tuple[str, str] | None:
    """Returns a phrase and advice if the supervisor is an earlier release than this program."""
    if not (phrase := _phrase(supervisor.release)):
        return None
    when = [text.removeprefix(OUTDATED) for text in supervisor.warnings if OUTDATED in text]
    # A supervisor from another installation sees no upgrade, and so never hands over.
    if not when and supervisor.on_demand:
        when = ["It exits when its last client leaves."]
    return phrase, " ".join([_how_to_replace(supervisor), *when])


def other_warnings(supervisor: Supervisor) -> list[str]:
    """Returns the supervisor's warnings, without the one that `older_notice` includes."""
    is_older = bool(_phrase(supervisor.release))
    return [text for text in supervisor.warnings if not (is_older and OUTDATED in text)]


def explain(refused: Refused, supervisor: Welcome) -> str:
    """Returns a refusal's message, with the supervisor's age wherever that may be the cause."""
    if not (phrase := _phrase(supervisor.release)):
        return refused.message
    advice = _how_to_replace(supervisor)
    if refused.message.startswith(UNDECODABLE):
        return f"the supervisor is {phrase}, and cannot do this. {advice}"
    if refused.code == Refusal.CONFIG:
        return (
            f"{refused.message} The supervisor is {phrase}. If the file has a key "
            "or value that is new to it, it rejects the whole config, later edits included, and "
            f"keeps its last good one until it is replaced. {advice}"
        )
    return refused.message


def _phrase(release: str | None) -> str | None:
    """Returns words that compare the two releases, or None unless `release` is the earlier."""
    theirs, ours = _order(release or ""), _order(mcptop.__version__)
    if not theirs or not ours or theirs >= ours:
        return None
    return f"older ({release}) than this mcptop ({mcptop.__version__})"


def _how_to_replace(supervisor: Supervisor | Welcome) -> str:
    how = f"`kill {supervisor.pid}` replaces it"
    if not supervisor.on_demand:
        how = "Restart `mcptop serve` to replace it"
    return f"{how} now: connections stay, servers restart."


def _order(version: str) -> tuple[int, ...] | None:
    """Returns a key that sorts versions such as `0.2.0rc1`, or None for text that is no version."""
    if not (found := _VERSION.match(version)):
        return None
    return (*map(int, found.group(1, 2, 3)), _STAGES[found[4]], int(found[5] or 0))
