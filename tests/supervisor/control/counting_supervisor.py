"""`mcptop serve`, noting how many functions it calls in each turn of the loop for a request.

The first argument names the file that gets one number for each such turn.
"""

import asyncio
import contextvars
import os
import sys

from mcptop.__main__ import main
from mcptop.supervisor import pacing
from mcptop.supervisor.control import history_queries, processes, queries  # noqa: F401

is_for_a_request = contextvars.ContextVar("is_for_a_request", default=False)
notes = os.open(sys.argv.pop(1), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
run_callback, serve = asyncio.Handle._run, queries.Conversation.serve


async def serve_marked(conversation, line):
    is_for_a_request.set(True)
    await asyncio.sleep(0)
    await serve(conversation, line)


def run_counted(handle):
    if not handle._context.get(is_for_a_request):
        run_callback(handle)
        return
    calls = 0

    def count(frame, event, argument):
        nonlocal calls
        calls += event in ("call", "c_call")

    sys.setprofile(count)
    run_callback(handle)
    sys.setprofile(None)
    os.write(notes, b"%d\n" % calls)


if __name__ == "__main__":
    # The count then depends on where the code can yield, and not on the machine's speed.
    pacing.SLICE = 1e-9
    asyncio.Handle._run, queries.Conversation.serve = run_counted, serve_marked
    sys.exit(main())
