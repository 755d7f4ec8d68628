"""Works out which servers `adopt` has taken, and which it would take if it were run now.

The answers come from planning an `adopt`, so they follow its rules exactly. Nothing is written.
"""

import os
from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct

from mcptop import home
from mcptop.config import discovery
from mcptop.config.adopt import follow, launcher, overrides, plugins, save
from mcptop.config.adopt.plan import Plan, Wrapper, entries_of, plan_adopt
from mcptop.config.document import Document
from mcptop.config.entries import read_entries, wrapper_words
from mcptop.config.formats import recognise
from mcptop.config.model import ConfigError
from mcptop.config.source import read_source


class Coverage(Struct, frozen=True):
    entries: set[tuple[str, str]] = set()
    """These are the file and the name of each entry that is wrapped, or that `adopt` would wrap."""
    overrides: set[tuple[str, str]] = set()
    """These are the project and the name of each override that exists or would be written."""
    pending: set[tuple[str, str]] = set()
    """These are the members of `entries` and `overrides` that `adopt` has yet to write."""
    added: dict[str, str] = {}
    """These are the servers that have come since `adopt`, by name.

    The value is the file that must be named to adopt the server, or "" if none need be.
    """


def coverage() -> Coverage:
    """Returns the coverage of the files that `adopt` takes by default, or has taken by name."""
    found, adopted = Coverage(), save.adoption_times()
    by_default = [*discovery.own_files(), *plugins.adoptable_files()]
    script = None if launcher.why_unusable() else launcher.path()
    wrapper = Wrapper((script or "mcptop",), home.state_folder(), launcher=script)
    for path in discovery.distinct([*by_default, *adopted]):
        with suppress(ConfigError, OSError):
            plan = overrides.add_to(plan_adopt(read_source(path), wrapper), wrapper)
            entries, overridden = _behind_mcptop(Document(plan.result))
            found.entries.update(entries)
            found.overrides.update(overridden)
            found.pending.update((entries | overridden).difference(*_behind_mcptop(plan.document)))
            for name in _added(plan, adopted):
                found.added[name] = "" if path in by_default else path
    return found


def _behind_mcptop(document: Document) -> tuple[set[tuple[str, str]], set[tuple[str, str]]]:
    """Returns a file's wrapped entries and its overrides, as `Coverage` holds them."""
    entries, overridden = set(), set()
    for entry in read_entries(document, recognise(document)):
        if wrapper_words(entry.words):
            entries.add((document.path, entry.name))
        elif entry.project and follow.is_following(entry.words[1:]):
            overridden.add((entry.project, entry.name))
    return entries, overridden


def _added(plan: Plan, adopted: dict[str, float]) -> Iterator[str]:
    """Yields the names of the servers that the plan takes, and that the last `adopt` did not see.

    `adopted` maps the real path of each file that is now adopted to the time of its adoption.
    """
    path = plan.document.path
    if not plan.change_count or not adopted:
        return
    backups = save.backups(path, "adopt")
    if os.path.realpath(path) in adopted:
        # An entry that is as `adopt` found it has been unwrapped on purpose.
        last = [entry for backup in backups[-1:] for entry in entries_of(backup, path)]
    elif backups or os.stat(path).st_ctime < max(adopted.values()):
        # The user has restored this file, or has chosen to adopt only others.
        return
    else:
        last = []
    for entry in (change.entry for change in plan.changes):
        if entry.enabled and entry not in last and not wrapper_words(entry.words):
            yield entry.name
    for override in plan.overrides:
        present = overrides.overrides_in(plan.document.data, override.project)
        if override.name not in present:
            yield override.name
