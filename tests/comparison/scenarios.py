"""Draws what befalls connections to servers that keep state and change, and plays it.

Several connections take turns under one supervisor. Each is a generator that yields after every
step and while it waits, so that the supervisor can be replaced at any of those points.
`oracle.py` judges every outcome. A seed fixes each connection's draws, but not the timing.
"""

import itertools
import json
import random
import signal
import sys
import time
from collections import Counter
from contextlib import suppress

from mcptop.control import messages
from tests.comparison import changing_server
from tests.comparison.changing_server import JOBS, SHAPES
from tests.comparison.oracle import ENDED, Call, Diary, Oracle
from tests.support.fixtures import mcptop_argv
from tests.support.leftovers import is_live
from tests.support.signals import kill
from tests.support.waiting import until
from tests.support.wire import result_of

DEFAULTS = {"unused_timeout": 0.5, "stop_timeout": 1}
DEFAULTS |= {"max_crashes": 1000, "crash_window": 0.1, "stable_after": 0.01}
"""These only make things happen sooner, and keep the breaker out of the way."""
POLICIES = {
    "plain-a": {},
    "plain-b": {},
    "plain-c": {},
    "plain-d": {},
    "timed": {"idle_timeout": 0.5},
    "stateless": {"stateless": True},
    "lazy": {"lazy": True},
}
TOOLS = ("open", "edit", "delete", "send")
REST = 3.0
"""Seconds for which a connection leaves an idle server alone, unless that sleeps sooner."""
SUPERVISOR_LIFE = (0.5, 8, 12, 16)
CHANGED_LIST = "notifications/tools/list_changed"


class World:
    """One server's name, and the files outside it from which its definitions come."""

    def __init__(self, sandbox, name):
        self.name = name
        self.folder = sandbox.path / name
        self.folder.mkdir()
        self.diary = Diary(self.folder / "diary")
        server = [sys.executable, "-ISB", changing_server.__file__, self.folder]
        self.argv = mcptop_argv("run", "--name", name, "--", *server)
        self.facts = {"tools": dict.fromkeys(TOOLS, 0), "rules": 0, "page": 9, "job": None}

    def change(self, **facts):
        self.facts |= facts
        (draft := self.folder / "draft").write_text(json.dumps(self.facts))
        draft.replace(self.folder / "world.json")

    def change_tools(self, chance):
        """The first tool always stays. Any may go back to a schema that it had before."""
        present = [TOOLS[0], *(tool for tool in TOOLS[1:] if chance.random() < 0.85)]
        drawn = {tool: chance.randrange(len(SHAPES)) for tool in present}
        same = {tool: shape for tool, shape in self.facts["tools"].items() if chance.random() < 0.4}
        self.change(tools={tool: same.get(tool, shape) for tool, shape in drawn.items()})


class Connection:
    def __init__(self, stage, world, seed):
        self._stage, self._world, self._counts = stage, world, stage.counts
        self._seed, self._chance = seed, random.Random(seed)
        self._policy = POLICIES[world.name]
        self._sleeps_used = bool(self._policy.keys() & {"idle_timeout", "stateless"})
        self._oracle = Oracle(world.diary, stage.counts, is_stateless="stateless" in self._policy)
        self._era = self._chance.choice(["legacy", "modern"])
        self._heeds = self._chance.random() < 0.5
        self._nonces = (f"{seed}/{number}" for number in itertools.count())
        self._steps = []

    def play(self, is_enough):
        steps = {self._call: 8, self._call_together: 4, self._change_outside: 5, self._rest: 2}
        steps |= {self._change_while_running: 2, self._kill: 3, self._crash_in_a_call: 2}
        steps |= {self._command: 1, self._check_liveness: 1, self._list: 1, self._hang: 0.3}
        try:
            self._open()
            beginnings = [[], [self._change_outside, self._rest], [self._call, self._rest]]
            first = self._chance.choice(beginnings[2:] if self._sleeps_used else beginnings)
            drawn = self._chance.choices(list(steps), list(steps.values()), k=14)
            for step in (*first, *drawn, self._call):
                if is_enough():
                    break
                self._steps.append(step.__name__)
                self._heed()
                yield from step() or ()
                yield
            self._wire.close_stdin()
            while self._wire.process.poll() is None:
                yield
            self._wire.close()
            self._oracle.check_refused_calls()
        except Exception as error:
            error.add_note(f"in {self._seed}, {self._era}, heeds: {self._heeds}, {self._steps}")
            raise
        self._counts[f"{self._era} clients that {'heed' if self._heeds else 'ignore'} changes"] += 1

    # What the client does.

    def _open(self):
        chance = self._chance
        self._world.change(page=chance.choice([1, 9, 9]), job=self._draw_job())
        self._wire = wire = self._stage.sandbox.wire(self._world.argv)
        if self._era == "legacy":
            self._oracle.read_greeting(result_of(wire.initialize()))
        else:
            wire.be_modern()
            if chance.random() < 0.8:
                self._oracle.read_greeting(result_of(wire.request("server/discover")))
            if self._heeds:
                wire.begin("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
                wire.incoming("notifications/subscriptions/acknowledged")
        self._list()

    def _draw_job(self):
        """With `lazy = true` the user has said that the server may sleep whatever it does."""
        has_job = "lazy" not in self._policy and self._chance.random() < 0.3
        return self._chance.choice(JOBS) if has_job else None

    def _ask(self, method, params=None):
        """Returns the result, and asks again if the request went to a process that was dying."""
        answer = self._wire.request(method, params)
        if answer.get("error", {}).get("code") == ENDED:
            answer = self._wire.request(method, params)
        return result_of(answer)

    def _list(self):
        pages = [self._ask("tools/list")]
        while "nextCursor" in pages[-1]:
            pages.append(self._ask("tools/list", {"cursor": pages[-1]["nextCursor"]}))
        self._oracle.read_tools([tool for page in pages for tool in page["tools"]])

    def _heed(self):
        with suppress(TimeoutError):
            self._wire.receive(lambda _: False, timeout=0)
        has_changed = any(message.get("method") == CHANGED_LIST for message in self._wire.inbox)
        answers = [message for message in self._wire.inbox if "method" not in message]
        assert not answers, "an answer came twice, or to a request that the client never sent"
        self._wire.inbox.clear()
        if has_changed and self._heeds:
            self._counts["changes heeded"] += 1
            self._list()

    def _check_liveness(self):
        """A modern client reads the instructions in its first discovery, and ignores later ones."""
        result = self._ask("ping" if self._era == "legacy" else "server/discover")
        if self._oracle.beliefs.rules is None:
            self._oracle.read_greeting(result)

    def _send(self, *sequels):
        """Writes one call for each sequel at once, so that none can know another's answer."""
        beliefs, calls, lines = self._oracle.beliefs, [], []
        for then in sequels:
            call = Call(next(self._nonces), self._chance.choice(list(beliefs.shapes)), beliefs)
            params = {"name": call.tool, "arguments": {"nonce": call.nonce, "then": then}}
            params |= {"_meta": self._wire.meta} if self._wire.meta else {}
            request = {"jsonrpc": "2.0", "id": call.nonce, "method": "tools/call", "params": params}
            calls.append(call)
            lines.append(json.dumps(request).encode() + b"\n")
        self._wire.send(b"".join(lines))
        self._counts["calls"] += len(calls)
        return calls

    def _read_answers(self, calls):
        for call in calls:
            self._oracle.read_answer(call, self._wire.response(call.nonce))

    def _call(self):
        self._read_answers(self._send(self._draw_job() if self._chance.random() < 0.3 else None))

    def _call_together(self):
        sequels = self._chance.choices([None, "crash"], [12, 1], k=self._chance.randint(2, 4))
        self._counts["groups of calls"] += 1
        self._read_answers(self._send(*sequels))

    # What befalls the server.

    def _running_pid(self):
        """Starts the server if it has to, with a request that is no call."""
        return self._ask("prompts/get", {"name": "pid"})["pid"]

    def _crash_in_a_call(self):
        [call] = calls = self._send("crash")
        self._read_answers(calls)
        self._counts["crashes in a call"] += len(
            self._world.diary.entries("call", nonce=call.nonce)
        )

    def _hang(self):
        """The supervisor is replaced while the server has a call."""
        [call] = calls = self._send("hang")

        def has_arrived_or_failed():
            with suppress(TimeoutError):
                self._wire.inbox.append(self._wire.response(call.nonce, timeout=0))
                return "failed"
            return self._world.diary.entries("call", nonce=call.nonce)

        if until(has_arrived_or_failed, "the call to arrive") != "failed":
            self._counts["supervisors ended in a call"] += 1
            self._stage.replace_supervisor()
        self._read_answers(calls)

    def _kill(self):
        """The next step may come before mcptop has noticed, and meet the dying process."""
        with suppress(ProcessLookupError):
            kill(self._running_pid())
            self._counts["idle crashes"] += 1
        if self._chance.random() < 0.5:
            self._call()

    def _command(self):
        pid, command = self._running_pid(), self._chance.choice([messages.Kill, messages.Restart])
        self._stage.sandbox.ask(command(server=self._world.name))
        self._counts["commands"] += 1
        until(lambda: not is_live(pid), "the command to end the server")

    def _change_outside(self):
        """Only the server's next start shows this change, as after an upgrade."""
        self._counts["changes outside"] += 1
        self._world.change(job=self._draw_job())
        if self._chance.random() < 0.8:
            self._world.change_tools(self._chance)
        if self._chance.random() < 0.3:
            self._world.change(rules=self._chance.randrange(3))

    def _change_while_running(self):
        """The server announces this change, as after a login."""
        if self._era == "modern" and not self._heeds:
            return  # Nobody listens, so the server has nobody to tell.
        pid, diary = self._running_pid(), self._world.diary
        seen = len(diary.entries("listed anew", pid=pid))
        self._world.change_tools(self._chance)
        with suppress(ProcessLookupError):
            kill(pid, signal.SIGUSR1)
        # A call that crosses the news on its way would meet the change without mcptop too.
        until(lambda: diary.entries("listed anew", pid=pid)[seen:] or not is_live(pid), "a list")
        self._running_pid()
        self._counts["changes while running"] += 1
        self._call()

    def _rest(self):
        """Leaves the server alone until it sleeps, or has had its time to after its last job."""
        pid, supervisor, diary = self._running_pid(), self._stage.supervisor, self._world.diary
        jobs, end = diary.unfinished_jobs(pid), time.monotonic() + REST
        while is_live(pid) and time.monotonic() < end:
            if diary.unfinished_jobs(pid):
                end = time.monotonic() + REST
            yield
            if self._stage.supervisor is not supervisor:
                return
        if not is_live(pid):
            self._oracle.check_sleep(pid, may_be_used=self._sleeps_used)
            self._counts["sleeps put off for a job"] += bool(jobs)
            self._counts.update(f"sleeps put off for a job that {job}" for job in jobs)


class Stage:
    def __init__(self, sandbox, seed):
        self.sandbox = sandbox
        self.counts = Counter()
        self._seed, self._chance = seed, random.Random(seed)
        self._ends = itertools.cycle(["kill", "terminate"])
        sandbox.write_config(defaults=DEFAULTS, policy=POLICIES)
        self.supervisor = sandbox.serve()

    def replace_supervisor(self):
        """SIGKILL and a planned end take turns."""
        # A kill between an error and the record of it rightly makes mcptop repeat the error.
        self.sandbox.supervisor_pid()
        end = next(self._ends)
        getattr(self.supervisor, end)()
        self.supervisor.wait(30)
        self.counts["supervisors killed" if end == "kill" else "supervisors stopped"] += 1
        self.supervisor = self.sandbox.serve()

    def play(self, is_enough):
        """Begins connections until `is_enough()`, and then closes the open ones."""
        worlds = [World(self.sandbox, name) for name in POLICIES]
        playing = [self._connections(world, is_enough) for world in worlds]
        due = time.monotonic() + max(SUPERVISOR_LIFE)
        while playing:
            playing = [each for each in playing if next(each, "over") != "over"]
            if time.monotonic() > due:
                self.replace_supervisor()
                due = time.monotonic() + self._chance.choice(SUPERVISOR_LIFE)
            time.sleep(0.01)

    def _connections(self, world, is_enough):
        for number in itertools.count():
            if is_enough():
                return
            yield from Connection(self, world, f"{self._seed}/{world.name}/{number}").play(
                is_enough
            )
