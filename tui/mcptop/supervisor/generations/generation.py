"""Connects one spawn of a server to its session, and decides when that server has died.

That spawn with its descendants is a generation, and its keeper is the process that parents it.

A `Generation` owns the server's three pipes and the connection to its keeper. It passes stdout to
the session and stderr to the log.

No single sign proves death. A launcher may exit while its child serves on, and a pipe may close
just before the exit that explains it. So an exit or a closed pipe starts a short wait for the other
sign, and an answer from the server during the wait after an exit calls the death off. Once the
server is dead or stopped, its output is read and dropped.
"""

import asyncio
import math
import os
import time
from collections.abc import Callable, Sequence
from typing import Protocol

from mcptop.gateway.jsonrpc.message import Message
from mcptop.gateway.session.session import Phase, Session
from mcptop.gateway.stdio.server_lines import ServerLines
from mcptop.gateway.stdio.stdout_repair import StdoutRepair, is_invisible
from mcptop.lifecycle.last_words import JUST_BEFORE, last_meaningful_line
from mcptop.lifecycle.policy import Policy
from mcptop.lifecycle.reasons import Crash, describe_exit, is_signal
from mcptop.lifecycle.records import READY, GenerationRecord
from mcptop.pipes.streams import Reader, Writer, report
from mcptop.pipes.turns import Noise
from mcptop.redaction import plain_text, redact_text
from mcptop.supervisor.clock import Clock
from mcptop.supervisor.generations.keepers import Keepers
from mcptop.supervisor.generations.stderr import StderrRing, StderrTap
from mcptop.supervisor.state.rows import LedgerEntry

SURVIVOR_TIMEOUT = 2.0
SLOW_SURVIVOR_TIMEOUT = 10.0
"""This longer wait is for the child of a launcher that exited 0 while the child was starting."""
EXIT_TIMEOUT = 1.0
"""After a pipe closes, the exit that usually explains it is awaited for this many seconds."""


class Owner(Protocol):
    """Describes what a generation needs of the instance that owns it."""

    session: Session

    @property
    def policy(self) -> Policy: ...

    def client_is_behind(self) -> bool: ...

    def pass_on_stderr(self, data: bytes) -> None: ...

    def warn(self, message: str, quote: str | None = None) -> None: ...

    def on_started(self) -> None: ...

    def on_died(self, crash: Crash) -> None: ...

    def on_starved(self, why: str) -> None: ...

    def on_stuck(self, pids: list[int]) -> None: ...

    def on_empty(self, stragglers: int, programs: Sequence[str] = ()) -> None: ...


def open_pipes() -> list[tuple[int, int]]:
    """Returns the pipes for stdin, stdout and stderr. On an OSError none stays open."""
    pipes: list[tuple[int, int]] = []
    try:
        for _ in range(3):
            pipes.append(os.pipe())
    except OSError:
        for fd in (fd for pipe in pipes for fd in pipe):
            os.close(fd)
        raise
    return pipes


class Generation:
    """Relays one server process's stdio, and reports its start, death and end to its owner."""

    def __init__(
        self,
        clock: Clock,
        keepers: Keepers,
        owner: Owner,
        record: GenerationRecord,
        entry: LedgerEntry,
        ring: StderrRing,
        secrets: tuple[str, ...],
    ) -> None:
        """Opens the pipes, and raises OSError if there are no fds for them."""
        (stdin, to_server), (from_server, stdout), (errors, stderr) = open_pipes()
        self.record = record
        self.started = entry.started
        self.ready_at: float | None = None
        self.exit_code: int | None = None
        self.protocol: str | None = None
        self.keeper = keepers.connect(self, entry, [stdin, stdout, stderr], secrets)
        self._owner = owner
        self._clock = clock
        self._secrets = secrets
        self._tap = StderrTap(ring, record.number, secrets)
        self._lines = ServerLines(
            owner.session.from_server, self.send, report=report, strays=self._on_strays
        )
        self._repair = StdoutRepair(self._lines.receive, self._on_noise, owner.session.awaits)
        self._repair_timer: asyncio.TimerHandle | None = None
        self._stdin = Writer(to_server)
        self._stdout = Reader(
            from_server, self._on_stdout, self._on_stdout_eof, owner.client_is_behind, self._lines
        )
        self._stderr = Reader(errors, self._on_stderr, self._tap.flush, work=Noise())
        self._relaying = True
        self._first_has_exited = self._has_strayed = False
        self._death_timer: asyncio.TimerHandle | None = None
        self._suspected_at = 0.0
        """While the death timer runs, this is the time of the first sign of death."""
        self._logged_at = -math.inf

    @property
    def backlog(self) -> int:
        """Returns how many bytes are waiting to be written to the server."""
        return self._stdin.backlog

    @property
    def is_unheard(self) -> bool:
        """True if the server's output is not being read now, so that its silence means nothing."""
        return self._stdout.is_resting

    @property
    def last_output(self) -> float:
        """Returns when a message or a line of log was last read from the server."""
        return max(self._owner.session.own.last_heard, self._logged_at)

    def send(self, line: bytes) -> bool:
        """Writes a line to the server. Returns False if the server has closed its stdin."""
        if self._stdin.write(line):
            return True
        self._expect_exit("closed its stdin")
        return False

    def log(self, message: Message) -> None:
        """Adds one of the server's MCP log messages to its log."""
        self._tap.add_message(message)

    def mark_ready(self, protocol: str | None) -> None:
        self.ready_at, self.protocol = time.time(), protocol
        self.keeper.mark_ready(self.ready_at)

    def explain(self, what: str, *, exit_zero: bool = False) -> Crash:
        """Returns the reason for a death: `what`, masked, with the last words on stderr."""
        self._stderr.drain()
        waited = self._clock.now() - self._suspected_at if self._death_timer else 0
        quote = last_meaningful_line(
            self._tap.last_lines(),
            by_signal=is_signal(self.exit_code),
            recent=self._tap.last_lines(waited + JUST_BEFORE),
        )
        return Crash(self.mask(what), quote, exit_zero=exit_zero)

    def stderr_tail(self) -> list[str]:
        return self._tap.tail()

    def mask(self, text: str) -> str:
        return redact_text(plain_text(text), self._secrets)

    def stop(self, *, force: bool) -> None:
        """Closes the server's stdin and has the keeper end the generation.

        `force` skips the grace.
        """
        if self._relaying and self.exit_code is None:
            # The server may exit at EOF, and then nothing shows which processes shared a pipe with
            # it.
            self.keeper.call_tracker.look()
        self._stop_relaying()
        self._stdin.close()
        timeout = 0 if force else self._owner.policy.stop_timeout
        self.keeper.stop(0 if self.exit_code is not None else timeout / 2, timeout)

    # These methods read the server's pipes.

    def _on_stdout(self, data: bytes) -> None:
        # A stopping server's output is still read, so that it neither blocks nor dies of SIGPIPE.
        if self._relaying:
            self._lines.take(data, self._owner.policy.max_message)
        else:
            self._lines.mark_noisy()

    def _on_stdout_eof(self) -> None:
        if self._relaying:
            self._lines.feed(b"", self._owner.policy.max_message)
            self._repair.settle(math.inf)
        if self._relaying and self.exit_code is not None:
            self._die_of_exit()
        else:
            self._expect_exit("closed its stdout")

    def _on_stderr(self, data: bytes) -> None:
        self._logged_at = self._clock.now()
        self._tap.feed(data)
        self._owner.pass_on_stderr(data)

    def _on_strays(self, lines: list[bytes]) -> None:
        self._repair.take(lines, self._clock.now())
        self._time_repair()

    def _settle_repair(self) -> None:
        self._repair_timer = None
        # The answer that makes a repair needless may be waiting in the pipe.
        self._stdout.drain()
        self._repair.settle(self._clock.now())
        self._time_repair()

    def _time_repair(self) -> None:
        if self._relaying and self._repair_timer is None and self._repair.deadline is not None:
            delay = self._repair.deadline - self._clock.now()
            self._repair_timer = asyncio.get_running_loop().call_later(delay, self._settle_repair)

    def _on_noise(self, lines: list[bytes]) -> None:
        """Logs lines of stdout that are not MCP, and warns the first time."""
        self._logged_at = self._clock.now()
        self._tap.add_lines(lines)
        self._owner.pass_on_stderr(b"".join(lines))
        if not self._has_strayed:
            self._has_strayed = True
            text = lines[0][:1000].decode(errors="replace")
            text = self.mask(ascii(text.rstrip("\r\n")) if is_invisible(lines[0]) else text)[:200]
            self._owner.warn("wrote to stdout what is not MCP, so it goes to the log", text)

    # These methods take the keeper's reports.

    def on_started(self) -> None:
        self._owner.on_started()

    def fail(self, reason: str, resource: str | None = None) -> None:
        """Declares the server dead for this reason, after passing on what it has written."""
        self._stdout.drain()
        self._die(Crash(self.mask(reason), resource=resource))

    def fail_to_start(self, reason: str) -> None:
        """Declares a failed start, and adds the reason to the server's log, where users look."""
        self._tap.add_lines([f"mcptop: {reason}".encode(errors="replace")])
        self.fail(reason)

    def on_starved(self, why: str) -> None:
        self._stop_relaying()
        self._owner.on_starved(why)

    def on_exited(self, code: int) -> None:
        if not self._first_has_exited or (self._relaying and self.exit_code is None):
            self._first_has_exited, self.exit_code = True, code
        if not self._relaying:
            return
        self._stdout.drain()
        if not self._stdout.is_open or self._stdin.has_hung_up:
            self._die_of_exit()
        elif self._death_timer is None:
            # Some process still holds the pipes: a launcher's child that serves on, or a mere
            # helper.
            slow = code == 0 and not self.record.was_ready
            self._decide_in(SLOW_SURVIVOR_TIMEOUT if slow else SURVIVOR_TIMEOUT, self._die_of_exit)
            self._owner.session.check_alive(self._on_survivor)

    def on_stuck(self, pids: list[int]) -> None:
        self._owner.on_stuck(pids)

    def on_empty(self, stragglers: int) -> None:
        self._stdout.drain()
        self._die_of_exit()
        self._stderr.drain()
        self._tap.flush()
        for pipe in (self._stdin, self._stdout, self._stderr):
            pipe.close()
        self._owner.on_empty(stragglers, self.keeper.straggler_programs)

    # These methods decide whether the server is dead.

    def _on_survivor(self) -> None:
        """Calls the death off, because a process has answered after the first process exited."""
        self._cancel_death_timer()
        self.exit_code = None
        session = self._owner.session
        if session.phase is Phase.HOLDING and self.record.state is READY:
            session.start_relaying()

    def _expect_exit(self, otherwise: str) -> None:
        """Holds new requests and waits for an exit.

        If none comes, `otherwise` is the cause of death.
        """
        if self._relaying and self._death_timer is None:
            self._owner.session.hold()
            self._decide_in(EXIT_TIMEOUT, lambda: self._die(self.explain(otherwise)))

    def _decide_in(self, timeout: float, decide: Callable[[], None]) -> None:
        self._suspected_at = self._clock.now()
        self._decide_at(self._suspected_at + timeout, decide)

    def _decide_at(self, deadline: float, decide: Callable[[], None]) -> None:
        if (left := deadline - self._clock.now()) > 0:
            loop = asyncio.get_running_loop()
            self._death_timer = loop.call_later(left, self._decide_at, deadline, decide)
        else:
            decide()

    def _stop_relaying(self) -> None:
        self._relaying = False
        self._lines.close()
        self._repair.close()
        if self._repair_timer is not None:
            self._repair_timer.cancel()
        self._cancel_death_timer()

    def _cancel_death_timer(self) -> None:
        if self._death_timer is not None:
            self._death_timer.cancel()
            self._death_timer = None

    def _die_of_exit(self) -> None:
        if self._relaying:
            code = self.exit_code
            what = "its last process exited" if code is None else describe_exit(code)
            self._die(self.explain(what, exit_zero=code == 0))

    def _die(self, crash: Crash) -> None:
        if self._relaying:
            self._stop_relaying()
            self._owner.on_died(crash)
