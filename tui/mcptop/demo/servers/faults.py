"""Makes the demo server misbehave outside the protocol: at its start, later on, and at EOF."""

import os
import signal
import threading
import time
from argparse import Namespace
from collections.abc import Callable

from mcptop.demo.servers import basics, helper

HOSTILE = (
    b"\x1b[2J\x1b[31mred\x1b[0m \x1b]0;title\x07\x1b]52;c;aGk=\x07bell\x07\n"
    b"[bold red]markup[/] [/unopened] [@click=app.quit]link[/]\n"
    b"bad \xff\xfe utf-8, a \x00 and a\rreturn\n"
)


def crash(options: Namespace) -> None:
    lines = ["Traceback (most recent call last):"] if options.traceback else []
    for depth in range(options.traceback // 2):
        lines += [f'  File "client.py", line {40 + 17 * depth}, in connect', "    await start()"]
    basics.say("\n".join([*lines, options.reason]))
    os._exit(options.exit_code)


def at_start(options: Namespace) -> None:
    if options.ignore_term:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if options.fd_limit:
        basics.limit_fds(options.fd_limit)
    if options.lock:
        _lock(options)
    for text in options.say:
        basics.say(text)
    for text in options.banner:
        basics.write_all(1, text.encode() + b"\n")
    for traits in options.helper:
        helper.start(traits, options.log)
    for command in options.child:
        _start_child(command)
    _arrange_crash(options)
    if options.stderr:
        _make_noise(options.stderr)
    if options.leak:
        in_background(lambda: _leak(options))
    if options.spin:
        in_background(_spin)
    time.sleep(options.start_delay or 0)
    if options.wait_for:
        wait_until(lambda: os.path.exists(options.wait_for))


def after_handshake(options: Namespace) -> None:
    if options.exit_after_handshake == 0:
        crash(options)
    elif options.exit_after_handshake:
        in_background(lambda: crash(options), delay=options.exit_after_handshake)
    if options.close_stdout:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    if options.stop_self:
        basics.stop_self()


def at_eof(options: Namespace) -> None:
    if options.on_eof == "spin":
        _spin()
    if options.on_eof == "ignore":
        basics.sleep_forever()


def wait_until(condition: Callable[[], bool]) -> None:
    while not condition():
        time.sleep(0.05)


def in_background(action: Callable[[], object], delay: float = 0) -> None:
    timer = threading.Timer(delay, action)
    timer.daemon = True
    timer.start()


def _arrange_crash(options: Namespace) -> None:
    """Crashes now, or schedules a crash, as the flags ask."""
    trigger = options.crash_while or options.crash_once
    later = (options.exit_after_handshake, options.exit_after, trigger)
    crashes_later = any(each is not None for each in later)
    if options.exit_at_start or (options.traceback and not crashes_later):
        crash(options)
    if options.exit_after is not None:
        in_background(lambda: crash(options), delay=options.exit_after)

    def crash_on_trigger() -> None:
        wait_until(lambda: os.path.exists(trigger))
        if options.crash_once:
            os.unlink(trigger)
        crash(options)

    if trigger and os.path.exists(trigger):
        crash_on_trigger()
    elif trigger:
        in_background(crash_on_trigger)


def _lock(options: Namespace) -> None:
    import fcntl

    fd = os.open(options.lock, os.O_CREAT | os.O_RDWR, 0o600)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        basics.record(options.log, "locked-out")
        basics.say("error: another copy holds the lock")
        os._exit(1)


def _start_child(command: str) -> None:
    import shlex
    from subprocess import DEVNULL, Popen

    Popen(shlex.split(command), stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL)


def _make_noise(kind: str) -> None:
    """Writes to stderr before the handshake, so a flood blocks a reader that does not drain it."""
    if kind == "hostile":
        basics.write_all(2, HOSTILE)
        return
    block = (b"x" * 99 + (b"\n" if kind == "flood" else b"x")) * 1000
    for _ in range(640):
        basics.write_all(2, block)


def _leak(options: Namespace) -> None:
    leaked: list[object] = []
    for _ in range(options.leak_steps):
        time.sleep(options.leak_interval)
        try:
            if options.leak == "fds":
                leaked.append(os.pipe())
            elif options.leak == "memory":
                leaked.append(b"x" * (4 * 2**20))
            elif basics.fork() == 0:
                os.closerange(0, 256)
                basics.sleep_forever()
        except OSError as error:
            basics.say(f"{type(error).__name__}: {error}")
            return


def _spin() -> None:
    while True:
        pass
