"""The checks that take the servers' word, not mcptop's: their trace and their locks."""

import fcntl
import time
from collections import Counter, defaultdict
from contextlib import suppress
from typing import NamedTuple

import psutil

from tests.soak.jobs import Jobs
from tests.soak.stage import LOOP_POLICY, LOOPS, PATIENCE, POOLED
from tests.support import leftovers

OUTLIVES = "nothing outlives its generation"


class Start(NamedTuple):
    server: str
    time: float
    pid: int
    keeper: psutil.Process | None


class Witness:
    def __init__(self, stage):
        self.alive = {}
        """By marker: the generations of which some process still holds the lock."""
        self.starts = Counter()
        self.calls = {}
        """By the nonce of each call that a server has run, the marker of that generation."""
        self.jobs = Jobs(stage)
        self._stage = stage
        self._offset = 0
        self._pool_members = defaultdict(set)
        self._loop_crashes = defaultdict(list)
        self._keeperless_since = {}

    def read(self):
        with open(self._stage.folder / "trace", "rb") as trace:
            trace.seek(self._offset)
            for line in trace:
                if line.endswith(b"\n"):
                    self._offset += len(line)
                    kind, at, server, marker, detail = line.decode().split()
                    self._note(kind, float(at), server, marker, detail)
        for marker in [marker for marker in self.alive if not self._is_locked(marker)]:
            del self.alive[marker]
            self._keeperless_since.pop(marker, None)
            self._pool_members.pop(marker, None)
            (self._stage.folder / "generations" / marker).unlink()

    def _note(self, kind, at, server, marker, detail):
        violate, who = self._stage.violate, f"{server} {marker} at {at:.3f}"
        if kind == "start":
            pid, parent = map(int, detail.split(":"))
            self.alive[marker] = Start(server, at, pid, _keeper(parent))
            self.starts[server] += 1
        elif kind == "call":
            if detail in self.calls:
                violate("no request is run twice", f"{detail} ran again in {who}")
            self.calls[detail] = marker
            if server == POOLED:
                self._note_member(self._pool_members[marker], detail.partition("/")[0])
        elif kind == "job":
            pid, nonce = detail.split(":")
            self.jobs.add(server, marker, at, int(pid), nonce)
        elif kind == "stranger":
            violate("a pool has only equal launches", f"{detail} ran in {who}")
        elif kind == "overlap":
            violate("one generation at a time", f"{who} found {detail} locked")
        elif kind == "no-handshake":
            violate("a session is replayed", f"{who} got {detail} without a handshake")
        elif kind == "crash" and server in LOOPS:
            self._loop_crashes[server].append(at)

    def _note_member(self, members, connection):
        self._stage.counts["pooled calls"] += 1
        if connection not in members:
            members.add(connection)
            self._stage.counts["shared pools"] += len(members) == 2

    def has_run(self, nonce):
        self.read()
        return nonce in self.calls

    def _is_locked(self, marker):
        with open(self._stage.folder / "generations" / marker) as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def check_ended(self, status):
        """What `status` calls ended must hold no lock. The locks are looked at second."""
        self.read()
        ended = {
            (server.name, generation.pid): generation
            for server in status.servers
            for generation in server.generations
            if generation.ended is not None
        }
        for marker, start in self.alive.items():
            generation = ended.get((start.server, start.pid))
            if generation and generation.started <= start.time <= generation.ended:
                self._stage.violate(OUTLIVES, f"{start.server} #{generation.number} has ended")
            if start.keeper is None or not leftovers.is_live(start.keeper):
                since = self._keeperless_since.setdefault(marker, time.monotonic())
                if time.monotonic() - since > PATIENCE:
                    self._stage.violate(OUTLIVES, f"{start.server} {marker} has no keeper")

    def check_at_the_end(self, succeeded):
        self.read()
        self._stage.counts["calls run"] = len(self.calls)
        for marker, start in self.alive.items():
            self._stage.violate(OUTLIVES, f"{start.server} {marker} still holds its lock")
        for nonce in succeeded - self.calls.keys():
            self._stage.violate("every request gets one answer", f"no server ran {nonce}")
        for server, crashes in self._loop_crashes.items():
            resets = self._stage.loop_resets[server]
            for begin, end in zip([0, *resets], [*resets, time.time()], strict=True):
                self._check_loop(server, [at for at in crashes if begin <= at < end])

    def _check_loop(self, server, crashes):
        """A supervisor that ends during the loop may not see the crash that is under way."""
        if len(crashes) <= LOOP_POLICY["max_crashes"]:
            return
        ends = self._stage.supervisor_ends
        unseen = sum(began <= crashes[-1] and crashes[0] <= over for began, over in ends)
        if len(crashes) > LOOP_POLICY["max_crashes"] + unseen:
            evidence = f"{server} crashed {len(crashes)} times from {crashes[0]:.3f} with no reset"
            self._stage.violate("a crash loop ends", evidence)


def _keeper(pid):
    """None if it has gone. An orphaned server names its new parent instead."""
    with suppress(psutil.Error, *leftovers.GONE):
        process = psutil.Process(pid)
        is_keeper = any(word.endswith("keeper.py") for word in process.cmdline())
        if is_keeper and psutil.Process() in process.parents():
            return process
    return None
