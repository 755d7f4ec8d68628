"""However much there is to tell, a request does little work in one turn of the loop."""

import json
import os
import sys
import time
from pathlib import Path

import msgspec

from mcptop.control import messages
from tests.support.fixtures import server_argv, server_entry
from tests.support.supervised import ready, send_request, wrapped
from tests.support.waiting import until

MOST_CALLS = 25_000
"""Of functions, in one turn. That is a few milliseconds."""
CHILDREN, LINES, TOOLS, SERVERS = 150, 1000, 200, 400
LARGE = f"""
for _ in $(seq {CHILDREN}); do sleep 120 & done
cat "$0" >&2
exec "$@"
"""


def test_no_request_does_much_work_in_one_turn(sandbox):
    notes, log = sandbox.path / "turns", sandbox.path / "log"
    log.write_text((json.dumps({f"field{n}": "a=b" for n in range(100)}) + "\n") * LINES)
    sandbox.write_config([server_entry(f"off{n}", enabled=False) for n in range(SERVERS)])
    script = Path(__file__).with_name("counting_supervisor.py")
    sandbox.spawn([sys.executable, "-P", script, notes, "serve"])
    until(sandbox.supervisor_pid)
    client = wrapped(sandbox, name="large", argv=["sh", "-c", LARGE, log, *server_argv()]).open()
    for number in range(TOOLS):
        client.call(f"tool{number} " + "key=1 " * 30)
    until(lambda: sandbox.server("large").last_log >= LINES, "the whole log")
    until(lambda: len(ready(sandbox, "large").processes) > CHILDREN, "the whole tree")

    pid = ready(sandbox, "large").pid
    values = {"server": "large", "pid": pid, "pids": (pid,), "span": 3600.0, "width": 100}
    values["tool"] = "echo"
    values |= {"under": os.getpid(), "time": time.time()}
    requests = [
        kind(**{field: values[field] for field in kind.__struct_fields__ if field in values})
        for kind in messages.REQUESTS.values()
        if not issubclass(kind, messages.Command)
    ]
    requests += [messages.GetLogs(server="large", follow=True)]

    def most_calls(send):
        sandbox.supervisor_pid()
        os.truncate(notes, 0)
        send()
        # A turn is noted after its reply has been sent, and before the next request is read.
        sandbox.supervisor_pid()
        return max(map(int, notes.read_text().split()))

    def send_many():
        link = send_request(sandbox, messages.Hello())
        link.sendall(b'{"op":"hello"}\n' * 4000)
        with link.makefile("rb") as replies:
            assert all(replies.readline() for _ in range(4002))

    def send_oversized():
        link = send_request(sandbox, messages.GetLogs(server="name " * 500_000))
        with link.makefile("rb") as replies:
            replies.readline()
            assert "longer than" in msgspec.json.decode(replies.readline())["message"]

    counts = {repr(each): most_calls(lambda each=each: sandbox.ask(each)) for each in requests}
    counts |= {send.__name__: most_calls(send) for send in (send_many, send_oversized)}
    assert {request: calls for request, calls in counts.items() if calls > MOST_CALLS} == {}
    assert len(sandbox.logs("large")) == LINES
