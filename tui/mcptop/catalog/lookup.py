"""Decides whether a stored answer may stand in for a real start. Any doubt makes a miss."""

import math
from collections.abc import Sequence

from msgspec import Struct

from mcptop.catalog.key import LaunchKey
from mcptop.catalog.store import CatalogEntry, CatalogStore, identity_key
from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.message import Message
from mcptop.gateway.session.lists import LISTS, REFUSED, items_of
from mcptop.gateway.session.opening import GREETINGS, ClientIdentity
from mcptop.units import first_few

MAX_NAMED = 4


class Hit(Struct, frozen=True):
    answer: Message
    """The stored answer, with another request's id. A list is joined into one page."""
    content: str
    """A digest of what the answer says."""


class Miss(Struct, frozen=True):
    reason: str | None = None
    """Why the server has to start, or None if the request is simply new."""


def lookup(
    store: CatalogStore,
    key: LaunchKey,
    identity: ClientIdentity,
    question: str,
    max_age: float | None,
    now: float,
) -> Hit | Miss:
    """Returns the stored answer to a question of an opening, or why there is none to use.

    `max_age` is the policy's `catalog_age`, and `now` is in Unix seconds.
    """
    if (entry := store.get(key)) is None:
        return _differs_in(store.nearest_difference(key))
    if changed := entry.changed_files(key.stamps()):
        return Miss(f"{first_few(changed, MAX_NAMED)} changed")
    if (opening := entry.answers.get(identity_key(identity))) is None:
        return _differs_in(_nearest_identity(identity, entry))
    method = question.partition(" ")[0]
    if (stored := opening.get(question)) is None:
        return Miss(f"no answer to {method} is stored")
    pages = [page for line in stored.lines if (page := rpc.parse(line.encode()))]
    age = now - stored.time
    if not pages:
        return Miss(f"its answer to {method} may hold a secret, so is not stored")
    if age < 0 or age >= (max_age or math.inf):
        return Miss("it is older than catalog_age")
    life = min(map(_life_of, pages))
    if age >= life:
        return Miss(f"its answer to {method} is older than its own ttlMs")
    if question in LISTS and not any(other.has_items for other in opening.values()):
        # The server may not have finished loading.
        return Miss("its lists were empty")
    if stored.content == REFUSED and not _has_been_greeted(entry):
        return Miss("it has refused every greeting")
    return Hit(_as_one_answer(question, pages, life - age), stored.content)


def _life_of(page: Message) -> float:
    """Returns the seconds for which the server allows caching. The SDKs send 0 for "not set"."""
    ttl = rpc.decode(page.result.get("ttlMs"))
    return ttl / 1000 if type(ttl) in (int, float) and 0 < ttl < 2**53 else math.inf


def _as_one_answer(question: str, pages: Sequence[Message], life_left: float) -> Message:
    """Joins the pages, since their cursors were good only for the process that made them."""
    changes: dict[str, object] = {}
    if len(pages) > 1:
        changes[LISTS[question].member] = items_of(question, pages)
    if life_left < math.inf:
        changes["ttlMs"] = int(life_left * 1000)
    return pages[-1].replace(result={**pages[-1].result, **changes}) if changes else pages[0]


def _has_been_greeted(entry: CatalogEntry) -> bool:
    """True if the server has accepted the greeting of some client."""
    greetings = (opening.get(method) for opening in entry.answers.values() for method in GREETINGS)
    return any(answer and answer.content != REFUSED for answer in greetings)


def _nearest_identity(identity: ClientIdentity, entry: CatalogEntry) -> list[str]:
    """Returns the ways in which a client differs from the most similar stored client."""
    labels = ("the client", "its capabilities", "the revision")
    own = identity_key(identity).split(" ", 2)
    differences = (
        [label for label, a, b in zip(labels, own, other.split(" ", 2), strict=True) if a != b]
        for other in entry.answers
    )
    return min(differences, key=len, default=[])


def _differs_in(labels: Sequence[str]) -> Miss:
    return Miss(f"it differs in {first_few(labels, MAX_NAMED)}" if labels else None)
