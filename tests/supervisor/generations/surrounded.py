"""`python -m ...surrounded SEED`, as PID 1 of a namespace: a supervisor among bystanders.

Each round pairs a way in which the process table fails with a choice of who is killed. SEED
decides their order and details. The last line of output is JSON, with the bystanders that were
signalled, the members that were left, and the bystanders' roles.
"""

import itertools
import json
import os
import random
import signal
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from mcptop.control import messages
from tests.support.bystanders import Bystanders
from tests.support.fixtures import records, server_entry
from tests.support.leftovers import is_live
from tests.support.sandbox import Sandbox
from tests.support.signals import kill
from tests.support.supervised import generations, ready, survivors
from tests.support.waiting import until

FAULTS = ("none", "blind", "flaky")
VICTIMS = (("keeper",), ("supervisor",), ("keeper", "supervisor"))


class Trial:
    def __init__(self, sandbox, seed):
        self.sandbox, self.dice = sandbox, random.Random(seed)
        self.bystanders = Bystanders(sandbox)
        self.left = []
        self.log, self.switch = sandbox.path / "log", sandbox.path / "switch"
        self.switch.write_text("none")
        # The helper outlasts TERM, so a sweep is still at work when the keeper's pid is free.
        flags = ("--log", self.log, "--helper", "daemon,ignore-term")
        sandbox.write_config(
            [server_entry("s", *flags, stop_timeout=1, max_crashes=100)], supervisor={"scan": "off"}
        )

    def run(self):
        self.bystanders.include_this_process()
        self.serve()
        rounds = list(itertools.product(FAULTS, VICTIMS))
        self.dice.shuffle(rounds)
        for fault, victims in rounds:
            self.play(fault, victims)
        self.sandbox.ask(messages.Shutdown())
        until(lambda: not is_live(self.supervisor), "the supervisor to exit")

    def serve(self):
        script = Path(__file__).with_name("failing_table.py")
        argv = [sys.executable, script, self.dice.random(), self.switch, "serve"]
        with open(self.sandbox.path / "serve.log", "ab") as log:
            self.supervisor = self.bystanders.start_with_job(argv, under_parent=True, stderr=log)
        until(lambda: self.sandbox.supervisor_pid() == self.supervisor, "the supervisor to answer")

    def play(self, fault, victims):
        ready(self.sandbox, "s")
        self.sandbox.ask(messages.Reset(server="s"))
        # A supervisor that is blind during the start cannot identify the keeper.
        self.switch.write_text("blind" if fault == "blind" else "none")
        self.sandbox.ask(messages.Kill(server="s", force=True))
        number = ready(self.sandbox, "s").number
        server, helper = (records(self.log, event)[-1] for event in ("start", "helper"))
        members = [psutil.Process(each["pid"]) for each in (server, helper)]
        self.switch.write_text("flaky" if fault == "flaky" else "none")
        self.bystanders.add("a process in session 0")
        self.bystanders.add("a session's leader", new_session=True)
        self.bystanders.add_orphan()

        pids = {"keeper": server["ppid"], "supervisor": self.supervisor}
        for victim in self.dice.sample(victims, len(victims)):
            with suppress(ProcessLookupError):
                kill(pids[victim])
        if "supervisor" in victims:
            until(lambda: not is_live(self.supervisor), "the supervisor to die")
        stays = self.dice.random() < 0.5
        reuse = partial(self.bystanders.reuse, server["ppid"], leader_stays=stays)
        until(lambda: not is_live(members[0]), "the server to exit")
        until(reuse, "the keeper's pid to be reused")
        if "supervisor" in victims:
            self.serve()
        until(lambda: self.has_ended(number), f"#{number} to end")
        self.switch.write_text("none")
        # A process that reads as gone is rightly left alone.
        if fault != "flaky":
            self.left += [f"{fault}, {victims}: {p.cmdline()}" for p in survivors(members)]
        for process in survivors(members):
            process.kill()

    def has_ended(self, number):
        return any(g.number == number for g in generations(self.sandbox, "s", "ended"))


def main(seed):
    assert (os.getpid(), os.getsid(0)) == (1, 0)
    signal.signal(signal.SIGALRM, lambda *_: os._exit(2))
    signal.alarm(280)
    with Sandbox() as sandbox:
        trial = Trial(sandbox, seed)
        try:
            trial.run()
        finally:
            signalled = trial.bystanders.signalled()
            print("signalled:", signalled, file=sys.stderr)
    roles = sorted(set(trial.bystanders.roles.values()))
    print(json.dumps({"signalled": signalled, "left": trial.left, "roles": roles}))


if __name__ == "__main__":
    main(int(sys.argv[1]))
