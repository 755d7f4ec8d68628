"""The account of every request: each gets one answer, which is its own or names a cause.

A SIGKILL of the supervisor can cut into one read or one write. So each kill excuses the silence
of one stdio connection, and only for requests that were open at that time.
"""

import asyncio
import time
from collections import Counter

from mcptop.lifecycle.effects import Obstacle
from tests.soak.stage import PATIENCE
from tests.soak.state import STATE_LOST, State

ONE_ANSWER = "every request gets one answer"
REFUSALS = (Obstacle.ENDED, Obstacle.TRIPPED, Obstacle.PINNED, STATE_LOST)
METHOD_NOT_FOUND = -32601
"""The answer to a probe whose server died, or whose revision found no process of its own."""
INTERRUPTED = "the supervisor ended before this request was answered"


class Account:
    def __init__(self, stage):
        self.succeeded = set()
        """The nonces of the calls that got a result."""
        self.failed = []
        """The calls that got an error."""
        self.calls = Counter()
        """By server, tool, and `sent` or `result`."""
        self.state = State(stage)
        self._stage = stage
        self._in_flight = {}
        """For each awaited answer and each kill that it has seen, who lost a message to that."""

    def note_sent(self, call, route):
        self.calls[call.server, call.tool, "sent"] += 1
        self.state.note_sent(call, route)

    def note_kill(self):
        losers = set()
        for kills in self._in_flight.values():
            kills.append(losers)

    def expect(self, pending, what, connection, may_be_lost=lambda: True):
        """A task that gives what `pending` does, or None if it never came."""
        pending = asyncio.ensure_future(pending)
        self._in_flight[pending] = []
        return asyncio.create_task(self._wait(pending, what, connection, may_be_lost))

    async def _wait(self, pending, what, connection, may_be_lost):
        began, counts = time.time(), self._stage.counts
        counts["requests"] += 1
        try:
            await asyncio.wait([pending], timeout=PATIENCE)
            if pending.done():
                counts["answered"] += 1
                return pending.result()
            kills = self._in_flight[pending]
            for losers in kills if may_be_lost() else ():
                if losers <= {connection}:
                    losers.add(connection)
                    counts["excused"] += 1
                    return None
            evidence = f"{what}, sent at {began:.3f}, got none in {len(kills)} SIGKILLs"
            self._stage.violate(ONE_ANSWER, evidence)
            return None
        except asyncio.CancelledError:
            counts["abandoned"] += 1
            raise
        finally:
            del self._in_flight[pending]
            pending.cancel()

    def check_result(self, call, text):
        self.succeeded.add(call.nonce)
        self.state.read_result(call)
        self.calls[call.server, call.tool, "result"] += 1
        if text != call.nonce:
            self._stage.violate(ONE_ANSWER, f"call {call.nonce} got the answer to {text}")

    def check_error(self, what, code, text, call=None):
        stage = self._stage
        stage.counts["errors"] += 1
        stage.counts["interrupted"] += INTERRUPTED in text
        if call is not None:
            self.failed.append(call)
            self.state.read_error(call, code, text)
        stage.check_for_secrets("an error", text.encode())
        if code not in (*REFUSALS, METHOD_NOT_FOUND):
            stage.violate(ONE_ANSWER, f"{what} got an error without a cause: {code} {text}")
