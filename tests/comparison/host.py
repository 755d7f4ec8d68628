"""The scripted host. It plays a case on a command, and records all that either side could see.

It is as lenient as the most lenient real host in each matter, and shares no code with mcptop.
"""

import json
import os
import signal
import subprocess
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

from mcptop.gateway.session.own_requests import FIRST_ID
from tests.comparison.sloppy_server import META, ODD_VALUES, PREFIXES
from tests.support.leftovers import is_live
from tests.support.signals import kill
from tests.support.waiting import until

ACKNOWLEDGED = "notifications/subscriptions/acknowledged"
STATE_LOST = -31008


@dataclass
class Read:
    """One message, or a line of noise, whose `value` is None."""

    raw: bytes
    value: dict | None
    form: str = "line"
    """Or "batch", or "noisy" if it lay behind noise or over many lines."""

    @property
    def is_answer(self):
        return self.value is not None and not {"result", "error"}.isdisjoint(self.value)

    @property
    def method(self):
        return None if self.value is None or self.is_answer else self.value["method"]

    @property
    def has_own_id(self):
        """One that mcptop could have chosen."""
        return self.value is not None and type(id := self.value.get("id")) is int and id >= FIRST_ID

    def __repr__(self):
        return repr(self.raw[:300])


@dataclass
class Run:
    client_read: list = field(default_factory=list)
    server_read: list = field(default_factory=list)
    facts: list = field(default_factory=list)
    """Of each start of the server, if it is the sloppy one."""
    starts: int = 0
    saw_eof: bool = False
    was_answered_for: bool = False
    """An answer came before the server had started."""
    stdout_ended_early: bool = False
    stderr: bytes = b""
    left: list = field(default_factory=list)
    lost_daemons: list = field(default_factory=list)
    exit: int | None = None


def loosely(id):
    return str(int(id) if type(id) is float else id)


def _value(data):
    with suppress(ValueError):
        # Constants stay text, since NaN equals nothing.
        text = data.replace(ODD_VALUES["deep"], b'"deep"').decode(errors="replace")
        return json.loads(text, parse_constant=str)


def _is_message(value):
    is_log_line = type(value) is not dict or "level" in value
    return not is_log_line and not {"method", "result", "error"}.isdisjoint(value)


def reads_in(line):
    value = _value(line)
    if type(value) is list and all(map(_is_message, value)):
        return [Read(line, part, "batch") for part in value]
    if _is_message(value):
        return [Read(line, value, "noisy" if line.count(b"\n") > 1 else "line")]
    for prefix in PREFIXES.values():
        if line.startswith(prefix) and _is_message(value := _value(line[len(prefix) :])):
            return [Read(prefix, None), Read(line[len(prefix) :], value, "noisy")]
    return [Read(line, None)]


class Host:
    def __init__(self, sandbox, case, argv, *, is_wrapped):
        self.sandbox, self.case, self.is_wrapped = sandbox, case, is_wrapped
        self.run = Run()
        self.awaited = Counter()
        self.requests = {}
        self.notes = sandbox.path / f"notes-{case.name}"
        self.notes.mkdir(exist_ok=True)
        for earlier in self.notes.iterdir():
            earlier.unlink()
        env = sandbox.env | {"NOTES": str(self.notes), "odd-name": "é ü", "EMPTY": ""}
        with open(os.devnull) as extra:
            inherited = [extra.fileno()] if case.client.get("extra_fd") else []
            self.wire = sandbox.wire(argv, case.wiring, env=env, pass_fds=inherited, umask=0o027)

    def play(self):
        try:
            for step in self.case.steps:
                self._take(step)
        except EOFError:
            self.run.stdout_ended_early = True
        self._leave()
        self._collect()
        return self.run

    def _spell(self, message):
        if isinstance(message, bytes):
            return message
        habits = self.case.client

        def dressed(fields):
            fields = fields if habits.get("no_version") else {"jsonrpc": "2.0"} | fields
            return dict(reversed(fields.items())) if habits.get("id_last") else fields

        value = list(map(dressed, message)) if type(message) is list else dressed(message)
        text = json.dumps(value, **habits.get("spelling", {})).encode()
        ending = b"\r\n" if habits.get("crlf") else b"\n"
        return text.replace(b'"odd:deep"', ODD_VALUES["deep"]) + ending

    def _take(self, step):
        for message in step.messages:
            for part in message if type(message) is list else [message]:
                if type(part) is dict and "id" in part and part not in step.unanswered:
                    self.awaited[loosely(part["id"])] += 1
                    self.requests[loosely(part["id"])] = part
        self.wire.send(b"".join(map(self._spell, step.messages)))
        if step is self.case.steps[-1] and self.case.leaves == "early eof":
            self.wire.close_stdin()
        while +self.awaited:
            self._read()
        if self.is_wrapped and step.then_wait_for == "sleep":
            until(lambda: not any(map(is_live, self._noted_pids())), "the server to sleep")
        elif self.is_wrapped and step.then_wait_for == "a question":
            until(self._was_asked_by_mcptop, "mcptop to ask whether it lives")

    def _was_asked_by_mcptop(self):
        reads = [read for line in self._noted("read") for read in reads_in(line.encode("latin-1"))]
        if self.case.theme == "launcher":
            reads = reads[[b"leave_launcher" in read.raw for read in reads].index(True) :]
        asks = ["ping", "server/discover"] + ["tools/list"] * (self.case.theme == "launcher")
        return any(read.method in asks and read.has_own_id for read in reads)

    def _read(self):
        line = self.wire.receive_line(timeout=45)
        if line == b"{\n":
            while not line.endswith(b"\n}\n"):
                line += self.wire.receive_line()
        for read in reads_in(line):
            self.run.client_read.append(read)
            if read.is_answer and (read.value.get("error") or {}).get("code") == STATE_LOST:
                # A model does this, since the error says that the call was not run.
                self.wire.send(self._spell(self.requests[loosely(read.value["id"])]))
            elif read.is_answer or read.method == ACKNOWLEDGED:
                meta = {} if read.is_answer else read.value["params"]["_meta"]
                id = loosely(meta.get(META + "subscriptionId", read.value.get("id")))
                self.awaited[id] = max(self.awaited[id] - 1, 0)
                self.run.was_answered_for |= not any(self.notes.iterdir())
            elif read.method and "id" in read.value and self.wire.write_fd is not None:
                id = read.value["id"]
                id = str(id) if self.case.client.get("loose_answers") else id
                self.wire.send(self._spell({"id": id, "result": {"roots": []}}))

    def _leave(self):
        process, leaves = self.wire.process, self.case.leaves
        if leaves in ("term", "kill"):
            process.send_signal(signal.SIGTERM if leaves == "term" else signal.SIGKILL)
            process.wait(30)
        if self.wire.write_fd is not None:
            self.wire.close_stdin()
        if self.case.server.get("lingers") and not self.is_wrapped and leaves.endswith("eof"):
            # As the SDKs do, though they wait for 2 s.
            until(lambda: self._noted("eof") or process.poll(), "the server to read its EOF")
            if self.case.server.get("farewell") and process.poll() is None:
                while (
                    b"goodbye" not in self.run.client_read[-1].raw
                    or not self.run.client_read[-1].value
                ):
                    self._read()
            for pid in filter(is_live, self._noted_pids()):
                kill(pid, signal.SIGTERM)
        with suppress(EOFError):
            while True:
                self._read()
        with suppress(subprocess.TimeoutExpired):
            self.run.exit = process.wait(30)
        self.wire.close()

    def _noted(self, kind):
        lines = (
            n
            for file in sorted(self.notes.glob("*.notes"))
            for n in file.read_text().split("\n")[:-1]
        )
        return [value for noted, value in map(json.loads, lines) if noted == kind]

    def _noted_pids(self):
        return [facts["pid"] for facts in self._noted("facts")] + self._noted("child")

    def _collect(self):
        run, daemons = self.run, self._noted("daemon")
        until(lambda: not any(map(is_live, self._noted_pids())), "the server to go")
        if self.is_wrapped:
            until(self._has_no_generation, "its generation to end")
        run.left = list(filter(is_live, self._noted("helper")))
        run.lost_daemons = [pid for pid in daemons if not is_live(pid)]
        for pid in (*run.left, *filter(is_live, daemons)):
            kill(pid)
        lines = [line.encode("latin-1") for line in self._noted("read")]
        for tapped in sorted(self.notes.glob("*.input")):
            lines += tapped.read_bytes().splitlines(keepends=True)
        run.starts = len(list(self.notes.iterdir()))
        run.server_read = [read for line in lines for read in reads_in(line)]
        run.facts, run.saw_eof = self._noted("facts"), bool(self._noted("eof"))
        run.stderr = self.wire.stderr().encode()

    def _has_no_generation(self):
        return all(g.state == "ended" for g in self.sandbox.server(self.case.name).generations)
