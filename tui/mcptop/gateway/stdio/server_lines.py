"""Sorts a server's stdout into messages and the stray lines that it prints between them. No I/O."""

from collections.abc import Callable
from typing import TypeGuard

from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.framing import Oversized
from mcptop.gateway.jsonrpc.lenient_json import TooMany
from mcptop.gateway.jsonrpc.message import Kind, Message
from mcptop.gateway.stdio.lines import (
    MAX_BATCH,
    SHORTEST_MESSAGE,
    Lines,
    Report,
    ignore,
    is_batch,
    too_large,
)
from mcptop.gateway.stdio.stdout_repair import is_invisible

STRAYS_AT_ONCE = 512


def _is_plainly_stray(frame: object) -> TypeGuard[bytes]:
    """True if the frame is a line that cannot be a message, which shows without parsing it."""
    return type(frame) is bytes and (len(frame) < SHORTEST_MESSAGE or frame[0] not in b"{[ \t\r")


class ServerLines(Lines[Oversized]):
    """Passes a server's messages to `receive`. `reply` writes an error back to the server.

    `strays` gets the lines that are no message, such as a banner, which would confuse a client. It
    gets many lines at a time, which makes a flood far cheaper.
    """

    def __init__(
        self,
        receive: Callable[[Message], None],
        reply: Callable[[bytes], object],
        report: Report,
        strays: Callable[[list[bytes]], None],
    ) -> None:
        super().__init__(report)
        self._receive = receive
        self._reply = reply
        self._strays = strays

    def _enqueue(self, frames: list[bytes | Oversized], added: int) -> None:
        self._queue += frames

    def receive(self, message: Message) -> None:
        """Handles a message that was found inside stray lines."""
        try:
            self._on_message(message)
        except Exception as error:
            self._report(error)

    def close(self) -> None:
        """Drops the queued lines, and lets go of the callbacks."""
        self._queue.clear()
        self._receive = self._reply = self._strays = ignore

    def _on_message(self, message: Message) -> None:
        if message.kind is Kind.NOTIFICATION:
            self.mark_noisy()
        try:
            self._receive(message)
        except Exception as error:
            if message.kind is Kind.RESPONSE:
                self._receive(rpc.InternalErrorReply(message, error))
            elif message.kind is Kind.REQUEST:
                self._reply(rpc.InternalErrorReply(message, error).line)
            raise

    def _on_other_line(self, line: bytes) -> None:
        self.mark_noisy()
        try:
            parts = rpc.items(line, MAX_BATCH) if is_batch(line) else []
        except TooMany:
            note = b"%s (%d bytes, an array of more than %d items)\n"
            self._on_strays([note % (line[:80], len(line), MAX_BATCH)])
            return
        messages = (rpc.parse(part) for part in parts if len(part) >= SHORTEST_MESSAGE)
        if batch := list(filter(None, messages)):
            self._queue.extendleft(reversed(batch))
            return
        lines, queue = [line], self._queue
        while queue and len(lines) < STRAYS_AT_ONCE:
            following = queue[0]
            if not _is_plainly_stray(following):
                break
            lines.append(following)
            queue.popleft()
        self._on_strays([line for line in lines if not line.isspace()])

    def _on_strays(self, lines: list[bytes]) -> None:
        if lines:
            self._strays(lines)

    def _on_item(self, frame: Oversized) -> None:
        # A line with words before its brace is a logged copy, and the message is yet to come.
        if frame.id is None or not is_invisible(frame.head.partition(b"{")[0]):
            self._on_strays([b"%s (%d bytes, past max_message)\n" % (frame.head[:80], frame.size)])
        elif frame.is_response or not frame.has_method:
            # An answer does not show as one if another structure stands before its result.
            self._on_message(too_large(frame))
        else:
            self._reply(too_large(frame).line)
