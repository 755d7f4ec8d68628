"""Decides whether a stored answer may stand in for a real start. Any doubt makes a miss."""

import math
from collections.abc import Sequence

from msgspec import Struct

from mcptop.catalog.key import LaunchKey
from mcptop.catalog.store import CatalogEntry, CatalogStore, caller_key
from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.message import Message
from mcptop.gateway.session.lists import LISTS, REFUSED, items_of
from mcptop.gateway.session.opening import GREETINGS, ClientIdentity
from mcptop.units import first_few

MAX_NAMED = 4


class Hit(Struct, frozen=True):
    answer: Message
    """The id is another request's. A list is one page, and a listen is its acknowledgement."""


class Miss(Struct, frozen=True):
    reason: str | None = None
    """None where there is no more to say than that the request is new."""


def lookup(
    store: CatalogStore,
    key: LaunchKey,
    caller: ClientIdentity,
    question: str,
    max_age: float | None,
    now: float,
) -> Hit | Miss:
    """`now` is in Unix seconds."""
    if (entry := store.get(key)) is None:
        return _differs_in(store.nearest_difference(key))
    if changed := entry.changed_files(key.stamps()):
        return Miss(f"{first_few(changed, MAX_NAMED)} changed")
    if (opening := entry.answers.get(caller_key(caller))) is None:
        return _differs_in(_nearest_caller(caller, entry))
    method = question.partition(" ")[0]
    if (stored := opening.get(question)) is None:
        return Miss(f"no answer to {method} is stored")
    pages = [page for line in stored.lines if (page := rpc.parse(line.encode()))]
    age = now - stored.time
    if not pages:
        return Miss(f"its answer to {method} may hold a secret, so is not stored")
    if not 0 <= age < (max_age or math.inf):
        return Miss("it is older than catalog_age")
    if age >= (life := min(map(_life_of, pages))):
        return Miss(f"its answer to {method} is older than its own ttlMs")
    if question in LISTS and not any(other.has_items for other in opening.values()):
        # The server may not have finished loading.
        return Miss("its lists were empty")
    if stored.content == REFUSED and not _has_been_greeted(entry):
        return Miss("it has refused every greeting")
    return Hit(_as_one_answer(question, pages, life - age))


def _life_of(page: Message) -> float:
    """Returns the seconds that the server allows. The SDKs send 0 where nobody has chosen."""
    ttl = rpc.decode(page.result.get("ttlMs"))
    return ttl / 1000 if type(ttl) in (int, float) and 0 < ttl < 2**53 else math.inf


def _as_one_answer(question: str, pages: Sequence[Message], life_left: float) -> Message:
    """Joins the pages, since their cursors were good only for the process that made them."""
    changes: dict[str, object] = {}
    if len(pages) > 1:
        changes[LISTS[question][0]] = items_of(question, pages)
    if life_left < math.inf:
        changes["ttlMs"] = int(life_left * 1000)
    return pages[-1].replace(result={**pages[-1].result, **changes}) if changes else pages[0]


def _has_been_greeted(entry: CatalogEntry) -> bool:
    greetings = (opening.get(method) for opening in entry.answers.values() for method in GREETINGS)
    return any(answer and answer.content != REFUSED for answer in greetings)


def _nearest_caller(caller: ClientIdentity, entry: CatalogEntry) -> list[str]:
    labels = ("the client", "its capabilities", "the revision")
    own = caller_key(caller).split(" ", 2)
    differences = (
        [label for label, a, b in zip(labels, own, other.split(" ", 2), strict=True) if a != b]
        for other in entry.answers
    )
    return min(differences, key=len, default=[])


def _differs_in(labels: Sequence[str]) -> Miss:
    return Miss(f"it differs in {first_few(labels, MAX_NAMED)}" if labels else None)
