"""Writes to a stdio client so that the connection's checkpoint is true at every moment.

A request stays open in the checkpoint while its answer waits, and while most of a long answer is
written. The request is closed just before the write that may complete the answer, and is opened
again if that write falls short. So a kill can lose an answer in transit, but never causes a second
answer.
"""

import os
from collections import deque
from collections.abc import Hashable, Sequence
from select import PIPE_BUF

from mcptop.gateway.stdio.checkpoint import Checkpoint
from mcptop.pipes.streams import CHUNK, Writer

TAIL = 64
"""The last bytes of a long line get a write of their own, so that its request closes late."""


class AnswerWriter(Writer):
    def __init__(self, fd: int, checkpoint: Checkpoint) -> None:
        super().__init__(fd)
        self._checkpoint = checkpoint
        self._answered: deque[Sequence[Hashable]] = deque()
        """The keys of the requests that each queued line answers."""
        self._is_mid_line = False

    def continue_line(self) -> None:
        """Records that the next write ends a line which the last supervisor began."""
        self._is_mid_line = True
        self._checkpoint.mark_writing(True)

    def write(self, data: bytes, answered: Sequence[Hashable] = ()) -> bool:
        if self._fd >= 0:
            self._answered.append(answered)
        return super().write(data)

    def unwritten(self) -> list[tuple[memoryview, Sequence[Hashable]]]:
        """Returns what is left of each queued line, with the keys of the requests it answers."""
        return list(zip(self._waiting, self._answered, strict=True))

    def close(self) -> None:
        self._answered.clear()
        super().close()

    def _write(self, data: bytes | memoryview) -> int:
        checkpoint, size, written = self._checkpoint, len(data), 0
        if size > PIPE_BUF:
            # Only a write past PIPE_BUF can be cut. A needless mark would make the next
            # supervisor add an empty line.
            checkpoint.mark_writing(True)
        may_complete = size <= CHUNK
        closed = [(key, checkpoint.close(key)) for key in self._answered[0]] if may_complete else []
        try:
            written = os.write(self._fd, data if may_complete else memoryview(data)[:-TAIL])
        finally:
            if written == size:
                self._answered.popleft()
            elif size - written > TAIL or not bytes(data[written:]).isspace():
                for key, slot in closed:
                    if slot is not None:
                        checkpoint.put(key, slot)
            self._is_mid_line = written < size and (self._is_mid_line or written > 0)
            checkpoint.mark_writing(self._is_mid_line)
        return written
