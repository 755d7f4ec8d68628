"""Stores in the catalog what one generation says during an opening.

A generation is one spawn of a server, and an opening is a client's handshake and its lists. The
catalog answers later openings, so that the server need not start.

A writer opens its entry as the generation is spawned, so the files are stamped before the server
can have read them. The writer adds answers only while that entry stands, and only until a call has
reached the generation. A later answer that differs from the stored one removes the stored one.
"""

import json
import os
import time
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from mcptop.catalog.key import LaunchKey, Stamps
from mcptop.catalog.store import Answer, CatalogEntry, CatalogStore, identity_key
from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.lenient_json import digest
from mcptop.gateway.jsonrpc.message import Message
from mcptop.gateway.session.client_state import ClientState
from mcptop.gateway.session.lists import (
    LISTS,
    REFUSED,
    TOOLS,
    UNREAD,
    WholeList,
    is_unoffered,
    items_of,
)
from mcptop.gateway.session.opening import GREETINGS, identity_of
from mcptop.redaction import Mask, shows_secret
from mcptop.spellings import Spellings

MAX_CALLERS = 8
MAX_QUESTIONS = 32
FOOTPRINT_DRIFT = 0.1
"""A stored footprint is replaced only if it is off by more than this fraction."""
NO_HANDSHAKE = (
    rpc.METHOD_NOT_FOUND,
    rpc.INVALID_REQUEST,
    rpc.INVALID_PARAMS,
    rpc.UNSUPPORTED_REVISION,
)
MAX_SEARCHED = 256 * 1024
"""An answer of more bytes counts as secret, since searching it would hold up other calls."""
MIN_TELLING = 8
"""A value of fewer characters could occur in an answer by chance."""


class CatalogWriter:
    def __init__(self, store: CatalogStore, key: LaunchKey, mask: Mask) -> None:
        entry, stamps = store.get(key), key.stamps()
        if entry is None or entry.changed_files(stamps):
            written = entry.written if entry else set()
            token = os.urandom(8).hex()
            entry = CatalogEntry(token=token, tags=key.tags, stamps=stamps, written=written)
            store.put(key, entry)
        self._store = store
        self._key = key
        self._mask = mask
        self._token = entry.token
        self._data_stamps: Stamps = {label: stamps.get(label, "") for label in key.data_labels()}
        """The stamps of the files that the server may write, from when it last began to work."""
        self._open_requests = 0

    def store_answer(
        self, asker: ClientState, question: str, answer: Message, *, is_fresh: bool
    ) -> None:
        """Stores the answer to anything but a list. For a listen, that is the acknowledgement.

        `is_fresh` says that no call has reached the generation yet.
        """
        if question.startswith(rpc.LISTEN):
            if answer.method == rpc.LISTENING:
                content = digest(rpc.decode(answer.params.get("notifications")))
                self._update(asker, question, [answer], content, is_usable=True)
            return
        content = REFUSED if answer.is_error else digest(rpc.decode(answer.envelope.get("result")))
        is_usable = not answer.is_error or _is_lasting_refusal(question, answer)
        if question not in GREETINGS or is_fresh or not is_usable:
            self._update(asker, question, [answer], content, is_usable=is_usable)

    def store_list(self, asker: ClientState, listing: WholeList) -> None:
        method, content = listing.method, listing.content
        # A server that offers no tools is usually waiting for a login.
        is_whole = content != UNREAD and (method != TOOLS or bool(items_of(method, listing.pages)))
        self._update(asker, method, listing.pages, content, is_usable=listing.is_fresh and is_whole)

    def _update(
        self,
        asker: ClientState,
        question: str,
        answers: Sequence[Message],
        content: str,
        *,
        is_usable: bool,
    ) -> None:
        """Removes a stored answer that differs from `content`, and stores a usable one."""
        entry, identity = self._entry(), identity_of(asker)
        if entry is None or identity is None:
            return
        opening = entry.answers.pop(identity_key(identity), {})
        stored = opening.get(question)
        if stored is not None and stored.content != content:
            del opening[question]
            if is_usable and question in LISTS:
                # The server has changed unseen, and so may have what it tells other clients.
                for other in entry.answers.values():
                    other.pop(question, None)
        has_room = len(opening) < MAX_QUESTIONS
        if is_usable and has_room and (new := self._to_store(question, answers, content)):
            opening[question] = new
        entry.answers[identity_key(identity)] = opening
        if len(entry.answers) > MAX_CALLERS:
            del entry.answers[next(iter(entry.answers))]
        self._store.put(self._key, entry)

    def _to_store(self, question: str, answers: Sequence[Message], content: str) -> Answer | None:
        """Returns the answer in its stored form, or None if no other client may be given it."""
        if repeats_any(answers, self._key.session_values):
            return None
        try:
            lines = tuple(answer.line.decode() for answer in answers)
        except UnicodeDecodeError:
            return None
        has_items = question in LISTS and bool(items_of(question, answers))
        is_secret = holds_secret(answers, self._mask)
        return Answer(lines, content, time.time(), has_items, is_secret)

    # Other facts about the server.

    def store_unspoken(self, revision: str) -> None:
        """Records that a shared server does not offer this revision."""
        if (entry := self._entry()) and revision not in entry.unspoken:
            self._store.put(self._key, replace(entry, unspoken=entry.unspoken | {revision}))

    def store_footprint(self, size: int, *, is_fresh: bool) -> None:
        """Stores the generation's memory. A size after a call counts only if none is known."""
        entry = self._entry()
        if entry is None or (entry.footprint and not is_fresh):
            return
        if abs(size - (entry.footprint or 0)) > FOOTPRINT_DRIFT * size:
            self._store.put(self._key, replace(entry, footprint=size))

    def forget(self) -> None:
        """Deletes the entry, because the server has failed to start."""
        self._store.forget(self._key)

    # A file that changes just while the server works is taken for its log or its database.

    def begin_request(self, request: Message) -> None:
        # A listen is open for good, and the server does not work on it.
        if self._data_stamps and request.method != rpc.LISTEN:
            if not self._open_requests:
                self.begin_work()
            self._open_requests += 1

    def end_request(self, request: Message) -> None:
        if self._open_requests and request.method != rpc.LISTEN:
            self._open_requests -= 1
            self.end_work()

    def begin_work(self) -> None:
        """Stamps the data files as the server begins a request or its shutdown."""
        self._data_stamps = {label: self._key.stamp_of(label) for label in self._data_stamps}

    def end_work(self) -> None:
        """Records each data file that changed since `begin_work` as one that the server writes."""
        before = self._data_stamps
        self.begin_work()
        if written := {label for label in before if before[label] != self._data_stamps[label]}:
            self._data_stamps = {
                label: s for label, s in self._data_stamps.items() if label not in written
            }
            if entry := self._entry():
                self._store.put(self._key, replace(entry, written=entry.written | written))

    def _entry(self) -> CatalogEntry | None:
        """Returns this writer's entry, or None if the entry has been deleted or replaced."""
        entry = self._store.get(self._key)
        return entry if entry is not None and entry.token == self._token else None


def _is_lasting_refusal(question: str, error: Message) -> bool:
    """True if the error says that the server does not know the request, and so will come again."""
    if question == rpc.INITIALIZE:
        return rpc.error_code(error) in NO_HANDSHAKE
    # Legacy servers refuse a probe with any code. Servers on the Go SDK use 0.
    return question == rpc.DISCOVER or is_unoffered(error)


def holds_secret(answers: Sequence[Message], secrets: Iterable[str]) -> bool:
    """True if the answers show one of `secrets`, or anything that looks like a secret."""
    text = _plain_text_of(answers)
    return len(text) > MAX_SEARCHED or shows_secret(text, secrets)


def repeats_any(answers: Sequence[Message], values: Iterable[str]) -> bool:
    """True if the answers quote one of `values`."""
    telling = Spellings(value for value in values if len(value) >= MIN_TELLING)
    return bool(telling.find(_plain_text_of(answers)))


def _plain_text_of(answers: Sequence[Message]) -> str:
    """Returns the answers as text in one spelling, whichever escapes the server chose."""
    return "\n".join(json.dumps(rpc.decode(answer.line), ensure_ascii=False) for answer in answers)
