"""Makes sure that a request gets an error if a supervisor is killed having read half of it.

SDKs put a request's id first or last. If the id is first, it goes into the checkpoint as soon as it
has been read. If it is last, the next supervisor finds it at the end of the rest of the line.
Either way the request gets an error, and the rest of its line is dropped.
"""

from msgspec import Raw

from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.framing import Cut, Framer, Oversized
from mcptop.gateway.jsonrpc.lenient_json import EDGE
from mcptop.gateway.stdio.checkpoint import Checkpoint

BATCH = -1
"""The batch number that marks a half-read request in the checkpoint."""
_KEY = object()


class HalfRead:
    def __init__(self, framer: Framer, checkpoint: Checkpoint) -> None:
        self._framer = framer
        self._checkpoint = checkpoint
        self._lost_start = Cut.NONE

    @property
    def is_active(self) -> bool:
        """True if the next bytes from the client continue a line."""
        return self._framer.size > 0 or self.has_lost_start

    @property
    def has_lost_start(self) -> bool:
        return self._lost_start is not Cut.NONE

    def lose_start(self, cut: Cut) -> None:
        """Records that the next bytes may be the rest of a line which a killed supervisor began."""
        self._lost_start = cut

    def take_rest(self, frames: list[bytes | Oversized]) -> Raw | None:
        """Removes the rest of a lost line from `frames`. Returns an id that only the rest had."""
        if self._lost_start is Cut.NONE or not frames:
            return None
        cut, self._lost_start, rest = self._lost_start, Cut.NONE, frames[0]
        if isinstance(rest, bytes):
            # If the kill came just after the cut line was finished, this is a whole new line.
            if rpc.parse(rest) or (rest.startswith(b"[{") and rest.rstrip().endswith(b"}]")):
                return None
            rest = Oversized(len(rest), b"", rest[-EDGE:])
        del frames[0]
        return Oversized(rest.size, b"", rest.tail).id if cut is Cut.MAY_HOLD_ID else None

    def update(self, added: int) -> None:
        """Records the unfinished line in the checkpoint, after a read of `added` bytes."""
        size = self._framer.size
        if self.has_lost_start or size - added >= EDGE:
            return
        cut = Cut.USELESS if size else Cut.NONE
        self._checkpoint.close(_KEY)
        start = Oversized(size, self._framer.head, b"")
        if start.is_call:
            id = start.id
            if id is None:
                cut = Cut.MAY_HOLD_ID
            else:
                self._checkpoint.open(_KEY, bytes(id), BATCH)
        self._checkpoint.mark_reading(cut)
