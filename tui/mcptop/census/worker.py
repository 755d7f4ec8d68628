"""Answers one `WatchMachine` or `Reap` request in a process of its own, at low priority.

The request is one JSON line on stdin, and the replies go to stdout. `WatchMachine` gets a scan at
each interval, until stdin reaches EOF or stdout hangs up, and a further one changes the interval.
A reap that has begun is always finished.
"""

import os
import select
import sys
import threading
import time
from contextlib import suppress

import msgspec

from mcptop.census.adoption import with_adoption
from mcptop.census.census import Census
from mcptop.census.reaper import Reaper
from mcptop.census.recognise.table import NoSuchProcess
from mcptop.control import messages
from mcptop.control.machine import Verdict
from mcptop.control.messages import Done, Reap, Refusal, Refused, Reply, Scan, WatchMachine
from mcptop.process.system.identity import is_alive, pid_of, start_of
from mcptop.redaction import redact_text
from mcptop.units import count

NICENESS = 10
MIN_INTERVAL = 0.2
MAX_INTERVAL = 3600.0
SECOND_SCAN = 1.0
# The first scan gets this long to be written, even if stdin was closed right after the request.
FIRST_WRITE = 0.5
# However many processes there are, the worker scans for at most a fifth of the time.
REST_PER_SCAN = 4


def main() -> int:
    with suppress(OSError):
        os.nice(NICENESS)
    try:
        reply = _answer(_read_line())
        if reply is not None:
            _send(reply)
    except (ConnectionError, KeyboardInterrupt):
        return 0
    return int(isinstance(reply, Refused))


def _answer(line: bytes) -> Reply | None:
    try:
        request = messages.request_decoder.decode(line)
        if isinstance(request, Reap):
            return _end_leftover(request) if request.leftover else _reap(request)
        if isinstance(request, WatchMachine):
            _send_scans(request)
            return None
        return Refused(code=Refusal.MALFORMED, message="the census only watches and reaps")
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        return Refused(code=Refusal.MALFORMED, message=f"the census got a bad request: {error}")
    except NoSuchProcess as error:
        return Refused(code=Refusal.UNKNOWN, message=str(error))
    except ConnectionError:
        raise
    except Exception as error:
        cause = redact_text(f"{type(error).__name__}: {error}")
        return Refused(code=Refusal.FAILED, message=f"the census failed: {cause}")


def _send_scans(request: WatchMachine) -> None:
    """Sends scans until the reader has gone."""
    census, pace = Census(request.under), Pace(request)
    machine = with_adoption(census.scan())
    # A thread waits for EOF, since a write to an app that has stopped reading blocks the main
    # thread.
    waiter = threading.Timer(FIRST_WRITE, pace.follow_stdin)
    waiter.daemon = True
    waiter.start()
    _send(Scan(machine=machine))
    pause = min(pace.interval, SECOND_SCAN)
    while pace.wait(pause):
        # The scan is timed by the clock and not by CPU, so that the wait for lsof counts too.
        began = time.monotonic()
        _send(Scan(machine=with_adoption(census.scan())))
        pause = max(pace.interval, REST_PER_SCAN * (time.monotonic() - began))


class Pace:
    """Times the scans by the latest request."""

    def __init__(self, request: WatchMachine) -> None:
        self._request = request
        self._woken, self._wake = os.pipe()
        self._events = select.poll()
        self._events.register(1, select.POLLHUP)
        self._events.register(self._woken, select.POLLIN)

    @property
    def interval(self) -> float:
        return min(max(self._request.interval, MIN_INTERVAL), MAX_INTERVAL)

    def wait(self, seconds: float) -> bool:
        """True if the reader is still there after `seconds`, which a new request cuts short."""
        time.sleep(MIN_INTERVAL)
        ready = dict(self._events.poll(max(seconds - MIN_INTERVAL, 0) * 1000))
        if self._woken in ready:
            os.read(self._woken, 4096)
        return 1 not in ready

    def follow_stdin(self) -> None:
        """Takes each further request to watch, and ends the process at EOF."""
        with suppress(OSError):
            while line := _read_line():
                with suppress(ValueError, RecursionError, msgspec.DecodeError):
                    if isinstance(request := messages.request_decoder.decode(line), WatchMachine):
                        self._request = request
                        os.write(self._wake, b"!")
        os._exit(0)


def _read_line() -> bytes:
    # A buffered stdin has a lock, and Python aborts at exit if another thread holds that lock.
    with open(0, "rb", buffering=0, closefd=False) as stdin:
        return stdin.readline()


def _reap(request: Reap) -> Reply:
    """Ends the requested copies that are still leaked.

    A doubtful copy has to be asked for alone.
    """
    census, wanted = Census(request.under), set(request.identities)
    if request.sure or request.doubtful:
        census.vouch_for(wanted, as_helpers=request.doubtful and len(wanted) == 1)
    reaper = Reaper(request.under, census)
    leaked = reaper.targets((Verdict.ORPHAN, Verdict.SUPERSEDED))
    targets = [target for target in leaked if target.copy.identity in wanted]
    doubts = [target.copy.doubt for target in targets if target.copy.doubt]
    if len(wanted) > 1 or not request.doubtful:
        targets = [target for target in targets if not target.copy.doubt]
    if not targets and doubts:
        return Refused(code=Refusal.FAILED, message=f"nothing was signalled: {doubts[0]}")
    if not targets and reaper.notes:
        return Refused(code=Refusal.FAILED, message=f"nothing was signalled. {reaper.notes[0]}")
    if not targets:
        message = "nothing was signalled: it has ended, or is no orphan or superseded copy"
        return Refused(code=Refusal.UNKNOWN, message=message)
    outcome = reaper.end(targets)
    message = outcome.message
    if spared := len(wanted) - len(targets):
        message += f" Left alone: {count(spared, 'copy', 'copies')} doubtful or no longer leaked."
    if outcome.survivors:
        return Refused(code=Refusal.FAILED, message=message)
    return Done(message=message)


def _end_leftover(request: Reap) -> Reply:
    """Ends the one leftover that the user has picked, if a new scan still finds it."""
    if len(request.identities) != 1:
        return Refused(code=Refusal.MALFORMED, message="leftovers are ended one at a time")
    census, [wanted] = Census(request.under), request.identities
    if is_alive(wanted):
        census.sessions.vouch_for((pid_of(wanted), start_of(wanted)))
    reaper = Reaper(request.under, census)
    if not (chosen := reaper.leftovers(lambda leftover: leftover.identity == wanted)):
        message = "nothing was signalled: it has ended, or is no leftover"
        return Refused(code=Refusal.UNKNOWN, message=message)
    have_gone, message = reaper.end_leftovers(chosen)
    return Done(message=message) if have_gone else Refused(code=Refusal.FAILED, message=message)


def _send(reply: Reply) -> None:
    rest = memoryview(messages.encode(reply))
    while rest:
        try:
            rest = rest[os.write(1, rest) :]
        except BlockingIOError:
            select.select([], [1], [])


if __name__ == "__main__":
    sys.exit(main())
