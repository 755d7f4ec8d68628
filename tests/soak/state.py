"""The check that no call runs on a fresh generation before its client has been told.

Each call is noted with its connection's latest result at the time of sending. The servers' trace
must show both in one generation, unless the client has since read that its state is gone. A call
that was already on its way when that error was written cannot be held back, and is only counted.
"""

from collections import Counter
from typing import NamedTuple

TOLD = "no call runs on fresh state untold"
STATE_LOST = -31008
ROUTES = ("run", "connect", "a pool", "HTTP")
"""A client of the stateless revision has no session over HTTP, so there is nobody to tell."""


class Sent(NamedTuple):
    route: str
    builds_on: str | None
    """The nonce of the result that the client takes to be in effect."""
    tellings: int
    """How often its connection had been told by then."""


class State:
    def __init__(self, stage):
        self._stage = stage
        self._sent = {}
        self._latest_result = {}
        self._tellings = Counter()
        self._refused = set()
        self._group = {}
        """By connection: the calls that were sent since it last read an answer."""
        self._groups = {}
        """By nonce: the calls that were sent together with that one."""
        self._crossed = set()

    def note_sent(self, call, route):
        if route is None:
            return
        builds_on = self._latest_result.get(call.connection) if self._stage.is_upgraded else None
        self._sent[call.nonce] = Sent(route, builds_on, self._tellings[call.connection])
        group = self._groups[call.nonce] = self._group.setdefault(call.connection, [])
        group.append(call.nonce)

    def read_result(self, call):
        self._group.pop(call.connection, None)
        sent = self._sent.get(call.nonce)
        # Over HTTP, the old generation's result can arrive after the news of its end.
        if sent and sent.tellings == self._tellings[call.connection]:
            self._latest_result[call.connection] = call.nonce

    def read_error(self, call, code, text):
        self._group.pop(call.connection, None)
        if code == STATE_LOST:
            self._refused.add(call.nonce)
        sent = self._sent.get(call.nonce)
        if sent and "earlier calls had set up" in text and "is gone" in text:
            self._tellings[call.connection] += 1
            self._latest_result.pop(call.connection, None)
            self._crossed.update(self._groups[call.nonce])
            self._stage.counts[f"told through {sent.route}"] += code == STATE_LOST

    def check_at_the_end(self, generation_of):
        """`generation_of` has the marker of the generation that ran each call."""
        stage = self._stage
        for nonce in self._refused & generation_of.keys():
            stage.violate("a refused call is not run", f"{nonce} ran in {generation_of[nonce]}")
        for nonce, sent in self._sent.items():
            if sent.builds_on is None or nonce not in generation_of:
                continue
            known, met = generation_of.get(sent.builds_on), generation_of[nonce]
            if met == known:
                stage.counts["calls on known state"] += 1
            elif nonce in self._crossed:
                stage.counts["calls that crossed"] += 1
            else:
                evidence = f"{nonce} ran in {met} through {sent.route}, and {sent.builds_on} in"
                stage.violate(TOLD, f"{evidence} {known}")
