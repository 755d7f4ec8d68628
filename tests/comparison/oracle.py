"""Judges each call by what its client had been told, and by what the server says that it found.

Nothing here comes from mcptop. `Beliefs` changes only by what a model could read: lists,
instructions, results and the text of errors. The server's diary says what each call really met.
"""

import json
import re
from dataclasses import dataclass, field, replace

STATE_LOST, CHANGED, ENDED = -31008, -31009, -31000
CAUSES = ("crashed", "killed", "restart", "supervisor", "slept", "idle for", "unused for")


@dataclass(frozen=True)
class Beliefs:
    """What a client knows of its server."""

    shapes: dict = field(default_factory=dict)
    """The number of each tool's schema, by the tool's name."""
    rules: int | None = None
    """The number of the instructions, or None if the client never asked for any."""
    memory: tuple = ()
    """The nonces of the calls that the client takes to be in effect."""
    holder: int | None = None
    """The process that its calls have reached since it last heard that their effects are gone."""


@dataclass(frozen=True)
class Call:
    nonce: str
    tool: str
    beliefs: Beliefs
    """As they were when the call was sent."""


def number_after(word, text):
    match = re.search(rf"{word} (\d+)", text)
    return int(match[1]) if match else None


class Diary:
    """The record that the processes of one server keep."""

    def __init__(self, path):
        self._path = path
        self._offset = 0
        self._entries = []
        path.touch()

    def entries(self, kind, **wanted):
        with open(self._path, "rb") as file:
            file.seek(self._offset)
            lines, _, rest = file.read().rpartition(b"\n")
            self._offset = file.tell() - len(rest)
        self._entries += map(json.loads, lines.splitlines())
        wanted["kind"] = kind
        return [entry for entry in self._entries if wanted.items() <= entry.items()]

    def unfinished_jobs(self, pid):
        jobs = [entry["job"] for entry in self.entries("job began", pid=pid)]
        done = [entry["job"] for entry in self.entries("job done", pid=pid)]
        return [job for job in jobs if jobs.count(job) > done.count(job)]


class Oracle:
    """Follows one connection, and raises AssertionError at the first wrong outcome."""

    def __init__(self, diary, counts, *, is_stateless):
        self.beliefs = Beliefs()
        self._diary = diary
        self._counts = counts
        self._is_stateless = is_stateless
        self._refused = []
        self._cut_off = None
        """The beliefs of the latest call that was cut off. Calls sent with it may build on it."""
        self._declared_gone = set()
        """The processes whose state the client was told is gone."""

    def read_greeting(self, result):
        self.beliefs = replace(self.beliefs, rules=number_after("rules", result["instructions"]))

    def read_tools(self, tools):
        shapes = {t["name"]: number_after("shape", t["inputSchema"]["title"]) for t in tools}
        self.beliefs = replace(self.beliefs, shapes=shapes)

    def read_answer(self, call, answer):
        runs = self._diary.entries("call", nonce=call.nonce)
        assert len(runs) <= 1, f"{call} ran twice"
        for run in runs:
            self._check_run(call, run)
        if "result" in answer:
            assert runs and answer["result"]["nonce"] == call.nonce, f"{call} got {answer}"
            self._counts["results"] += 1
            if not self._is_stateless:
                self.beliefs = replace(self.beliefs, memory=(*self.beliefs.memory, call.nonce))
            return
        code, text = answer["error"]["code"], answer["error"]["message"]
        assert code in (STATE_LOST, CHANGED, ENDED), f"{call} got {answer}"
        if code != ENDED:
            assert "not run" in text and "send it again" in text, f"no advice in {text!r}"
            self._refused.append(call)
        if code == CHANGED:
            self._read_change(call, text)
        else:
            self._read_loss(call, code, text)

    def _check_run(self, call, run):
        known = call.beliefs
        assert run["pid"] not in self._declared_gone, f"told needlessly: {run}"
        assert set(known.memory) <= set(run["memory"]), f"ran on other state: {call} met {run}"
        assert run["shape"] == known.shapes[call.tool], f"ran on another schema: {call} met {run}"
        assert known.rules in (None, run["rules"]), f"ran under other rules: {call} met {run}"
        if not self._is_stateless:
            self.beliefs = replace(self.beliefs, holder=run["pid"])

    def _read_loss(self, call, code, text):
        assert any(cause in text for cause in CAUSES), f"no cause in {text!r}"
        says_gone = "earlier calls had set up" in text and "is gone" in text
        if code == STATE_LOST:
            assert says_gone, f"no loss in {text!r}"
            is_owed = call.beliefs.holder or call.beliefs is self._cut_off
            assert is_owed, f"told needlessly or twice: {call} got {text}"
        else:
            self._cut_off = call.beliefs
        self._counts["told of lost state" if code == STATE_LOST else "calls cut off"] += 1
        if says_gone:
            assert not self._is_stateless, f"told needlessly: {text}"
            self._declared_gone.add(self.beliefs.holder)
            self.beliefs = replace(self.beliefs, memory=(), holder=None)

    def _read_change(self, call, text):
        known, shapes = call.beliefs, dict(self.beliefs.shapes)
        shape, rules = number_after("shape", text), number_after("rules", text)
        has_gone = f'does not list the tool "{call.tool}"' in text
        assert has_gone or (shape, rules) != (None, None), f"nothing new in {text!r}"
        assert shape != known.shapes[call.tool], f"told needlessly or twice: {call} got {text}"
        if rules is not None:
            assert known.rules not in (None, rules), f"told needlessly or twice: {call} got {text}"
            self._counts["told of instructions"] += 1
            self.beliefs = replace(self.beliefs, rules=rules)
        if has_gone:
            self._counts["told of a removed tool"] += 1
            shapes.pop(call.tool, None)
        elif shape is not None:
            self._counts["told of a schema"] += 1
            shapes[call.tool] = shape
        self.beliefs = replace(self.beliefs, shapes=shapes)

    def check_sleep(self, pid, *, may_be_used):
        """Takes a process that has ended though nothing was done to it."""
        jobs, calls = self._diary.unfinished_jobs(pid), self._diary.entries("call", pid=pid)
        assert not jobs, f"a sleep ended background work: {jobs} of {pid}"
        assert may_be_used or not calls, f"a sleep ended {pid}, which had been called"
        self._counts["sleeps after use" if calls else "sleeps unused"] += 1

    def check_refused_calls(self):
        """This comes last, since a refused call could reach the server long after its error."""
        for call in self._refused:
            assert not self._diary.entries("call", nonce=call.nonce), f"a refused call ran: {call}"
