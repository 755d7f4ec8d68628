"""The check that a job which a tool launched for the user outlives the tool's generation."""

import math
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil

from tests.support import leftovers

SURVIVES = "what a tool launched is left running"
WATCHED = 1.5
"""Seconds for which a job must outlive its generation: several times `stop_timeout`."""


@dataclass
class Job:
    server: str
    marker: str
    launched: float
    nonce: str
    process: psutil.Process | None
    is_protected: bool
    orphaned: float = math.inf
    """When its generation was first seen to have gone."""


class Jobs:
    def __init__(self, stage):
        self._stage = stage
        self._jobs = []
        self._unprotected_until = 0.0

    def add(self, server, marker, launched, pid, nonce):
        process = None
        with suppress(psutil.Error, *leftovers.GONE):
            # The soak has pids reused, so the pid may be a bystander's by now.
            if (found := psutil.Process(pid)).environ().get("MCPTOP_GENERATION") == marker:
                process = found
        is_protected = self._stage.is_upgraded and launched > self._unprotected_until
        self._jobs.append(Job(server, marker, launched, nonce, process, is_protected))

    def check(self, alive, succeeded):
        """Judges each job whose generation is not among the `alive`, and then ends the job.

        A call that has not `succeeded` may have launched its job in the middle of a teardown.
        """
        stage, now = self._stage, time.time()
        if not stage.is_upgraded:
            self._unprotected_until = now
        for job in [job for job in self._jobs if job.marker not in alive]:
            job.orphaned = min(job.orphaned, now)
            if now - job.orphaned < WATCHED:
                continue
            self._jobs.remove(job)
            if job.process and leftovers.is_live(job.process):
                stage.counts["jobs survived"] += 1
                with suppress(psutil.NoSuchProcess):
                    job.process.kill()
            elif any(job.launched <= over for _, over in stage.forced_kills[job.server]):
                stage.counts["jobs forced"] += 1
            elif job.is_protected and job.nonce in succeeded:
                evidence = f"{job.nonce} of {job.server} {job.marker}, from {job.launched:.3f}"
                stage.violate(SURVIVES, f"the job of {evidence}, was ended")
