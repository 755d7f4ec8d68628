"""The keeper: parents one generation and sees it to its end.

It starts the server, reaps whatever is reparented to it, and tears everything down when it is
asked, signalled, or its lifeline closes. It exits only once the generation is proven empty.
"""

import errno
import os
import select
import time

from mcptop.process import wire
from mcptop.process.backend import system
from mcptop.process.container import Container
from mcptop.process.family import MARKER, Family
from mcptop.process.identity import identify, pid_of
from mcptop.process.launch import Launch, LaunchError
from mcptop.process.limits import become_subreaper
from mcptop.process.primitives import signal, socket
from mcptop.process.snapshot import Snapshot
from mcptop.process.teardown import Teardown

ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
CALL_ATTEMPTS, CALL_PAUSE = 20, 0.05


def main(arguments: list[str]) -> int:
    if os.getsid(0) != os.getpid():
        os.setsid()
    if len(arguments) == 1:
        lifeline = socket.socket(fileno=int(arguments[0]))
        os.set_inheritable(lifeline.fileno(), False)
        lifeline.setblocking(True)
        return Keeper(lifeline).run(None)
    called = _call_in(*arguments)
    return 1 if called is None else Keeper(called).run(Launch.from_variables())


def _call_in(path: str, ticket: str) -> socket.socket | None:
    # macOS refuses a connection while the listener's queue is full, where Linux waits.
    for _ in range(CALL_ATTEMPTS):
        lifeline = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        try:
            lifeline.connect(path)
            lifeline.sendall(b'{"op":"keeper","version":1,"ticket":"%s"}\n' % ticket.encode())
        except ConnectionRefusedError:
            lifeline.close()
            time.sleep(CALL_PAUSE)
        except OSError:
            return None
        else:
            return lifeline
    return None


class Keeper:
    def __init__(self, lifeline: socket.socket) -> None:
        self._orders = wire.Lines(lifeline)
        self._has_lifeline = True
        self._adopts_orphans = become_subreaper()
        own_pid = system.own_pid()
        self._family = Family(identify(own_pid) or f"{own_pid}:0:", b"", [])
        self._stop_timeout = 0.0
        self._server: int | None = None
        """The first process, until it is reaped."""
        self._teardown: Teardown | None = None
        self._stragglers: set[str] = set()
        self._reported_stuck = False
        self._signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, *ENDING_SIGNALS):
            signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

    def run(self, launch: Launch | None) -> int:
        start = self._orders.read()
        if launch is None and (order := self._orders.read()):
            launch = Launch.from_fields(order[1])
        if start is None or start[0] != "start" or launch is None:
            return 1
        self._family.marker, *policy = start[1]
        self._set_policy(policy)
        container = Container.of(launch, self._family.marker)
        if self._spawn(launch, container.argv if container else launch.argv):
            while not self._is_empty():
                self._wait()
        if container is not None:
            left = self._teardown.kill_at - time.monotonic() if self._teardown else None
            container.stop(self._stop_timeout / 2 if left is None else max(left, 0))
        self._report("empty", len(self._stragglers))
        return 0

    def _spawn(self, launch: Launch, argv: list[bytes]) -> bool:
        env = {**launch.env, MARKER: self._family.marker}
        try:
            if len(self._orders.fds) != 3:
                raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
            self._server = Launch(argv, env, launch.cwd, launch.fd_limit).spawn(self._orders.fds)
        except LaunchError as error:
            self._report("failed", str(error))
        except OSError as error:
            self._report("starved", error.strerror or str(error))
        else:
            self._family.first_pid = self._server
            self._report("started", self._server, os.getpid())
        for fd in self._orders.fds:
            os.close(fd)
        return self._server is not None

    def _set_policy(self, fields: list[bytes]) -> None:
        self._stop_timeout = float(fields[0])
        self._family.spare = [os.fsdecode(glob) for glob in fields[1:]]

    def _report(self, verb: str, *fields: str | int) -> None:
        try:
            self._orders.connection.sendall(wire.encode(verb, *fields))
        except OSError:
            # The supervisor has gone. Reading the lifeline finds that too, and acts on it.
            return

    def _wait(self) -> None:
        lifeline = self._orders.connection.fileno()
        if self._orders.has_line:
            ready = [lifeline]
        else:
            poller = select.poll()
            for fd in (self._signals, lifeline) if self._has_lifeline else (self._signals,):
                poller.register(fd, select.POLLIN)
            pause = self._teardown.pause(time.monotonic()) * 1000 if self._teardown else None
            ready = [fd for fd, _ in poller.poll(pause)]
        if self._signals in ready and set(os.read(self._signals, 512)) & set(ENDING_SIGNALS):
            self._stop(0, self._stop_timeout)
        if lifeline in ready:
            self._obey(self._orders.read())

    def _obey(self, order: tuple[str, list[bytes]] | None) -> None:
        match order:
            case None:
                self._has_lifeline = False
                self._stop(self._stop_timeout / 2 if self._server else 0, self._stop_timeout)
            case ("stop", [term_after, kill_after]):
                self._stop(float(term_after), float(kill_after))
            case ("policy", fields):
                self._set_policy(fields)
            case ("watch", identities):
                self._family.seen.update(identity.decode() for identity in identities)

    def _stop(self, term_after: float, kill_after: float) -> None:
        if self._teardown is None:
            self._teardown = Teardown(time.monotonic(), term_after, kill_after)
        else:
            self._teardown.hasten(time.monotonic(), term_after, kill_after)

    def _reap(self) -> tuple[bool, bool]:
        """Whether any child has exited, and whether any is left."""
        reaped = False
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return reaped, False
            if pid == 0:
                return reaped, True
            reaped = True
            if pid == self._server and self._teardown is not None:
                self._stop(0, self._stop_timeout)
            # Once the first process has gone, any other may be the one that was serving.
            if self._server in (pid, None):
                self._server = None
                self._report("exited", os.waitstatus_to_exitcode(status))

    def _members(self) -> list[str]:
        search = not self._adopts_orphans
        return self._family.members(Snapshot(), by_session=search, by_marker=search)

    def _is_empty(self) -> bool:
        reaped, has_children = self._reap()
        if self._adopts_orphans and not has_children:
            return True
        if self._teardown is None and (self._server is not None or not reaped):
            return False
        if self._server and self._teardown and time.monotonic() < self._teardown.term_at:
            # Most servers exit at EOF, and then nothing has to be looked for.
            return False
        # A scan can miss a process that forks and exits meanwhile, so look twice.
        members = self._members() or self._members()
        nothing_hidden = not has_children or self._holds_only_spared()
        if not members and nothing_hidden:
            return True
        if self._teardown is not None:
            self._tear_down(self._teardown, members)
        return False

    def _holds_only_spared(self) -> bool:
        spared = {pid_of(identity) for identity in self._family.spared}
        own_pid = system.own_pid()
        children = [s for s in Snapshot().everyone() if s.ppid == own_pid] if spared else []
        return bool(children) and all(child.pid in spared for child in children)

    def _tear_down(self, teardown: Teardown, members: list[str]) -> None:
        now = time.monotonic()
        if self._server is None:
            # Those that got TERM together with the server, and then go, have not outlived it.
            self._stragglers.update(set(members) - teardown.signalled)
        teardown.step(now, members)
        self._stragglers.update(m for m in teardown.stubborn if pid_of(m) != self._family.first_pid)
        if not members and self._server is not None and now >= teardown.term_at:
            self._signal_unseen_server(self._server, force=now >= teardown.kill_at)
        if teardown.is_stuck(now) and not self._reported_stuck:
            self._reported_stuck = True
            self._report("stuck", *map(pid_of, members))

    def _signal_unseen_server(self, server: int, *, force: bool) -> None:
        """For a sandbox that hides the process table. An unreaped child's pid is not reused."""
        if system.stat(system.own_pid()) is None:
            try:
                os.killpg(server, signal.SIGKILL if force else signal.SIGTERM)
            except OSError:
                return
