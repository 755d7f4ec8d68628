"""Reads the history as a user does, and holds it to what the clients and the journal saw.

A killed supervisor loses its last seconds of it. So the storm only sets an upper bound, and of the
calm nothing may be missing. A call that is refused counts for its server, but for no tool.
"""

import asyncio
import json
import subprocess
from collections import Counter, defaultdict

from mcptop.control.status import EventKind
from mcptop.history.reader import LATEST_GENERATIONS
from tests.soak.stage import PATIENCE

READABLE = "what happened can be read afterwards"
SURELY_KEPT = 3000
"""The latest generations of all servers: half of what the history keeps."""
ALL = "tools together"


class Past:
    def __init__(self, stage, account, witness):
        self._stage = stage
        self._account = account
        self._witness = witness
        self._before_calm = None

    async def note_calm(self):
        """No client is connected."""
        self._before_calm = await self._recorded_calls(), self._seen_calls()

    async def check_at_the_end(self, calm_events):
        """Nothing runs."""
        if self._before_calm is None:
            return
        recorded, servers, report = await asyncio.gather(
            self._recorded_calls(), self._servers("history"), self._run("report")
        )
        self._check_calls(recorded)
        self._check_generations({s["name"]: s["generations"] for s in servers}, calm_events)
        for server in {e.server for e in calm_events if e.kind == EventKind.CRASHED}:
            if server not in report:
                self._stage.violate(READABLE, f"the report leaves out {server}, which crashed")

    async def _run(self, *arguments):
        argv, stage = [*self._stage.program, *arguments], self._stage
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "timeout": PATIENCE}
        done = await asyncio.to_thread(subprocess.run, argv, **options)
        stage.check_for_secrets(f"`mcptop {arguments[0]}`", done.stdout + done.stderr)
        if done.returncode:
            stage.violate(READABLE, f"`mcptop {arguments[0]}` failed: {done.stderr[-300:]}")
        return done.stdout.decode()

    async def _servers(self, *arguments):
        return json.loads(await self._run(*arguments, "--json") or "{}").get("servers", ())

    async def _recorded_calls(self):
        by_tool, by_server = await asyncio.gather(
            self._servers("tools"), self._servers("history", "--since", "1d")
        )
        rows = [(s["name"], tool["name"], tool) for s in by_tool for tool in s["tools"]]
        rows += [(server["name"], ALL, server) for server in by_server]
        recorded = Counter()
        for server, tool, figures in rows:
            recorded[server, tool, "calls"] += figures["calls"]
            recorded[server, tool, "errors"] += figures["errors"]
        return recorded

    def _seen_calls(self):
        seen = self._account.calls.copy()
        for (server, _, kind), count in self._account.calls.items():
            seen[server, ALL, kind] += count
        self._witness.read()
        for call in self._account.failed:
            seen[call.server, ALL, "error"] += 1
            seen[call.server, call.tool, "error"] += call.nonce in self._witness.calls
        return seen

    def _check_calls(self, recorded):
        recorded_before, seen_before = self._before_calm
        seen_ever = self._seen_calls()
        seen = seen_ever - seen_before
        for server, tool in {key[:2] for key in (*recorded, *seen_ever)}:
            sent, results, errors = (seen[server, tool, k] for k in ("sent", "result", "error"))
            bounds = {"calls": (results + errors, sent), "errors": (errors, sent - results)}
            for figure, (least, most) in bounds.items():
                count = recorded[server, tool, figure] - recorded_before[server, tool, figure]
                self._compare(f"{figure} of {server}'s {tool} in the calm", count, least, most)
            count, sent = recorded_before[server, tool, "calls"], seen_before[server, tool, "sent"]
            self._compare(f"calls of {server}'s {tool} in the storm", count, 0, sent)
            if tool == ALL:
                self._stage.counts["calls in the history"] += results + errors

    def _compare(self, what, count, least, most):
        if not least <= count <= most:
            self._stage.violate(READABLE, f"{count} {what}, where clients saw {least} to {most}")

    def _check_generations(self, recorded, events):
        starts = [(e.server, e.generation) for e in events if e.kind == EventKind.STARTED]
        crashed = {(e.server, e.generation) for e in events if e.kind == EventKind.CRASHED}
        numbers = defaultdict(set)
        for server, number in starts[-SURELY_KEPT:]:
            numbers[server].add(number)
        for server, started in numbers.items():
            found = [each for each in recorded.get(server, ()) if each["number"] in started]
            due = min(len(started), LATEST_GENERATIONS)
            self._compare(f"latest generations of {server}", len(found), due, due)
            for generation in found:
                self._stage.counts["generations in the history"] += 1
                has_crashed = (server, generation["number"]) in crashed
                has_end = generation["ended"] and generation["reason"]
                if not has_end or (generation["cause"] == "crashed") != has_crashed:
                    self._stage.violate(READABLE, f"{server}'s events disagree with {generation}")
