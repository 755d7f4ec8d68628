"""Compares the running copies of servers that one scan saw, each described by a `Sighting`.

A copy is an orphan if no host can reach it, superseded if its host has started a newer copy of the
same server, and otherwise live.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from msgspec.structs import replace

from mcptop.census.recognise.sightings import Sighting
from mcptop.control.machine import Verdict

MAY_BE_EDITED = "a newer copy has other arguments: its entry was edited, or it is a second server"


def share_names(sightings: Sequence[Sighting]) -> list[Sighting]:
    """Gives a copy the configured name of its siblings, if its matching launcher has gone."""
    names = {(s.host, s.key): s.name for s in sightings if s.is_configured}
    return [
        s if s.is_configured else replace(s, name=names.get((s.host, s.key), s.name))
        for s in sightings
    ]


def judge(sightings: Sequence[Sighting]) -> list[Verdict]:
    """Returns one verdict for each sighting. The sightings must come oldest first."""
    verdicts = [Verdict.ORPHAN if s.is_orphan else Verdict.LIVE for s in sightings]
    rivals: defaultdict[tuple[int, str, Hashable], list[int]] = defaultdict(list)
    for index, sighting in enumerate(sightings):
        if sighting.host is not None and not sighting.is_orphan:
            rivals[sighting.host, sighting.name, sighting.key].append(index)
    for indexes in rivals.values():
        wanted = max(sightings[index].wanted for index in indexes)
        # A copy that can no longer be spoken to supersedes nothing.
        indexes.sort(key=lambda index: not sightings[index].stdin_hung_up)
        for index in indexes[:-wanted]:
            verdicts[index] = Verdict.SUPERSEDED
    return verdicts


def with_edits(
    sightings: Sequence[Sighting], verdicts: Sequence[Verdict]
) -> list[tuple[Sighting, Verdict]]:
    """Pairs sightings with verdicts, and supersedes copies whose entry seems to have been edited.

    No config names such a copy, and its host has a newer copy of the same program that a config
    does name, or that differs only in the values of its options. The verdict comes with a doubt.
    """
    judged = list(zip(sightings, verdicts, strict=True))
    newer: defaultdict[Hashable, list[Sighting]] = defaultdict(list)
    for index, (sighting, verdict) in reversed(list(enumerate(judged))):
        if verdict is not Verdict.LIVE or sighting.host is None or not (launch := sighting.launch):
            continue
        # One package, such as a proxy, is another server for each URL.
        urls = tuple([word for word in launch.args if "://" in word])
        script = launch.path if launch.is_script else None
        rivals = newer[sighting.host, launch.name, script, sighting.cwd, urls]
        if not sighting.is_configured and any(_replaces(rival, sighting) for rival in rivals):
            doubt = sighting.doubt or MAY_BE_EDITED
            judged[index] = (replace(sighting, doubt=doubt), Verdict.SUPERSEDED)
        else:
            rivals.append(sighting)
    return judged


def _replaces(newer: Sighting, older: Sighting) -> bool:
    """True if the newer copy looks like an edited form of the older copy's entry."""
    return newer.key != older.key and (newer.is_configured or _shape(newer) == _shape(older))


def _shape(sighting: Sighting) -> list[str]:
    """Returns the copy's arguments without the values of options."""
    args = sighting.launch.args if sighting.launch else ()
    return [
        word.partition("=")[0] if word.startswith("-") else word
        for before, word in zip(("", *args), args, strict=False)
        if word.startswith("-") or not before.startswith("-") or "=" in before
    ]
