"""`python failing_calls.py SEED ARMED LOG`: a supervisor whose own system calls fail in turn.

Once the file ARMED exists, each place in its tick and its effects that makes a system call fails
once with each error, in an order and after a number of successes that SEED decides. A profile
hook sees every call into C, so a new call needs no entry here.
"""

import asyncio
import errno
import json
import os
import random
import signal
import sqlite3
import sys

from mcptop.__main__ import main
from mcptop.lifecycle import backoff
from mcptop.pipes.streams import Reader
from mcptop.supervisor.state import store

ERRORS = (errno.EMFILE, errno.ENOSPC, errno.ESRCH, errno.EPERM)
MODULES = {"posix", "_posixsubprocess", "_socket", "_signal", "fcntl", "resource"}
METHODS = {"send", "sendmsg", "execute", "clock_gettime_ns"}
INFALLIBLE = {"close", "fspath", "getpid", "geteuid", "getuid", "urandom", "sysconf"}
INFALLIBLE |= {"get_blocking", "set_blocking", "waitstatus_to_exitcode", "_path_normpath"}
SCOPES = {"_tick", "_advance", "_sample", "_sweep", "about_to_be_used", "_on_call", "take_report"}

seed, armed, log = sys.argv[1:]
chance, plans, log_fd = random.Random(int(seed)), {}, os.open(log, os.O_WRONLY | os.O_CREAT)


def place_of(frame):
    """The two innermost lines of mcptop's, if they run for the tick or an effect."""
    own = []
    while frame is not None:
        if "/mcptop/" in frame.f_code.co_filename:
            own.append(frame)
        frame = frame.f_back
    if SCOPES.isdisjoint(frame.f_code.co_name for frame in own):
        return None
    return " < ".join(f"{frame.f_code.co_name}:{frame.f_lineno}" for frame in own[:2])


def on_call(frame, event, function):
    if event != "c_call" or (name := function.__name__) in INFALLIBLE:
        return
    if (function.__module__ in MODULES or name in METHODS) and (place := place_of(frame)):
        if (name, place) not in plans:
            plans[name, place] = chance.sample([*ERRORS, None], 5)
        if plans[name, place] and (number := plans[name, place].pop()):
            line = {"call": name, "place": place, "error": errno.errorcode[number]}
            os.write(log_fd, json.dumps(line).encode() + b"\n")
            text = os.strerror(number)
            raise sqlite3.OperationalError(text) if name == "execute" else OSError(number, text)


def watched(method):
    def run(self):
        if os.path.exists(armed):
            # A profile hook that raises is removed, so each call of a Python function sets it anew.
            sys.settrace(lambda *_: sys.setprofile(on_call))
        try:
            method(self)
        finally:
            sys.settrace(None)
            sys.setprofile(None)

    return run


signal.alarm(170)
# Nearly every start and write fails, and the waits between them would add up to minutes.
backoff.LONGEST = 0.05
store.RETRY_SECONDS = 0.05
asyncio.Handle._run = watched(asyncio.Handle._run)
# The loop calls a lone reader without a handle.
Reader._on_readable = watched(Reader._on_readable)
sys.argv[1:] = ["serve"]
sys.exit(main())
