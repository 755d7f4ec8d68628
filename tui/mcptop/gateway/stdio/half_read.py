"""A client's line of which only the start has been read, and what a kill leaves of it.

SDKs put a request's id first or last. If it is first, it goes into the checkpoint as soon as it has
come. If it is last, the next supervisor finds it at the end of the rest. Either way the request
gets an error, and the rest of its line is dropped.
"""

from msgspec import Raw

from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.framing import Cut, Framer, Oversized
from mcptop.gateway.jsonrpc.splitting import EDGE
from mcptop.gateway.stdio.checkpoint import Checkpoint

BATCH = -1
"""In the checkpoint, where other requests have the number of their batch."""
_KEY = object()


class HalfRead:
    def __init__(self, framer: Framer, checkpoint: Checkpoint) -> None:
        self._framer = framer
        self._checkpoint = checkpoint
        self._lost_start = Cut.NONE

    @property
    def is_active(self) -> bool:
        return self._framer.size > 0 or self.has_lost_start

    @property
    def has_lost_start(self) -> bool:
        return self._lost_start is not Cut.NONE

    def lose_start(self, cut: Cut) -> None:
        """What comes next may be the rest of a line that a killed supervisor began to read."""
        self._lost_start = cut

    def take_rest(self, frames: list[bytes | Oversized]) -> Raw | None:
        """Removes that rest from `frames`. Returns its request's id, if only the rest had it."""
        if self._lost_start is Cut.NONE or not frames:
            return None
        cut, self._lost_start, rest = self._lost_start, Cut.NONE, frames[0]
        if isinstance(rest, bytes):
            # The kill may have come just after the line was finished, and this be the next one.
            if rpc.parse(rest) or (rest.startswith(b"[{") and rest.rstrip().endswith(b"}]")):
                return None
            rest = Oversized(len(rest), b"", rest[-EDGE:])
        del frames[0]
        return Oversized(rest.size, b"", rest.tail).id if cut is Cut.MAY_HOLD_ID else None

    def update(self, added: int) -> None:
        """After a read of `added` bytes, once its whole lines are in the checkpoint."""
        size = self._framer.size
        if self.has_lost_start or size - added >= EDGE:
            return
        cut = Cut.USELESS if size else Cut.NONE
        self._checkpoint.close(_KEY)
        if size and (start := Oversized(size, self._framer.head, b"")).is_call:
            if (id := start.id) is None:
                cut = Cut.MAY_HOLD_ID
            else:
                self._checkpoint.open(_KEY, bytes(id), BATCH)
        self._checkpoint.mark_reading(cut)
