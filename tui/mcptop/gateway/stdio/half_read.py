"""Makes sure that a request gets an error if a supervisor is killed having read half of it.

SDKs put a request's id first or last. If the id is first, it goes into the checkpoint as soon as it
has been read. If it is last, the next supervisor finds it at the end of the rest of the line.
Either way the request gets an error, and the rest of its line is dropped. The checkpoint is the
small file in which a supervisor records a connection's open requests for the next supervisor.

    read before the kill        in the checkpoint        the next supervisor
    {"id":7,"method":"tools/    request 7, Cut.USELESS   fails 7 at once, and drops the rest
    {"method":"tools/call","pa  Cut.MAY_HOLD_ID          fails 7 when `rams":{},"id":7}` arrives
    {"id":7,"result":{"con      Cut.USELESS              drops the rest, since no answer is due

`Oversized` is meant for lines that are too long to hold. It is used here because it can find an id
in just one end of a line, by searching the first or the last `EDGE` bytes.
"""

from msgspec import Raw

from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.framing import Cut, Framer, Oversized
from mcptop.gateway.jsonrpc.lenient_json import EDGE
from mcptop.gateway.stdio.checkpoint import Checkpoint

BATCH = -1
"""Marks a half-read request in the checkpoint, in the field that numbers JSON-RPC batches."""
_KEY = object()
"""Names the checkpoint's slot for the half-read request. There is at most one such request."""


class HalfRead:
    """Follows the unfinished line of one client's stdin.

    A supervisor that takes over from a killed one first calls `lose_start`. After each read that
    begins or ends inside a line, the caller calls `take_rest` and then `update`.
    """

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
        """True if the current line's start was read by a supervisor that has been killed."""
        return self._lost_start is not Cut.NONE

    def lose_start(self, cut: Cut) -> None:
        """Records that the next bytes may be the rest of a line which a killed supervisor began."""
        self._lost_start = cut

    def take_rest(self, frames: list[bytes | Oversized]) -> Raw | None:
        """Removes the rest of a lost line from `frames`, the lines that a read has completed.

        Returns the id of the request that must now be failed, if that id was in the removed part.
        """
        if self._lost_start is Cut.NONE or not frames:
            return None
        cut, self._lost_start = self._lost_start, Cut.NONE
        rest = frames[0]
        if isinstance(rest, bytes):
            # If the kill came just after the cut line was finished, this is a whole new line.
            if rpc.parse(rest) or (rest.startswith(b"[{") and rest.rstrip().endswith(b"}]")):
                return None
            rest = Oversized(len(rest), head=b"", tail=rest[-EDGE:])
        del frames[0]
        # The head of the rest is the middle of the request, where an "id" would be an argument's.
        end = Oversized(rest.size, head=b"", tail=rest.tail)
        return end.id if cut is Cut.MAY_HOLD_ID else None

    def update(self, added: int) -> None:
        """Records the unfinished line in the checkpoint, after a read of `added` bytes."""
        size = self._framer.size
        # Only the first EDGE bytes are searched, so later reads of the line can tell nothing new.
        if self.has_lost_start or size - added >= EDGE:
            return
        cut = Cut.USELESS if size else Cut.NONE
        self._checkpoint.close(_KEY)
        start = Oversized(size, head=self._framer.head, tail=b"")
        if start.has_method:
            id = start.id
            if id is None:
                cut = Cut.MAY_HOLD_ID
            else:
                self._checkpoint.open(_KEY, bytes(id), BATCH)
        self._checkpoint.mark_reading(cut)
