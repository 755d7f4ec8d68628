"""Writing to a stdio client, so that its checkpoint is true at every moment.

A request stays open in the checkpoint while its answer waits, and while most of a long answer is
written. It is closed just before the write that may complete the answer, and opened again if that
write falls short. So a kill can lose an answer that is in transit, but never cause a second one.
"""

import os
from collections import deque
from collections.abc import Hashable, Sequence
from select import PIPE_BUF

from mcptop.gateway.stdio.checkpoint import Checkpoint
from mcptop.pipes.streams import CHUNK, Writer

TAIL = 64
"""The bytes of a long line that get a write of their own."""


class AnswerWriter(Writer):
    def __init__(self, fd: int, checkpoint: Checkpoint) -> None:
        super().__init__(fd)
        self._checkpoint = checkpoint
        self._answered: deque[Sequence[Hashable]] = deque()
        """For each line that waits, the requests that it answers."""
        self._is_mid_line = False

    def continue_line(self) -> None:
        """The next write ends a line that somebody else began."""
        self._is_mid_line = True
        self._checkpoint.mark_writing(True)

    def write(self, data: bytes, answered: Sequence[Hashable] = ()) -> bool:
        if self._fd >= 0:
            self._answered.append(answered)
        return super().write(data)

    def unwritten(self) -> list[tuple[memoryview, Sequence[Hashable]]]:
        return list(zip(self._waiting, self._answered, strict=True))

    def close(self) -> None:
        self._answered.clear()
        super().close()

    def _write(self, data: bytes | memoryview) -> int:
        checkpoint, size, written = self._checkpoint, len(data), 0
        closed = []
        if size > PIPE_BUF:
            # A shorter write is never cut, and a successor should not add an empty line.
            checkpoint.mark_writing(True)
        if size <= CHUNK:
            for key in self._answered[0]:
                closed.append((key, checkpoint.close(key)))
        try:
            written = os.write(self._fd, data if size <= CHUNK else memoryview(data)[:-TAIL])
        finally:
            if written == size:
                self._answered.popleft()
            elif size - written > TAIL or not bytes(data[written:]).isspace():
                for key, slot in closed:
                    if slot is not None:
                        checkpoint.put(key, slot)
            if self._is_mid_line or written < size or size > PIPE_BUF:
                self._is_mid_line = written < size and (self._is_mid_line or written > 0)
                checkpoint.mark_writing(self._is_mid_line)
        return written
