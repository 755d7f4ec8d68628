"""However a write falls short, the checkpoint holds just the requests whose answers are not out."""

import asyncio
import os
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.stdio.answer_writer import AnswerWriter
from mcptop.gateway.stdio.checkpoint import Checkpoint


async def write_answers(lines, room):
    """Returns what got out, what waits, and the checkpoint."""
    out, checkpoint, (reading, writing) = [], Checkpoint(), os.pipe()

    def write(fd, data):
        if not (left := room - sum(map(len, out))):
            raise BlockingIOError
        out.append(bytes(data[:left]))
        return len(out[-1])

    for id in range(len(lines)):
        checkpoint.open(id, b"%d" % id)
    writer = AnswerWriter(writing, checkpoint)
    with mock.patch("os.write", write):
        for id, line in enumerate(lines):
            assert writer.write(line, (id,))
    waiting = b"".join(line for line, _ in writer.unwritten())
    writer.close()
    os.close(reading)
    return b"".join(out), waiting, checkpoint


@given(st.lists(st.sampled_from([0, 300, 5000]), max_size=20), st.integers(0, 12_000))
def test_a_request_stays_open_until_its_answer_is_out(sizes, room):
    lines = [rpc.result(id, "x" * size).line for id, size in enumerate(sizes)]
    out, waiting, checkpoint = asyncio.run(write_answers(lines, room))
    assert out + waiting == b"".join(lines)
    arrived = {id for id, line in enumerate(lines) if line.rstrip() in out}
    assert set(checkpoint.slots) == set(range(len(lines))) - arrived
    if out and not out.endswith(b"\n"):
        assert checkpoint.is_writing
